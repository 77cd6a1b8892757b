"""From a case to proposals: filter, limit, divert, and blackhole last. A step that is not available is skipped."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Annotated

from msgspec import Meta, Struct

from netreeve.decide.ddos.fronts import Front
from netreeve.model.changes import Change
from netreeve.model.changes.mitigation import Blackhole, Divert, Filter
from netreeve.model.incident import Expected, Incident
from netreeve.model.prefixes import parse_prefix
from netreeve.model.proposal import Proposal
from netreeve.model.protection import Rate
from netreeve.model.units import bits
from netreeve.twin.classes import INBOUND

ENGINE = "ddos"
ROUTABLE = {4: 24, 6: 48}


class Remedy(Proposal, frozen=True, kw_only=True):
    """A proposal against a flood, typed so that it can be read from the wire."""

    change: Filter | Divert | Blackhole


class Uplink(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    capacity_bps: Rate


class Escalation(Struct, frozen=True, forbid_unknown_fields=True):
    after: Annotated[float, Meta(ge=0, le=86400)] = 30  # seconds that a step gets before the next
    danger: Annotated[float, Meta(gt=0, le=1)] = 0.8  # of the uplinks' capacity


@dataclass
class Ladder:
    """One case's steps beyond filters. They stay until the case ends, since each hides the flood."""

    steps: list[Proposal] = field(default_factory=list)
    danger_since: float | None = None


@dataclass(frozen=True)
class Escalator:
    settings: Escalation
    uplinks: Sequence[Uplink]
    available: Callable[[Change], bool]
    next_id: Callable[[str], str]

    def proposals(
        self, front: Front, incident: Incident, ladder: Ladder, inbound_bps: float, now: float
    ) -> list[Proposal]:
        reason = f"{', '.join(incident.vectors)} {'against' if front.direction == INBOUND else 'from'} {front.target}"

        def propose(change: Change, identifier: str, expected: Expected, why: str) -> Proposal:
            key = f"filter {change.match!r}" if isinstance(change, Filter) else str(change)
            return Proposal(
                id=identifier, engine=ENGINE, change=change, key=key, subject=front.target, reason=why,
                expected=expected, incident=incident.id, predicted={"pps": incident.peak_pps},
                by_fixed_limit=front.over_fixed_limit,
                priority=float(isinstance(change, Filter) and change.action == "discard"),
            )  # fmt: skip

        filters = [
            propose(
                Filter(rule.match, rule.action, rule.rate_bps),
                rule.id,
                rule.expected,
                f"{reason}. {rule.note}".rstrip(". "),
            )
            for rule in front.rules
        ]
        if front.direction == INBOUND and front.flood_bps is not None and not front.alert_only:
            danger = self._danger(inbound_bps - front.dropped_bps, front.flood_bps - front.dropped_bps)
            ladder.danger_since = (ladder.danger_since or now) if danger else None
            unfiltered = not any(self.available(p.change) for p in filters) and (
                bool(filters) or now - front.opened > 3
            )
            if step := self._next_step(front, ladder, unfiltered, now):
                expected = Expected(1.0, 1.0, "every service") if isinstance(step, Blackhole) else Expected(None, 0.0)
                ladder.steps.append(
                    propose(step, self.next_id("r"), expected, f"{reason}; {danger or 'no filter can be applied'}")
                )
                ladder.danger_since = now if danger else None
        return filters + ladder.steps

    def _danger(self, inbound_bps: float, flood_bps: float) -> str | None:
        """A flood may all come in by one uplink, so it is held against the smallest."""
        if not self.uplinks:
            return None
        smallest = min(self.uplinks, key=lambda uplink: uplink.capacity_bps)
        if flood_bps >= self.settings.danger * smallest.capacity_bps:
            return f"{bits(flood_bps)} can fill uplink {smallest.name}"
        total = sum(uplink.capacity_bps for uplink in self.uplinks)
        fills = inbound_bps >= self.settings.danger * total and flood_bps >= 0.1 * total
        return f"the uplinks carry {bits(inbound_bps)} of {bits(total)}" if fills else None

    def _next_step(self, front: Front, ladder: Ladder, unfiltered: bool, now: float) -> Change | None:
        taken = {type(step.change) for step in ladder.steps}
        overdue = ladder.danger_since is not None and now - ladder.danger_since >= self.settings.after
        target = parse_prefix(front.target)
        length = max(min(target.prefixlen, ROUTABLE[target.version]), front.shortest_prefix)
        divert, blackhole = Divert(str(target.supernet(new_prefix=length))), Blackhole(front.target)
        if not taken and self.available(divert):
            return divert if unfiltered or overdue else None
        due = overdue or (unfiltered and not taken and ladder.danger_since is not None)
        return blackhole if due and Blackhole not in taken and self.available(blackhole) else None
