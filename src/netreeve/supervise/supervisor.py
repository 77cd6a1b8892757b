"""Decides which proposals are in force. It does no I/O and has no clock: the caller passes the time."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from netreeve.model.changes import Change
from netreeve.model.changes.mitigation import Filter
from netreeve.model.errors import InputError
from netreeve.model.incident import Expected
from netreeve.model.proposal import MANUAL, Alert, Entry, Lease, Measurement, Mode, Proposal
from netreeve.model.units import share, span
from netreeve.supervise.policy import Policy
from netreeve.supervise.safety import Safety

AUTO = "auto"
SET_ASIDE, RELAPSE_WITHIN, UNKNOWN_AFTER, MOST_CANDIDATES = 1800.0, 900.0, 60.0, 20_000
REVIEW_EVERY = 0.1  # seconds between two passes over all that is in force, unless there is news of it


class Now(NamedTuple):
    steady: float  # monotonic: every deadline is on this clock
    wall: float  # only for the record


class Step(NamedTuple):
    """A line for the journal."""

    entry: Entry
    what: str
    at: float


@dataclass
class Tracked:
    entry: Entry
    since: float  # of its present state
    wanted: bool = True
    rehearsed: bool = False
    lease_until: float = 0.0
    last_sign: float = 0.0  # of being needed
    hold_until: float | None = None
    measurement: Measurement | None = None
    alerted: bool = False
    by_calm_alone: bool = False  # its verdict rests on the flood not showing


@dataclass(frozen=True)
class Rules:
    """All that a reload can change."""

    policy: Policy
    modes: Mapping[str, Mode]
    safety: Safety
    unenforceable: Callable[[Change], str | None]  # why no actuator can make a change


class Supervisor:
    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self.paused = False  # after "withdraw all", `auto` waits for approval
        self.open: dict[str, Tracked] = {}
        # `_record` keeps the next four in step with `open`, so that one order does not cost a pass over all changes.
        self._waiting: dict[str, Tracked] = {}
        self._leases: dict[str, Lease] = {}
        self._holders: dict[str, Tracked] = {}  # by key
        self._counts = Counter[str]()  # by engine
        self._in_force: dict[str, set[str]] = {}  # by actuator
        self._review_at = 0.0
        self._done: dict[str, set[str]] = defaultdict(set)  # ended, though their engine still asks for them
        self._set_aside: dict[str, tuple[float, str]] = {}  # by key: until when, and why
        self._relapses: dict[str, tuple[int, float]] = {}  # by subject: how many, and when its last change ended
        self._applied: dict[str, deque[float]] = defaultdict(deque)
        self._steps: list[Step] = []
        self._alerts: list[Alert] = []

    def take(self) -> tuple[list[Step], list[Alert]]:
        taken, self._steps, self._alerts = (self._steps, self._alerts), [], []
        return taken

    def leases(self) -> list[Lease]:
        """The running state, oldest first, so that a full device keeps what it has."""
        return list(self._leases.values())

    def want(self, engine: str, proposals: Sequence[Proposal], now: Now) -> None:
        """An engine's whole wish list. What is missing from it is released."""
        by_id = {proposal.id: proposal for proposal in proposals}
        self._done[engine].intersection_update(by_id)
        self._review_at = 0.0
        for tracked in (t for t in self.open.values() if t.entry.proposal.engine == engine):
            latest = by_id.get(tracked.entry.id)
            tracked.wanted = latest is not None
            if latest and latest.by_fixed_limit:
                tracked.entry.proposal = replace(tracked.entry.proposal, by_fixed_limit=True)
        for proposal in proposals:
            if (
                proposal.id not in self.open
                and proposal.id not in self._done[engine]
                and len(self.open) < MOST_CANDIDATES
            ):
                self._admit(proposal, now)

    def order(self, proposal: Proposal, who: str, now: Now) -> None:
        """An operator's own change. It needs no approval, but no more than any other may it be unsafe."""
        if refusal := self.refusal(proposal.change) or self._over_budget(MANUAL, None, now):
            raise InputError(f"refused: {refusal}")
        tracked = self._admit(proposal, now)
        tracked.entry.approved_by, tracked.rehearsed = who, True

    def restore(self, entry: Entry, now: Now) -> None:
        """Take over an entry of the last run. It stays for the rest of its lease, unless it proves to be needed."""
        tracked = self.open[entry.id] = Tracked(entry, now.steady, entry.proposal.engine == MANUAL, True)
        left = min((entry.lease_until or 0) - now.wall, self._lease(entry.proposal))
        if entry.proposal.duration and entry.applied_at:
            tracked.since -= max(now.wall - entry.applied_at, 0)
        if not entry.running or left <= 0:
            self._end(
                tracked, "its lease ran out between two runs" if entry.running else "dropped with the last run", now
            )
            return
        tracked.lease_until = tracked.hold_until = now.steady + left
        tracked.last_sign = now.steady
        for name in entry.enforced_by:
            self._in_force.setdefault(name, set()).add(entry.id)
        self._record(tracked, "taken over from the last run", now)

    def remember(self, entry: Entry, now: Now) -> None:
        """What the last run undid is not done again unasked."""
        if entry.ended_at and entry.note.startswith(("withdrawn by", "undone")):
            self._set_aside[entry.proposal.key] = now.steady + SET_ASIDE - max(now.wall - entry.ended_at, 0), entry.note

    def to_rehearse(self) -> list[Proposal]:
        """Candidates that could go into force if their rehearsal allows."""
        waiting = (t.entry.proposal for t in self._waiting.values() if t.wanted and not t.rehearsed)
        return [p for p in waiting if self._mode(p.engine) != "observe" and not self.refusal(p.change)]

    def rehearsed(self, entry_id: str, outcome: Expected | str, now: Now) -> None:
        """`outcome` is the expected effect, or the reason why the twin rejects the change."""
        if tracked := self.open.get(entry_id):
            tracked.rehearsed = True
            if isinstance(outcome, str):
                self._end(tracked, f"rejected in rehearsal: {outcome}", now)
            else:
                tracked.entry.proposal = replace(tracked.entry.proposal, expected=outcome)

    def approve(self, entry_id: str, who: str, outcome: Expected | str, now: Now) -> None:
        """`outcome` is that of a new rehearsal: what the operator saw may be minutes old."""
        tracked = self.pending(entry_id)
        seen = tracked.entry.proposal.expected.harm or 0
        self.rehearsed(entry_id, outcome, now)
        if isinstance(outcome, str):
            raise InputError(f"{entry_id} was rehearsed again and dropped: {outcome}")
        if (outcome.harm or 0) > seen + self.rules.policy.max_harm:
            self._record(tracked, "rehearsed again, with more harm", now)
            raise InputError(f"{entry_id} would now harm {share(outcome.harm)}; approve it again to accept that")
        tracked.entry.approved_by = who
        self._record(tracked, f"approved by {who}", now)

    def pending(self, entry_id: str) -> Tracked:
        entry = self._find(entry_id).entry
        if entry.state != "pending" or entry.running:
            raise InputError(f"{entry_id} is not waiting for approval: it is {entry.state} ({entry.note})")
        return self.open[entry_id]

    def withdraw(self, entry_id: str, who: str, now: Now) -> None:
        self._undo(self._find(entry_id), f"withdrawn by {who}", now)

    def withdraw_all(self, who: str, now: Now) -> list[str]:
        self.paused = True
        ids = [entry_id for entry_id, tracked in self.open.items() if tracked.entry.state != "proposed"]
        for entry_id in ids:
            self._end(self.open[entry_id], f"withdrawn with all others by {who}", now)
        return ids

    def stop(self, now: Now) -> None:
        for tracked in list(self.open.values()):
            self._end(tracked, "netreeve stopped", now)

    def enforced(self, in_force: Mapping[str, Set[str]], now: Now) -> None:
        """The changes that each actuator has in force."""
        before, self._in_force = self._in_force, {name: set(ids) for name, ids in in_force.items()}
        changed = set[str]().union(*(before.get(n, set()) ^ self._in_force.get(n, set()) for n in {*before, *in_force}))
        for tracked in (self.open[entry_id] for entry_id in sorted(changed) if entry_id in self._leases):
            entry, names = tracked.entry, [name for name, ids in in_force.items() if tracked.entry.id in ids]
            if names != entry.enforced_by:
                entry.enforced_by, entry.state = names, "active" if names else "pending"
                entry.note = "" if names else "no actuator has it in force"
                self._record(tracked, f"in force by {', '.join(names)}" if names else entry.note, now)

    def measured(self, entry_id: str, measurement: Measurement, now: Now) -> None:
        tracked = self.open.get(entry_id)
        if not tracked or not tracked.entry.running:
            return
        entry, tracked.measurement, self._review_at = tracked.entry, measurement, 0.0
        if measurement.need == "present":
            tracked.last_sign, tracked.hold_until = now.steady, None
        refuted = tracked.by_calm_alone and measurement.need == "present"
        if measurement.verdict != entry.verdict and (measurement.verdict != "unknown" or not entry.verdict or refuted):
            tracked.by_calm_alone = measurement.need == "hidden"
            entry.verdict, entry.measured = measurement.verdict, measurement.reason
            self._record(tracked, f"{measurement.verdict}: {measurement.reason}", now)
        if measurement.verdict in ("harmed", "no-effect") and entry.proposal.engine != MANUAL:
            self._undo(tracked, f"undone: {measurement.reason}", now)
        elif measurement.verdict == "unknown" and measurement.need != "gone" and not tracked.alerted:
            if now.steady - tracked.since > min(UNKNOWN_AFTER, self.rules.policy.unknown_cap / 2):
                tracked.alerted = True
                message = f"cannot tell whether {entry.id} ({entry.proposal.change}) helps: {measurement.reason}"
                self._alerts.append(Alert(f"unknown:{entry.id}", message))

    def step(self, now: Now) -> None:
        """End what is over, renew what is not, and put the best candidates into force."""
        if now.steady >= self._review_at:
            self._review_at = now.steady + REVIEW_EVERY
            self._set_aside = {key: aside for key, aside in self._set_aside.items() if aside[0] > now.steady}
            self._relapses = {key: past for key, past in self._relapses.items() if now.steady - past[1] < 86400}
            for tracked in self._running():
                self._keep_or_end(tracked, now)
        for tracked in sorted(self._waiting.values(), key=_rank):
            self._advance(tracked, now)

    def recheck(self, now: Now) -> None:
        """After a reload or a restart, what is in force must pass the rules as they are now."""
        for tracked in self._running():
            proposal = tracked.entry.proposal
            observing = self._mode(proposal.engine) == "observe"
            if refusal := self.refusal(proposal.change) or ("its engine now only observes" if observing else None):
                self._end(tracked, f"no longer allowed: {refusal}", now)

    def _find(self, entry_id: str) -> Tracked:
        if entry_id not in self.open:
            raise InputError(f"there is no open change {entry_id!r}")
        return self.open[entry_id]

    def _mode(self, engine: str) -> Mode:
        return "approve" if engine == MANUAL else self.rules.modes.get(engine, "observe")

    def refusal(self, change: Change) -> str | None:
        return self.rules.safety.refusal(change) or self.rules.unenforceable(change)

    def _lease(self, proposal: Proposal) -> float:
        return proposal.lease or self.rules.policy.lease

    def _running(self) -> list[Tracked]:
        return [self.open[entry_id] for entry_id in self._leases]

    def _admit(self, proposal: Proposal, now: Now) -> Tracked:
        tracked = self.open[proposal.id] = Tracked(Entry(proposal=proposal, proposed_at=now.wall), now.steady)
        if self._mode(proposal.engine) == "observe":
            tracked.entry.note = "observe mode"
        self._record(tracked, f"proposed: {proposal.reason}", now)
        return tracked

    def _advance(self, tracked: Tracked, now: Now) -> None:
        entry, proposal = tracked.entry, tracked.entry.proposal
        if not tracked.wanted:
            return self._end(tracked, "no longer needed", now)
        if entry.state == "pending" and now.steady - tracked.since > self.rules.policy.approval_timeout:
            return self._end(tracked, "nobody approved it in time", now)
        if self._mode(proposal.engine) == "observe":
            return self._hold_back(tracked, "observe mode", now)
        if refusal := self.refusal(proposal.change):
            return self._hold_back(tracked, f"refused: {refusal}", now)
        if not tracked.rehearsed:
            return None
        holder = self._holders.get(proposal.key)
        if holder and holder.wanted and holder.entry.proposal.priority >= proposal.priority:
            return self._hold_back(tracked, f"conflicts with {holder.entry.id}, which ranks at least as high", now)
        same = holder is not None and holder.entry.proposal.change == proposal.change
        approver = entry.approved_by or (holder.entry.approved_by if holder and same else None)
        if not approver and (why := self._why_ask(proposal)):
            if entry.state != "pending":
                entry.state, entry.note, tracked.since = "pending", why, now.steady
                self._record(tracked, f"waits for approval: {why}", now)
            return None
        if not same and (full := self._over_budget(proposal.engine, holder, now)):
            return self._hold_back(tracked, full, now)
        if holder:
            self._end(holder, f"{'continued as' if same else 'replaced by'} {entry.id}", now, relapse_counts=False)
        return self._apply(tracked, approver or AUTO, now)

    def _why_ask(self, proposal: Proposal) -> str | None:
        harm, change = proposal.expected.harm, proposal.change
        if self._mode(proposal.engine) == "approve":
            return "approve mode"
        if self.paused:
            return "all changes were withdrawn; `netreeve resume` lets auto mode act again"
        if aside := self._set_aside.get(proposal.key):
            return f"the same change was lately {aside[1]}"
        if proposal.by_fixed_limit:
            return None
        if harm is None:
            return "too little normal traffic is on record to rehearse it"
        if isinstance(change, Filter) and change.action == "discard" and not harm <= self.rules.policy.max_harm:
            return f"it would cost {proposal.expected.worst_hit} {share(harm)} of its traffic"
        return None

    def _over_budget(self, engine: str, replaced: Tracked | None, now: Now) -> str | None:
        budget, recent = self.rules.policy.budget(engine), self._applied[engine]
        while recent and recent[0] <= now.steady - 60:
            recent.popleft()
        if self._counts[engine] - bool(replaced and replaced.entry.proposal.engine == engine) >= budget.at_once:
            return f"over the budget of {budget.at_once} changes at once"
        return f"over the budget of {budget.per_minute} changes a minute" if len(recent) >= budget.per_minute else None

    def _hold_back(self, tracked: Tracked, why: str, now: Now) -> None:
        if (tracked.entry.state, tracked.entry.note) != ("proposed", why):
            tracked.entry.state, tracked.entry.note = "proposed", why
            self._record(tracked, why, now)

    def _apply(self, tracked: Tracked, approver: str, now: Now) -> None:
        entry, subject = tracked.entry, tracked.entry.proposal.subject
        entry.state, entry.note, entry.approved_by, entry.applied_at = "pending", "being applied", approver, now.wall
        tracked.since = tracked.last_sign = now.steady
        self._applied[entry.proposal.engine].append(now.steady)
        if past := self._relapses.get(subject):
            relapsed = 0 <= now.steady - past[1] < RELAPSE_WITHIN
            self._relapses[subject] = past[0] + relapsed, now.steady + 86400 * relapsed  # counted once
        self._renew(tracked, now, f"handed to the actuators, on the word of {approver}")

    def _renew(self, tracked: Tracked, now: Now, what: str = "") -> None:
        proposal = tracked.entry.proposal
        until = min(now.steady + self._lease(proposal), tracked.since + (proposal.duration or float("inf")))
        if until > tracked.lease_until:
            tracked.lease_until, tracked.entry.lease_until = until, now.wall + until - now.steady
            self._record(tracked, what, now)

    def _keep_or_end(self, tracked: Tracked, now: Now) -> None:
        proposal, policy = tracked.entry.proposal, self.rules.policy
        need = tracked.measurement.need if tracked.measurement else "gone"
        if proposal.duration and now.steady >= tracked.since + proposal.duration:
            return self._end(tracked, "its time was up", now)
        if not proposal.duration and now.steady - tracked.last_sign > policy.unknown_cap:
            self._alerts.append(Alert(f"cap:{proposal.id}", f"{proposal.id} ({proposal.change}) ended at its cap"))
            self._alerts.append(Alert(f"cap:{proposal.id}", None))
            return self._end(tracked, f"no sign for {span(policy.unknown_cap)} that it is needed", now)
        if not tracked.wanted and need in ("gone", "hidden"):
            if tracked.hold_until is None:
                relapses = min(self._relapses.get(proposal.subject, (0, 0))[0], 16)
                tracked.hold_until = now.steady + policy.hidden_hold * 2**relapses * (need == "hidden")
            if now.steady >= tracked.hold_until:
                return self._end(
                    tracked, "lifted to see whether it is still needed" if need == "hidden" else "no longer needed", now
                )
        if tracked.lease_until - now.steady < self._lease(proposal) / 2:
            self._renew(tracked, now)
        return None

    def _undo(self, tracked: Tracked, why: str, now: Now) -> None:
        self._set_aside[tracked.entry.proposal.key] = now.steady + SET_ASIDE, why
        self._end(tracked, why, now)

    def _end(self, tracked: Tracked, why: str, now: Now, relapse_counts: bool = True) -> None:
        entry, proposal = tracked.entry, tracked.entry.proposal
        if entry.running and relapse_counts:
            self._relapses[proposal.subject] = self._relapses.get(proposal.subject, (0, 0))[0], now.steady
        if tracked.alerted:
            self._alerts.append(Alert(f"unknown:{entry.id}", None))
        if tracked.wanted and proposal.engine != MANUAL:
            self._done[proposal.engine].add(entry.id)
        entry.state, entry.note, entry.ended_at, entry.enforced_by = "ended", why, now.wall, []
        del self.open[entry.id]
        self._record(tracked, why, now)

    def _record(self, tracked: Tracked, what: str, now: Now) -> None:
        """An empty `what` updates the entry without a line of its own."""
        entry, proposal = tracked.entry, tracked.entry.proposal
        self._steps.append(Step(replace(entry), what, now.wall))
        self._counts[proposal.engine] += entry.running - (entry.id in self._leases)
        if entry.running:
            self._leases[entry.id], self._holders[proposal.key] = Lease(proposal, tracked.lease_until), tracked
        elif self._leases.pop(entry.id, None):
            self._holders.pop(proposal.key, None)
        if entry.running or entry.state == "ended":
            self._waiting.pop(entry.id, None)
        else:
            self._waiting[entry.id] = tracked


def _rank(tracked: Tracked) -> tuple[float, float, float]:
    proposal = tracked.entry.proposal
    return -proposal.priority, (proposal.expected.harm or 0) - (proposal.expected.stopped or 0), tracked.since
