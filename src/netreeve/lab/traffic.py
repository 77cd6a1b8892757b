"""Made-up traffic: services with their replies, and floods, as sampled packets."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from netreeve.model import flows as f
from netreeve.model.kernel import Array
from netreeve.model.packets import PACKET, Packets
from netreeve.model.prefixes import V4_MAPPED, halves, parse_prefix, wide
from netreeve.model.protocols import ACK, PSH, SYN, TCP, UDP

# Shares of packets: (share, shortest, longest, TCP flags or ICMP type or LATER_FRAGMENT).
Mix = Sequence[tuple[float, int, int, int]]
LATER_FRAGMENT, RANDOM = -1, 0
REQUESTS: Mix = ((0.6, 52, 52, ACK), (0.05, 60, 60, SYN), (0.35, 100, 900, ACK | PSH))
PAGES: Mix = ((0.8, 1500, 1500, ACK), (0.17, 100, 1400, ACK | PSH), (0.03, 60, 60, SYN | ACK))


@dataclass(frozen=True)
class Stream:
    """Traffic to the addresses of `target`. A port of RANDOM differs from peer to peer."""

    target: str
    proto: int
    sport: int
    dport: int
    pps: float
    mix: Mix
    peers: int = 5000
    replies: Mix = ()
    replies_each: float = 1.0
    since: float = 0.0
    until: float = float("inf")


def web_server(target: str, pps: float, since: float = 0.0) -> Stream:
    return Stream(target, TCP, RANDOM, 443, pps, REQUESTS, replies=PAGES, replies_each=1.4, since=since)


def resolver(target: str, pps: float) -> Stream:
    return Stream(target, UDP, 53, RANDOM, pps, ((0.95, 70, 400, 0), (0.05, 400, 1200, 0)), replies=((1, 60, 100, 0),))


def dns_amplification(target: str, pps: float, since: float, until: float = float("inf")) -> Stream:
    mix = ((0.4, 1500, 1500, 0), (0.4, 1500, 1500, LATER_FRAGMENT), (0.2, 900, 1100, LATER_FRAGMENT))
    return Stream(target, UDP, 53, RANDOM, pps, mix, 800, since=since, until=until)


def syn_flood(target: str, pps: float, since: float, until: float = float("inf")) -> Stream:
    return Stream(target, TCP, RANDOM, 443, pps, ((1, 40, 40, SYN),), 10**9, since=since, until=until)


def sample(
    streams: Sequence[Stream], start: float, since: float, until: float, sampling: int, seed: int = 0
) -> f.Flows:
    """One in `sampling` of the packets from `since` to `until` seconds after `start`, each as a flow of its own."""
    random, parts = np.random.default_rng([seed, round(since * 1000)]), [f.new_flows(0)]
    for stream in streams:
        first, last = max(since, stream.since), min(until, stream.until)
        for mix, share, inbound in ((stream.mix, 1, True), (stream.replies, stream.replies_each, False)):
            if mix and first < last:
                times = random.uniform(first, last, random.poisson(stream.pps * share * (last - first) / sampling))
                parts.append(_packets(stream, mix, inbound, ((start + times) * f.SECOND).astype(np.int64), random))
    flows = np.concatenate(parts, axis=1)
    flows[f.SAMPLING] = sampling
    return flows.take(np.argsort(flows[f.ARRIVAL], kind="stable"), axis=1)


def _packets(stream: Stream, mix: Mix, inbound: bool, times: Array, random: np.random.Generator) -> f.Flows:
    flows, target, count = f.new_flows(len(times)), parse_prefix(stream.target), len(times)
    peer = (random.integers(stream.peers, size=count) + stream.dport * 7919 + stream.sport) * 2654435761 % (1 << 32)
    high, low = halves(wide(target.network_address))
    near = high, low + peer % min(target.num_addresses, 1 << 30)
    far = (0, V4_MAPPED | 0x64400000 | peer >> 10) if target.version == 4 else (0x3FFF << 48 | peer, 1)
    ports = stream.sport or 1024 + peer % 64000, stream.dport or 1024 + peer % 63997
    table = np.array(mix)
    shortest, longest, kind = table[random.choice(len(mix), count, p=table[:, 0] / table[:, 0].sum()), 1:].astype(int).T
    whole, ported = kind != LATER_FRAGMENT, stream.proto in (TCP, UDP)
    flows[f.ARRIVAL] = flows[f.START] = flows[f.END] = times
    flows[f.SRC_HIGH], flows[f.SRC_LOW], flows[f.DST_HIGH], flows[f.DST_LOW] = (
        (*far, *near) if inbound else (*near, *far)
    )
    flows[f.SPORT], flows[f.DPORT] = (port * whole * ported for port in (ports if inbound else ports[::-1]))
    flows[f.PROTO], flows[f.PACKETS], flows[f.MARKS] = stream.proto, 1, ~whole * f.FRAGMENT
    flows[f.BYTES] = np.minimum(random.integers(shortest, longest + 1) + 20 * (target.version == 6), 1500)
    flows[f.TCP_FLAGS if ported else f.ICMP_TYPE], flows[f.INPUT] = kind * whole, 1 if inbound else 2
    return flows


def as_packets(flows: f.Flows) -> Packets:
    """For flows of one packet each."""
    packets = np.zeros(flows.shape[1], PACKET)
    for name, column in (
        ("src_high", f.SRC_HIGH), ("src_low", f.SRC_LOW), ("dst_high", f.DST_HIGH), ("dst_low", f.DST_LOW),
        ("proto", f.PROTO), ("sport", f.SPORT), ("dport", f.DPORT), ("flags", f.TCP_FLAGS), ("icmp_type", f.ICMP_TYPE),
        ("shortest", f.BYTES), ("longest", f.BYTES),
    ):  # fmt: skip
        packets[name] = flows[column]
    packets["fragment"] = flows[f.MARKS] & f.FRAGMENT
    return packets
