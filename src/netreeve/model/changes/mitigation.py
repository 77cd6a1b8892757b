"""Changes that keep traffic out."""

from netreeve.model.changes import Change
from netreeve.model.match import Action, Match
from netreeve.model.units import bits


class Filter(Change, frozen=True):
    match: Match
    action: Action = "discard"
    rate_bps: int | None = None

    def __str__(self) -> str:
        return f"discard {self.match}" if self.rate_bps is None else f"limit to {bits(self.rate_bps)}: {self.match}"


class Divert(Change, frozen=True):
    prefix: str

    def __str__(self) -> str:
        return f"divert {self.prefix} to the scrubber"


class Blackhole(Change, frozen=True):
    prefix: str

    def __str__(self) -> str:
        return f"blackhole {self.prefix}"
