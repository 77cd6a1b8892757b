"""The overlay's graph, in plain Python so that an agent stays small. Two nodes may have several links."""

from collections.abc import Sequence
from heapq import heappop, heappush
from math import inf

from netreeve.links.agents.messages import MOST_HOPS, Route

Tree = tuple[list[float], list[int]]  # by node: the distance, and the arc toward the root (-1 if none)


class Mesh:
    """Link i is the arcs 2i and 2i + 1, so `arc ^ 1` is the way back. A node's gates are its arcs, by neighbour."""

    def __init__(self, size: int, links: Sequence[tuple[int, int]]) -> None:
        self.size = size
        self.tail = [node for link in links for node in link]
        self.head = [node for a, b in links for node in (b, a)]
        self.gates: list[list[int]] = [[] for _ in range(size)]
        for arc in sorted(range(len(self.head)), key=self.head.__getitem__):
            self.gates[self.tail[arc]].append(arc)
        self._outward = [[(arc, self.head[arc]) for arc in gates] for gates in self.gates]
        self._inward = [[(arc ^ 1, self.head[arc]) for arc in gates] for gates in self.gates]

    def nodes(self, route: Route) -> list[int]:
        return [self.tail[route[0]], *(self.head[arc] for arc in route)] if route else []

    def is_route(self, route: Route, source: int, destination: int | None = None) -> bool:
        """Whether it is joined up, within the hop limit, and visits no node twice."""
        at, seen = source, {source}
        for arc in route:
            if arc >= len(self.head) or self.tail[arc] != at or self.head[arc] in seen:
                return False
            at = self.head[arc]
            seen.add(at)
        return len(route) <= MOST_HOPS and destination in (None, at)

    def tree(self, root: int, costs: Sequence[float], inward: bool = False, stop: int = -1) -> Tree:
        """The cheapest routes from `root`, or to it. None passes through `stop`."""
        distance, via = [inf] * self.size, [-1] * self.size
        distance[root], heap, arcs = 0.0, [(0.0, root)], self._inward if inward else self._outward
        while heap:
            so_far, node = heappop(heap)
            if so_far > distance[node] or node == stop:
                continue
            for arc, other in arcs[node]:
                if so_far + costs[arc] < distance[other]:
                    distance[other], via[other] = so_far + costs[arc], arc
                    heappush(heap, (distance[other], other))
        return distance, via

    def climb(self, tree: Tree, node: int, inward: bool = False) -> Route:
        """The tree's route between `node` and its root, in the order of travel."""
        route, via, ends = [], tree[1], self.head if inward else self.tail
        while (arc := via[node]) >= 0:
            route.append(arc)
            node = ends[arc]
        return tuple(route if inward else reversed(route))

    def cheapest(self, source: int, destination: int, costs: Sequence[float]) -> Route:
        """Empty if there is none within the hop limit."""
        route = self.climb(self.tree(source, costs, stop=destination), destination)
        return route if len(route) <= MOST_HOPS else ()

    def alternatives(self, source: int, destination: int, costs: Sequence[float], most: int) -> list[Route]:
        """The cheapest route, and others that share as little with it and each other as they can."""
        costs, found = list(costs), dict[Route, None]()
        for _ in range(4 * most):
            if len(found) == most or not (route := self.cheapest(source, destination, costs)):
                break
            found[route] = None
            surcharge = sum(costs[arc] for arc in route) / len(route)
            for arc in route:
                costs[arc] += surcharge
        return list(found)
