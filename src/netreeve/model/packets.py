"""Weighted packets, and the one matcher that rule search and the supervisor rehearse with."""

import numpy as np

from netreeve.model.kernel import Array
from netreeve.model.match import Match, Ranges, merged
from netreeve.model.prefixes import holds, parse_prefix

Packets = Array

# A row stands for `pps` packets a second whose lengths are spread evenly from `shortest` to `longest`.
PACKET = np.dtype(
    [
        *((name, np.int64) for name in ("src_high", "src_low", "dst_high", "dst_low")),
        *((name, np.int32) for name in ("proto", "sport", "dport", "flags", "icmp_type", "shortest", "longest")),
        ("fragment", np.bool_),
        ("pps", np.float64),
        ("samples", np.float64),  # how many independent observations are behind the row
    ],
    align=True,
)


def bit_rates(packets: Packets) -> Array:
    rates: Array = packets["pps"] * 4.0 * (packets["shortest"] + packets["longest"])
    return rates


def in_ranges(values: Array, ranges: Ranges) -> Array:
    hit = np.zeros(len(values), np.bool_)
    for low, high in ranges:
        hit |= (values >= low) & (values <= high)
    return hit


def matched(match: Match, packets: Packets) -> Array:
    """The share of each row's packets that the rule matches."""
    hit = np.ones(len(packets), np.bool_)
    for side, prefix in (("src", match.src), ("dst", match.dst)):
        if prefix is not None:
            hit &= holds(parse_prefix(prefix), packets[f"{side}_high"], packets[f"{side}_low"])
    if (protocols := match.protocols) is not None:
        wanted = np.zeros(256, np.bool_)
        wanted[list(protocols)] = True
        hit &= wanted[packets["proto"]]
    if match.fragment is not None:
        hit &= packets["fragment"] == match.fragment
    if match.needs_transport:
        hit &= ~packets["fragment"]
    for name, ranges in (("sport", match.sport), ("dport", match.dport), ("icmp_type", match.icmp_type)):
        if ranges is not None:
            hit &= in_ranges(packets[name], ranges)
    if (flags := match.tcp_flags) is not None:
        hit &= (packets["flags"] & flags.set == flags.set) & (packets["flags"] & flags.clear == 0)
    if match.length is None:
        return hit.astype(np.float64)
    shortest, longest = packets["shortest"], packets["longest"]
    lengths = np.zeros(len(packets))
    for low, high in merged(match.length):
        lengths += np.maximum(np.minimum(longest, high) - np.maximum(shortest, low) + 1, 0)
    shares: Array = hit * lengths / (longest - shortest + 1)
    return shares
