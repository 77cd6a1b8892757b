"""What the routing benchmarks share."""

import json
import os
import time
from pathlib import Path

from netreeve.observe.topologies import read_topology
from netreeve.observe.topologies.demands import read_demands

DATA = Path(os.environ["NETREEVE_DATA"]) / "routing"
EXPECTED = json.loads((DATA / "expected.json").read_text())


def timed(work, repeats=1):
    """The result, and the least CPU time."""
    times = []
    for _ in range(repeats):
        began = time.process_time()
        result = work()
        times.append(time.process_time() - began)
    return result, min(times)


def repetita(name):
    topology = read_topology(DATA / f"repetita/{name}.graph")
    return topology, read_demands(DATA / f"repetita/{name}.0000.demands", topology)


def compare(title, ours, **peers):
    ratios = ", ".join(f"{peer} {seconds * 1000:.4g} ms ({seconds / ours:.1f}x)" for peer, seconds in peers.items())
    print(f"{title}: netreeve {ours * 1000:.4g} ms, {ratios}", flush=True)
