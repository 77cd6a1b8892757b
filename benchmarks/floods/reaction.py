"""From the engine's decision to the route in BIRD's and GoBGP's tables. Each figure includes one query of the peer."""

import statistics
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

from support.bgp import Bird, GoBgp, peer_table
from support.daemon import Running
from support.machine import wait_for

from netreeve.lab.traffic import Stream

SETTINGS = """
[[protect]]
prefix = "10.0.0.0/8"
limit_pps = 10000
[modes]
ddos = "auto"
[bgp]
local_as = 64496
router_id = "192.0.2.1"
"""

for kind in (Bird, GoBgp):
    with ExitStack() as stack:
        folder, delays = Path(stack.enter_context(tempfile.TemporaryDirectory())), []
        peer = stack.enter_context(kind(folder).running())
        daemon = stack.enter_context(Running(folder, SETTINGS + peer_table(peer)))
        wait_for(lambda daemon=daemon: not daemon.command("status")["actuators"][0]["problem"], 40, 0.5)
        families = ["ipv4-flowspec"] * (kind is GoBgp)
        for number in range(1, 11):
            flood = [Stream(f"10.{number}.0.1", 17, 123, 0, 400_000, ((1, 468, 468, 0),))]
            player = threading.Thread(target=daemon.play, args=(flood, 0.5))
            player.start()
            decided = daemon.wait("rule", incident=f"i-{number}")["from"]
            while f"10.{number}.0.1/32" not in str(peer.routes(*families)) and time.time() < decided + 5:
                pass
            delays.append(1000 * (time.time() - decided))
            player.join()
        print(
            f"{kind.__name__}: median {statistics.median(delays):.0f} ms, slowest {max(delays):.0f} ms of {len(delays)}"
        )
