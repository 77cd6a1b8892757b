"""The messages. Nodes, classes and arcs (directed links) go by their numbers in the shared settings."""

from collections.abc import Mapping
from math import inf
from typing import Annotated, Literal

from msgspec import Meta, Struct

MOST_HOPS, MOST_PATHS, MOST_NODES = 20, 8, 200
DEAD = 1e6  # every cost of an arc that carries nothing

Index = Annotated[int, Meta(ge=0, le=65535)]
Serial = Annotated[int, Meta(ge=0, le=2**62)]
Cost = Annotated[float, Meta(ge=0, le=DEAD)]
Amount = Annotated[float, Meta(ge=0, le=1e15)]
Share = Annotated[float, Meta(ge=0, le=1)]
Route = Annotated[tuple[Index, ...], Meta(max_length=MOST_HOPS)]
Goal = tuple[Share, Share, Share]  # the weights of delay, loss and bandwidth

# "learn" goes where the learner says, "random" anywhere, "watch" along a given route, and "pin" also steers traffic.
Errand = Literal["learn", "random", "watch", "pin"]


class Reading(Struct, frozen=True, array_like=True, gc=False):
    """One arc's three costs, each of which adds up along a route."""

    delay: Cost
    loss: Cost
    bandwidth: Cost
    doubt: Cost = 0.0  # the standard error of `loss`
    full_at: Amount = 0.0  # the capacity in bit/s while the arc is congested, else 0

    def cost(self, goal: Goal) -> float:
        return goal[0] * self.delay + goal[1] * self.loss + goal[2] * self.bandwidth


class Message(Struct, array_like=True):
    pass


class Hello(Message, tag=1):
    """Sent over each link in short bursts. A time is only ever compared with others of the same clock."""

    arc: Index
    number: Serial
    sent_at: Amount
    echo: Amount  # the latest `sent_at` heard from the other end, or 0
    held: Amount  # seconds since that arrived
    loss: Share  # these three are of the opposite arc, as its receiver sees it
    doubt: Share
    capacity: Amount
    padding: bytes = b""
    wants_more: bool = False  # hellos over the opposite arc, to settle whether its loss has risen


class Smart(Message, tag=2):
    """A smart packet, and on its way back its acknowledgement."""

    serial: Serial
    errand: Errand
    source: Index
    destination: Index
    traffic_class: Index
    keys: Annotated[bytes, Meta(min_length=30, max_length=30)]
    plan: Route = ()  # empty if each node chooses
    route: Route = ()
    readings: Annotated[tuple[Reading, ...], Meta(max_length=MOST_HOPS)] = ()
    back: Annotated[int, Meta(ge=-1, le=MOST_HOPS)] = -1  # in an acknowledgement, the receiver's place on the route
    arrived: bool = False


class Grant(Message, tag=3):
    """The routes among which an agent may switch."""

    destination: Index
    routes: Annotated[tuple[Route, ...], Meta(min_length=1, max_length=MOST_PATHS)]
    seconds: Amount
    stamp: Serial  # which reports repeat


class Orders(Message, tag=4):
    keep: tuple[Index, ...]  # grants for other destinations are void
    goals: dict[Index, Goal]  # by class, where they differ from the settings
    safe_for: Amount = 0.0
    all_clear: bool = False  # also end a safe mode that the agent entered by itself


class LinkReport(Struct, frozen=True, array_like=True):
    arc: Index
    alive: bool
    delay_ms: Amount
    loss: Share
    available_bps: Amount
    reading: Reading


class RouteReport(Struct, frozen=True, array_like=True):
    traffic_class: Index
    destination: Index
    route: Route  # empty if the traffic is left to the other routes of the machine
    switches: Serial
    stamp: Serial  # of the grant that it holds, or 0


class Report(Message, tag=5):
    """An agent's state. Long lists of links and routes are spread over several."""

    safe: Annotated[str, Meta(max_length=80)]  # why it is in safe mode, if it is
    problem: Annotated[str, Meta(max_length=200)]
    refused: Serial
    links: tuple[LinkReport, ...] = ()
    routes: tuple[RouteReport, ...] = ()


AnyMessage = Hello | Smart | Grant | Orders | Report


def route_cost(readings: Mapping[int, Reading], route: Route, goal: Goal) -> float:
    """Infinite if an arc is dead or was never measured."""
    known = [readings[arc] for arc in route if arc in readings and readings[arc].delay < DEAD]
    return sum(reading.cost(goal) for reading in known) if route and len(known) == len(route) else inf
