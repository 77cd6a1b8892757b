"""A heap, and Dijkstra's search towards one node. A link of infinite length is not there."""

import numpy as np

from netreeve.model.kernel import Array, inlined, kernel, uint64
from netreeve.twin.topology import Topology

INF = np.inf


class Graph:
    """Links by node, and room to search in. One thread at a time may use it."""

    def __init__(self, topology: Topology) -> None:
        self.nodes, self.links = len(topology.nodes), len(topology.links)
        self.into = _by_node(topology.head, topology.tail, self.nodes)
        self.out = _by_node(topology.tail, topology.head, self.nodes)
        self.head = topology.head.astype(np.uint32)
        # The heap's keys and items, the nodes in the order of their distance, and each node's first link.
        self.work = (
            np.empty(self.links + 3),
            np.empty(self.links + 3, np.uint32),
            np.empty(self.nodes, np.uint32),
            np.empty(self.nodes, np.uint32),
        )
        self.first_link = self.work[3]

    def distances(self, lengths: Array, target: int, radius: float = INF, out: Array | None = None) -> Array:
        found = np.empty(self.nodes) if out is None else out
        towards(self.into, lengths, target, radius, found, self.work)
        return found

    def path(self, source: int, target: int) -> Array:
        """The links of the last search's way from `source`, which must have been reached."""
        links = np.empty(self.nodes, np.int64)
        return links[: _follow(self.first_link, self.head, source, target, links)]


def _by_node(own: Array, other: Array, nodes: int) -> tuple[Array, Array, Array]:
    """Where each node's links start, those links, and their other ends."""
    order = np.argsort(own, kind="stable")
    start = np.searchsorted(own[order], np.arange(nodes + 1))
    return start.astype(np.uint32), order.astype(np.uint32), other[order].astype(np.uint32)


@inlined
def push(keys: Array, items: Array, size: int, key: float, item: int) -> None:
    """The heap holds `size` items, from index 1."""
    at = uint64(size + 1)
    while at > 1 and keys[at >> uint64(1)] > key:
        keys[at], items[at] = keys[at >> uint64(1)], items[at >> uint64(1)]
        at >>= uint64(1)
    keys[at], items[at] = key, item


@inlined
def drop_least(keys: Array, items: Array, size: int) -> None:
    """The gap sinks to the bottom with no branch to mispredict, and the last item rises from there."""
    last, at = uint64(size), uint64(1)
    while at + at < last:
        child = at + at
        child += uint64(keys[child + uint64(1)] < keys[child])
        keys[at], items[at] = keys[child], items[child]
        at = child
    push(keys, items, np.int64(at) - 1, keys[last], items[last])  # type: ignore[arg-type]


@kernel
def towards(
    into: tuple[Array, Array, Array], lengths: Array, target: int, radius: float, distance: Array,
    work: tuple[Array, Array, Array, Array],
) -> int:  # fmt: skip
    """Returns how many nodes lie within `radius`; the others are infinitely far."""
    (start, links, tails), (keys, items, order, first_link) = into, work
    for node in range(len(distance)):
        distance[node] = INF
    distance[target] = 0.0
    keys[1], items[1] = 0.0, target
    size, reached = 1, 0
    while size:
        key, here = keys[1], items[1]
        drop_least(keys, items, size)
        size -= 1
        if key > distance[here]:
            continue
        order[reached] = here
        reached += 1
        for slot in range(start[here], start[here + uint64(1)]):
            further, tail = key + lengths[links[slot]], tails[slot]
            if further < distance[tail] and further <= radius:
                distance[tail], first_link[tail] = further, links[slot]
                push(keys, items, size, further, tail)
                size += 1
    return reached


@kernel
def _follow(first_link: Array, head: Array, source: int, target: int, links: Array) -> int:
    count = 0
    while source != target:
        links[count] = first_link[source]
        source = head[links[count]]
        count += 1
    return count
