"""Which route carries one class of traffic to one destination, and when to leave it."""

from collections import deque
from collections.abc import Mapping, Sequence
from math import hypot, inf

from netreeve.links.agents.messages import Goal, Reading, Route, route_cost

BETTER_BY = 0.25  # of the other route's cost, on top of the fixed margin and the doubt
QUICK, SLOW = 0.2, 3.0  # seconds that a large and a small gain must last
TRIAL, FIRST_BAN, LONGEST_BAN = 3.0, 120.0, 3600.0


class Flow:
    def __init__(self, traffic_class: int, destination: int) -> None:
        self.traffic_class, self.destination = traffic_class, destination
        self.route: Route = ()
        self.switches = 0
        self.renew_at = self.explore_at = 0.0
        self.learned: Route = ()  # where the latest smart packet went
        self.blocked: deque[Route] = deque(maxlen=8)  # routes that met a dead link, to try again in turn
        self.rival: Route = ()
        self._rival_since = self._rival_seen = self._calm_since = -inf
        self._left_full: dict[Route, tuple[float, float]] = {}  # its capacity then, and until when that counts
        self._ban = FIRST_BAN

    def arrived(self, route: Route, now: float) -> None:
        if route == self.rival:
            self._rival_seen = now

    def choose(
        self, options: Sequence[Route], mailbox: Mapping[int, Reading], goal: Goal, margin: float, now: float
    ) -> Route:
        """The route to be on. A dead one is left at once, and a live one only for a lasting gain."""
        costs = {route: cost for route in options if (cost := route_cost(mailbox, route, goal)) < inf}
        if (present := route_cost(mailbox, self.route, goal)) == inf:
            return min(costs, key=costs.__getitem__, default=())
        banned = self._banned(mailbox, now)
        rival = min(costs, key=lambda route: (route in banned, route == self.route, costs[route]), default=self.route)
        # Were the routes alike, they would vary as the rival does. A few losses on our own must not argue for staying.
        weighed = (3 * mailbox[a].doubt if a in rival else mailbox[a].doubt / 2 for a in set(rival) ^ set(self.route))
        doubt = goal[1] * hypot(*weighed)
        gain = present - (1 + BETTER_BY) * costs.get(rival, inf) - doubt
        if rival == self.route or gain <= margin:
            self.rival = ()
            return self.route
        if not self.rival:
            self._rival_since = now
        if rival != self.rival:
            self.rival, self._rival_seen = rival, -inf
        lasted = now - self._rival_since >= (QUICK if present > 3 * costs[rival] + 2 * margin else SLOW)
        return rival if lasted and now - self._rival_seen < 1 and rival not in banned else self.route

    def move(self, route: Route, mailbox: Mapping[int, Reading], now: float) -> None:
        if route == self.route:
            return
        if capacity := _full_at(mailbox, self.route):
            self._left_full[self.route] = capacity, now + self._ban
            self._ban = min(2 * self._ban, LONGEST_BAN)
        self.switches += bool(self.route)
        self.route, self.rival, self._calm_since = route, (), now

    def _banned(self, mailbox: Mapping[int, Reading], now: float) -> set[Route]:
        """Traffic that fills any route it takes makes the idle one look better, and would swing between them.

        So it does not return to a route that it left congested, while its new one is congested and about as wide.
        """
        if not self._left_full:
            return set()
        capacity = _full_at(mailbox, self.route)
        for route, (then, until) in list(self._left_full.items()):
            if now > until:
                del self._left_full[route]
            elif 0 < capacity < 3 * then:
                self._calm_since = now
            elif now - self._calm_since > TRIAL:  # the congestion did not follow the traffic
                del self._left_full[route]
                self._ban = FIRST_BAN
        return {route for route, (then, _) in self._left_full.items() if capacity > then / 3}


def _full_at(mailbox: Mapping[int, Reading], route: Route) -> float:
    return min((mailbox[arc].full_at for arc in route if mailbox[arc].full_at), default=0)
