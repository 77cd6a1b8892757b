"""The conditions that a rule might use on each field, drawn from a flood and from the normal traffic beside it."""

import math
from typing import Any, NamedTuple

import numpy as np

from netreeve.model.kernel import Array
from netreeve.model.match import Match, Ranges, TcpFlags, listed, without
from netreeve.model.packets import Packets
from netreeve.model.prefixes import covering, prefix_of
from netreeve.model.protocols import ACK, FIN, PSH, RST, SYN, URG
from netreeve.twin.classes import IS_REFLECTOR

MOST_PORTS, MOST_LENGTH_RANGES = 8, 4  # routers expand each range into hardware entries
FLAG_BITS = FIN | SYN | RST | PSH | ACK | URG


class Condition(NamedTuple):
    match: Match
    doubt: float  # the share of the flood that it is likely to miss beyond the sample
    bits: float  # how much it narrows the rule


ANYTHING = Condition(Match(), 0.0, 0.0)


class Nearby(NamedTuple):
    """Normal packets that the rule could hit, each with its service and its share of that service."""

    packets: Packets
    service: Array
    weights: Array


def _ranges(field: str, ranges: Ranges, doubt: float, space: int) -> list[Condition]:
    size = sum(high - low + 1 for low, high in ranges)
    fields: dict[str, Any] = {field: ranges}
    return [Condition(Match(**fields), doubt, max(math.log2(space / size), 0))] if size else []


def _by_weight(values: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Distinct values, heaviest first, with their weights and how many rows have each."""
    distinct, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    totals = np.bincount(inverse, weights)
    order = np.argsort(-totals, kind="stable")
    return distinct[order], totals[order], counts[order]


def _listed(values: Array) -> Ranges:
    return listed(values.tolist())


def _value_sets(field: str, values: Array, weights: Array, most: int, space: int) -> list[Condition]:
    """The commonest value, and the few commonest. The fewer the samples, the likelier that others are unseen."""
    distinct, totals, counts = _by_weight(values, weights)
    if len(distinct) == 1:
        return _ranges(field, _listed(distinct), (1 if field == "sport" else 0.3) / (len(values) + 10), space)
    shares = totals / totals.sum()
    recurring = ((counts >= 3) & (shares >= 0.01)) | ((shares >= 0.1) & (field != "length"))
    doubt = (np.count_nonzero(counts[recurring][:most] == 1) + 1) / (len(values) + 1)
    chosen = distinct[recurring][:most]
    found = _ranges(field, _listed(chosen[:1]), doubt / 4, space)
    return found + (_ranges(field, _listed(chosen), doubt, space) if len(chosen) > 1 else [])


def _relied_on(values: Array, weights: Array, nearby: Nearby, share: float, most: int) -> Ranges:
    """The values that have at least `share` of some one service."""
    keys, totals, _ = _by_weight(nearby.service << 16 | values, weights)
    return listed(list(dict.fromkeys((keys[totals >= share] & 0xFFFF).tolist()))[:most])


def ports(field: str, flood: Packets, weights: Array, nearby: Nearby) -> list[Condition]:
    values = flood[field]
    found = _value_sets(field, values, weights, MOST_PORTS, 65536)
    if field == "sport" and len(values) < 4 and values.max() >= 1024 and not IS_REFLECTOR[values].all():
        found = [condition._replace(doubt=0.1) for condition in found]  # a sender changes its own port at will
    served = _relied_on(nearby.packets[field], nearby.weights, nearby, 0.3, MOST_PORTS)
    for everything in ((0, 65535), (1024, 65535)):
        spared = without((everything,), served)
        found += _ranges(field, spared, 0.002, 65536) if spared != ((0, 65535),) else []
    return found


def lengths(flood: Packets, weights: Array, nearby: Nearby, least: int) -> list[Condition]:
    shortest, longest = flood["shortest"], flood["longest"]
    exact = shortest == longest
    found = _value_sets("length", shortest[exact], weights[exact], MOST_LENGTH_RANGES, 1500) if exact.any() else []
    low, high = int(shortest.min()), int(longest.max())
    if low == high:
        return found
    margin, doubt = 3 * (high - low) // (len(flood) + 5), 0.5 / (len(flood) + 1)
    hull = max(low - margin, min(least, low)), min(high + margin, max(high, 1500))
    found += _ranges("length", (hull,), doubt, 1500)
    normal = nearby.packets
    if len(normal):
        single = nearby.weights * (normal["shortest"] == normal["longest"])
        options = {without((hull,), _relied_on(normal["shortest"], single, nearby, 0.005, MOST_LENGTH_RANGES - 1))}
        size = max(hull[1], int(normal["longest"].max())) + 2
        ours, theirs = _by_length(flood, weights / weights.sum(), size), _by_length(normal, nearby.weights, size)
        for aversion in (4, 40):
            gain = (ours - aversion * theirs + 1e-9)[hull[0] : hull[1] + 1]
            stretches = [(a + hull[0], b + hull[0]) for a, b in _best_stretches(gain)]
            # A second range around a sample or two is most likely a customer's.
            stretches[1:] = [
                (a, b) for a, b in stretches[1:] if np.count_nonzero((shortest <= b) & (longest >= a)) >= 3
            ]
            options |= {tuple(sorted(stretches[:n])) for n in (1, 2)}
        for ranges in sorted(options - {(hull,)}):
            found += _ranges("length", ranges, doubt + 0.002 * len(ranges), 1500)
    return found


def _by_length(packets: Packets, weights: Array, size: int) -> Array:
    density = weights / (packets["longest"] - packets["shortest"] + 1)
    return np.cumsum(
        np.bincount(packets["shortest"], density, size) - np.bincount(packets["longest"] + 1, density, size)
    )


def _best_stretches(gain: Array) -> list[tuple[int, int]]:
    """The stretch with the greatest sum, and the next best that does not overlap it."""
    stretches = []
    for _ in range(2):
        totals = np.concatenate([[0], np.cumsum(gain)])
        end = int((totals - np.minimum.accumulate(totals)).argmax())
        start = int(totals[: end + 1].argmin())
        if totals[end] - totals[start] < 0.02:
            break
        stretches.append((start, end - 1))
        gain[max(start - 1, 0) : end + 1] = -1
    return stretches


def flags(flood: Packets, weights: Array) -> list[Condition]:
    """Flags of 0 may only mean that the exporter does not report them."""
    distinct, totals, _ = _by_weight(flood["flags"], weights)
    if not distinct.any():
        return [Condition(Match(tcp_flags=TcpFlags(0, FLAG_BITS)), 0.5, 6)]
    top, common = int(distinct[0]), distinct[totals >= 0.01 * totals.sum()]
    always, ever = int(np.bitwise_and.reduce(common)), int(np.bitwise_or.reduce(common))
    options = {(top, FLAG_BITS & ~top), (always, FLAG_BITS & ~ever), (RST, FLAG_BITS & ~(RST | ACK)), (SYN, FIN | RST)}
    return [Condition(Match(tcp_flags=TcpFlags(*o)), 0.0, (o[0] | o[1]).bit_count()) for o in sorted(options) if any(o)]


def icmp_types(flood: Packets, weights: Array) -> list[Condition]:
    return _value_sets("icmp_type", flood["icmp_type"], weights, MOST_PORTS, 256)


def remote(side: str, flood: Packets, weights: Array, on_record: bool) -> list[Condition]:
    """The far end, if one address or one small prefix is behind much of the flood.

    Senders come and go, so other fields are preferred, unless no normal traffic is on record to show them safe.
    """
    high, low = flood[f"{side}_high"], flood[f"{side}_low"]
    distinct, totals, _ = _by_weight(low ^ high, weights)
    prefixes = {}
    if totals[0] >= 0.1 * totals.sum():
        row = int(np.argmax(low ^ high == distinct[0]))
        prefixes[prefix_of(high[row], low[row], 128)] = 0.15 if len(distinct) > 1 else on_record / (len(low) + 10)
    around = covering(high, low)
    if len(distinct) >= 8 and around.prefixlen >= around.max_prefixlen // 4 + 8:
        prefixes[around] = 0.05
    fields: list[tuple[dict[str, Any], float]] = [({side: str(prefix)}, doubt) for prefix, doubt in prefixes.items()]
    return [Condition(Match(**field), doubt, 16) for field, doubt in fields]
