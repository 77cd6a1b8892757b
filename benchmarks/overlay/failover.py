"""Seconds until a TCP transfer arrives by the other path, for netreeve's agents and for babeld. Run as root.

python benchmarks/overlay/failover.py netreeve|babeld|babeld-fast [ROUNDS] [FAULT...]
python benchmarks/overlay/failover.py idle|equal
"""

import os
import signal
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

from support.machine import wait_for
from support.overlay import BY_B, BY_C, LINKS, Lab, Transfer

GIVE_UP = 20
FAULTS = {
    "dead": lambda lab, path: lab.lossy(path, 100),
    "loss20": lambda lab, path: lab.lossy(path, 20),
    "loss10": lambda lab, path: lab.lossy(path, 10),
    "loss5": lambda lab, path: lab.lossy(path, 5),
    "narrow": lambda lab, path: lab.narrow(path, "2mbit"),
}
# As fast as our hellos, with its loss and delay metrics on.
FAST_BABEL = "default hello-interval 0.1 link-quality true enable-timestamps true max-rtt-penalty 256"


def start_babeld(lab, folder, tuned):
    for name, space in lab.spaces.items():
        devices = [f"to-{other}" for link in LINKS if name in link for other in link if other != name]
        command = ["babeld", "-c", "/dev/null", "-I", folder / f"{name}.pid", "-S", folder / f"{name}.state"]
        lab.stack.enter_context(space.start([*command, "-L", "/dev/null", *["-C", FAST_BABEL] * tuned, *devices]))
    for name, site in (("a", "10.2.0.1"), ("z", "10.1.0.1")):
        wait_for(lambda: f"{site} via" in lab.spaces[name].run("ip route"), 60, 0.5)  # noqa: B023
    time.sleep(5 if tuned else 20)


def usage(pid):
    """CPU seconds with its children's, and peak memory in MB."""
    ticks = sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:17]))
    peak = Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]
    return ticks / os.sysconf("SC_CLK_TCK"), int(peak) / 1000


def idle(lab, seconds=30):
    before = {name: usage(agent.process.pid)[0] for name, agent in lab.agents.items()}
    time.sleep(seconds)
    for name, agent in lab.agents.items():
        cpu, memory = usage(agent.process.pid)
        print(f"{name}: {(cpu - before[name]) / seconds:.2%} of a core, {memory:.0f} MB")


def equal(lab, seconds=20):
    transfer, source = Transfer(lab), lab.agents["a"]
    for label in ("with room to spare", "both 10 Mbit/s, and full"):
        before, received = len(source.seen("route")), transfer.received
        time.sleep(seconds)
        rate = 8e-6 * (transfer.received - received) / seconds
        print(f"{label}: {len(source.seen('route')) - before} switches in {seconds} s, {rate:.1f} Mbit/s")
        deaths = sum(not event["alive"] for agent in lab.agents.values() for event in agent.seen("link"))
        print(f"  links taken for dead so far: {deaths}")
        for path in (BY_B, BY_C) if label == "with room to spare" else ():
            lab.stack.enter_context(lab.narrow(path, "10mbit"))


def failover(lab, rounds, faults):
    transfer = Transfer(lab)
    for fault in faults:
        times = []
        for _ in range(rounds):
            path = transfer.path()
            with FAULTS[fault](lab, path):
                times.append(transfer.seconds_to_reach(BY_C if path == BY_B else BY_B, GIVE_UP))
            time.sleep(5)
        print(fault, *(f"{seconds:.2f}" if seconds else f">{GIVE_UP}" for seconds in times), flush=True)


def main(subject, rounds="3", *faults):
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        lab = Lab(stack, Path(folder), static_routes=not subject.startswith("babeld"))
        if subject.startswith("babeld"):
            start_babeld(lab, Path(folder), subject == "babeld-fast")
        else:
            lab.settings()
            lab.start()
            wait_for(lambda: lab.agents["a"].path() and lab.agents["z"].path())
            time.sleep(5)
        if subject in ("idle", "equal"):
            {"idle": idle, "equal": equal}[subject](lab)
        else:
            failover(lab, int(rounds), faults or FAULTS)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the namespaces go too
    main(*sys.argv[1:])
