"""The default learner: estimates of each link, doubt of all after a surprise, and steady probes of the stalest."""

from collections.abc import Mapping, Sequence
from heapq import nsmallest
from math import inf, sqrt

from netreeve.decide.overlay.learner import Learner
from netreeve.decide.overlay.mesh import Mesh
from netreeve.links.agents.messages import MOST_HOPS, Route

PROBE_SHARE = 0.012  # what probes add to the mean cost of smart packets
PROBE_GAP, PROBES_AT_ONCE = (4, 25), 8  # the least and most packets from one probe to the next
SURPRISE, LEAST_SURPRISE = 4.5, 0.02  # in standard deviations, and as a share of the cost
MEMORY = 32  # readings
OPTIMISM = 0.5  # a cost from before the last surprise is hoped to have fallen to this share
TINY = 1e-6  # among unknown routes, the one of fewest hops goes first


class _Table:
    """Running means. A count of 0 marks one that is unknown, or older than the last surprise."""

    def __init__(self, size: int) -> None:
        self.mean, self.count, self.seen = [0.0] * size, [0] * size, [0] * size

    def add(self, cell: int, cost: float, packet: int) -> None:
        count = self.count[cell] = min(self.count[cell] + 1, MEMORY)
        self.mean[cell] += (cost - self.mean[cell]) / count
        self.seen[cell] = packet

    def doubt(self) -> None:
        self.count = [0] * len(self.count)

    def hopes(self, noise: float) -> list[float]:
        shares = [OPTIMISM, *(max(1 - 2 * noise / sqrt(count), OPTIMISM) for count in range(1, MEMORY + 1))]
        return [mean * shares[count] + TINY for mean, count in zip(self.mean, self.count, strict=True)]


class Estimates(Learner):
    """Where the links into a node keep agreeing, as when the node is the bottleneck, one reading speaks for all."""

    def __init__(self, mesh: Mesh, node: int, resolution: float = TINY) -> None:
        """Costs below `resolution` are all alike."""
        super().__init__(mesh, node)
        self._resolution = resolution
        self._arcs, self._nodes = _Table(len(mesh.head)), _Table(mesh.size)
        self._entered_by = [-1] * mesh.size
        self._agreement = 0.5
        self._noise, self._residuals = 0.0, 0  # relative to the cost
        self._packets = 0
        self._wait: dict[int, int] = {}  # by destination, like the next two
        self._probes: dict[int, list[tuple[Route, float]]] = {}
        self._plans: dict[int, Route] = {}

    @property
    def _pooled(self) -> bool:
        return self._agreement > 0.75

    def reweigh(self, costs: Mapping[int, float]) -> bool:
        self._arcs, self._nodes = _Table(len(self.mesh.head)), _Table(self.mesh.size)
        self._forget_plans()
        for arc, cost in costs.items():
            self._arcs.mean[arc] = self._nodes.mean[self.mesh.head[arc]] = cost
        return True

    def _forget_plans(self) -> None:
        for by_destination in (self._plans, self._probes, self._wait):
            by_destination.clear()

    def plan(self, destination: int) -> Route:
        self._wait[destination] = self._wait.get(destination, PROBE_GAP[1] // 2) - 1
        if self._wait[destination] <= 0:
            probes = self._probes[destination] = self._probes.get(destination) or self._stalest(destination)
            probe, excess = probes.pop(0) if probes else ((), 0)
            self._wait[destination] = round(min(max(excess / PROBE_SHARE, PROBE_GAP[0]), PROBE_GAP[1]))
            for arc in probe:  # also if it never comes back, so that others get their turn
                self._arcs.seen[arc] = self._nodes.seen[self.mesh.head[arc]] = self._packets
            if probe:
                return probe
        if destination not in self._plans:
            self._plans[destination] = self.mesh.cheapest(self.node, destination, self._hopes())
        return self._plans[destination]

    def learn(self, destination: int, route: Route, costs: Sequence[float], at_random: bool) -> None:
        self._packets += 1
        arcs, nodes, head, pooled = self._arcs, self._nodes, self.mesh.head, self._pooled
        surprised, votes = False, []
        for arc, cost in zip(route, costs, strict=True):
            node = head[arc]
            if arcs.count[arc]:
                residual = self._residual(arcs, arc, cost)
                surprised |= residual > self._tolerance()
                self._note_noise(residual)
            if nodes.count[node] and self._entered_by[node] != arc:
                votes.append(self._residual(nodes, node, cost) <= self._tolerance(LEAST_SURPRISE))
                surprised |= pooled and not votes[-1]
            if (nodes.count[node] if pooled else arcs.count[arc]) < 4:
                self._plans.clear()
        if surprised:
            arcs.doubt()
            nodes.doubt()
            self._forget_plans()
            votes = [False] if False in votes else []  # one change is one piece of evidence
        for vote in votes:
            self._agreement += 0.1 * (vote - self._agreement)
        for arc, cost in zip(route, costs, strict=True):
            arcs.add(arc, cost, self._packets)
            nodes.add(head[arc], cost, self._packets)
            self._entered_by[head[arc]] = arc

    def _residual(self, table: _Table, cell: int, cost: float) -> float:
        mean = table.mean[cell]
        return abs(cost - mean) / max(min(cost, mean), self._resolution) / sqrt(1 + 1 / table.count[cell])

    def _tolerance(self, at_first: float = inf) -> float:
        return max(SURPRISE * self._noise, LEAST_SURPRISE) if self._residuals >= 5 else at_first

    def _note_noise(self, residual: float) -> None:
        if residual > self._tolerance() and self._noise < TINY:
            residual = LEAST_SURPRISE / SURPRISE
        clipped = min(residual, self._tolerance(1.0))
        self._residuals = min(self._residuals + 1, 200)
        self._noise += (1.25 * clipped - self._noise) / self._residuals  # a normal's deviation, from the mean one

    def _hopes(self) -> list[float]:
        if not self._pooled:
            return self._arcs.hopes(self._noise)
        hopes = self._nodes.hopes(self._noise)
        return [hopes[node] for node in self.mesh.head]

    def _stalest(self, destination: int) -> list[tuple[Route, float]]:
        """Routes over the links with the most age for the detour that they take, each with its excess cost."""
        mesh, hopes, now = self.mesh, self._hopes(), self._packets
        out, home = mesh.tree(self.node, hopes, stop=destination), mesh.tree(destination, hopes, True, self.node)
        before, after, best = out[0], home[0], out[0][destination]
        if best == inf:
            return []
        self._plans[destination] = plan if len(plan := mesh.climb(out, destination)) <= MOST_HOPS else ()
        head, tail, seen = mesh.head, mesh.tail, self._arcs.seen
        if pooled := self._pooled:  # the best way into each node, and the two stalest links
            ages = {arc: now - self._nodes.seen[head[arc]] for arc in out[1] if arc >= 0}
            for arc in nsmallest(2, range(len(seen)), seen.__getitem__):
                ages[arc], seen[arc] = max(now - self._nodes.seen[head[arc]], (now - seen[arc]) // 10), now
        else:
            ages = {arc: now - then for arc, then in enumerate(seen)}

        def worth(arc: int) -> float:
            """The detour is capped, or a dead link would never be tried again."""
            return ages[arc] / min(before[tail[arc]] + hopes[arc] + after[head[arc]] - 0.8 * best, best)

        probes: list[tuple[Route, float]] = []
        covered: set[int] = set()
        for arc in sorted(ages, key=worth, reverse=True):
            if len(probes) == min(PROBES_AT_ONCE, 1 + mesh.size // 3):
                break
            if (head[arc] if pooled else arc) not in covered:
                route = (*mesh.climb(out, tail[arc]), arc, *mesh.climb(home, head[arc], True))
                if mesh.is_route(route, self.node, destination):
                    probes.append((route, sum(hopes[step] for step in route) / best - 1))
                    covered.update(mesh.nodes(route) if pooled else route)
        return probes
