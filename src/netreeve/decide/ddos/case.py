"""One target under attack: its rules follow the flood as it shifts, and end after it."""

import numpy as np

from netreeve.decide.ddos.casebook import Casebook
from netreeve.decide.ddos.search import GOOD_ENOUGH, Search
from netreeve.decide.ddos.shape import Assessment, export_lag
from netreeve.model.incident import Expected, Incident, Rule
from netreeve.model.match import Action, Match
from netreeve.model.packets import Packets, bit_rates, matched
from netreeve.model.prefixes import Prefix
from netreeve.model.protection import Protected
from netreeve.model.protocols import TCP
from netreeve.twin.classes import INBOUND
from netreeve.twin.rehearsal import Normal
from netreeve.twin.traffic import MOST_SAMPLES, Traffic, Window
from netreeve.twin.unpack import unpack

MOST_RULES, RULES_LISTED = 10, 200
HOLD, LONGEST_HOLD, IDLE_RULE, SILENCE_FACTOR = 30.0, 960.0, 120.0, 4  # seconds
INSEPARABLE_SHARE, INSEPARABLE_FOR, LIMIT_HEADROOM = 0.1, 1.5, 2.0
OVER_LIMIT = "over-limit"


class Case:
    def __init__(self, target: Prefix, direction: int, policy: Protected, traffic: Traffic, book: Casebook) -> None:
        self.target, self.direction, self.policy, self._book = target, direction, policy, book
        # Taken now, because the record moves on while a long attack freezes this target.
        self.usual = traffic.usual(target, MOST_SAMPLES // 2)
        self.normal = Normal.on_record(traffic, target, direction)
        self.hold = max(HOLD, export_lag(self.usual))
        self.incident: Incident
        self.last_sight: Window
        self.latest: Assessment | None = None
        self.flood: Packets | None = None
        self.classes = self.next_review = 0
        self.last_flood = self.changed = self.opened = self.watched_before = self.longest_flow = 0.0
        self._useful_at: dict[str, float] = {}
        self._standing: list[Rule] = []
        self._inseparable_since: float | None = None
        self._search_again_at, self._unsolved = 0.0, 0.0

    @property
    def rules(self) -> list[Rule]:
        return self._standing

    @property
    def over_fixed_limit(self) -> bool:
        """The operator's own threshold calls for action."""
        return (
            self.policy.limit_action == "mitigate"
            and self.latest is not None
            and exceeds_limit(self.latest, self.policy)
        )

    def take_over(self, incident: Incident, sight: Window, rules: list[Rule], now: float) -> None:
        self.incident, self.last_sight, self.last_flood = incident, sight, now
        self._useful_at = {rule.id: now for rule in rules}
        self._standing = [rule for rule in incident.rules if rule.id in self._useful_at]

    def update(self, assessment: Assessment, now: float) -> list[Rule]:
        """Revise the rules for the flood as it is now, and return the new ones."""
        self.last_flood, self.latest, self.last_sight = now, assessment, assessment.flood
        if not len(assessment.flood.pps):
            return self._enforce_limit(assessment, now)
        self.classes |= int(np.bitwise_or.reduce(1 << (assessment.flood.rows["kind"] & 15).astype(np.int64)))
        self.longest_flow = max(self.longest_flow, export_lag(assessment.flood))
        self.flood = flood = unpack(assessment.flood)[0]
        for rule in list(self._standing):
            if matched(rule.match, flood) @ flood["pps"] >= 0.002 * assessment.pps:
                self._useful_at[rule.id] = now
            elif now - self._useful_at[rule.id] > max(IDLE_RULE, self.hold):
                self._end(rule, now)
        search = Search(flood, self.normal)
        left = float(search.remaining([rule.match for rule in self._standing]).sum())
        if left <= 1 - GOOD_ENOUGH or (now < self._search_again_at and left < 1.5 * self._unsolved + 0.02):
            return []
        return self._extend(search, flood, now)

    def _extend(self, search: Search, flood: Packets, now: float) -> list[Rule]:
        self._assume_services(flood)
        standing = [rule.match for rule in self._standing]
        discards = [rule.match for rule in self._standing if rule.action == "discard"]
        found = search.discards(standing, discards, MOST_RULES - 1)
        if len(standing) + len(found) >= MOST_RULES:
            found = self._start_over(search, found, now)
        issued = []
        for match in found:
            issued.append(self._issue("discard", match, None, flood, now))
        left = search.remaining([rule.match for rule in self._standing])
        self._unsolved, self._search_again_at = float(left.sum()), now + (0 if found else 5)
        if left.sum() < INSEPARABLE_SHARE or left.sum() * flood["pps"].sum() < self.policy.floor_pps / 2:
            self._inseparable_since = None
            return issued
        # A limit hurts customers too, so first see whether more samples separate them.
        self._inseparable_since = self._inseparable_since or now
        self._search_again_at = now
        certain = flood["samples"].sum() >= 100 and left.sum() > 0.5
        if (certain or now - self._inseparable_since >= INSEPARABLE_FOR) and len(self._standing) < MOST_RULES:
            self._search_again_at = now + 5
            issued += self._limit(search.narrowest(left), flood, now)
        return issued

    def _assume_services(self, flood: Packets) -> None:
        """The port that a TCP flood aims at is probably open."""
        tcp = flood.compress(flood["proto"] == TCP)
        if self.direction == INBOUND and len(tcp):
            shares = np.bincount(tcp["dport"], tcp["pps"])
            self.normal.assume_tcp_services(np.flatnonzero(shares >= 0.2 * shares.sum()).tolist())

    def _start_over(self, search: Search, found: list[Match], now: float) -> list[Match]:
        """Make room: drop the rules that the flood has left, or else replace all if fewer would do."""
        for rule in sorted(self._standing, key=lambda rule: self._useful_at[rule.id]):
            if len(self._standing) + len(found) >= MOST_RULES and self._useful_at[rule.id] < now:
                self._end(rule, now)
        if len(self._standing) + len(found) < MOST_RULES:
            return found
        standing, fresh = [rule.match for rule in self._standing], search.discards([], [], MOST_RULES - 1)
        if search.remaining(fresh).sum() > search.remaining(standing).sum() - 0.03:
            return found[: max(MOST_RULES - 1 - len(standing), 0)]
        for rule in [rule for rule in self._standing if rule.match not in fresh]:
            self._end(rule, now)
        return [match for match in fresh if match not in standing]

    def _limit(self, match: Match | None, flood: Packets, now: float) -> list[Rule]:
        if match is None or any(rule.match == match for rule in self._standing):
            return []
        shares = matched(match, flood)
        offered, pps = float(shares @ bit_rates(flood)), float(shares @ flood["pps"])
        least = min(self.policy.floor_bps, self.policy.floor_pps * offered / pps) / 2
        rate = max(LIMIT_HEADROOM * self.normal.usual_bps(match), least)
        if rate > offered:
            return []
        note = (
            "No header field separates this flood from customers, so it is limited, not dropped. They share the limit."
        )
        return [self._issue("rate-limit", match, _rounded(rate), flood, now, note)]

    def _enforce_limit(self, assessment: Assessment, now: float) -> list[Rule]:
        for rule in self._standing:
            self._useful_at[rule.id] = now
        if self.policy.limit_action == "alert" or any(rule.note.startswith("Fixed") for rule in self._standing):
            return []
        by_packets = (self.policy.limit_pps or np.inf) * assessment.total_bps / assessment.total_pps
        rate = _rounded(min(self.policy.limit_bps or np.inf, by_packets))
        loss = round(max(1 - rate / assessment.total_bps, 0), 4)
        expected = Expected(loss, self.normal.harm(np.full(len(self.normal.packets), loss))[0])
        return [
            self._add("rate-limit", Match(dst=str(self.target)), rate, expected, now, "Fixed limit from the settings.")
        ]

    def _issue(
        self, action: Action, match: Match, rate: int | None, flood: Packets, now: float, note: str = ""
    ) -> Rule:
        return self._add(action, match, rate, expected_effect(match, rate, flood, self.normal), now, note)

    def _add(self, action: Action, match: Match, rate: int | None, expected: Expected, now: float, note: str) -> Rule:
        rule = Rule(
            id=self._book.next_id("r"), incident=self.incident.id, since=now, action=action, rate_bps=rate, match=match,
            expected=expected, note=note,
        )  # fmt: skip
        self._standing.append(rule)
        self._useful_at[rule.id] = now
        listed = self.incident.rules
        if len(listed) >= RULES_LISTED and (old := next((r for r in listed if r.until is not None), None)):
            listed.remove(old)
        listed.append(rule)
        return rule

    def _end(self, rule: Rule, now: float) -> None:
        rule.state, rule.until = "ended", now
        self._standing.remove(rule)
        del self._useful_at[rule.id]
        self._book.announce(rule)

    def close(self, now: float) -> None:
        for rule in list(self._standing):
            self._end(rule, now)


def expected_effect(match: Match, rate_bps: int | None, flood: Packets, normal: Normal) -> Expected:
    shares, loss = matched(match, flood), 1.0
    if rate_bps is not None:
        loss = max(1 - rate_bps / (float(shares @ bit_rates(flood)) + normal.usual_bps(match) + 1), 0)
    stopped = round(loss * float(shares @ flood["pps"] / flood["pps"].sum()), 4)
    return Expected(stopped, *normal.harm(loss * normal.shares(match)))


def exceeds_limit(found: Assessment, policy: Protected) -> bool:
    return found.total_pps > (policy.limit_pps or np.inf) or found.total_bps > (policy.limit_bps or np.inf)


def _rounded(rate: float) -> int:
    """Two significant digits, and no less than routers accept."""
    return max(int(float(f"{rate:.2g}")), 8000)
