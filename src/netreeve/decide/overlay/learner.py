"""What decides where smart packets go. Each node has one learner for each traffic class."""

from collections.abc import Mapping, Sequence

from netreeve.decide.overlay.mesh import Mesh
from netreeve.links.agents.messages import Route


class Learner:
    """Either the source plans the whole route, or each node on the way picks a gate and learns."""

    hop_by_hop = False
    random_packets = 0  # how many go out by random gates before it can choose

    def __init__(self, mesh: Mesh, node: int) -> None:
        self.mesh, self.node = mesh, node

    def reweigh(self, costs: Mapping[int, float]) -> bool:
        """The goal has changed, and these are the arcs' latest costs by it. False asks to be replaced by a new one."""
        return False

    def plan(self, destination: int) -> Route:
        return ()

    def gate(self, destination: int, open_gates: Sequence[int]) -> int:
        return open_gates[0]

    def learn(self, destination: int, route: Route, costs: Sequence[float], at_random: bool) -> None:
        """`route` starts at this node. Only a learner that plans hears of routes that stop short."""
