"""CPU-seconds per million IPFIX records: one process on one thread, on several, and each role of a cluster.

Run it as root. The argument is the rate in records a second. Each figure is given less that process's cost when idle.
"""

import socket
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

from support.cluster import ADDRESS, MEMBERS, NATS, Cluster
from support.load import Blaster, cpu_seconds, megabytes

RATE, SECONDS = int((sys.argv[1:] or [1_000_000])[0]), 30
PROTECT = "".join(f'[[protect]]\nprefix = "198.18.{4 * n}.0/22"\npartition = {n}\n' for n in range(4))


def measure(cluster, targets, groups):
    def used(seconds):
        before = {name: cpu_seconds(cluster.process(name).pid) for names in groups.values() for name in names}
        time.sleep(seconds)
        return {
            group: sum(cpu_seconds(cluster.process(name).pid) - before[name] for name in names) / seconds
            for group, names in groups.items()
        }

    with ExitStack() as stack:
        blasters = []
        for domain, target in enumerate(targets):
            sender = stack.enter_context(cluster.router.socket(socket.AF_INET, socket.SOCK_DGRAM))
            sender.connect((ADDRESS[target], 2055))
            blasters.append(stack.enter_context(Blaster(sender, domain=domain)))
        idle = used(10)
        for blaster in blasters:
            blaster.rate = RATE / len(blasters)
        time.sleep(15)
        sent, wire = sum(blaster.sent for blaster in blasters), sent_bytes(cluster)
        busy = used(SECONDS)
        sent, wire = sum(blaster.sent for blaster in blasters) - sent, sent_bytes(cluster) - wire
    for group, names in groups.items():
        cost, memory = (
            (busy[group] - idle[group]) * SECONDS / sent * 1e6,
            max(megabytes(cluster.process(n).pid) for n in names),
        )
        print(f"{group:22} {cost:.3f} CPU-s per million; idle {idle[group] / len(names):.1%}, has {memory:.0f} MB")
    return wire / sent


def sent_bytes(cluster):
    return sum(int(cluster.hosts[name].run("cat /sys/class/net/eth0/statistics/tx_bytes")) for name in MEMBERS[:2])


with ExitStack() as stack:
    cluster = Cluster(Path(stack.enter_context(tempfile.TemporaryDirectory())), stack, PROTECT, acting=False)
    roles = {f"{name[:-1]}s": (name, f"{name[:-1]}2") for name in MEMBERS[::2]}
    size = measure(cluster, MEMBERS[:2], roles | {"NATS servers": NATS})
    print(f"{size:.0f} bytes a record on the wire; discarded: {cluster.ask('status')['flows']['discarded']}")
    for name in (*MEMBERS, *NATS):
        cluster.kill(name)
    for cores in (1, 2):
        cluster.start("alone", f"cores = {cores}")
        measure(cluster, ["alone"] * 2, {f"one process, cores = {cores}": ["alone"]})
        print("  discarded:", cluster.members["alone"].command("status")["flows"]["discarded"])
        cluster.kill("alone")
