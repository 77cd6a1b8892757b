"""Traffic classes. Each has its own baseline, so that a flood does not hide in a host's other traffic."""

import numpy as np

from netreeve.model.kernel import inlined, int64, uint64
from netreeve.model.protocols import ACK, FIN, ICMP, ICMP6, PSH, RST, SYN, TCP, UDP

OPENING, ACCEPTING, CLOSING, STREAM, DATAGRAM, REFLECTED, FRAGMENTS, CONTROL, OTHER = range(9)
ALL_CLASSES, COMMON_CLASSES = 0xFFFF, 1 << STREAM | 1 << DATAGRAM  # as bit sets
INBOUND, OUTBOUND = 0, 1
LONGEST_HANDSHAKE = 100

# UDP services that answer a forged request, by port.
REFLECTORS = {
    7: "echo", 17: "qotd", 19: "chargen", 53: "dns", 69: "tftp", 111: "portmap", 123: "ntp", 137: "netbios",
    161: "snmp", 177: "xdmcp", 389: "cldap", 427: "slp", 500: "isakmp", 520: "rip", 623: "ipmi", 1194: "openvpn",
    1434: "mssql", 1701: "l2tp", 1900: "ssdp", 3283: "arms", 3389: "rdp", 3478: "stun", 3702: "ws-discovery",
    4500: "isakmp", 5060: "sip", 5093: "sentinel", 5351: "nat-pmp", 5353: "mdns", 5683: "coap", 10001: "ubiquiti",
    10074: "tp240", 11211: "memcached", 27015: "steam", 27960: "quake", 30718: "lantronix", 32414: "plex",
    33848: "jenkins", 37810: "dvr", 47808: "bacnet",
}  # fmt: skip
SESSION_PORTS = (500, 1194, 1701, 3389, 3478, 4500, 5060, 27015, 27960)  # reflectors that also carry long streams
IS_REFLECTOR = np.isin(np.arange(65536), list(REFLECTORS))
TCP_ONLY_PORTS = (21, 22, 23, 25, 80, 110, 143, 993, 3306, 8080)  # UDP to these was aimed there by a forger


def _tcp_class(flags: int, long: bool) -> int:
    """`flags` may be the union over a flow's packets: a whole connection is a STREAM."""
    if flags & (SYN | ACK) == SYN:
        return OPENING
    if long or (flags & PSH and flags & ACK) or flags == 0:
        return STREAM
    if flags & (SYN | FIN) == SYN:
        return ACCEPTING
    return CLOSING if (flags & RST and not flags & SYN) or not flags & ACK else STREAM


_TCP_CLASSES = np.array([_tcp_class(index & 255, index > 255) for index in range(512)], np.uint8)
_PROTOCOL_CLASSES = np.array([CONTROL if proto in (ICMP, ICMP6) else OTHER for proto in range(256)], np.uint8)
_REFLECTOR_BITS = np.packbits(IS_REFLECTOR, bitorder="little")
_TCP_ONLY_BITS = np.packbits(np.isin(np.arange(65536), TCP_ONLY_PORTS), bitorder="little")


@inlined
def classify(proto: int, sport: int, dport: int, flags: int, fragment: bool, length: float) -> int:
    """By tables and not by branches, which mixed traffic would mispredict."""
    suspect = (
        _REFLECTOR_BITS[uint64(sport >> 3)] >> (sport & 7) | _TCP_ONLY_BITS[uint64(dport >> 3)] >> (dport & 7)
    ) & 1
    tcp, udp = int64(_TCP_CLASSES[uint64(flags | (length > LONGEST_HANDSHAKE) << 8)]), DATAGRAM + int64(suspect)
    other = int64(_PROTOCOL_CLASSES[uint64(proto)])
    whole = other + (proto == TCP) * (tcp - other) + (proto == UDP) * (udp - other)
    return FRAGMENTS if fragment else whole
