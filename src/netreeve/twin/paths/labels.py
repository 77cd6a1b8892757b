"""A* label setting. Row 0 of `metrics`, `bounds` and `limits` is the cost; the others are limited resources."""

from netreeve.model.kernel import Array, inlined, kernel, uint64
from netreeve.twin.paths.shortest import drop_least, push

FOUND, EXHAUSTED, CUT_OFF = range(3)
NODE, LINK, PARENT, OLDER = range(4)  # OLDER: the label settled before it at the same node


@inlined
def _dominated(used: Array, chain: Array, newest: int, label: int, steps: Array) -> bool:
    other, width = newest, used.shape[1]
    while other >= 0:
        steps[0] += 1
        kind = width - 1
        while kind >= 0 and used[uint64(other), uint64(kind)] <= used[uint64(label), uint64(kind)]:
            kind -= 1
        if kind < 0:
            return True
        other = chain[uint64(other), OLDER]
    return False


@kernel
def search(
    out: tuple[Array, Array, Array], metrics: Array, limits: Array, bounds: Array, prices: Array, source: int,
    target: int, most_steps: int, room: tuple[Array, Array, Array, Array, Array, Array, Array], path: Array,
) -> tuple[int, float, int]:  # fmt: skip
    """Returns how it ended, a lower bound on any cost below `limits[0]`, and the length of `path` (last link first).

    With `prices` (Lagrange multipliers; `prices[0]` is 1, or 0 for none), the last row of `bounds` holds the
    distances under the priced sum of the metrics.
    """
    (start, links, heads), (used, chain, keys, items, newest, least, steps) = out, room
    width, priced = len(limits), prices[0] > 0
    for node in range(len(newest)):
        newest[node] = -1
    for kind in range(width):
        used[0, kind] = 0.0
    chain[0, NODE], chain[0, PARENT], keys[1], items[1], steps[0] = source, -1, bounds[0, source], 0, 0
    size = count = 1
    while size:
        key, label = keys[1], items[1]
        drop_least(keys, items, size)
        size -= 1
        here, last = uint64(chain[label, NODE]), used[label, width - 1]
        if here == target:
            length, at = 0, chain[label, PARENT]
            path[0] = chain[label, LINK]
            while at >= 0:
                length += 1
                path[length], at = chain[at, LINK], chain[at, PARENT]
            return FOUND, key, length
        if newest[here] < 0 or last < least[here]:
            least[here] = last
        elif _dominated(used, chain, newest[here], label, steps):
            continue
        chain[label, OLDER], newest[here] = newest[here], label
        first, end = start[here], start[here + uint64(1)]
        steps[0] += end - first
        if steps[0] > most_steps or count + end - first >= len(used):
            return CUT_OFF, key, 0
        for slot in range(first, end):
            link, there, fits = links[slot], heads[slot], True
            for kind in range(width - 1, -1, -1):
                used[count, kind] = total = used[label, kind] + metrics[kind, link]
                if not total + bounds[kind, there] <= limits[kind]:
                    fits = False
                    break
            if not fits:
                continue
            estimate = used[count, 0] + bounds[0, there]
            if priced:
                relaxed = used[count, 0] + bounds[width, there]
                for kind in range(1, width):
                    relaxed += prices[kind] * (used[count, kind] - limits[kind])
                estimate = max(estimate, relaxed)
            if estimate > limits[0]:
                continue
            if newest[there] >= 0 and used[count, width - 1] >= least[there]:
                if _dominated(used, chain, newest[there], count, steps):
                    continue
            chain[count, NODE], chain[count, LINK], chain[count, PARENT] = there, link, label
            push(keys, items, size, estimate, count)
            size += 1
            count += 1
    return EXHAUSTED, limits[0], 0
