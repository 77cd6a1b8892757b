"""The flood engine. Meters say where to look, shape says whether it is a flood, and a case then follows it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from netreeve.decide.ddos import portrait, targets
from netreeve.decide.ddos.case import LONGEST_HOLD, OVER_LIMIT, SILENCE_FACTOR, Case, exceeds_limit
from netreeve.decide.ddos.casebook import Casebook
from netreeve.decide.ddos.fronts import Front
from netreeve.decide.ddos.shape import Assessment, Setting, assess
from netreeve.decide.ddos.surges import Surges
from netreeve.model.flows import ARRIVAL, Flows
from netreeve.model.incident import Finding, Incident
from netreeve.model.prefixes import Prefix, covering, halves, holds, overlap, parse_prefix, wide, within
from netreeve.model.protection import Protected
from netreeve.twin.classes import ALL_CLASSES, COMMON_CLASSES, INBOUND
from netreeve.twin.ingest import TICK
from netreeve.twin.meters import FLOOR_FACTOR, HOST, TICKS
from netreeve.twin.traffic import GLANCE, LONGEST_LAG, MOST_SAMPLES, Alarm, Traffic, Window

MOST_CASES, MOST_SUSPECTS = 256, 64
LOOKS_PER_TICK, LOOKS_IN_HAND, RESERVE = 4, 40, 30
REMEMBER = 600.0  # seconds in which a returning flood reopens its incident
LONGEST_LOOK = 8.0  # seconds of evidence, for a suspect that stays in doubt
CARPET = "carpet-bombing"

Key = tuple[Prefix | None, int]  # a scope and a direction


class Suspect(NamedTuple):
    since: int
    level: int
    seconds: float


class Allowance:
    """A token bucket. It bounds the time spent on harmless alarms."""

    def __init__(self, most: float, per_second: float) -> None:
        self._most, self._per_tick, self._left, self._tick = most, per_second / TICKS, most, 0

    def available(self, tick: int, reserve: float = 0) -> bool:
        self._left, self._tick = min(self._left + (tick - self._tick) * self._per_tick, self._most), tick
        return self._left >= 1 + reserve

    def spend(self) -> None:
        self._left -= 1


class FloodEngine:
    """A single writer with no I/O and no clock: time comes from the flows and from `advance`."""

    def __init__(self, traffic: Traffic, book: Casebook | None = None) -> None:
        self.traffic, self.book = traffic, book or Casebook()
        self.cases: dict[tuple[Prefix, int], Case] = {}
        self.surges = Surges(self.book)
        self.turned_away = 0  # floods that found MOST_CASES open
        self._ended: dict[tuple[Prefix, int], tuple[Incident, float, float]] = {}
        self._suspects: dict[Key, Suspect] = {}
        self._looks, self._first_looks = Allowance(LOOKS_IN_HAND, 4), Allowance(2, 0.5)

    @property
    def now(self) -> float:
        """The end of the tick that is being filled: when a decision on it is made."""
        return (self.traffic.tick + 1) / TICKS

    def step(self, flows: Flows, count: int) -> None:
        position = 0
        while position < count:
            self.advance(int(flows[ARRIVAL, position]))
            position = self.traffic.observe(flows, position, count)

    def advance(self, time: int) -> None:
        """Close every tick that ended by `time`, in microseconds."""
        traffic, goal = self.traffic, time // TICK
        while traffic.tick < goal:
            if traffic.close_tick(self._classes_to_watch()):
                self._answer_alarms()
            busy = self.cases or self._suspects
            if busy:
                self._follow_up()
            traffic.move_to(traffic.tick + 1 if busy else goal)

    def take(self) -> list[Finding]:
        """What has changed since the last call."""
        self.surges.expire(self.now)
        return self.book.take()

    def open_incidents(self) -> list[Incident]:
        return list({case.incident.id: case.incident for case in self.cases.values()}.values())

    def protect(self, traffic: Traffic) -> None:
        """Go on with a twin of other prefixes. Cases that it no longer covers end."""
        self.traffic = traffic
        self._suspects.clear()
        for case in list(self.cases.values()):
            if policy := traffic.coverage.around(case.target):
                case.policy = policy
            else:
                case.incident.evidence = [*case.incident.evidence, "it is no longer watched, so its end was not seen"]
                self._close(case)
        self._freeze()

    def resume(self, incidents: Sequence[Incident], fronts: Sequence[Front]) -> None:
        """Go on with another engine's cases, under the same ids and rules. Their floods count as just seen."""
        by_id = {incident.id: incident for incident in incidents}
        for front in fronts:
            target = parse_prefix(front.target)
            case = Case(target, front.direction, self._policy(target), self.traffic, self.book)
            case.opened, case.hold, case.classes = min(front.opened, self.now), front.hold, front.classes
            case.take_over(by_id[front.incident], self.traffic.recent(target, 1), front.rules, self.now)
            case.next_review, self.cases[target, front.direction] = self.traffic.tick + 2 * TICKS, case
        self.protect(self.traffic)

    def dismiss(self, incident_id: str) -> bool:
        """The operator says that this is no attack: end it, and learn its traffic as normal."""
        cases = [case for case in self.cases.values() if case.incident.id == incident_id]
        for case in cases:
            case.incident.evidence = [*case.incident.evidence, "dismissed by the operator"]
            self.traffic.accept_as_usual(case.target, case.last_sight)
            self._close(case)
            del self._ended[case.target, case.direction]
        return bool(cases)

    def _classes_to_watch(self) -> int:
        """Without a baseline every busy host is in alarm, so the common classes then get a smaller allowance."""
        tick = self.traffic.tick
        if not self._looks.available(tick):
            return 0
        return (
            ALL_CLASSES
            if self.traffic.has_baseline or self._first_looks.available(tick)
            else ALL_CLASSES ^ COMMON_CLASSES
        )

    def _answer_alarms(self) -> None:
        traffic, tick, alarms = self.traffic, self.traffic.tick, self.traffic.alarms(16)
        looked: dict[Key, Assessment] = {}
        for alarm in alarms:
            scope, _ = key = alarm.scope, alarm.kind >> 4
            if not (self._is_covered(*key) or self._must_wait(key, looked) or any(_explains(a, alarm) for a in alarms)):
                if key not in looked:
                    bit = 1 << (alarm.kind & 15)
                    if len(looked) >= LOOKS_PER_TICK or not self._classes_to_watch() & bit:
                        continue
                    found = looked[key] = self._look(
                        key, Suspect(tick, alarm.meters.level, float(alarm.cell["timescale"]))
                    )
                    if not self._is_covered(*key):
                        self._looks.spend()
                        if bit & COMMON_CLASSES and not traffic.has_baseline and not found.vectors:
                            self._first_looks.spend()
                if scope and traffic.watched > 60 * TICKS and not any(overlap(scope, held) for held, _ in self.cases):
                    self.surges.consider(alarm, looked[key], self._policy(scope), self.now)
            alarm.meters.snooze(alarm.position, tick, traffic.watched / TICKS)

    def _must_wait(self, key: Key, looked: dict[Key, Assessment]) -> bool:
        """A known flood keeps every meter around it in alarm. That must not use up the looks that a new one needs."""
        scope, _ = key
        echoes = key not in looked and any(scope is None or within(target, scope) for target, _ in self.cases)
        return echoes and not self._looks.available(self.traffic.tick, RESERVE)

    def _is_covered(self, scope: Prefix | None, direction: int) -> bool:
        return scope is not None and any(way == direction and within(scope, target) for target, way in self.cases)

    def _policy(self, scope: Prefix | None) -> Protected:
        return (scope and self.traffic.coverage.around(scope)) or self.traffic.coverage.entries[0]

    def _assess(self, key: Key, seconds: float, watching: float, usual: Window | None = None) -> Assessment:
        """Leaves out allow-listed traffic, and what a narrower case already deals with."""
        scope, direction = key
        narrower = [target for target, way in self.cases if way == direction and target != scope]

        def relevant(window: Window) -> Window:
            rows, ignored = window.rows, np.zeros(len(window.pps), np.bool_)
            for target in (target for target in narrower if scope is None or within(target, scope)):
                ignored |= holds(target, rows["near_high"], rows["near_low"])
            for ours, remote in self.traffic.coverage.allowed(scope):
                ignored |= holds(ours, rows["near_high"], rows["near_low"]) & holds(
                    remote, rows["far_high"], rows["far_low"]
                )
            return window.where(~ignored) if ignored.any() else window

        traffic = self.traffic
        setting = Setting(
            direction, traffic.tick, self._policy(scope).floor_pps, watching, traffic.unanswered_pps(direction)
        )
        most = GLANCE if usual is None else MOST_SAMPLES // 2
        return assess(
            relevant(traffic.recent(scope, seconds, most)), relevant(usual or traffic.usual(scope, 2 * most)), setting
        )

    def _look(self, key: Key, suspect: Suspect) -> Assessment:
        scope, direction = key
        suspect = suspect._replace(since=min(suspect.since, self._suspects.get(key, suspect).since))
        watching = (self.traffic.tick - suspect.since) / TICKS
        seconds = max(suspect.seconds, min(1 + watching, LONGEST_LOOK))
        found, policy = self._assess(key, seconds, watching), self._policy(scope)
        factor = FLOOR_FACTOR[suspect.level]
        if _reaches(found, policy, factor) or (suspect.level == HOST and _note_limit(found, policy, direction)):
            self._suspects.pop(key, None)
            if scope and suspect.level == HOST:
                self._open_host(scope, direction, found, watching)
            elif hosts := targets.hosts_hit(found.flood):
                for host in hosts:
                    if not self._is_covered(host, direction):
                        self._look((host, direction), suspect._replace(level=HOST))
            else:
                self._open_carpet(targets.carpets(found.flood, self.traffic.coverage), direction, seconds, watching)
        elif found.unsure_pps + found.pps >= policy.floor_pps * factor / 2 and found.unsure_pps:
            if len(self._suspects) < MOST_SUSPECTS:
                self._suspects.setdefault(key, suspect)
        else:
            self._suspects.pop(key, None)
        return found

    def _follow_up(self) -> None:
        tick = self.traffic.tick
        for key, suspect in list(self._suspects.items()):
            waited = tick - suspect.since
            if waited > LONGEST_LAG * TICKS or self._is_covered(*key):
                self._suspects.pop(key, None)
            elif waited and waited % ((2 if waited < TICKS else 5) * (1 + len(self._suspects) // 4)) == 0:
                self._look(key, suspect)
        for case in [case for case in self.cases.values() if case.next_review <= tick]:
            self._review(case)

    def _open_host(self, host: Prefix, direction: int, found: Assessment, watching: float) -> None:
        """A flood that walks from host to host becomes one carpet."""
        block = host.supernet(8 if host.version == 4 else 64)
        struck = [
            case.target for case in self.cases.values()
            if case.direction == direction and within(case.target, block) and case.latest
            and case.latest.vectors.keys() & found.vectors.keys() - {OVER_LIMIT}
        ]  # fmt: skip
        if len(struck) >= targets.FEW and self.traffic.coverage.around(carpet := _around_all([host, *struck])):
            self._open_carpet([carpet], direction, 1.0, watching)
        if not self._is_covered(host, direction):
            self._open(host, direction, found, None)

    def _open_carpet(self, prefixes: list[Prefix], direction: int, seconds: float, watching: float) -> None:
        for target in prefixes:
            others = [c for c in self.cases.values() if c.direction == direction and CARPET in c.incident.vectors]
            for other in (other.target for other in others if other.target.version == target.version):
                both = _around_all([target, other])
                if both.prefixlen >= min(target.prefixlen, other.prefixlen) - 1 and self.traffic.coverage.around(both):
                    target = both
            if self._is_covered(target, direction):
                continue
            inside = [case for (held, way), case in self.cases.items() if way == direction and within(held, target)]
            for case in inside:
                del self.cases[case.target, direction]
            found = self._assess((target, direction), seconds, watching)
            if not found.vectors:
                self.cases |= {(case.target, direction): case for case in inside}
                continue
            related = [case for case in others if found.vectors.keys() & set(case.incident.vectors)]
            incident = next((case.incident for case in related + inside), None)
            for case in inside:
                case.close(self.now)
            self._open(target, direction, found, incident)
            for merged in {case.incident.id: case.incident for case in inside}.values():
                if merged is not incident:
                    merged.evidence = [*merged.evidence, f"continued as part of the carpet bombing of {target}"]
                    self._end_if_done(merged)

    def _open(self, target: Prefix, direction: int, found: Assessment, incident: Incident | None) -> None:
        if len(self.cases) >= MOST_CASES:
            self.turned_away += 1
            return
        now, case = self.now, Case(target, direction, self._policy(target), self.traffic, self.book)
        self._ended = {key: past for key, past in self._ended.items() if now - past[2] < REMEMBER}
        if past := self._ended.pop((target, direction), None):
            incident, case.hold = incident or past[0], min(2 * past[1], LONGEST_HOLD)
        case.opened, case.watched_before = now, found.watching
        case.incident = incident or Incident(
            id=self.book.next_id("i"), target=str(target), direction="inbound" if direction == INBOUND else "outbound",
            detected_at=now, usual_pps=round(found.usual_pps) if len(case.usual.pps) else None,
        )  # fmt: skip
        self.cases[target, direction] = case
        self.traffic.forget_latest(target)
        self._update(case, found, changed=True)

    def _review(self, case: Case) -> None:
        key, age = (case.target, case.direction), self.now - case.opened
        found = self._assess(key, min(1 + age, 2.0), case.watched_before + age, case.usual)
        if _reaches(found, case.policy, 0.25) and found.flood.rows["seen"].sum() < 300 and age > 2:
            longer = self._assess(key, min(1 + age, 10.0), case.watched_before + age, case.usual)
            found = longer if longer.vectors else found
        is_host = case.target.num_addresses == 1
        share = 0.5 / max(sum(other.incident is case.incident for other in self.cases.values()), 1)
        if _reaches(found, case.policy, share) or (is_host and _note_limit(found, case.policy, case.direction)):
            self._update(case, found, changed=False)
            return
        case.latest, case.next_review = None, self.traffic.tick + self._pace(case)
        if not any(other.latest for other in self.cases.values() if other.incident is case.incident):
            portrait.extend_timeline(case.incident, self.now, found.total_pps, found.pps)
        silent = self.traffic.last_input / TICKS <= case.last_flood
        if self.now - case.last_flood > case.hold * (SILENCE_FACTOR if silent else 1):
            if silent:
                case.incident.evidence = [*case.incident.evidence, "the input stopped, so its end was not seen"]
            self._close(case)

    def _pace(self, case: Case) -> int:
        return (5 if self.now - case.changed < 3 else 10) * (1 + len(self.cases) // 8)

    def _update(self, case: Case, found: Assessment, changed: bool) -> None:
        incident, classes = case.incident, case.classes
        rules = case.update(found, self.now)
        case.changed = self.now if rules or changed else case.changed
        case.next_review = self.traffic.tick + (2 if self.now - case.opened < 1 else self._pace(case))
        incident.last_seen = self.now
        fronts = [other for other in self.cases.values() if other.incident is incident]
        rates = [(a.pps or a.total_pps, a.bps or a.total_bps) for other in fronts if (a := other.latest)]
        pps, bps = (round(sum(column)) for column in zip(*rates, strict=True))
        if len(found.flood.pps) and (pps > 1.2 * incident.peak_pps or rules or self.now - case.opened < 3):
            incident.profile = portrait.profile(found.flood)
        total = sum(other.latest.total_pps for other in fronts if other.latest)
        if not incident.timeline and incident.usual_pps is not None:
            portrait.extend_timeline(incident, self.now - 2, incident.usual_pps, 0)
        portrait.extend_timeline(incident, self.now, total, pps)
        incident.peak_pps, incident.peak_bps = max(incident.peak_pps, pps), max(incident.peak_bps, bps)
        incident.sources = max(
            incident.sources, len(np.unique(found.flood.rows["far_low"] ^ found.flood.rows["far_high"]))
        )
        names = [name for name, rate in found.vectors.items() if rate >= 0.05 * found.pps]
        if new := [
            name for name in [*names, *[CARPET] * (case.target.num_addresses > 1)] if name not in incident.vectors
        ]:
            incident.vectors = incident.vectors + new
            incident.evidence = incident.evidence + [f"{n}: {found.evidence[n]}" for n in new if n in found.evidence]
        if changed:
            incident.ended_at = None
            incident.target, *incident.other_targets = (str(other.target) for other in fronts)
        if changed or new:
            self.book.announce(incident)
        for rule in rules:
            self.book.announce(rule)
        if changed or case.classes != classes:
            self._freeze()

    def _close(self, case: Case) -> None:
        case.close(self.now)
        self.traffic.forget_recent(case.target, round((case.last_flood + case.hold / 2) * TICKS))
        del self.cases[case.target, case.direction]
        self._ended[case.target, case.direction] = case.incident, case.hold, self.now
        self._end_if_done(case.incident)
        self._freeze()

    def _end_if_done(self, incident: Incident) -> None:
        if not any(case.incident is incident for case in self.cases.values()):
            incident.ended_at = self.now
            self.book.announce(incident)

    def _freeze(self) -> None:
        self.traffic.freeze((case.target, case.direction, case.classes) for case in self.cases.values())


def _reaches(found: Assessment, policy: Protected, floors: float) -> bool:
    return bool(found.vectors) and (
        found.pressing_pps >= floors * policy.floor_pps or found.bps >= floors * policy.floor_bps
    )


def _note_limit(found: Assessment, policy: Protected, direction: int) -> bool:
    """Whether a host is over one of the operator's fixed limits."""
    if exceeds_limit(found, policy) and direction == INBOUND:
        found.flood = found.flood.where(np.zeros(len(found.flood.pps), np.bool_))
        found.vectors, found.evidence = (
            {OVER_LIMIT: found.total_pps},
            {OVER_LIMIT: "above a fixed limit in the settings"},
        )
        return True
    return False


def _explains(narrow: Alarm, wider: Alarm) -> bool:
    """One host or block is behind most of a wider alarm."""
    if narrow.meters.level >= wider.meters.level or narrow.kind != wider.kind or narrow.urgency < 0.7 * wider.urgency:
        return False
    inner, outer = narrow.scope, wider.scope
    return inner is not None and (outer is None or within(inner, outer))


def _around_all(prefixes: list[Prefix]) -> Prefix:
    ends = np.array([halves(wide(end)) for prefix in prefixes for end in (prefix[0], prefix[-1])])
    return covering(ends[:, 0], ends[:, 1])
