"""An agent without its sockets: messages and the time go in, messages and next hops come out."""

from collections.abc import Callable, Mapping, Sequence
from math import inf
from random import Random
from typing import NamedTuple

from netreeve.decide.overlay.flow import Flow
from netreeve.decide.overlay.learner import Learner
from netreeve.decide.overlay.link_meter import DEAD_READING, ROUND_BITS, LinkMeter
from netreeve.decide.overlay.mesh import Mesh, Tree
from netreeve.decide.overlay.pins import RENEW_AFTER, FlowKey, Pins
from netreeve.decide.overlay.router import DEFAULT_KEYS, Router
from netreeve.links.agents.messages import (
    DEAD,
    AnyMessage,
    Goal,
    Grant,
    Hello,
    Orders,
    Reading,
    Route,
    RouteReport,
    Smart,
    route_cost,
)

EXPLORE_ROUNDS, SHORTEST_ROUND = 5, 0.1
ORDERED = "the controller ordered it"


class Tuning(NamedTuple):
    new_learner: Callable[[Mesh, int], Learner]
    needs_grants: bool = True
    budget_bps: float = 256_000  # on each arc: half for hellos, half for smart packets
    margin: float = 2.0
    safe_seconds: float = 300
    keys: bytes = DEFAULT_KEYS


class Held(NamedTuple):
    grant: Grant
    until: float


class Core:
    def __init__(
        self, mesh: Mesh, node: int, goals: Sequence[Goal], destinations: Sequence[int], tuning: Tuning,
        capacities: Mapping[int, float], first_serial: int,
    ) -> None:  # fmt: skip
        """`first_serial` must be above any that this node has used before."""
        self.mesh, self.node, self.tuning = mesh, node, tuning
        self.interval = max(SHORTEST_ROUND, 2 * ROUND_BITS / tuning.budget_bps)
        self.meters = {a: LinkMeter(a, self.interval, first_serial, capacities.get(a, inf)) for a in mesh.gates[node]}
        self._random = Random(first_serial)
        self.router = Router(
            mesh, node, goals, tuning.new_learner, self._sense, self._random,
            tuning.keys, tuning.safe_seconds,
        )  # fmt: skip
        self.router.serial, self.router.on_acknowledged = first_serial, self._acknowledged
        self.flows = {(c, d): Flow(c, d) for c in range(len(goals)) for d in destinations}
        self.pins, self.grants = Pins(), dict[int, Held]()
        self._own_goals, self.ordered_goals = list(goals), dict[int, Goal]()
        self._credit = dict.fromkeys(self.meters, 0.0)  # bits
        self.can_steer = True  # else others must find a way around this node

    def set_goals(self, own: Sequence[Goal] | None = None) -> None:
        self._own_goals = list(own or self._own_goals)
        for traffic_class, goal in enumerate(self._own_goals):
            self.router.set_goal(traffic_class, self.ordered_goals.get(traffic_class, goal))

    def hear(self, sender: int, message: AnyMessage, arrived: float) -> bool:
        """From a neighbour. False if it makes no sense here; then nothing has changed."""
        if isinstance(message, Hello):
            if message.arc ^ 1 not in self.meters or self.mesh.tail[message.arc] != sender:
                return False
            self.meters[message.arc ^ 1].hear(message, arrived)
            return True
        if not isinstance(message, Smart) or not self.router.is_sound(message):
            return False
        self.router.receive(message, arrived)
        flow = self.flows.get((message.traffic_class, message.destination))
        if flow and message.source == self.node and not message.arrived and self.router.is_dead(flow.route):
            self._steer(flow, {}, arrived)  # without waiting for the next round
        return True

    def obey(self, message: AnyMessage, now: float) -> bool:
        """From the controller."""
        if isinstance(message, Grant):
            if not all(route and self.mesh.is_route(route, self.node, message.destination) for route in message.routes):
                return False
            self.grants[message.destination] = Held(message, now + message.seconds)
        elif isinstance(message, Orders) and all(map(sum, message.goals.values())):
            self.grants = {
                destination: held for destination, held in self.grants.items() if destination in message.keep
            }
            self.ordered_goals = message.goals
            self.set_goals()
            if message.all_clear:
                self.router.safe_until.clear()
            self.router.safe_until[ORDERED] = now + message.safe_for
        else:
            return False
        return True

    def tick(self, now: float) -> None:
        """Once in each `interval`."""
        for arc, meter in self.meters.items():
            meter.update(now)
            self.router.mailbox[arc] = meter.report.reading
            per_second = self.tuning.budget_bps / 2
            self._credit[arc] = min(self._credit[arc] + per_second * self.interval, per_second)
            self._credit[arc] -= meter.hurry(self._credit[arc] - per_second / 2)  # the rest is kept for smart packets
        self.grants = {destination: held for destination, held in self.grants.items() if held.until > now}
        self.pins.expire(now)
        self._warn_sources(now)
        trees: dict[int, Tree] = {}
        for flow in self._random.sample(list(self.flows.values()), len(self.flows)):  # so that none is starved
            self._steer(flow, trees, now)

    def take(self) -> list[tuple[int, Smart]]:
        """What to send, by arc. Past the budget, probes are dropped; pins and acknowledgements run up a debt."""
        sending = []
        for arc, packet in self.router.outbox:
            if self._credit[arc] > 0 or packet.back >= 0 or packet.errand == "pin":
                bits = 8 * (120 + 3 * len(packet.plan) + 49 * len(packet.route))
                self._credit[arc] = max(self._credit[arc] - bits, -self.tuning.budget_bps)
                sending.append((arc, packet))
        self.router.outbox.clear()
        return sending

    def route_reports(self) -> list[RouteReport]:
        stamps = {destination: held.grant.stamp for destination, held in self.grants.items()}
        return [RouteReport(*key, flow.route, flow.switches, stamps.get(key[1], 0)) for key, flow in self.flows.items()]

    def _sense(self, arc: int) -> Reading:
        return self.meters[arc].report.reading if self.can_steer else DEAD_READING

    def _warn_sources(self, now: float) -> None:
        """A change on a pinned arc is sent to the flow's source at once, three times in case of loss."""
        for key, pin in self.pins.held.items():
            reading, goal = self._sense(pin.arc), self.router.goals[key.traffic_class]
            low, high = sorted((reading.cost(goal), pin.told.cost(goal)))
            if high > 1.1 * low + self.tuning.margin / 2 or bool(reading.full_at) != bool(pin.told.full_at):
                pin.told, pin.repeats = reading, 3
            if pin.repeats:
                pin.repeats -= 1
                self.router.tell_source(pin.packet, reading, now)

    def _allows(self, flow: Flow, route: Route) -> bool:
        held = self.grants.get(flow.destination)
        return not self.tuning.needs_grants or (held is not None and route in held.grant.routes)

    def _steer(self, flow: Flow, trees: dict[int, Tree], now: float) -> None:
        router, key = self.router, FlowKey(self.node, flow.destination, flow.traffic_class)
        if flow.route and not (self._allows(flow, flow.route) and key in self.pins.held):
            self._let_go(flow, key, now)
        wanted = self._wanted(flow, trees, now)
        if not wanted:
            self._let_go(flow, key, now)
        elif wanted != flow.route or now >= flow.renew_at:
            router.send("pin", flow.traffic_class, flow.destination, wanted, now)
        elif flow.rival:
            router.send("watch", flow.traffic_class, flow.destination, flow.rival, now)
        if now >= flow.explore_at:
            flow.explore_at = now + self.interval * EXPLORE_ROUNDS * self._random.uniform(0.5, 1.5)
            held = self.grants.get(flow.destination)
            watched = held.grant.routes if held else (flow.route,)
            unknown = [r for r in watched if any(a not in router.mailbox for a in r) and not router.is_dead(r)]
            if (unknown or self._random.random() < 0.3) and (route := self._random.choice(unknown or watched)):
                router.send("watch", flow.traffic_class, flow.destination, route, now)
            if flow.blocked:  # the learner is slow to look again, and a spare must be known before it is needed
                router.send("watch", flow.traffic_class, flow.destination, flow.blocked.popleft(), now)
            router.explore(flow.traffic_class, flow.destination, now)

    def _wanted(self, flow: Flow, trees: dict[int, Tree], now: float) -> Route:
        router, goal = self.router, self.router.goals[flow.traffic_class]
        is_alive = route_cost(router.mailbox, flow.route, goal) < inf
        if router.safe_mode(now):
            remembered = router.safe_routes(flow.traffic_class, flow.destination, now)
            if route := next((r for r in remembered if self._allows(flow, r)), flow.route if is_alive else ()):
                flow.rival = ()
                return route
        options: Sequence[Route]
        if is_alive and router.learners[flow.traffic_class].hop_by_hop:
            options = [flow.learned] if self._allows(flow, flow.learned) else []
        elif self.tuning.needs_grants:
            options = self.grants[flow.destination].grant.routes if flow.destination in self.grants else ()
        else:
            if flow.traffic_class not in trees:
                costs = [inf] * len(self.mesh.head)
                for arc, reading in router.mailbox.items():
                    costs[arc] = reading.cost(goal) if reading.delay < DEAD else inf
                trees[flow.traffic_class] = self.mesh.tree(self.node, costs)
            cheapest = self.mesh.climb(trees[flow.traffic_class], flow.destination)
            options = [cheapest] if self.mesh.is_route(cheapest, self.node) else []
        return flow.choose(options, router.mailbox, goal, self.tuning.margin, now)

    def _let_go(self, flow: Flow, key: FlowKey, now: float) -> None:
        self.pins.drop(key)
        flow.move((), self.router.mailbox, now)

    def _acknowledged(self, packet: Smart, now: float) -> bool:
        pinning = packet.errand == "pin" and packet.arrived
        if packet.back:
            return not pinning or self.pins.take(packet, now)
        flow = self.flows.get((packet.traffic_class, packet.destination))
        if flow and packet.plan and packet.readings[-1].delay >= DEAD and packet.plan not in flow.blocked:
            flow.blocked.append(packet.plan)
        if flow and packet.arrived:
            flow.arrived(packet.route, now)
            if packet.errand == "learn":
                flow.learned = packet.route
            if pinning and self._allows(flow, packet.route) and self.pins.take(packet, now):
                flow.move(packet.route, self.router.mailbox, now)
                flow.renew_at = now + RENEW_AFTER
        return True
