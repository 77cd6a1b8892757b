"""What a rule matches. Fields are ANDed, as in RFC 8955."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from netreeve.model.prefixes import parse_prefix
from netreeve.model.protocols import ICMP, ICMP6, PROTOCOL_NAMES, TCP, UDP, flag_names

Ranges = tuple[tuple[int, int], ...]
Action = Literal["discard", "rate-limit"]


class TcpFlags(Struct, frozen=True, forbid_unknown_fields=True):
    set: int = 0
    clear: int = 0

    def __str__(self) -> str:
        if self.set and self.set | self.clear == 0x3F:
            return "+".join(flag_names(self.set)) + " only"
        return ",".join([*flag_names(self.set), *(f"!{name}" for name in flag_names(self.clear))])


class Match(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    dst: str | None = None
    src: str | None = None
    proto: tuple[int, ...] | None = None
    sport: Ranges | None = None
    dport: Ranges | None = None
    length: Ranges | None = None
    icmp_type: Ranges | None = None
    tcp_flags: TcpFlags | None = None
    fragment: bool | None = None  # true for any fragment but the first

    @property
    def version(self) -> int:
        return parse_prefix(self.dst or self.src or "0.0.0.0/0").version

    @property
    def needs_transport(self) -> bool:
        """Later fragments have no transport header, so they never match such a rule."""
        return any(field is not None for field in (self.sport, self.dport, self.icmp_type, self.tcp_flags))

    @property
    def protocols(self) -> tuple[int, ...] | None:
        """The protocols that can match, given `proto` and the other fields. None is any."""
        limits: list[set[int]] = [] if self.proto is None else [set(self.proto)]
        if self.sport is not None or self.dport is not None:
            limits.append({TCP, UDP})
        if self.tcp_flags is not None:
            limits.append({TCP})
        if self.icmp_type is not None:
            limits.append({ICMP if self.version == 4 else ICMP6})
        return tuple(sorted(set.intersection(*limits))) if limits else None

    def __str__(self) -> str:
        protocols = self.proto or ()
        words = [",".join(PROTOCOL_NAMES.get(proto, "") for proto in protocols)]
        if not PROTOCOL_NAMES.keys() >= set(protocols):
            words = [f"protocol {ranges_text(listed(protocols))}"]
        if self.fragment is not None:
            words.append("later fragments" if self.fragment else "no later fragments")
        for side, prefix, ports in (("from", self.src, self.sport), ("to", self.dst, self.dport)):
            if prefix or ports:
                words += [side, prefix or "", f"port {ranges_text(ports)}" if ports else ""]
        for name, ranges in (("type", self.icmp_type), ("length", self.length)):
            if ranges:
                words.append(f"{name} {ranges_text(ranges)}")
        if self.tcp_flags:
            words.append(f"flags {self.tcp_flags}")
        return " ".join(word for word in words if word)


def ranges_text(ranges: Ranges, separator: str = ",", dash: str = "-") -> str:
    return separator.join(str(low) if low == high else f"{low}{dash}{high}" for low, high in ranges)


def merged(ranges: Ranges) -> Ranges:
    """The same values as sorted, disjoint ranges."""
    result: list[tuple[int, int]] = []
    for low, high in sorted(ranges):
        if result and low <= result[-1][1] + 1:
            result[-1] = result[-1][0], max(high, result[-1][1])
        else:
            result.append((low, high))
    return tuple(result)


def listed(values: Iterable[int]) -> Ranges:
    return merged(tuple((value, value) for value in values))


def without(ranges: Ranges, holes: Ranges) -> Ranges:
    for first, last in holes:
        parts = (part for low, high in ranges for part in ((low, min(high, first - 1)), (max(low, last + 1), high)))
        ranges = tuple((low, high) for low, high in parts if low <= high)
    return ranges
