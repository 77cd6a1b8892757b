"""From a case to proposals: filter, limit, divert, and blackhole last. A step that is not available is skipped."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Annotated

from msgspec import Meta, Struct

from netreeve.decide.ddos.case import OVER_LIMIT, Case
from netreeve.decide.ddos.casebook import Casebook
from netreeve.model.changes import Change
from netreeve.model.changes.mitigation import Blackhole, Divert, Filter
from netreeve.model.incident import Expected
from netreeve.model.proposal import Proposal
from netreeve.model.protection import Rate
from netreeve.model.units import bits
from netreeve.twin.classes import INBOUND

ENGINE = "ddos"
ROUTABLE = {4: 24, 6: 48}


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

    def proposals(self, case: Case, ladder: Ladder, inbound_bps: float, book: Casebook, now: float) -> list[Proposal]:
        reason = (
            f"{', '.join(case.incident.vectors)} {'against' if case.direction == INBOUND else 'from'} {case.target}"
        )

        def propose(change: Change, identifier: str, expected: Expected, why: str) -> Proposal:
            key = f"filter {change.match!r}" if isinstance(change, Filter) else str(change)
            return Proposal(
                id=identifier, engine=ENGINE, change=change, key=key, subject=str(case.target), reason=why,
                expected=expected, incident=case.incident.id, predicted={"pps": case.incident.peak_pps},
                by_fixed_limit=case.over_fixed_limit,
                priority=float(isinstance(change, Filter) and change.action == "discard"),
            )  # fmt: skip

        filters = [
            propose(
                Filter(rule.match, rule.action, rule.rate_bps),
                rule.id,
                rule.expected,
                f"{reason}. {rule.note}".rstrip(". "),
            )
            for rule in case.rules
        ]
        alert_only = case.incident.vectors == [OVER_LIMIT] and case.policy.limit_action == "alert"
        if case.direction == INBOUND and case.latest and not alert_only:
            flood = case.latest.flood
            stopped = 8 * float(flood.pps @ (flood.rows["length"] * flood.rows["dropped"]))
            danger = self._danger(inbound_bps - stopped, (case.latest.bps or case.latest.total_bps) - stopped)
            ladder.danger_since = (ladder.danger_since or now) if danger else None
            unfiltered = not any(self.available(p.change) for p in filters) and (bool(filters) or now - case.opened > 3)
            if step := self._next_step(case, ladder, unfiltered, now):
                expected = Expected(1.0, 1.0, "every service") if isinstance(step, Blackhole) else Expected(None, 0.0)
                ladder.steps.append(
                    propose(step, book.next_id("r"), expected, f"{reason}; {danger or 'no filter can be applied'}")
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

    def _next_step(self, case: Case, ladder: Ladder, unfiltered: bool, now: float) -> Change | None:
        taken = {type(step.change) for step in ladder.steps}
        overdue = ladder.danger_since is not None and now - ladder.danger_since >= self.settings.after
        length = max(min(case.target.prefixlen, ROUTABLE[case.target.version]), case.policy.network.prefixlen)
        divert, blackhole = Divert(str(case.target.supernet(new_prefix=length))), Blackhole(str(case.target))
        if not taken and self.available(divert):
            return divert if unfiltered or overdue else None
        due = overdue or (unfiltered and not taken and ladder.danger_since is not None)
        return blackhole if due and Blackhole not in taken and self.available(blackhole) else None
