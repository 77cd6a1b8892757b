"""What the client guard has found against one client, and how much of a log it could read."""

from typing import Literal

from msgspec import Struct

FORMATS = "the common, combined, HAProxy HTTP or JSON format, with the client as an address"
Source = Literal["log", "proxy", "flow", "message", "peer", "load", "identity"]


class ClientVerdict(Struct, kw_only=True):
    client: str  # an IPv4 address, an IPv6 /64, or a /48 whose addresses rotate
    verdict: Literal["throttle", "block"]
    at: float  # when it was first held back
    until: float
    blocked_at: float | None = None
    cause: str
    reason: str
    subnet: str | None = None  # that it acts together with
    source: Source = "log"  # "proxy" is a log line that a trusted proxy vouches for
    spared: str | None = None  # why nothing is done about it


class Tally(Struct):
    log: str
    requests: int = 0
    unparsed: int = 0
    first_unparsed_line: int | None = None
    first_unparsed: str | None = None

    @property
    def mostly_unparsed(self) -> bool:
        return self.unparsed > self.requests

    def complaint(self) -> str:
        return (
            f"{self.log}: {self.unparsed} of {self.unparsed + self.requests} lines are not in {FORMATS}; "
            f"the first is line {self.first_unparsed_line}: {self.first_unparsed!r}"
        )
