"""Moves of single demands between their direct path and two-segment detours.

They lower the sum over links of exp(sharpness * (utilisation - peak)), which comes ever nearer to the peak itself.
"""

import math

from netreeve.model.kernel import Array, inlined, kernel

DIRECT = -1
Paths = tuple[Array, Array, Array]  # footprints, with each share divided by its link's capacity
Flows = tuple[Array, Array, Array]  # source, target, rate
NEGLIGIBLE, LENGTH_COST = -25.0, 1e-9


@inlined
def _add_segment(paths: Paths, a: int, b: int, rate: float, usage: Array) -> None:
    spans, links, shares = paths
    for entry in range(spans[a, b, 0], spans[a, b, 1]):
        usage[links[entry]] += rate * shares[entry]


@kernel
def add(paths: Paths, source: int, via: int, target: int, rate: float, usage: Array) -> None:
    via = source if via == DIRECT else via
    _add_segment(paths, source, via, rate, usage)
    _add_segment(paths, via, target, rate, usage)


@kernel
def add_all(paths: Paths, flows: Flows, vias: Array, usage: Array) -> None:
    for demand in range(len(vias)):
        add(paths, flows[0][demand], vias[demand], flows[1][demand], flows[2][demand], usage)


@inlined
def _segment_cost(
    paths: Paths, a: int, b: int, rate: float, usage: Array, peak: float, sharpness: float, enough: float
) -> float:
    spans, links, shares = paths
    cost = 0.0
    for entry in range(spans[a, b, 0], spans[a, b, 1]):
        before, rise = sharpness * (usage[links[entry]] - peak), sharpness * rate * shares[entry]
        cost += LENGTH_COST * rise
        if before + rise > NEGLIGIBLE:
            cost += math.exp(min(before + rise, 500.0)) - math.exp(min(before, 499.0))
            if cost >= enough:
                break
    return cost


@kernel
def _cost(
    paths: Paths, source: int, via: int, target: int, rate: float, usage: Array, peak: float, sharpness: float,
    enough: float,
) -> float:  # fmt: skip
    """What adding the demand costs, or any value from `enough` up."""
    if via == DIRECT:
        return _segment_cost(paths, source, target, rate, usage, peak, sharpness, enough)
    first = _segment_cost(paths, source, via, rate, usage, peak, sharpness, enough)
    if first >= enough:
        return first
    both = first + _segment_cost(paths, via, target, rate, usage, peak, sharpness, enough - first)
    if both >= enough:
        return both
    _add_segment(paths, source, via, rate, usage)  # the segments may share links
    both = first + _segment_cost(paths, via, target, rate, usage, peak, sharpness, enough - first)
    _add_segment(paths, source, via, -rate, usage)
    return both


@kernel
def sweep(
    paths: Paths, flows: Flows, order: Array, vias: Array, usage: Array, sharpness: float, toll: float, spare: int,
    tries: int, offset: int,
) -> int:  # fmt: skip
    """Give each demand in turn its best of `tries` detours. One costs `toll` of the peak; `spare` more may be made."""
    peak, total, changes, nodes = 0.0, 0.0, 0, len(paths[0])
    for level in usage:
        peak = max(peak, level)
    for level in usage:
        total += math.exp(sharpness * (level - peak))
    for demand in order:
        source, target, rate, old = flows[0][demand], flows[1][demand], flows[2][demand], vias[demand]
        if old == DIRECT and spare <= 0:
            continue
        fee = toll * sharpness * total
        add(paths, source, old, target, -rate, usage)
        was = _cost(paths, source, old, target, rate, usage, peak, sharpness, math.inf)
        best, lowest = old, was * (1 - 1e-9) + (fee if old != DIRECT else 0.0)
        if old != DIRECT:
            cost = _segment_cost(paths, source, target, rate, usage, peak, sharpness, math.inf)
            if cost < lowest:
                best, lowest = DIRECT, cost
        if lowest > fee * (1 if old == DIRECT else 1.5):
            for step in range(tries):
                via = (offset + demand * 31 + step) % nodes
                if via != source and via != target and paths[0][source, via, 0] >= 0 and paths[0][via, target, 0] >= 0:
                    cost = fee + _cost(paths, source, via, target, rate, usage, peak, sharpness, lowest - fee)
                    if cost < lowest:
                        best, lowest = via, cost
        add(paths, source, best, target, rate, usage)
        if best != old:
            vias[demand], changes = best, changes + 1
            spare += (best == DIRECT) - (old == DIRECT) * 1
            total = max(total + lowest - (fee if best != DIRECT else 0.0) - was, 1e-6)
    return changes


@kernel
def release(paths: Paths, flows: Flows, order: Array, vias: Array, usage: Array, ceiling: float) -> int:
    """End each detour that is not needed to keep all links at or below `ceiling`."""
    released, (spans, links, _) = 0, paths
    for demand in order:
        source, target, rate, via = flows[0][demand], flows[1][demand], flows[2][demand], vias[demand]
        if via != DIRECT:
            add(paths, source, via, target, -rate, usage)
            add(paths, source, DIRECT, target, rate, usage)
            fits = True
            for entry in range(spans[source, target, 0], spans[source, target, 1]):
                fits &= usage[links[entry]] <= ceiling
            if fits:
                vias[demand], released = DIRECT, released + 1
            else:
                add(paths, source, DIRECT, target, -rate, usage)
                add(paths, source, via, target, rate, usage)
    return released
