"""Rule search: greedily take the rule that stops most of the flood within every service's harm budget."""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
from msgspec.structs import asdict, replace

from netreeve.decide.ddos import conditions
from netreeve.decide.ddos.conditions import ANYTHING, Condition, Nearby
from netreeve.model.kernel import Array
from netreeve.model.match import Match
from netreeve.model.packets import Packets, matched
from netreeve.model.protocols import ICMP, ICMP6, TCP, UDP
from netreeve.twin.classes import INBOUND
from netreeve.twin.rehearsal import EVERYDAY, Normal, forgive_one_sample

HARM_BUDGET = 0.015
GOOD_ENOUGH, WORTH_A_RULE, LEAST_BY_LENGTH, FEWEST_SAMPLES = 0.975, 0.008, 0.2, 4
BREADTH_COST, HARM_COST = (
    0.2,
    2.0,
)  # in shares of the flood: of a rule with no conditions, and of a service's whole loss
# Never swept up with "all other protocols": tunnels and routing.
SPARED_PROTOCOLS = {ICMP, 4, TCP, UDP, 41, 47, 50, ICMP6, 89, 112}
IPV6_EXTENSIONS = {0, 43, 44, 60}


class Candidate(NamedTuple):
    score: float
    match: Match


class Search:
    def __init__(self, flood: Packets, normal: Normal) -> None:
        self._flood, self._normal = flood, normal
        self._near, self._far = ("dst", "src") if normal.direction == INBOUND else ("src", "dst")
        self._weights = flood["pps"] / flood["pps"].sum()

    def remaining(self, matches: Sequence[Match]) -> Array:
        """Each row's share of the flood that the rules leave."""
        caught = np.max([np.zeros(len(self._flood)), *(matched(match, self._flood) for match in matches)], axis=0)
        left: Array = self._weights * (1 - caught)
        return left

    def discards(self, standing: Sequence[Match], spent: Sequence[Match], room: int) -> list[Match]:
        """Up to `room` rules to add to those `standing`. The harm of those `spent` counts against the budget."""
        found: list[Match] = []
        left = self.remaining(standing)
        for tier in self._normal.tiers_to_spare():
            while len(found) < room and left.sum() > 1 - GOOD_ENOUGH:
                match = self._best(left, self._normal.lost([*spent, *found]), tier)
                if match is None:
                    break
                caught = matched(match, self._flood) * left
                # A sliver of the flood may only have slipped between the samples of normal traffic.
                worth = max(WORTH_A_RULE, LEAST_BY_LENGTH * left.sum() * bool(match.length or left.sum() > 0.15))
                if caught.sum() < worth or self._flood["samples"][caught > 0].sum() < min(
                    FEWEST_SAMPLES, len(left) / 4
                ):
                    break
                found.append(match)
                left = left - caught
            if left.sum() < 0.03:  # too little to overrule a precaution for
                break
        return found

    def narrowest(self, left: Array) -> Match | None:
        """The rule that catches most of what is left, whatever else it catches: for a rate limit."""
        return self._best(left, np.zeros(len(self._normal.packets)), None)

    def _best(self, left: Array, lost: Array, tier: int | None) -> Match | None:
        best: Candidate | None = None
        for base, rows in sorted(self._strata(left), key=lambda stratum: -left[stratum[1]].sum()):
            if best is None or left[rows].sum() > best.score:
                found = self._best_within(base, rows, left, lost, tier)
                best = found if found and (best is None or found.score > best.score) else best
        if best is None:
            return None
        # Conditions drawn from just the packets that it catches can be tighter.
        base = Match(proto=best.match.proto, fragment=best.match.fragment)
        tighter = self._best_within(base, (matched(best.match, self._flood) > 0) & (left > 0), left, lost, tier)
        return self._aimed(tighter.match if tighter and tighter.score > best.score else best.match)

    def _aimed(self, match: Match) -> Match:
        return replace(match, **{self._near: str(self._normal.target)})

    def _strata(self, left: Array) -> Iterator[tuple[Match, Array]]:
        """Parts of the flood to draw conditions from, each with the conditions that it implies."""
        flood, alive = self._flood, left > 0
        for proto in np.unique(flood["proto"][alive & flood["fragment"]]).tolist()[:4]:
            yield Match(proto=(proto,), fragment=True), alive & flood["fragment"] & (flood["proto"] == proto)
        alive &= ~flood["fragment"]
        for proto in (TCP, UDP, ICMP, ICMP6):
            if (rows := alive & (flood["proto"] == proto)).any():
                yield Match(proto=(proto,)), rows
                for field in ("sport", "dport") if proto in (TCP, UDP) else ():
                    shares = np.bincount(flood[field][rows], left[rows])
                    if shares[port := int(shares.argmax())] >= 0.1 * shares.sum():
                        only: dict[str, object] = {field: ((port, port),)}
                        yield replace(Match(proto=(proto,)), **only), rows & (flood[field] == port)
        if (rows := alive & ~np.isin(flood["proto"], (TCP, UDP, ICMP, ICMP6))).any():
            seen = set(flood["proto"][rows].tolist())
            if len(seen) > 4:
                seen = set(range(256)) - SPARED_PROTOCOLS - set(self._normal.packets["proto"].tolist())
                seen -= IPV6_EXTENSIONS if self._normal.target.version == 6 else set()
            yield Match(proto=tuple(sorted(seen))), rows

    def _axes(self, base: Match, flood: Packets, weights: Array, nearby: Nearby) -> list[list[list[Condition]]]:
        """The choices for each field, in two halves that are each multiplied out."""
        proto = base.proto[0] if base.proto and len(base.proto) == 1 and not base.fragment else None
        least = 20 if self._normal.target.version == 4 else 40
        halves: list[list[list[Condition]]] = [[], [conditions.lengths(flood, weights, nearby, least)]]
        halves[1].append(conditions.remote(self._far, flood, weights, self._normal.recorded[1] > 0))
        if proto in (TCP, UDP):
            halves[0] += [
                conditions.ports(f, flood, weights, nearby) for f in ("sport", "dport") if not getattr(base, f)
            ]
        if proto == TCP:
            halves[1].append(conditions.flags(flood, weights))
        if proto == (ICMP if self._normal.target.version == 4 else ICMP6):  # whose type is meant depends on the address
            halves[0].append([c._replace(match=self._aimed(c.match)) for c in conditions.icmp_types(flood, weights)])
        return [[[ANYTHING, *choices] for choices in half] or [[ANYTHING]] for half in halves]

    def _best_within(self, base: Match, rows: Array, left: Array, lost: Array, tier: int | None) -> Candidate | None:
        normal, flood = self._normal, self._flood.compress(rows)
        weights = left[rows] * matched(base, flood)
        if not weights.any():
            return None
        exposed = (matched(base, normal.packets) > 0) & (
            normal.tiers[normal.service] <= (EVERYDAY if tier is None else tier)
        )
        nearby = Nearby(
            normal.packets.compress(exposed), normal.service[exposed], (normal.weights * (1 - lost))[exposed]
        )
        halves = self._axes(base, flood, weights, nearby)
        (first, first_normal), (second, second_normal) = (
            [_all_combinations(half, packets) for packets in (flood, nearby.packets)] for half in halves
        )
        stopped = (first * weights) @ second.T
        harm, before = np.zeros_like(stopped), normal.losses(lost)
        bounds = np.flatnonzero(np.diff(nearby.service, prepend=-1, append=-1))
        for start, end in pairwise(bounds):
            added = (first_normal[:, start:end] * nearby.weights[start:end]) @ second_normal[:, start:end].T
            service = nearby.service[start]
            total = forgive_one_sample(before[service] + added, normal.sizes[service])
            harm = np.maximum(harm, total * (added > 1e-4))
        choices = [list(product(*half)) for half in halves]
        trust, bits = (
            combine.outer(*([reduce(combine, map(value, choice)) for choice in half] for half in choices))
            for combine, value in ((np.multiply, lambda c: 1 - c.doubt), (np.add, lambda c: c.bits))
        )
        bits = bits + 16 * bool(base.sport or base.dport) + 10 * bool(base.fragment)
        scores = stopped * trust * (1 - BREADTH_COST * np.exp(-bits / 10))
        scores *= 1 - 0.3 * harm if tier is None else (1 - HARM_COST * harm) * (harm <= HARM_BUDGET)
        row, column = np.unravel_index(np.round(scores, 9).argmax(), scores.shape)
        if scores[row, column] <= 0:
            return None
        parts = (asdict(condition.match).items() for condition in choices[0][row] + choices[1][column])
        fields = {name: value for part in parts for name, value in part if value is not None}
        return Candidate(float(scores[row, column]), replace(base, **fields))


def _all_combinations(axes: Sequence[Sequence[Condition]], packets: Packets) -> Array:
    """A row for each way to pick one condition per axis: the share of each packet row that it matches."""
    result = np.ones((1, len(packets)), np.float32)
    for axis in axes:
        shares = np.array([matched(condition.match, packets) for condition in axis], np.float32)
        result = (result[:, None] * shares).reshape(len(result) * len(axis), len(packets))
    return result
