"""A case as plain data: enough to escalate it elsewhere, or for another engine to go on with it."""

from msgspec import Struct
from msgspec.structs import replace

from netreeve.decide.ddos.case import OVER_LIMIT, Case
from netreeve.model.incident import Rule


class Front(Struct, frozen=True):
    incident: str
    target: str
    direction: int
    rules: list[Rule]
    opened: float
    hold: float
    classes: int
    shortest_prefix: int  # the length of the protected prefix around it
    over_fixed_limit: bool
    alert_only: bool
    flood_bps: float | None  # None while the flood does not show
    dropped_bps: float  # what the exporters mark as not forwarded


def front_of(case: Case) -> Front:
    flood_bps, dropped = None, 0.0
    if latest := case.latest:
        flood_bps, rows = float(latest.bps or latest.total_bps), latest.flood.rows
        dropped = 8 * float(latest.flood.pps @ (rows["length"] * rows["dropped"]))
    return Front(
        case.incident.id, str(case.target), case.direction, [replace(rule) for rule in case.rules], case.opened,
        case.hold, case.classes, case.policy.network.prefixlen, bool(case.over_fixed_limit),
        case.incident.vectors == [OVER_LIMIT] and case.policy.limit_action == "alert", flood_bps, dropped,
    )  # fmt: skip
