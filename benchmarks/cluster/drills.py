"""All drills at once and in real time, sent to a cluster and to one process, and scored alike. It takes 14 minutes.

Run it as root, with NETREEVE_DATA naming the evaluation data, beside which the drills' script lies.
"""

import heapq
import importlib.util
import os
import socket
import sys
import tempfile
import time
import zlib
from contextlib import ExitStack
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

from support.cluster import ADDRESS, Cluster

spec = importlib.util.spec_from_file_location("drill", Path(os.environ["NETREEVE_DATA"]).parent / "tools/drill.py")
drill = sys.modules["drill"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(drill)
FIRST, SEED = drill.NETWORK, int((sys.argv[1:] or [1])[0])
PREFIXES = [
    drill.PROTECT[True] if kind.ipv6 else f"198.18.{16 * number}.0/20"
    for number, kind in enumerate(drill.DRILLS.values())
]


def scenes():
    """Each drill gets a network of its own."""
    for number, (name, kind) in enumerate(drill.DRILLS.items()):
        drill.NETWORK = FIRST + 4096 * number
        yield number, name, drill.Scene(kind, SEED + zlib.crc32(name.encode()))


def report(events, prefix, start):
    """As `analyze` would give it, on the drill's clock."""
    ours = (
        prefix.partition("::")[0]
        if ":" in prefix
        else tuple(f"198.18.{int(prefix.split('.')[2]) + n}." for n in range(16))
    )
    incidents = {
        event["id"]: {"rules": []}
        for event in events
        if event["event"] == "incident" and event["target"].startswith(ours)
    }
    for rule in {event["id"]: event for event in events if event["event"] == "rule"}.values():
        if rule["incident"] in incidents:
            times = {key: rule[key] and rule[key] - start + drill.EPOCH for key in ("from", "until")}
            arrived = min(event["seen"] for event in events if event["id"] == rule["id"])
            incidents[rule["incident"]]["rules"].append(rule | times | {"from": arrived - start + drill.EPOCH})
    return {"incidents": list(incidents.values())}


class Stamped(list):
    """A rule counts from when the controller has said it."""

    def append(self, event):
        super().append({"id": None, "seen": time.time()} | event)


exports = [drill.export(scene) for _, _, scene in scenes()]
with ExitStack() as stack:
    protect = "".join(f'[[protect]]\nprefix = "{prefix}"\n' for prefix in PREFIXES)
    cluster = Cluster(Path(stack.enter_context(tempfile.TemporaryDirectory())), stack, protect, acting=False)
    cluster.start("alone")
    heard = {name: Stamped() for name in (cluster.acting()[0], "alone")}
    for name, events in heard.items():
        cluster.members[name].events = events
    senders = []
    for number in range(len(exports)):
        cluster.router.run(f"ip address add 10.77.0.{100 + number}/24 dev lan")
        senders.append(stack.enter_context(cluster.router.socket(socket.AF_INET, socket.SOCK_DGRAM)))
        senders[-1].bind((f"10.77.0.{100 + number}", 0))
    timed = [[(at, number, payload) for at, payload in datagrams] for number, (datagrams, _) in enumerate(exports)]
    start = time.time() + 1
    for at, number, payload in heapq.merge(*timed, key=lambda datagram: datagram[0]):
        if (early := start + at - time.time()) > 0:
            time.sleep(early)
        for name in ("alone", f"collector{1 + number % 2}"):
            senders[number].sendto(payload, (ADDRESS[name], 2055))
    time.sleep(2)

print(f"{'':18} {'cluster':>24} {'one process':>24}   (passes, incidents, seconds until half is stopped)")
for number, name, scene in scenes():
    scores = [
        drill.score(scene, exports[number][1], report(events, PREFIXES[number], start)) for events in heard.values()
    ]
    print(f"{name:18}", *(f"{s['ok']!s:>10} {s['incidents']:5} {s.get('delay', '-'):>7}" for s in scores))
    print(*(f"    {score}\n" for score in scores if not score["ok"]), sep="", end="")
