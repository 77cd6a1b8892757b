"""What the twin and the route search answer, shaped as in the JSON output."""

from typing import Literal

from msgspec import Struct

Kind = Literal["link", "node", "group"]


class LinkLoad(Struct):
    link: str
    source: str
    target: str
    load: float
    capacity: float
    utilisation: float
    up: bool


class CutOff(Struct):
    demand: int  # its row, from 0
    source: str
    target: str
    rate: float


class Loads(Struct):
    peak_utilisation: float
    headroom: float | None  # the factor by which all demands can grow until a link is full
    links: list[LinkLoad]
    cut_off: list[CutOff]


class Impact(Struct):
    kind: Kind
    failure: str
    peak_utilisation: float
    busiest: str | None
    overloaded: int  # links
    cut_off: float  # bit/s between nodes that are still up
    own_traffic: float  # bit/s from and to a failed node


class FloodedLink(Struct):
    link: str
    source: str
    target: str
    usual: float  # utilisation
    flooded: float
    filtered: float
    freed: float  # bit/s


class Flood(Struct):
    peak_utilisation: float
    peak_filtered: float
    links: list[FloodedLink]  # those that the flood crosses, the fullest first


class Binding(Struct):
    limit: str
    asked: float
    best: float | None  # the nearest value that a route has; None if easing this limit alone is not enough
    alone: bool  # no route meets it even without the other limits, and `best` ignores them too


class Route(Struct, kw_only=True):
    cost: float | None = None
    path: list[str] | None = None
    links: list[str] | None = None
    link_positions: list[int] | None = None
    status: Literal["optimal", "feasible", "infeasible", "unknown"]
    optimal: bool = False
    lower_bound: float | None = None
    totals: dict[str, float] = {}
    method: str = "exact"
    binding: list[Binding] = []
    alternatives: list["Route"] = []
    backup: "Route | None" = None
    notes: list[str] = []
