"""Two known learners, to compare with. Neither is tuned."""

from collections.abc import Sequence
from math import log, sqrt
from random import Random

from netreeve.decide.overlay.learner import Learner
from netreeve.decide.overlay.mesh import Mesh
from netreeve.links.agents.messages import Route


class QRouting(Learner):
    """Each node keeps the cost to go by each gate. It learns at rate 0.5, and one choice in twenty is random."""

    hop_by_hop = True

    def __init__(self, mesh: Mesh, node: int, random: Random, peers: dict[int, "QRouting"]) -> None:
        super().__init__(mesh, node)
        self._random, self._peers, self._to_go = random, peers, dict[int, float]()
        peers[node] = self

    def gate(self, destination: int, open_gates: Sequence[int]) -> int:
        if self._random.random() < 0.05:
            return self._random.choice(open_gates)
        return min(open_gates, key=lambda arc: self._to_go.get(arc, 0))

    def learn(self, destination: int, route: Route, costs: Sequence[float], at_random: bool) -> None:
        """The next node's own best estimate stands for the rest of the way, as in Boyan and Littman's rule."""
        onward = self._peers[self.mesh.head[route[0]]]._to_go
        target = costs[0] + (min(onward.values(), default=0) if len(costs) > 1 else 0)
        self._to_go[route[0]] = (self._to_go.get(route[0], target) + target) / 2


class DiscountedUcb(Learner):
    """The cheapest route by each link's lower confidence bound, with readings discounted by 0.95 a packet."""

    def __init__(self, mesh: Mesh, node: int) -> None:
        super().__init__(mesh, node)
        self._weight, self._mean = [0.0] * len(mesh.head), [0.0] * len(mesh.head)
        self._packets = 0.0

    def plan(self, destination: int) -> Route:
        width = 0.05 * sqrt(log(1 + self._packets))
        pairs = zip(self._mean, self._weight, strict=True)
        bounds = [max(mean * (1 - width / sqrt(weight + 1e-12)), 1e-6) for mean, weight in pairs]
        return self.mesh.cheapest(self.node, destination, bounds)

    def learn(self, destination: int, route: Route, costs: Sequence[float], at_random: bool) -> None:
        self._weight, self._packets = [0.95 * weight for weight in self._weight], 0.95 * self._packets + 1
        for arc, cost in zip(route, costs, strict=True):
            self._weight[arc] += 1
            self._mean[arc] += (cost - self._mean[arc]) / self._weight[arc]
