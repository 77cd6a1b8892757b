"""Seconds from the loss of a host, at the start of a flood, until the router filters that flood. Run it as root."""

import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

from support.cluster import VICTIMS, Cluster, Router, check_record, survive
from support.machine import wait_for

ROUNDS = 2  # the two hit different partitions, collectors and streams
KINDS = sys.argv[1:] or ("collector", "detector", "controller", "nats")

with ExitStack() as stack:
    cluster = Cluster(Path(stack.enter_context(tempfile.TemporaryDirectory())), stack)
    router = stack.enter_context(Router(cluster))
    time.sleep(35)  # until there is normal traffic on record, and it has been saved
    router.flood(VICTIMS[0])
    wait_for(cluster.filters)
    time.sleep(5)
    for kind in KINDS:
        for fault in ("kill", "cut"):
            seconds = (f"{survive(cluster, router, kind, fault):.1f}" for _ in range(ROUNDS))
            print(f"{kind:10} {fault:4}", *seconds, flush=True)
    check_record(cluster, router, takeovers=2 * ROUNDS * ("controller" in KINDS))
    print("No rule was lost or doubled, and the controllers took turns:", *cluster.turns())
