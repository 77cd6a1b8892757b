"""Traffic engineering: the least peak utilisation with detours, or the least mean delay with split paths."""

import math

import numpy as np
from msgspec import Struct

from netreeve.decide.routing.bound import lower_bound
from netreeve.decide.routing.detours import CLOSE_ENOUGH, Search
from netreeve.model.errors import InputError
from netreeve.model.routing import LinkLoad
from netreeve.twin.demands import Demands
from netreeve.twin.loads import Igp
from netreeve.twin.topology import Topology
from netreeve.twin.whatif import listed

METHODS = ("detours", "gradient", "deviation", "hopfield", "hopfield-softmax", "hopfield-deviation")
SECONDS, PACKET_BITS = 2.5, 8000


class Moved(Struct):
    demand: int  # its row in the demand file, from 0
    via: int  # the node's position, from 0
    segments: list[str]  # the names of `via` and of the target
    source: str
    rate: float


class PathShare(Struct):
    demand: int
    share: float
    path: list[str]
    links: list[str]


class Balance(Struct, kw_only=True):
    method: str
    peak_utilisation: float
    lower_bound: float  # no routing at all has a lower peak
    peak_before: float
    detours: list[Moved] = []
    mean_delay_ms: float | None = None  # queueing and sending, for packets of 1000 bytes
    delay_bound_ms: float | None = None
    splits: list[PathShare] = []
    links: list[LinkLoad] = []
    notes: list[str] = []


def balance(
    topology: Topology, demands: Demands, method: str = "detours", most: int | None = None, target: float = 0.0,
    seconds: float = SECONDS,
) -> Balance:  # fmt: skip
    """At most `most` demands are moved, and none once the peak is down to `target`. `seconds` is CPU time."""
    if method not in METHODS:
        raise InputError(f"there is no method {method!r}; there are {', '.join(METHODS)}")
    if method != "detours" and (most is not None or target):
        raise InputError("a cap on changes and a target apply only to the method detours")
    if not (0 < seconds < math.inf and target >= 0 and (most or 0) >= 0):
        raise InputError("the time must be above 0, and the cap and the target at least 0")
    igp = Igp(topology, demands)
    loads = igp.loads()
    before, bound = float((loads / igp.capacity).max(initial=0)), lower_bound(igp, seconds)
    result = Balance(method=method, peak_utilisation=before, lower_bound=bound.value, peak_before=before)
    result.notes += ["time ran out for the bound: it holds, but a higher one may exist"] * (not bound.tight)
    if before and method == "detours":
        search, nodes = Search(igp, most), topology.nodes
        search.improve(max(bound.value * (1 + CLOSE_ENOUGH), target), max(seconds - bound.seconds, seconds / 2))
        vias = search.finish(target)
        loads = search.usage(vias) * igp.capacity
        result.detours = [
            Moved(
                row, via, [nodes[via], nodes[demands.target[row]]], nodes[demands.source[row]], float(demands.rate[row])
            )
            for row, via in sorted(zip(igp.rows[vias >= 0].tolist(), vias[vias >= 0].tolist(), strict=True))
        ]
    elif before:
        loads = _split(igp, result, seconds)
    result.peak_utilisation = float((loads / igp.capacity).max(initial=0))
    result.links = listed(topology, loads, igp.capacity)
    return result


def _split(igp: Igp, result: Balance, seconds: float) -> np.ndarray:
    from netreeve.decide.routing.delay import least_delay

    topology, split = igp.topology, least_delay(igp, result.lower_bound, result.method, seconds)
    if math.isfinite(split.queued):
        to_ms = 1000 * PACKET_BITS / float(igp.rates.sum())  # Little's law
        result.mean_delay_ms, result.delay_bound_ms = split.queued * to_ms, split.bound * to_ms
    else:
        cause = "the demands do not fit" if result.lower_bound >= 1 else "this method left a link overloaded"
        result.notes.append(f"the delay is unbounded: {cause}")
    heads = [topology.nodes[node] for node in topology.head.tolist()]
    for row, share, padded in zip(
        igp.rows[split.owner].tolist(), split.shares.tolist(), split.paths.tolist(), strict=True
    ):
        if share:
            links = [link for link in padded if link < len(heads)]
            path = [topology.nodes[igp.demands.source[row]], *(heads[link] for link in links)]
            result.splits.append(PathShare(row, share, path, [topology.links[link] for link in links]))
    result.splits.sort(key=lambda part: (part.demand, -part.share))
    return split.loads
