"""Equal-cost multipath: each node splits what it holds equally over its links on a shortest path."""

from netreeve.model.kernel import Array, inlined, kernel, uint64
from netreeve.twin.paths.shortest import INF, towards

Links = tuple[Array, Array, Array]
Work = tuple[Array, Array, Array, Array]
TIE = 1 + 1e-12  # sums of decimal weights differ in their last bits


@inlined
def _rank(order: Array, reached: int, rank: Array) -> None:
    for node in range(len(rank)):
        rank[node] = len(rank)
    for position in range(reached):
        rank[order[position]] = position


@inlined
def _next_hops(out: Links, weight: Array, distance: Array, rank: Array, node: int, slots: Array) -> int:
    """Going by rank keeps the next hops free of loops even where ties are inexact."""
    start, links, heads = out
    count, furthest = 0, distance[node] * TIE
    for slot in range(start[node], start[node + uint64(1)]):
        slots[count] = slot
        count += (weight[links[slot]] + distance[heads[slot]] <= furthest) & (rank[heads[slot]] < rank[node])
    return count


@kernel
def spread(
    into: Links, out: Links, work: Work, weight: Array, demands: tuple[Array, Array, Array, Array], chosen: Array,
    loads: Array, unreached: Array, scratch: tuple[Array, Array, Array, Array],
) -> None:  # fmt: skip
    """Add the traffic to each chosen target to its row of `loads`, or to the only row."""
    (targets, first, sources, rates), (distance, held, rank, slots), order = demands, scratch, work[2]
    for index in chosen:
        row = loads[min(index, len(loads) - 1)]
        reached = towards(into, weight, targets[index], INF, distance, work)
        _rank(order, reached, rank)
        for node in range(len(held)):
            held[node] = 0.0
        for demand in range(first[index], first[index + 1]):
            held[sources[demand]] += rates[demand]
            unreached[demand] = distance[sources[demand]] == INF
        for position in range(reached - 1, 0, -1):
            here = order[position]
            if held[here]:
                count = _next_hops(out, weight, distance, rank, here, slots)
                share = held[here] / count
                for hop in range(count):
                    row[out[1][slots[hop]]] += share
                    held[out[2][slots[hop]]] += share


@kernel
def footprints(
    into: Links, out: Links, work: Work, weight: Array, spans: Array, links: Array, shares: Array, total: Array,
    scratch: tuple[Array, Array, Array, Array],
) -> int:  # fmt: skip
    """For each pair, the share of its traffic on each link: entries `spans[source, target]`, or -1 if unreachable.

    Returns the number of entries, or -1 if they do not fit. `total` is all zeros, before and after.
    """
    (distance, _, rank, slots), order, end = scratch, work[2], 0
    for target in range(len(distance)):
        reached = towards(into, weight, target, INF, distance, work)
        _rank(order, reached, rank)
        spans[target, target, 0] = spans[target, target, 1] = 0
        for position in range(1, reached):
            here, begin = order[position], end
            if end + len(weight) > len(links):
                return -1
            count = _next_hops(out, weight, distance, rank, here, slots)
            for hop in range(count):
                links[end], total[out[1][slots[hop]]] = out[1][slots[hop]], 1 / count
                end += 1
                there = out[2][slots[hop]]
                for entry in range(spans[there, target, 0], spans[there, target, 1]):
                    if not total[links[entry]]:
                        links[end] = links[entry]
                        end += 1
                    total[links[entry]] += shares[entry] / count
            for entry in range(begin, end):
                shares[entry], total[links[entry]] = total[links[entry]], 0.0
            spans[here, target, 0], spans[here, target, 1] = begin, end
    return end
