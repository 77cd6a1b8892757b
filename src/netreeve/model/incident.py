"""Incidents and their rules, shaped as in the report. Times are Unix seconds."""

from typing import Literal

from msgspec import Struct, field

from netreeve.model.match import Action, Match

Direction = Literal["inbound", "outbound"]
RuleState = Literal["proposed", "pending", "active", "ended"]


class Expected(Struct, frozen=True):
    stopped: float | None = None  # share of the flood's packets
    harm: float | None = None  # share lost by the worst-hit service; None with too little normal traffic on record
    worst_hit: str | None = None


class Rule(Struct, kw_only=True):
    id: str
    incident: str
    state: RuleState = "proposed"
    since: float = field(name="from")
    until: float | None = None
    action: Action
    rate_bps: int | None = None
    match: Match
    expected: Expected
    note: str = ""


class Incident(Struct, kw_only=True):
    id: str
    target: str
    other_targets: list[str] = []  # further prefixes under the same carpet bombing
    direction: Direction = "inbound"
    vectors: list[str] = []
    detected_at: float
    last_seen: float | None = None
    ended_at: float | None = None  # some time after the flood was last seen
    peak_pps: int = 0
    peak_bps: int = 0
    usual_pps: int | None = None
    sources: int = 0  # the most distinct remote addresses in one sample of the flood
    evidence: list[str] = []
    profile: dict[str, dict[str, float]] = {}  # by header field: its commonest values, with their shares
    timeline: list[tuple[float, int, int]] = []  # a time, and the packets a second of all traffic and of the flood
    rules: list[Rule] = []


class Surge(Struct, kw_only=True):
    """Unusual volume with nothing wrong in its shape. It is recorded and pages nobody."""

    target: str
    direction: Direction
    detected_at: float
    last_seen: float
    peak_pps: int
    usual_pps: int


Finding = Incident | Rule | Surge
