"""Peak load and churn over a week of Abilene. Each five minutes are routed by a plan made from earlier ones."""

import numpy as np
from timing import DATA

from netreeve.decide.routing.bound import lower_bound
from netreeve.decide.routing.detours import Search
from netreeve.observe.topologies import read_topology
from netreeve.observe.topologies.demands import read_series
from netreeve.twin.demands import Demands
from netreeve.twin.loads import Igp

topology = read_topology(DATA / "abilene/Abilene")
series = read_series(DATA / "abilene/AbileneTM", 12) * 8 / 3 + 1e-9  # every pair keeps its row
igps = [Igp(topology, Demands.of_matrix(matrix)) for matrix in series]
bounds = np.array([lower_bound(igp).value for igp in igps])


def follow(most, least_gain):
    """A new plan, made from the last interval, is taken only if it would have been better by `least_gain`."""
    held, peaks, changes = np.full(len(igps[0].rows), -1), [], 0
    for igp, bound in zip(igps, bounds, strict=True):
        search = Search(igp, most)
        peaks.append((usage := search.usage(held)).max())
        if peaks[-1] * (1 - least_gain) > bound * 1.01:
            search.offer(held, usage)
            search.improve(bound * 1.01, 1, held, rounds=2)
            if search.peak < peaks[-1] * (1 - least_gain):
                new = search.finish(bound * 1.01)
                changes, held = changes + np.count_nonzero(new != held), new
    return np.array(peaks), changes


def report(title, peaks, changes=0):
    levels = f"mean {peaks.mean():.2%}, 99th percentile {np.percentile(peaks, 99):.2%}, highest {peaks.max():.2%}"
    print(f"{title}: peak utilisation {levels}; {changes / 7:.0f} changes a day", flush=True)


report("The bound, with hindsight", bounds)
report("IGP only", np.array([(igp.loads() / igp.capacity).max() for igp in igps]))
report("At most 6 detours, for a gain of 10%", *follow(6, 0.1))
report("No cap, any gain", *follow(None, 0))
