"""Runs the agents' routers on made-up costs, one smart packet at a time."""

from collections.abc import Callable
from random import Random
from typing import NamedTuple

from netreeve.decide.overlay.learner import Learner
from netreeve.decide.overlay.mesh import Mesh
from netreeve.decide.overlay.router import Router
from netreeve.links.agents.messages import Goal, Reading, Route, Smart

NewLearner = Callable[[Mesh, int], Learner]
DELAY: Goal = (1, 0, 0)
PACKET_INTERVAL = 1e-3


class Network(NamedTuple):
    mesh: Mesh
    source: int
    sink: int
    readings: list[Reading]  # by arc

    def cost(self, route: Route, goal: Goal = DELAY) -> float:
        return sum(self.readings[arc].cost(goal) for arc in route)

    def best(self, goal: Goal = DELAY) -> Route:
        return self.mesh.cheapest(self.source, self.sink, [reading.cost(goal) for reading in self.readings])


def grid(side: int, swapped: bool = False) -> Network:
    """The paper's network. Its node i is i - 1 here, and an arc costs what the node at its end does."""
    size = side * side
    mesh = Mesh(size, [(a, b) for a in range(size) for b in range(a + 1, size) if b // side - a // side <= 1])

    def reading(node: int) -> Reading:
        column = node // side
        number = 2 * column * side + side - node if swapped and 0 < column < side - 1 else node + 1
        return Reading(10 * number, 5 * (size + 1 - number), 5 + 10 * number)

    return Network(mesh, 0, size - 1, [reading(node) for node in mesh.head])


class Simulator:
    """Assign to `network` to change the costs. `noise` is each reading's relative standard deviation."""

    def __init__(
        self, network: Network, new_learner: NewLearner, seed: int, noise: float = 0.0, goal: Goal = DELAY
    ) -> None:
        self.network, self._noise, self._random, self.now = network, noise, Random(seed), 0.0
        mesh = network.mesh
        self.routers = [Router(mesh, node, [goal], new_learner, self._sense, self._random) for node in range(mesh.size)]
        self.source = self.routers[network.source]
        self._outbox: list[tuple[int, Smart]] = []
        for router in self.routers:
            router.outbox = self._outbox

    def set_goal(self, goal: Goal) -> None:
        for router in self.routers:
            router.set_goal(0, goal)

    def start_up(self, packets: int) -> None:
        """Packets that go by random gates."""
        for _ in range(packets):
            self.source.send("random", 0, self.network.sink, (), self.now)
            self._deliver()

    def packet(self) -> Route:
        """The route that the next smart packet takes; empty if it does not arrive."""
        self.source.explore(0, self.network.sink, self.now)
        return self._deliver()

    def follow(self, route: Route, keys: bytes | None = None) -> None:
        """Send a packet along a given route, and let the learners take it for their own choice."""
        network = self.network
        packet = Smart(0, "learn", network.source, network.sink, 0, keys or self.source.keys, route)
        self.source.receive(packet, self.now)
        self._deliver()

    def _deliver(self) -> Route:
        outbox, routers, head, packet = self._outbox, self.routers, self.network.mesh.head, None
        while outbox:
            arc, packet = outbox.pop()
            routers[head[arc]].receive(packet, self.now)
        self.now += PACKET_INTERVAL
        return packet.route if packet and packet.arrived else ()

    def _sense(self, arc: int) -> Reading:
        true = self.network.readings[arc]
        if not self._noise:
            return true
        factor = max(self._random.gauss(1, self._noise), 0.01)
        return Reading(true.delay * factor, true.loss * factor, true.bandwidth * factor)
