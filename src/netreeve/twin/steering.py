"""Loads with reroutes and detours in force, and the check that they cannot loop."""

from collections import defaultdict
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

import numpy as np

from netreeve.model.changes.rerouting import Detour, Reroute, Steer
from netreeve.model.errors import InputError
from netreeve.model.kernel import Array
from netreeve.twin.demands import Demands
from netreeve.twin.loads import Igp
from netreeve.twin.paths.ecmp import TIE
from netreeve.twin.paths.shortest import INF
from netreeve.twin.topology import Topology


class Steering:
    """A change that cannot be made, or that could loop, is an InputError."""

    def __init__(self, topology: Topology, demands: Demands) -> None:
        self.topology, self.demands, self.igp = topology, demands, Igp(topology, demands)
        self._by_target = self.igp.spread(self.igp.weight, by_target=True)[0]
        self._plain = self._by_target.sum(axis=0)
        self._next: dict[int, dict[int, list[int]]] = {}
        self._heads: list[int] = topology.head.tolist()

    def next_links(self, target: int) -> dict[int, list[int]]:
        """The IGP's, for each node that reaches the target."""
        if target not in self._next:
            topology, distance = self.topology, self.igp.graph.distances(self.igp.weight, target)
            here, there = distance[topology.tail], distance[topology.head]
            found = self._next.setdefault(target, {target: []})
            for link in np.flatnonzero(
                (here < INF) & (there < here) & (self.igp.weight + there <= here * TIE)
            ).tolist():
                found.setdefault(int(topology.tail[link]), []).append(link)
        return self._next[target]

    def link_of(self, change: Reroute) -> int:
        topology = self.topology
        for link in topology.between(topology.node(change.node), topology.node(change.via)):
            if topology.links[link] == change.link and topology.up[link]:
                return link
        raise InputError(f"the link {change.link} from {change.node} to {change.via} is not up")

    def towards(self, target: int, reroutes: Sequence[Reroute]) -> Array:
        """One target's loads. Changes come and go one by one, so old and new next hops together must not loop."""
        topology, usual = self.topology, self.next_links(target)
        chosen = {topology.node(change.node): [self.link_of(change)] for change in reroutes}
        for change in reroutes:
            if not {topology.node(change.via), topology.node(change.node)} <= usual.keys():
                raise InputError(f"there is no way on from {change.via} to {change.target}")
        onward = {node: [self._heads[link] for link in links + chosen.get(node, [])] for node, links in usual.items()}
        try:
            order = list(TopologicalSorter(onward).static_order())
        except CycleError as error:
            circle = " > ".join(topology.nodes[node] for node in reversed(error.args[1]))
            raise InputError(f"traffic to {topology.nodes[target]} could loop: {circle}") from None
        mine, loads = self.demands.target == target, np.zeros(len(topology.links))
        held = np.bincount(self.demands.source[mine], self.demands.rate[mine], len(topology.nodes)).tolist()
        for node in reversed(order):
            for link in (links := chosen.get(node, usual[node])):
                loads[link] = held[node] / len(links)
                held[self._heads[link]] += held[node] / len(links)
        return loads

    def utilisation(self, changes: Sequence[Steer]) -> Array:
        loads, by_target = self._plain.copy(), defaultdict(list)
        for change in changes:
            if isinstance(change, Reroute):
                by_target[self.topology.node(change.target)].append(change)
        for target, reroutes in by_target.items():
            loads += self.towards(target, reroutes) - self._by_target[self.igp.targets == target].sum(axis=0)
        if detours := [change for change in changes if isinstance(change, Detour)]:
            loads += self._shift(detours)
        level: Array = np.maximum(loads, 0) / self.igp.capacity
        return level

    def _shift(self, detours: Sequence[Detour]) -> Array:
        ends = np.array([[self.topology.node(name) for name in (d.node, d.via, d.target)] for d in detours])
        for detour, (source, via, target) in zip(detours, ends.tolist(), strict=True):
            if source not in self.next_links(via) or via not in self.next_links(target):
                raise InputError(f"there is no way from {detour.node} over {detour.via} to {detour.target}")
        demands, (sources, vias, targets) = self.demands, ends.T
        rates = np.array([demands.rate[(demands.source == s) & (demands.target == t)].sum() for s, _, t in ends])
        legs = Demands(np.append(sources, vias), np.append(vias, targets), np.tile(rates, 2))
        shift: Array = Igp(self.topology, legs).loads() - Igp(self.topology, Demands(sources, targets, rates)).loads()
        return shift
