"""The twin and routing for Python programs. Everything takes a networkx graph, and none changes it.

Edges may have `capacity` (bit/s), `delay` and `jitter` (ms), `loss` (0 to 1), `cost`, `weight` and `srlg`, as numbers
or as text such as "10G". Demands are a mapping from (source, target) to a rate. Bad input raises `InputError`.
"""

from collections.abc import Hashable, Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec
import networkx as nx
import numpy as np

from netreeve.decide.routing import balance as balancing
from netreeve.decide.routing.alternatives import Disjoint
from netreeve.decide.routing.route import Router, read_limits
from netreeve.model.errors import InputError
from netreeve.model.routing import LinkLoad, Route
from netreeve.observe import topologies
from netreeve.observe.topologies import demands as demand_files
from netreeve.twin import whatif
from netreeve.twin.demands import Demands
from netreeve.twin.graphs import Graph, edges_of, from_graph, to_graph
from netreeve.twin.loads import Igp
from netreeve.twin.quantities import quantity
from netreeve.twin.topology import Topology

__all__ = ["InputError", "Paths", "balance", "loads", "read_demands", "read_topology", "route", "sweep"]

Rates = Mapping[tuple[Any, Any], float | str]


def read_topology(path: Path | str, directed: bool | None = None) -> Graph:
    """A MultiDiGraph of any file that the commands read."""
    topology = topologies.read_topology(path, directed)
    graph = to_graph(topology)
    graph.graph["notes"] = list(topology.notes)
    return graph


def read_demands(path: Path | str, graph: Graph) -> dict[tuple[Any, Any], float]:
    """Rows for the same pair are added up."""
    demands, nodes, rates = demand_files.read_demands(path, from_graph(graph)), list(graph), dict[Any, float]()
    for source, target, rate in zip(demands.source, demands.target, demands.rate.tolist(), strict=True):
        rates[nodes[source], nodes[target]] = rates.get((nodes[source], nodes[target]), 0.0) + rate
    return rates


def loads(graph: Graph, demands: Rates, fail: Iterable[str | tuple[Any, Any]] = ()) -> Graph:
    """A directed copy whose edges have `load` and `utilisation`, and which has `peak_utilisation` and `cut_off`."""
    topology, wanted = from_graph(graph), _demands(graph, demands)
    Igp(topology, wanted).loads()
    names = (name if isinstance(name, str) else f"{name[0]}-{name[1]}" for name in fail)
    result, pairs = whatif.loads(whatif.failed(topology, names), wanted), list(demands)
    lost = [pairs[each.demand] for each in result.cut_off]
    return _loaded(graph, result.links, peak_utilisation=result.peak_utilisation, cut_off=lost)


def sweep(graph: Graph, demands: Rates) -> list[dict[str, Any]]:
    """Every single failure, the worst first."""
    topology = from_graph(graph)
    impacts = whatif.sweep(topology, _demands(graph, demands), whatif.single_failures(topology))
    return [msgspec.structs.asdict(impact) for impact in impacts]


def balance(
    graph: Graph, demands: Rates, method: str = "detours", max_changes: int | None = None, target: float = 0.0,
    seconds: float = balancing.SECONDS,
) -> Graph:  # fmt: skip
    """As `loads`, and with `lower_bound`, `detours` ({pair: via}) and `splits` ({pair: [(share, nodes)]})."""
    topology, pairs, nodes = from_graph(graph), list(demands), list(graph)
    result = balancing.balance(topology, _demands(graph, demands), method, max_changes, target, seconds)
    splits: dict[Any, list[tuple[float, list[Any]]]] = {}
    for part in result.splits:
        splits.setdefault(pairs[part.demand], []).append((part.share, [nodes[topology.node(n)] for n in part.path]))
    facts: dict[str, Any] = msgspec.structs.asdict(result) | {"splits": splits}
    facts["detours"] = {pairs[moved.demand]: nodes[moved.via] for moved in result.detours}
    return _loaded(graph, facts.pop("links"), **facts)


class Paths:
    """Many `route` calls on one graph, which is read once, now."""

    def __init__(self, graph: Graph, minimise: str = "cost") -> None:
        self._router, self._nodes = Router(from_graph(graph), minimise), list(graph)
        self._positions, self._arcs = {node: i for i, node in enumerate(graph)}, _arcs(graph)
        self._kind = nx.MultiDiGraph if graph.is_multigraph() else nx.DiGraph

    def route(
        self, source: Hashable, target: Hashable, *, max_delay: float | str | None = None,
        max_jitter: float | str | None = None, max_hops: int | None = None, max_loss: float | str | None = None,
        min_bandwidth: float | str | None = None, method: str = "exact", best: int = 1, backup: Disjoint | None = None,
    ) -> Graph:  # fmt: skip
        """The route's edges as a directed graph, empty if there is none. Its `graph` has the command's JSON keys."""
        asked = {"delay": max_delay, "jitter": max_jitter, "hops": max_hops, "loss": max_loss}
        limits = read_limits(asked | {"bandwidth": min_bandwidth})
        ends = _position(self._positions, source), _position(self._positions, target)
        return self._graph_of(self._router.route(*ends, limits, method, best, backup), self._router.topology)

    def _graph_of(self, found: Route, topology: Topology) -> Graph:
        graph = self._kind()
        graph.graph.update(msgspec.structs.asdict(found), binding=msgspec.to_builtins(found.binding))
        graph.graph["alternatives"] = [self._graph_of(other, topology) for other in found.alternatives]
        graph.graph["backup"] = found.backup and self._graph_of(found.backup, topology)
        if found.path:
            graph.graph["path"] = [self._nodes[topology.positions[name]] for name in found.path]
            graph.add_nodes_from(graph.graph["path"])
            graph.add_edges_from(self._arcs[link] for link in found.link_positions or ())
        return graph


def route(graph: Graph, source: Hashable, target: Hashable, *, minimise: str = "cost", **options: Any) -> Graph:
    """See `Paths.route`."""
    return Paths(graph, minimise).route(source, target, **options)


def _position(positions: Mapping[Any, int], node: Hashable) -> int:
    if node not in positions:
        raise InputError(f"unknown node {node!r}")
    return positions[node]


def _demands(graph: Graph, demands: Rates) -> Demands:
    positions, columns = {node: i for i, node in enumerate(graph)}, np.zeros((3, len(demands)))
    for row, ((source, target), rate) in enumerate(demands.items()):
        try:
            columns[:, row] = _position(positions, source), _position(positions, target), quantity("rate", rate)
        except InputError as error:
            raise InputError(f"the demand {(source, target)!r}: {error}") from None
    return Demands(columns[0].astype(int), columns[1].astype(int), columns[2])


def _arcs(graph: Graph) -> list[tuple[Any, ...]]:
    """The edge behind each of the topology's links."""
    ways = 1 if graph.is_directed() else 2
    return [arc for a, b, *rest in edges_of(graph) for arc in ((a, b, *rest), (b, a, *rest))[:ways]]


def _loaded(graph: Graph, links: list[LinkLoad], **facts: Any) -> Graph:
    result = graph.to_directed()
    result.graph.update(facts)
    for (*edge, _), link in zip(_arcs(graph), links, strict=True):
        result.edges[tuple(edge)].update(load=link.load, utilisation=link.utilisation, up=link.up)
    return result
