"""Protocol numbers and TCP flags."""

from collections.abc import Iterable

from netreeve.model.errors import InputError

ICMP, TCP, UDP, ICMP6 = 1, 6, 17, 58
FIN, SYN, RST, PSH, ACK, URG, ECE, CWR = (1 << bit for bit in range(8))

PROTOCOL_NAMES = {
    ICMP: "icmp", 2: "igmp", 4: "ipip", TCP: "tcp", UDP: "udp", 41: "ipv6", 46: "rsvp", 47: "gre", 50: "esp",
    51: "ah", ICMP6: "icmp6", 88: "eigrp", 89: "ospf", 103: "pim", 112: "vrrp", 115: "l2tp", 132: "sctp",
}  # fmt: skip
FLAG_NAMES = {FIN: "fin", SYN: "syn", RST: "rst", PSH: "psh", ACK: "ack", URG: "urg", ECE: "ece", CWR: "cwr"}


def flag_names(bits: int) -> list[str]:
    return [name for bit, name in FLAG_NAMES.items() if bits & bit]


def flag_bits(names: Iterable[str]) -> int:
    bits = {name: bit for bit, name in FLAG_NAMES.items()}
    try:
        return sum({bits[name.strip()] for name in names})
    except KeyError as error:
        raise InputError(f"{error} is not one of the TCP flags {', '.join(bits)}") from None


def protocol_number(text: str) -> int:
    name = text.strip().lower()
    if name.isdecimal():
        return int(name)
    if name not in PROTOCOL_NAMES.values():
        raise InputError(f"{text!r} is not a known protocol; use its number")
    return next(number for number, known in PROTOCOL_NAMES.items() if known == name)
