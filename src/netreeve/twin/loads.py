"""What the IGP makes of a set of demands."""

from typing import NamedTuple

import numpy as np

from netreeve.model.errors import InputError
from netreeve.model.kernel import Array
from netreeve.twin.demands import Demands
from netreeve.twin.paths import ecmp
from netreeve.twin.paths.shortest import INF, Graph
from netreeve.twin.topology import Topology

MOST_CELLS = 60_000_000  # of any table with a row for each target or pair


class Footprints(NamedTuple):
    spans: Array  # [source, target] gives the first and the end entry; -1 if there is no way
    links: Array
    shares: Array


def capacities(topology: Topology) -> Array:
    """Where no link has one, all are 1, so that utilisation is the load itself."""
    if np.isnan(topology.capacity).all():
        return np.ones(len(topology.links))
    try:
        capacity = topology.known("capacity")
    except InputError as error:
        raise InputError(f"{error}; give it one, or pass --capacity for all that have none") from None
    if (useless := (capacity == 0) & topology.up).any():
        raise InputError(f"{topology.describe(int(useless.argmax()))} has capacity 0; mark it down with up=no")
    return np.where(capacity > 0, capacity, 1.0)


def igp_weights(topology: Topology) -> Array:
    if (free := (topology.weight == 0) & topology.up & (topology.tail != topology.head)).any():
        raise InputError(f"{topology.describe(int(free.argmax()))} has IGP weight 0, with which routers can loop")
    return np.where(topology.up, topology.weight, INF)


class Igp:
    """Demands grouped by target, ready to be routed under any link weights."""

    def __init__(self, topology: Topology, demands: Demands) -> None:
        self.topology, self.demands, self.graph = topology, demands, Graph(topology)
        self.weight, self.capacity = igp_weights(topology), capacities(topology)
        rows = np.flatnonzero((demands.rate > 0) & (demands.source != demands.target))
        self.rows = rows = rows[np.argsort(demands.target[rows], kind="stable")]
        self.targets, first = np.unique(demands.target[rows].astype(np.int64), return_index=True)
        self.rates = demands.rate[rows].astype(float)
        self._grouped = self.targets, np.append(first, len(rows)), demands.source[rows].astype(np.uint32), self.rates
        nodes, links = self.graph.nodes, self.graph.links
        self._scratch = np.empty(nodes), np.empty(nodes), np.empty(nodes, np.uint32), np.empty(links + 1, np.uint32)

    def spread(self, weight: Array, chosen: Array | None = None, by_target: bool = False) -> tuple[Array, Array]:
        """The loads of the `chosen` targets, summed or in a row each, and which of `rows` are cut off."""
        graph, count = self.graph, len(self.targets) if by_target else 1
        if count * graph.links > MOST_CELLS:
            raise InputError(f"{count} targets times {graph.links} links is more than the limit of {MOST_CELLS}")
        loads, unreached = np.zeros((count, graph.links)), np.zeros(len(self.rows), bool)
        chosen = np.arange(len(self.targets)) if chosen is None else chosen
        ecmp.spread(graph.into, graph.out, graph.work, weight, self._grouped, chosen, loads, unreached, self._scratch)
        return loads if by_target else loads[0], unreached

    def loads(self) -> Array:
        """A demand that cannot be routed is an error."""
        loads, unreached = self.spread(self.weight)
        if len(lost := self.rows[unreached]):
            more = f", and so are {len(lost) - 1} more" if len(lost) > 1 else ""
            raise InputError(f"{self.demands.describe(int(lost.min()), self.topology)} is cut off{more}")
        return loads

    def footprints(self) -> Footprints:
        graph, size = self.graph, 16 * self.graph.nodes**2 + 2 * self.graph.links
        while graph.nodes**2 * 10 <= MOST_CELLS:
            size = min(size, MOST_CELLS)
            found = Footprints(
                np.full((graph.nodes,) * 2 + (2,), -1, np.int32), np.empty(size, np.uint32), np.empty(size)
            )
            total = np.zeros(graph.links)
            if ecmp.footprints(graph.into, graph.out, graph.work, self.weight, *found, total, self._scratch) >= 0:
                return found
            if size == MOST_CELLS:
                break
            size *= 4
        raise InputError(f"too large for detours: the paths between all nodes have more than {MOST_CELLS} links")
