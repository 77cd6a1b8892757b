"""Seeded networks for the routing experiments."""

import numpy as np

from netreeve.model.kernel import Array
from netreeve.twin.building import Builder
from netreeve.twin.topology import Topology

Random = np.random.Generator


def made_of(nodes: int, ends: Array, two_way: bool, **columns: Array) -> Topology:
    builder = Builder()
    for node in range(nodes):
        builder.node(str(node))
    for row, (tail, head) in enumerate(ends.tolist()):
        builder.link(f"link {row}", tail, head, {name: column[row] for name, column in columns.items()}, two_way)
    return builder.build()


def gateway_chain(rng: Random, stages: int, parallel: int = 4) -> Topology:
    tails = np.repeat(np.arange(stages), parallel)
    cost, delay = rng.integers(1, 11, (2, len(tails)))
    return made_of(stages + 1, np.column_stack([tails, tails + 1]), False, cost=cost, delay=delay)


def small_world(rng: Random, nodes: int) -> Topology:
    """A ring with a second link from each node, which goes two steps on, or in 3 of 10 cases anywhere."""
    ring = np.arange(nodes)
    far = np.where(rng.random(nodes) < 0.3, ring + rng.integers(2, nodes - 1, nodes), ring + 2)
    ends = np.column_stack([np.tile(ring, 2), np.append(ring + 1, far) % nodes])
    cost, delay, jitter, capacity = rng.integers(1, 21, (4, len(ends)))
    return made_of(nodes, ends, True, cost=cost, delay=delay, jitter=jitter, capacity=(10 + capacity) * 1e6)


def radio_links(places: Array, reach: float, delays: Array) -> Topology:
    """Stations within reach are linked. Cost is sending power, which grows with the square of the distance."""
    apart = np.linalg.norm(places[:, None] - places, axis=2)
    ends = np.argwhere(np.triu(apart < reach, 1))
    cost = np.ceil(20 * (apart[ends[:, 0], ends[:, 1]] / reach) ** 2)
    return made_of(len(places), ends, True, cost=cost, delay=delays[ends[:, 0], ends[:, 1]])
