"""The one way to change things: an engine proposes, the supervisor decides, an actuator applies."""

from typing import Literal, NamedTuple

from msgspec import Struct

from netreeve.model.changes import Change
from netreeve.model.incident import Expected, RuleState

Mode = Literal["observe", "approve", "auto"]
Verdict = Literal["helped", "harmed", "no-effect", "unknown"]
MANUAL = "manual"


class Proposal(Struct, frozen=True, kw_only=True):
    id: str
    engine: str
    change: Change
    key: str  # of two proposals with one key, only one is in force
    subject: str  # what it is meant to help; a subject that relapses is held for longer
    reason: str
    expected: Expected = Expected()
    predicted: dict[str, float] = {}  # the engine's own figures
    priority: float = 0.0
    incident: str | None = None
    lease: float | None = None  # seconds; None takes the supervisor's setting
    duration: float | None = None  # ends by itself after this many seconds
    by_fixed_limit: bool = False  # the operator's own threshold calls for it


class Measurement(Struct, frozen=True):
    """What a change in force is doing.

    `need` says whether its cause is still there: "hidden" if the change itself may be why it is not seen,
    and "unknown" if the input is silent.
    """

    verdict: Verdict
    need: Literal["present", "gone", "hidden", "unknown"]
    reason: str


class Entry(Struct, kw_only=True):
    """A proposal and what became of it. Times are Unix seconds."""

    proposal: Proposal
    state: RuleState = "proposed"
    note: str = ""
    proposed_at: float
    approved_by: str | None = None
    applied_at: float | None = None  # set once it is handed to the actuators, even if none has confirmed yet
    lease_until: float | None = None
    ended_at: float | None = None
    enforced_by: list[str] = []
    verdict: Verdict | None = None
    measured: str = ""

    @property
    def id(self) -> str:
        return self.proposal.id

    @property
    def running(self) -> bool:
        return self.applied_at is not None and self.ended_at is None


class Lease(NamedTuple):
    """A change that an actuator is to keep in force until a time on the monotonic clock."""

    proposal: Proposal
    until: float


class Alert(Struct, frozen=True):
    """Something is wrong with netreeve's own sight or reach. One with the same key and no `message` clears it."""

    key: str
    message: str | None
