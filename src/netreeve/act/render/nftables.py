"""A whole nftables table, replaced in one transaction."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from netreeve.model.changes.mitigation import Filter
from netreeve.model.exemptions import BGP_PORT
from netreeve.model.match import Match, Ranges, listed, merged, ranges_text

TABLE = "netreeve"
BEFORE_DEFRAGMENTATION = -450
LATER_FRAGMENT = {4: ["ip frag-off & 0x1fff != 0"], 6: ["frag frag-off != 0"]}
# Every test of a transport header needs one of these: some kernels would read a later fragment's data as one.
WHOLE = {4: ["ip frag-off & 0x1fff == 0"], 6: ["exthdr frag missing", "frag frag-off 0"]}


class Named(NamedTuple):
    name: str  # of its chain, counter and set
    change: Filter
    seconds: float | None = None  # after which the kernel stops applying it
    dropped: int = 0


def _set(ranges: Ranges) -> str:
    return f"{{ {ranges_text(merged(ranges), ', ')} }}"


def _addresses(match: Match) -> list[str]:
    ip = "ip" if match.version == 4 else "ip6"
    return [f"{ip} {field} {prefix}" for field, prefix in (("daddr", match.dst), ("saddr", match.src)) if prefix]


def _conditions(match: Match) -> list[str]:
    """The alternatives that together match what the rule does, apart from its addresses."""
    v4, terms = match.version == 4, []
    if match.protocols is not None:
        terms.append(f"meta l4proto {_set(listed(match.protocols))}")
    terms += [
        f"th {name} {_set(ranges)}" for name, ranges in (("sport", match.sport), ("dport", match.dport)) if ranges
    ]
    if match.icmp_type:
        terms.append(f"@th,0,8 {_set(match.icmp_type)}")
    if flags := match.tcp_flags:
        terms.append(f"@th,104,8 & {flags.set | flags.clear:#x} == {flags.set:#x}")
    if match.length:  # IPv6's length field leaves out the 40-byte header
        payload = tuple((max(low - 40, 0), max(high - 40, 0)) for low, high in match.length)
        terms.append(f"ip length {_set(match.length)}" if v4 else f"ip6 length {_set(payload)}")
    if match.fragment is None and not (match.sport or match.dport or match.icmp_type or match.tcp_flags):
        return [" ".join(terms)]
    return [" ".join([*terms, test]) for test in (LATER_FRAGMENT if match.fragment else WHOLE)[match.version]]


def removal(table: str = TABLE) -> str:
    return f"table inet {table}\ndelete table inet {table}\n"


def ruleset(rules: Sequence[Named], exempt: Sequence[Match], table: str = TABLE) -> str:
    objects, lines = [], [f"{' '.join(_addresses(pair))} accept" for pair in exempt]
    lines += [f"tcp {end} {BGP_PORT} {test} accept" for end in ("sport", "dport") for test in WHOLE[4] + WHOLE[6]]
    # Discards go first, and traffic within one limit goes on to the next: the strictest wins.
    for name, change, seconds, dropped in sorted(rules, key=lambda rule: rule.change.rate_bps or 0):
        match, addresses = change.match, _addresses(change.match)
        objects.append(f"counter {name} {{ packets {dropped} bytes 0 }}")
        if seconds is not None:
            field, _, prefix = addresses[0].rpartition(" ")
            element = f"{prefix} timeout {max(round(seconds), 1)}s"
            objects.append(
                f"set {name} {{ type ipv{match.version}_addr; flags interval, timeout; elements = {{ {element} }}; }}"
            )
            addresses = [*addresses, f"{field} @{name}"]
        verdict = f'counter name "{name}" drop'
        if change.rate_bps:
            objects.append(f"limit {name} {{ rate over {change.rate_bps // 8} bytes/second burst 9216 bytes; }}")
            verdict = f'limit name "{name}" {verdict}'
        lines += [" ".join(filter(None, [*addresses, terms, verdict])) for terms in _conditions(match)]
    chain = [f"type filter hook prerouting priority {BEFORE_DEFRAGMENTATION}; policy accept;", *lines]
    body = [*objects, "chain guard {", *(f"  {line}" for line in chain), "}"]
    return f"{removal(table)}table inet {table} {{\n" + "".join(f"  {line}\n" for line in body) + "}\n"


def render(changes: Iterable[Filter], exempt: Sequence[Match]) -> str:
    """For loading by hand, in a table apart from the daemon's."""
    rules = [Named(f"rule_{number}", change) for number, change in enumerate(changes, 1)]
    return ruleset(rules, exempt, f"{TABLE}_report") if rules else ""
