"""The paper's short-term memory: a random neural network with a neuron for each gate, rewarded and punished."""

from collections.abc import Sequence

import numpy as np

from netreeve.decide.overlay.learner import Learner
from netreeve.decide.overlay.mesh import Mesh
from netreeve.links.agents.messages import Route

EXCITATION, LEAST_COST = 0.25, 1e-3


class RandomNeuralNetwork:
    def __init__(self, gates: int, smoothing: float) -> None:
        self._smoothing, self.threshold = smoothing, 0.0
        self._others = 1 - np.eye(gates)
        self._weights = np.stack([0.5 * self._others] * 2)  # exciting, inhibiting
        self._rate = max(gates - 1, 1)  # of firing: each row's sum, which updates keep
        self.excitation = np.zeros(gates)
        self._settle()

    def reinforce(self, gate: int, reward: float) -> None:
        """Reward the gate if it did as well as the threshold, else punish it. Then move the threshold."""
        self.shift(gate, reward, reward >= self.threshold * (1 - 1e-9))
        self.threshold = self._smoothing * self.threshold + (1 - self._smoothing) * reward

    def shift(self, gate: int, reward: float, good: bool) -> None:
        if (gates := len(self.excitation)) < 2:
            return
        spread = self._others * (reward / max(gates - 2, 1))
        spread[:, gate] = 0
        self._weights[int(not good), :, gate] += reward * self._others[gate]
        self._weights[int(good)] += spread
        self._weights *= (self._rate / self._weights.sum(axis=(0, 2)))[:, None]
        self._settle()

    def _settle(self) -> None:
        for _ in range(200):
            exciting, inhibiting = self.excitation @ self._weights
            before, self.excitation = (
                self.excitation,
                np.minimum((EXCITATION + exciting) / (self._rate + inhibiting), 1),
            )
            if abs(self.excitation - before).max() < 1e-11:
                return


class Reinforcement(Learner):
    hop_by_hop = True

    def __init__(self, mesh: Mesh, node: int, smoothing: float = 0.9, random_packets: int = 20) -> None:
        super().__init__(mesh, node)
        self._smoothing, self.random_packets = smoothing, random_packets
        self._neuron = {arc: neuron for neuron, arc in enumerate(mesh.gates[node])}
        self._lowest: dict[int, dict[int, float]] = {}  # by destination and gate, during start-up
        self._networks: dict[int, RandomNeuralNetwork] = {}

    def network(self, destination: int) -> RandomNeuralNetwork:
        """Start-up rewards each gate once for its lowest cost, the worst first."""
        if destination not in self._networks:
            network = self._networks[destination] = RandomNeuralNetwork(len(self._neuron), self._smoothing)
            for arc, cost in sorted(self._lowest.pop(destination, {}).items(), key=lambda pair: -pair[1]):
                network.shift(self._neuron[arc], 1 / cost, True)
                network.threshold = 1 / cost
        return self._networks[destination]

    def gate(self, destination: int, open_gates: Sequence[int]) -> int:
        excitation = self.network(destination).excitation.tolist()
        return max(open_gates, key=lambda arc: excitation[self._neuron[arc]])

    def learn(self, destination: int, route: Route, costs: Sequence[float], at_random: bool) -> None:
        cost = max(sum(costs), LEAST_COST)
        if not at_random:
            self.network(destination).reinforce(self._neuron[route[0]], 1 / cost)
        elif destination not in self._networks:
            lowest = self._lowest.setdefault(destination, {})
            lowest[route[0]] = min(cost, lowest.get(route[0], cost))
