"""Flow routes as Junos `set` commands."""

from collections.abc import Iterable, Sequence

from netreeve.act.render.flowspec import Route, all_routes
from netreeve.model.changes.mitigation import Filter
from netreeve.model.match import Match, ranges_text
from netreeve.model.protocols import ACK, FIN, PSH, RST, SYN, URG

FLAGS = {FIN: "fin", SYN: "syn", RST: "rst", PSH: "push", ACK: "ack", URG: "urgent", 64: "0x40", 128: "0x80"}


def _statements(route: Route) -> list[str]:
    match = route.match
    terms = [f"{name} {prefix}" for name, prefix in (("destination", match.dst), ("source", match.src)) if prefix]
    for name, ranges in (
        ("protocol", route.protocols),
        ("destination-port", match.dport),
        ("source-port", match.sport),
        ("icmp-type" if match.version == 4 else "icmp6-type", match.icmp_type),
        ("packet-length", match.length),
    ):
        if ranges:
            terms.append(f"{name} [ {ranges_text(ranges, ' ')} ]")
    if flags := match.tcp_flags:
        tests = ["!" * bool(flags.clear & bit) + name for bit, name in FLAGS.items() if (flags.set | flags.clear) & bit]
        terms.append(f'tcp-flags "{" & ".join(tests)}"')
    if match.fragment is not None:
        terms.append("fragment is-fragment" if match.fragment else "fragment [ not-a-fragment first-fragment ]")
    actions = [f"rate-limit {route.rate_bps}", "next-term"] if route.rate_bps else [route.action]
    return [f"match {term}" for term in terms] + [f"then {action}" for action in actions]


def render(changes: Iterable[Filter], exempt: Sequence[Match]) -> str:
    routes = all_routes(changes, exempt)
    lines = ["set routing-options flow term-order standard"] * bool(routes)
    for number, route in enumerate(routes, 1):
        rib = "" if route.match.version == 4 else "rib inet6.0 "
        lines += [f"set routing-options {rib}flow route netreeve-{number} {line}" for line in _statements(route)]
    return "".join(f"{line}\n" for line in lines)
