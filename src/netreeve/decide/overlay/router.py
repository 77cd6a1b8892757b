"""One node's handling of smart packets and acknowledgements, in an agent and in the simulator alike."""

from collections.abc import Callable, Sequence
from random import Random

from msgspec.structs import replace

from netreeve.decide.overlay.clusters import KEYS_PASS, KeyClusters, cyber_management
from netreeve.decide.overlay.learner import Learner
from netreeve.decide.overlay.memory import LongTermMemory
from netreeve.decide.overlay.mesh import Mesh
from netreeve.links.agents.messages import DEAD, MOST_HOPS, Errand, Goal, Reading, Route, Smart

DEFAULT_KEYS = bytes(map(int, "314159265327182818281618339887"))


class Router:
    """What it sends goes into `outbox`, with the arc to send it on."""

    def __init__(
        self, mesh: Mesh, node: int, goals: Sequence[Goal], new_learner: Callable[[Mesh, int], Learner],
        sense: Callable[[int], Reading], random: Random, keys: bytes = DEFAULT_KEYS, safe_seconds: float = 300,
    ) -> None:  # fmt: skip
        self.mesh, self.node, self.goals, self.keys = mesh, node, list(goals), keys
        self._new_learner, self._sense, self._random, self._safe_seconds = new_learner, sense, random, safe_seconds
        self.learners = [new_learner(mesh, node) for _ in goals]
        self.outbox: list[tuple[int, Smart]] = []
        self.mailbox: dict[int, Reading] = {}  # by arc: the latest that an acknowledgement brought
        self.memories: dict[int, LongTermMemory] = {}  # by destination
        self.serial = 0
        self.on_acknowledged: Callable[[Smart, float], bool] = lambda packet, now: True  # False stops it here
        self.safe_until: dict[str, float] = {}  # by cause
        self._explored: dict[tuple[int, int], int] = {}
        self._key_clusters: KeyClusters | None = None
        self._passing_keys = keys

    def set_goal(self, traffic_class: int, goal: Goal) -> None:
        if goal != self.goals[traffic_class]:
            self.goals[traffic_class] = goal
            if not self.learners[traffic_class].reweigh({arc: seen.cost(goal) for arc, seen in self.mailbox.items()}):
                self.learners[traffic_class] = self._new_learner(self.mesh, self.node)
                self._explored = {flow: count for flow, count in self._explored.items() if flow[0] != traffic_class}

    def safe_mode(self, now: float) -> str:
        """Its cause, or nothing."""
        return next((cause for cause, until in self.safe_until.items() if now < until), "")

    def safe_routes(self, traffic_class: int, destination: int, now: float) -> list[Route]:
        """The remembered routes that the CEO cluster wants now, without those known to be dead."""
        if not self.safe_mode(now) or destination not in self.memories:
            return []
        routes = self.memories[destination].recall(self.goals[traffic_class], True)[1]
        return [route for route in routes if not self.is_dead(route)]

    def is_dead(self, route: Route) -> bool:
        return any(arc in self.mailbox and self.mailbox[arc].delay >= DEAD for arc in route)

    def explore(self, traffic_class: int, destination: int, now: float) -> None:
        """Send the next smart packet."""
        learner, flow = self.learners[traffic_class], (traffic_class, destination)
        if self.safe_until and (remembered := self.safe_routes(traffic_class, destination, now)):
            self.send("watch", traffic_class, destination, remembered[0], now)
        elif self._explored.get(flow, 0) < learner.random_packets:
            self.send("random", traffic_class, destination, (), now)
        else:
            self.send("learn", traffic_class, destination, learner.plan(destination), now)

    def send(self, errand: Errand, traffic_class: int, destination: int, plan: Route, now: float) -> None:
        self.serial += 1
        self._forward(Smart(self.serial, errand, self.node, destination, traffic_class, self.keys, plan), now)

    def is_sound(self, packet: Smart) -> bool:
        """Whether a packet from outside fits the mesh, and belongs at this node."""
        mesh, route, plan = self.mesh, packet.route, packet.plan
        return (
            max(packet.source, packet.destination) < mesh.size
            and packet.traffic_class < len(self.goals)
            and len(packet.readings) == len(route) > max(packet.back, 0)
            and mesh.is_route(route, packet.source, packet.destination if packet.arrived else None)
            and (not plan or (plan[: len(route)] == route and mesh.is_route(plan, packet.source, packet.destination)))
            and self.node == (mesh.head[route[-1]] if packet.back < 0 else mesh.tail[route[packet.back]])
        )

    def receive(self, packet: Smart, now: float) -> None:
        if packet.keys != self._passing_keys:
            self._check_keys(packet.keys, now)
        if packet.back >= 0:
            self._acknowledge(packet, now)
        elif packet.destination == self.node:
            packet.arrived = True
            self._send_back(packet, len(packet.route))
        else:
            self._forward(packet, now)

    def tell_source(self, pinned: Smart, reading: Reading, now: float) -> None:
        """Acknowledge an earlier packet again, up to this node's arc and with a new reading of that."""
        route = pinned.route[: pinned.back + 1]
        readings = (*pinned.readings[: pinned.back], reading)
        self._acknowledge(replace(pinned, errand="watch", route=route, readings=readings, arrived=False), now)

    def _check_keys(self, keys: bytes, now: float) -> None:
        self._key_clusters = self._key_clusters or KeyClusters(self.keys)
        if cyber_management(self._key_clusters.errors(keys)) >= KEYS_PASS:
            self._passing_keys = keys
        else:
            self.safe_until["an authentic packet failed the key clusters"] = now + self._safe_seconds

    def _forward(self, packet: Smart, now: float) -> None:
        hops = len(packet.route)
        arc = packet.plan[hops] if packet.plan else self._choose(packet)
        if arc is None:
            if hops:
                self._send_back(packet, hops)
            return
        reading = self._sense(arc)
        packet.route += (arc,)
        packet.readings += (reading,)
        if reading.delay < DEAD:
            self.outbox.append((arc, packet))
        else:
            packet.back = hops
            self._acknowledge(packet, now)

    def _choose(self, packet: Smart) -> int | None:
        head, visited = self.mesh.head, {packet.source, *self.mesh.nodes(packet.route)}
        gates = [arc for arc in self.mesh.gates[self.node] if head[arc] not in visited]
        gates = [arc for arc in gates if head[arc] == packet.destination and self._sense(arc).delay < DEAD] or gates
        if not gates or len(packet.route) >= MOST_HOPS:
            return None
        if packet.errand == "random":
            return self._random.choice(gates)
        return self.learners[packet.traffic_class].gate(packet.destination, gates)

    def _send_back(self, packet: Smart, place: int) -> None:
        packet.back = place - 1
        self.outbox.append((packet.route[place - 1] ^ 1, packet))

    def _acknowledge(self, packet: Smart, now: float) -> None:
        place, learner = packet.back, self.learners[packet.traffic_class]
        # An acknowledgement that stopped short may be an old one sent again, so only its last reading is news.
        start = place if packet.arrived or packet.errand != "watch" else len(packet.route) - 1
        route, readings = packet.route[start:], packet.readings[start:]
        self.mailbox.update(zip(route, readings, strict=True))
        if packet.errand in ("learn", "random") if learner.hop_by_hop else not place:
            goal = self.goals[packet.traffic_class]
            costs = [reading.cost(goal) for reading in readings]
            if learner.hop_by_hop and not packet.arrived:  # a dead end costs double, and a dead link tenfold
                alive = [cost for cost, reading in zip(costs, readings, strict=True) if reading.delay < DEAD]
                costs = [max(sum(alive), 1) * (2 if len(alive) == len(costs) else 10)]
            if packet.arrived or packet.errand != "random" or not learner.hop_by_hop:
                learner.learn(packet.destination, route, costs, packet.errand == "random")
        if not place:
            self._take_home(packet, now)
        if self.on_acknowledged(packet, now) and place:
            self._send_back(packet, place)

    def _take_home(self, packet: Smart, now: float) -> None:
        if packet.errand == "random":
            flow = packet.traffic_class, packet.destination
            self._explored[flow] = self._explored.get(flow, 0) + 1
        if packet.arrived and not (self.safe_until and self.safe_mode(now)):
            if packet.destination not in self.memories:
                self.memories[packet.destination] = LongTermMemory(self.mesh.gates[self.node])
            self.memories[packet.destination].observe(packet.route, packet.readings, now)
