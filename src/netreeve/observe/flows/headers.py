"""Packet headers, from mirrored frames and from the samples inside exports."""

from netreeve.model import flows as f
from netreeve.model.kernel import Array, inlined, kernel, uint64
from netreeve.model.prefixes import V4_MAPPED
from netreeve.model.protocols import ICMP, ICMP6, TCP, UDP
from netreeve.observe.flows.wire import u8, u16, u32, u64

# pcap link types
NULL, ETHERNET, RAW, LOOP, COOKED, RAW4, RAW6, COOKED2 = 0, 1, 101, 108, 113, 228, 229, 276
LINK_TYPES = (NULL, ETHERNET, RAW, LOOP, COOKED, RAW4, RAW6, COOKED2)
SCTP = 132


@inlined
def find_ip(data: Array, at: int, end: int, link: int) -> int:
    """Where the IP header starts, behind any VLAN tags, MPLS labels or PPPoE; -1 if there is none."""
    if link == NULL or link == LOOP:
        return at + 4
    if link != ETHERNET and link != COOKED and link != COOKED2:
        return at
    size = 14 if link == ETHERNET else 16 if link == COOKED else 20
    if at + size > end:
        return -1
    kind = u16(data, at if link == COOKED2 else at + size - 2)
    at += size
    while (kind == 0x8100 or kind == 0x88A8 or kind == 0x9100) and at + 4 <= end:
        kind = u16(data, at + 2)
        at += 4
    if kind == 0x8847 or kind == 0x8848:
        while at + 4 <= end:
            at += 4
            if u8(data, at - 2) & 1:
                return at
    if kind == 0x8864 and at + 8 <= end and (u16(data, at + 6) == 0x21 or u16(data, at + 6) == 0x57):
        return at + 8
    return at if kind == 0x0800 or kind == 0x86DD else -1


@inlined
def find_transport(data: Array, ip: int, end: int) -> tuple[int, int, int, int]:
    """Return the transport header's place, the protocol, the IP length (0 if not IP) and the fragment word.

    The fragment word is the identification << 16 | the offset in bytes | 1 if more fragments follow.
    """
    if ip < 0 or ip + 20 > end:
        return 0, 0, 0, 0
    first = u8(data, ip)
    if first >> 4 == 4 and first & 15 >= 5:
        word = u16(data, ip + 6)
        fragment = u16(data, ip + 4) << 16 | (word & 0x1FFF) << 3 | word >> 13 & 1
        return ip + (first & 15) * 4, u8(data, ip + 9), max(u16(data, ip + 2), 20), fragment
    if first >> 4 != 6 or ip + 40 > end:
        return 0, 0, 0, 0
    proto, at, fragment = u8(data, ip + 6), ip + 40, 0
    while (proto == 0 or proto == 43 or proto == 44 or proto == 60) and at + 8 <= end and not fragment & 0xFFF8:
        size = (u8(data, at + 1) + 1) * 8
        if proto == 44:
            size, fragment = 8, u32(data, at + 4) << 16 | u16(data, at + 2) & 0xFFF9
        proto = u8(data, at)
        at += size
    return at, proto, u16(data, ip + 4) + 40, fragment


@inlined
def addresses(data: Array, ip: int) -> tuple[int, int, int, int]:
    if u8(data, ip) >> 4 == 4:
        return 0, V4_MAPPED | u32(data, ip + 12), 0, V4_MAPPED | u32(data, ip + 16)
    return u64(data, ip + 8), u64(data, ip + 16), u64(data, ip + 24), u64(data, ip + 32)


@kernel
def read_packet(data: Array, at: int, end: int, link: int, flows: f.Flows, index: int) -> int:
    """Fill a row's addresses and transport fields. Return the IP length, or 0 if this is no IP packet."""
    ip = find_ip(data, at, end, link)
    at, proto, length, fragment = find_transport(data, ip, end)
    if length == 0:
        return 0
    row = uint64(index)
    flows[f.SRC_HIGH, row], flows[f.SRC_LOW, row], flows[f.DST_HIGH, row], flows[f.DST_LOW, row] = addresses(data, ip)
    flows[f.PROTO, row] = proto
    marks = flows[f.MARKS, row] & ~(f.NO_ADDRESSES | f.NO_PROTO | f.FRAGMENT) | f.NO_PORTS
    if fragment & 0xFFF8:
        marks |= f.FRAGMENT
    elif (proto == TCP or proto == UDP or proto == SCTP) and at + 4 <= end:
        marks &= ~f.NO_PORTS
        flows[f.SPORT, row], flows[f.DPORT, row] = u16(data, at), u16(data, at + 2)
        if proto == TCP and at + 14 <= end:
            flows[f.TCP_FLAGS, row] = u8(data, at + 13)
    elif (proto == ICMP or proto == ICMP6) and at < end:
        flows[f.ICMP_TYPE, row] = u8(data, at)
    flows[f.MARKS, row] = marks
    return length
