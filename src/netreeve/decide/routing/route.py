"""A route under limits on delay, jitter, hops, loss and bandwidth, with its alternatives, or why there is none."""

import bisect
import itertools
import math
from collections.abc import Mapping

import numpy as np

from netreeve.decide.routing import hopfield
from netreeve.decide.routing.alternatives import Disjoint, in_order, shared_fate
from netreeve.decide.routing.exact import MOST_LABELS, Found, Problem, Solver
from netreeve.model.errors import InputError
from netreeve.model.kernel import Array
from netreeve.model.routing import Binding, Route
from netreeve.twin.paths.shortest import INF, Graph
from netreeve.twin.quantities import quantity
from netreeve.twin.topology import Topology

METHODS = ("exact", "hopfield", "hopfield-chain", "hopfield-graph", "hopfield-plain")
OBJECTIVES = ("cost", "weight", "delay", "jitter", "hops")
MOST_PATHS, PRIMARIES_TRIED = 1000, 100
Limits = Mapping[str, float]  # ms, hops, a share lost, and the least bandwidth in bit/s


def read_limits(asked: Mapping[str, object]) -> dict[str, float]:
    """From numbers, or text such as 20ms, 0.1% and 1G. None is no limit."""
    kinds = {"hops": "cost", "bandwidth": "capacity"}
    try:
        return {name: quantity(kinds.get(name, name), value) for name, value in asked.items() if value is not None}
    except InputError as error:
        raise InputError(f"a limit: {error}") from None


class Router:
    """Keep one for many queries on the same topology."""

    def __init__(self, topology: Topology, minimise: str = "cost", most_labels: int = MOST_LABELS) -> None:
        if minimise not in OBJECTIVES:
            raise InputError(f"cannot minimise {minimise!r}; there are {', '.join(OBJECTIVES)}")
        self.topology, self._minimise, self.solver = topology, minimise, Solver(Graph(topology), most_labels)
        self._tables: dict[tuple[str, ...], Array] = {}

    def problem(self, source: int, target: int, limits: Limits, minimise: str | None = None) -> Problem:
        for name, value in limits.items():
            if name not in ("delay", "jitter", "hops", "loss", "bandwidth", *self.topology.resources):
                raise InputError(f"there is no limit {name!r}; there are delay, jitter, hops, loss and bandwidth")
            if not (name in self.topology.resources or 0 <= value <= (1 if name == "loss" else INF)):
                raise InputError(f"{value} is no possible limit on {name}")
        added = {n: v for n, v in limits.items() if n != "bandwidth" and v < (1 if n == "loss" else INF)}
        if (names := (minimise or self._minimise, *added)) not in self._tables:
            table = np.array([self._additive(name) for name in names]).reshape(len(names), -1)
            table[:, ~self.topology.up | np.isinf(table).any(axis=0)] = INF
            self._tables[names] = table
        most = [0.0, *(-math.log1p(-value) if name == "loss" else value for name, value in added.items())]
        problem = Problem(self._tables[names], np.array(most, float), source, target)
        return (
            problem.without(self.topology.known("capacity") < limits["bandwidth"])
            if limits.get("bandwidth")
            else problem
        )

    def _additive(self, name: str) -> Array:
        """Shares that survive multiply, so their logarithms add."""
        if name == "hops":
            return np.ones(len(self.topology.links))
        with np.errstate(divide="ignore"):
            return -np.log1p(-self.topology.known(name)) if name == "loss" else self.topology.known(name)

    def route(
        self, source: int, target: int, limits: Limits, method: str = "exact", best: int = 1,
        backup: Disjoint | None = None,
    ) -> Route:  # fmt: skip
        if method not in METHODS or backup not in (None, "link", "node") or not 1 <= best <= MOST_PATHS:
            raise InputError(f"methods are {', '.join(METHODS)}; a backup is link or node; k is 1 to {MOST_PATHS}")
        if method != "exact" and (best > 1 or backup):
            raise InputError("further routes and backups need the exact method")
        problem = self.problem(source, target, limits)
        found = self.solver.solve(problem)
        if method != "exact" and found.bound < INF and source != target:
            return self._by_hopfield(problem, found, method)
        route = self._described(found, source)
        if found.bound == INF:
            self._explain(route, source, target, limits)
        if backup and found.links is not None:
            route = self._with_backup(problem, found, backup)
        if best > 1:
            others = (self._described(f, source) for f in in_order(self.solver, self.topology, problem, found))
            others = (other for other in others if other.link_positions != route.link_positions)
            route.alternatives = list(itertools.islice(others, best - 1))
        return route

    def _described(self, found: Found, source: int) -> Route:
        topology, links = self.topology, found.links
        if links is None and found.proven:
            return Route(status="infeasible")
        if links is None:
            note = "the search was cut off before it found a route or proved that there is none"
            return Route(status="unknown", lower_bound=found.bound, notes=[note])
        totals = {"hops": len(links), "delay": topology.delay[links].sum()}
        totals |= {name: column[links].sum() for name, column in topology.resources.items()}
        if not np.isnan(topology.jitter).all():
            totals["jitter"] = np.nansum(topology.jitter[links])
        if not np.isnan(topology.loss).all():
            totals["loss"] = 1 - np.nanprod(1 - topology.loss[links])
        totals["bandwidth"] = topology.capacity[links].min(initial=INF)
        return Route(
            cost=found.cost, path=[topology.nodes[node] for node in (source, *topology.head[links].tolist())],
            links=[topology.links[link] for link in links.tolist()], link_positions=links.tolist(),
            status="optimal" if found.proven else "feasible", optimal=found.proven, lower_bound=found.bound,
            totals={name: float(value) for name, value in totals.items() if math.isfinite(value)},
        )  # fmt: skip

    def _by_hopfield(self, problem: Problem, exact: Found, method: str) -> Route:
        answers: dict[str, Array | None] = {}
        if method in ("hopfield", "hopfield-chain"):
            if stages := hopfield.stages(self.topology, problem):
                answers["hopfield-chain"] = hopfield.chain(stages, problem)[0]
            elif method == "hopfield-chain":
                raise InputError("hopfield-chain needs a chain of nodes joined by parallel links, and one limit")
        if method == "hopfield-plain":
            answers[method] = hopfield.on_graph(self.topology, self.solver.graph, problem, runs=1, plain=True)
        elif method != "hopfield-chain":
            answers["hopfield-graph"] = hopfield.on_graph(self.topology, self.solver.graph, problem)
        costs = {name: INF if links is None else problem.cost_of(links) for name, links in answers.items()}
        winner = min(costs, key=costs.__getitem__)
        if costs[winner] == INF:
            route = self._described(exact, problem.source)
            route.notes.append(
                "the Hopfield network settled on no route within the limits, so the exact search answered"
            )
            return route
        bound = costs[winner] if math.isclose(costs[winner], exact.bound, rel_tol=1e-12) else exact.bound
        route = self._described(Found(answers[winner], costs[winner], bound), problem.source)
        route.method = winner
        return route

    def _with_backup(self, problem: Problem, best: Found, disjoint: Disjoint) -> Route:
        """The cheapest route can block every backup while a dearer one leaves room."""
        tried, certain = 0, True
        for primary in itertools.islice(in_order(self.solver, self.topology, problem, best), PRIMARIES_TRIED):
            assert primary.links is not None
            spare = self.solver.solve(problem.without(shared_fate(self.topology, primary.links, disjoint)))
            if spare.links is not None:
                route = self._described(primary._replace(bound=min(best.bound, primary.cost)), problem.source)
                route.backup = self._described(spare, problem.source)
                route.notes += [f"the cheapest route (cost {best.cost:g}) has no backup"] * (tried > 0)
                return route
            tried, certain = tried + 1, certain and spare.proven and primary.proven
            if tried == 1 and self._has_choke_point(problem, primary.links, disjoint):
                break
        route = self._described(best, problem.source)
        none = "there is no backup within the limits" if certain and tried < PRIMARIES_TRIED else None
        route.notes.append(none or f"no backup was found for any of the {tried} cheapest routes")
        return route

    def _has_choke_point(self, problem: Problem, links: Array, disjoint: Disjoint) -> bool:
        cuts = [[link] for link in links.tolist()]
        if disjoint == "node":
            cuts += [np.flatnonzero(self.topology.head == node).tolist() for node in self.topology.head[links[:-1]]]
        return any(self.solver.solve(problem.without(cut)).bound == INF for cut in cuts)

    def _explain(self, route: Route, source: int, target: int, limits: Limits) -> None:
        if self.solver.solve(self.problem(source, target, {})).links is None:
            route.notes.append(f"no links lead from {self.topology.nodes[source]} to {self.topology.nodes[target]}")
            return
        hopeless = [n for n in limits if self.solver.solve(self.problem(source, target, {n: limits[n]})).bound == INF]
        for name in hopeless or limits:
            others = {} if hopeless else {other: value for other, value in limits.items() if other != name}
            route.binding.append(
                Binding(name, limits[name], self._nearest(source, target, name, others), bool(hopeless))
            )
        route.binding = [binding for binding in route.binding if binding.best is not None] or route.binding

    def _nearest(self, source: int, target: int, name: str, others: Limits) -> float | None:
        if name != "bandwidth":
            found = self.solver.solve(self.problem(source, target, others, minimise=name))
            return None if found.links is None else -math.expm1(-found.cost) if name == "loss" else found.cost

        def too_wide(bandwidth: float) -> bool:
            return self.solver.solve(self.problem(source, target, {**others, name: bandwidth})).links is None

        widths = np.unique(self.topology.known("capacity")).tolist()
        fitting = bisect.bisect_left(widths, True, key=too_wide)
        return float(widths[fitting - 1]) if fitting else None
