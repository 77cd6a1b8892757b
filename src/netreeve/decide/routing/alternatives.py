"""The next best paths, and a backup that shares nothing with its path."""

import heapq
import itertools
from collections.abc import Iterator
from typing import Literal

import numpy as np

from netreeve.decide.routing.exact import SLACK, Found, Problem, Solver
from netreeve.model.kernel import Array
from netreeve.twin.topology import Topology

Disjoint = Literal["link", "node"]


def in_order(solver: Solver, topology: Topology, problem: Problem, best: Found) -> Iterator[Found]:
    """Loop-free paths by cost, from `best` on: the rest is split by where a path first leaves an earlier one (Lawler).

    Once a search has been cut off, its bound holds for all that follow.
    """
    tie, floor = itertools.count(), np.inf
    waiting: list[tuple[float, int, Array, int, list[int]]] = []
    if best.links is not None:
        waiting, floor = [(best.cost, next(tie), best.links, 0, [])], floor if best.proven else best.bound
    while waiting:
        cost, _, links, fork, barred = heapq.heappop(waiting)
        yield Found(links, cost, min(cost, floor))
        for at in range(fork, len(links)):
            root, avoided = links[:at], [*(barred if at == fork else []), int(links[at])]
            closed = np.isin(topology.head, topology.tail[links[: at + 1]])
            closed[avoided] = True
            spent = problem.metrics[:, root].sum(axis=1)
            limits = np.maximum(problem.limits * SLACK - spent, 0)
            rest = solver.solve(problem.without(closed)._replace(limits=limits, source=int(topology.tail[links[at]])))
            if not rest.proven:
                floor = min(floor, spent[0] + rest.bound)
            if rest.links is not None:
                whole = np.concatenate([root, rest.links])
                heapq.heappush(waiting, (float(problem.metrics[0, whole].sum()), next(tie), whole, at, avoided))


def shared_fate(topology: Topology, links: Array, disjoint: Disjoint) -> Array:
    """The links that can fail together with this path: its own both ways, its risk groups, and perhaps its nodes'."""
    pairs = np.array([(pair[0], pair[-1]) for pair in topology.circuits], int).reshape(-1, 2)

    def both_ways(chosen: Array) -> Array:
        chosen[pairs[chosen[pairs].any(axis=1)]] = True
        return chosen

    own = both_ways(np.isin(np.arange(len(topology.links)), links))
    closed = own.copy()
    for members in topology.groups.values():
        closed[list(members)] |= own[list(members)].any()
    if disjoint == "node":
        closed |= np.isin(topology.head, topology.head[links[:-1]])
    return both_ways(closed)
