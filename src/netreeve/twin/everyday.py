"""Traffic that nearly any host depends on, however rarely it shows in samples. Lengths are over IPv4."""

import numpy as np

from netreeve.model.packets import PACKET, Packets
from netreeve.model.prefixes import Prefix, halves, wide
from netreeve.model.protocols import ACK, ICMP, ICMP6, PSH, SYN, TCP, UDP
from netreeve.twin.classes import INBOUND
from netreeve.twin.unpack import BARE_LENGTHS, HANDSHAKE_LENGTHS

ANY = -1
WEIGHT = 1000  # in samples: these are not in doubt
EPHEMERAL_PORTS = np.linspace(1031, 65521, 13).astype(int)

# name: protocol, source port, destination port, then (flags or ICMP type, shortest, longest) in equal shares
Shape = tuple[int, int, int, tuple[tuple[int, int, int], ...]]
_DATA = ((ACK, 1400, 1500), (ACK | PSH, 60, 1500), *((ACK, n, n) for n in BARE_LENGTHS))
_SYN_ACKS = tuple((SYN | ACK, n, n) for n in HANDSHAKE_LENGTHS[:2])
REPLIES: dict[str, Shape] = {
    "DNS answers": (UDP, 53, ANY, (*[(0, 60, 512)] * 9, (0, 513, 1260))),  # EDNS buffers default to 1232 bytes
    "NTP answers": (UDP, 123, ANY, ((0, 76, 76),)),
    "NTP between servers": (UDP, 123, 123, ((0, 76, 76),)),
    "QUIC downloads": (UDP, 443, ANY, ((0, 1228, 1400), (0, 50, 1227))),
    "IPsec clients": (UDP, 4500, ANY, ((0, 60, 1480),)),
    "calls and games": (UDP, ANY, ANY, ((0, 50, 400), (0, 50, 1480))),
    **{f"downloads from port {port}": (TCP, port, ANY, _DATA) for port in (80, 443)},
    **{f"connections to port {port}": (TCP, port, ANY, _SYN_ACKS) for port in (80, 443)},
    "ping": (ICMP, 0, 0, ((8, 84, 84), (8, 60, 60), (0, 84, 84))),
    "path MTU discovery": (ICMP, 0, 0, ((3, 56, 56), (3, 576, 576))),
}
_ICMP6_TYPES = {8: 128, 0: 129, 3: 2}


def handshakes(port: int) -> Shape:
    return TCP, ANY, port, tuple((SYN, n, n) for n in HANDSHAKE_LENGTHS)


def requests(port: int) -> Shape:
    return TCP, ANY, port, _DATA


def usual_for(direction: int) -> dict[str, Shape]:
    if direction == INBOUND:
        return REPLIES
    mirrored = {name: (p, dport, sport, mix) for name, (p, sport, dport, mix) in REPLIES.items() if p != TCP}
    web = {f"web {make.__name__} to port {port}": make(port) for port in (80, 443) for make in (handshakes, requests)}
    return mirrored | web


def packets_of(shape: Shape, target: Prefix, direction: int) -> Packets:
    proto, sport, dport, mix = shape
    kinds, shortest, longest = np.repeat(np.array(mix), len(EPHEMERAL_PORTS), axis=0).T
    packets, v6 = np.zeros(len(kinds), PACKET), target.version == 6
    near = "dst" if direction == INBOUND else "src"
    packets[f"{near}_high"], packets[f"{near}_low"] = halves(wide(target.network_address))
    packets["sport"] = np.tile(EPHEMERAL_PORTS, len(mix)) if sport == ANY else sport
    packets["dport"] = np.tile(np.roll(EPHEMERAL_PORTS, 5), len(mix)) if dport == ANY else dport
    packets["shortest"], packets["longest"] = (np.minimum(n + 20 * v6, 1500) for n in (shortest, longest))
    if proto == ICMP:
        packets["proto"], packets["icmp_type"] = (ICMP6, [_ICMP6_TYPES[k] for k in kinds]) if v6 else (ICMP, kinds)
        if v6:
            too_big = packets["icmp_type"] == 2
            packets["shortest"][too_big] = packets["longest"][too_big] = 1280
    else:
        packets["proto"], packets["flags"] = proto, kinds
    packets["pps"], packets["samples"] = 1e-9, WEIGHT / len(packets)
    return packets
