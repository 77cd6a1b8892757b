"""The least-cost path under any number of additive limits."""

import math
from typing import NamedTuple

import numpy as np

from netreeve.model.kernel import Array
from netreeve.twin.paths import labels
from netreeve.twin.paths.shortest import INF, Graph

SLACK = 1 + 1e-12  # 0.1 + 0.2 is within a limit of 0.3
MOST_LABELS, STEPS_PER_LABEL, FIRST_LABELS, PRICING_ROUNDS = 5_000_000, 400, 4096, 20
LARGEST = float(np.finfo(float).max)


class Problem(NamedTuple):
    """Row 0 of `metrics` is the cost, and `limits[0]` is not used. An unusable link is infinite in all rows."""

    metrics: Array
    limits: Array
    source: int
    target: int

    def without(self, links: Array | list[int]) -> "Problem":
        metrics = self.metrics.copy()
        metrics[:, links] = INF
        return self._replace(metrics=metrics)

    def cost_of(self, links: Array) -> float:
        """Infinite if it breaks a limit."""
        totals = self.metrics.take(links, axis=1).sum(axis=1)
        return float(totals[0]) if (totals <= self.limits * SLACK)[1:].all() else INF


class Found(NamedTuple):
    links: Array | None
    cost: float
    bound: float  # no path costs less; infinite if there is none

    @property
    def proven(self) -> bool:
        return self.bound >= self.cost


NOTHING = Found(None, INF, INF)


class Solver:
    """Bounds are tightened in stages, each only if the search does not end quickly without it."""

    def __init__(self, graph: Graph, most_labels: int = MOST_LABELS) -> None:
        self.graph, self._most_labels = graph, most_labels
        self._rooms: dict[tuple[int, int], tuple[Array, Array, Array, Array, Array, Array, Array]] = {}
        self._path = np.empty(graph.nodes + 1, np.int64)

    def solve(self, problem: Problem) -> Found:
        graph, (metrics, _, source, target), width = self.graph, problem, len(problem.limits)
        limits, bounds, prices = problem.limits * SLACK, np.zeros((width + 1, graph.nodes)), np.zeros(width)
        limits[0] = LARGEST
        if graph.distances(metrics[0], target, INF, bounds[0])[source] == INF:
            return NOTHING
        if width > 2:  # cheaper than a search for each limit
            if (found := self._search(problem, limits, bounds, prices, FIRST_LABELS, 2 * graph.links)).proven:
                return found
        cheapest = graph.path(source, target)
        if (cost := problem.cost_of(cheapest)) < INF:
            return Found(cheapest, cost, cost)
        paths = [cheapest]
        for kind in range(1, width):
            if graph.distances(metrics[kind], target, limits[kind], bounds[kind])[source] == INF:
                return NOTHING
            paths.append(graph.path(source, target))
        quick = FIRST_LABELS + 2 * graph.links
        if (found := self._search(problem, limits, bounds, prices, quick, 2 * quick)).proven:
            return found
        bound = max(found.bound, self._price(problem, limits, bounds, prices, paths))
        best = min(paths, key=problem.cost_of)
        cost = problem.cost_of(best)
        limits[0] = min(cost * SLACK, LARGEST)
        found = self._search(problem, limits, bounds, prices, self._most_labels, self._most_labels * STEPS_PER_LABEL)
        if found.links is not None:
            return found
        return Found(best if cost < INF else None, cost, min(max(bound, found.bound), cost))

    def _search(self, problem: Problem, limits: Array, bounds: Array, prices: Array, size: int, steps: int) -> Found:
        size, nodes = min(size, self._most_labels, 8 * MOST_LABELS // (len(limits) + 4)), self.graph.nodes
        room = self._rooms.get((size, len(limits))) or (
            np.empty((size, len(limits))), np.empty((size, 4), np.int32), np.empty(size + 2),
            np.empty(size + 2, np.uint32), np.empty(nodes, np.int32), np.empty(nodes), np.zeros(1, np.int64),
        )  # fmt: skip
        if size < self._most_labels // 8:
            self._rooms[size, len(limits)] = room
        ending, bound, length = labels.search(
            self.graph.out, problem.metrics, limits, bounds, prices, problem.source, problem.target, steps, room,
            self._path,
        )  # fmt: skip
        if ending == labels.FOUND:
            links = self._path[:length][::-1].copy()
            cost = float(problem.metrics[0].take(links).sum())
            return Found(links, cost, cost)
        return NOTHING if ending == labels.EXHAUSTED else Found(None, INF, bound)

    def _price(self, problem: Problem, limits: Array, bounds: Array, prices: Array, paths: list[Array]) -> float:
        """Lagrange multipliers, by secants for one limit (LARAC) and subgradients for more. Returns their bound."""
        metrics, _, source, target = problem
        unusable = ~np.isfinite(metrics).all(axis=0)
        finite, scale = np.where(unusable, 0.0, metrics), np.maximum(limits[1:], 1e-300)
        over, within = (finite[:, path].sum(axis=1) for path in paths[:2])
        trial, totals, best, step = np.eye(len(limits))[0], over, float(bounds[0, source]), 1.0
        value = best
        for _ in range(PRICING_ROUNDS):
            if len(limits) == 2:
                trial[1] = max(within[0] - over[0], 0) / max(over[1] - within[1], 1e-300)
            else:
                excess = totals[1:] / scale - 1
                excess[(trial[1:] == 0) & (excess < 0)] = 0
                aim = min(min(map(problem.cost_of, paths)), 1.5 * best + finite[0].mean())
                trial[1:] = np.maximum(
                    trial[1:] + step * (aim - value) / max(excess @ excess, 1e-9) * excess / scale, 0
                )
            if not (trial[1:] * scale).sum() < 1e6 * (best + finite[0].mean()):  # rounding would spoil the bound
                break
            distance = self.graph.distances(np.where(unusable, INF, trial @ finite), target)
            if distance[source] == INF:
                return INF
            paths.append(self.graph.path(source, target))
            totals, value = finite[:, paths[-1]].sum(axis=1), float(distance[source] - trial[1:] @ limits[1:])
            if value > best:
                best, prices[:], bounds[-1] = value, trial, distance
            else:
                step *= 0.6
            if len(limits) == 2:
                if math.isclose(distance[source], trial @ over, rel_tol=1e-9):
                    break
                over, within = (totals, within) if totals[1] > limits[1] else (over, totals)
        return best
