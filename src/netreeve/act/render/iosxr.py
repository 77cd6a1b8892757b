"""Class maps and a FlowSpec policy for Cisco IOS XR."""

from collections.abc import Iterable, Sequence

from netreeve.act.render.flowspec import Route, all_routes
from netreeve.model.changes.mitigation import Filter
from netreeve.model.match import Match, ranges_text
from netreeve.model.prefixes import parse_prefix


def _address(text: str) -> str:
    prefix = parse_prefix(text)
    return f"ipv4 {prefix.network_address} {prefix.netmask}" if prefix.version == 4 else f"ipv6 {prefix}"


def _class_map(name: str, route: Route) -> list[str]:
    match = route.match
    terms = [f"{side}-address {_address(p)}" for side, p in (("destination", match.dst), ("source", match.src)) if p]
    numbers = {
        "protocol": route.protocols,
        "destination-port": match.dport,
        "source-port": match.sport,
        f"ipv{match.version} icmp-type": match.icmp_type,
        "packet length": match.length,
    }
    terms += [f"{field} {ranges_text(ranges, ' ')}" for field, ranges in numbers.items() if ranges]
    if flags := match.tcp_flags:
        terms.append(f"tcp-flag {flags.set:#04x} bit-mask {flags.set | flags.clear:#04x}")
    if match.fragment is not None:
        terms.append(f"{'' if match.fragment else 'not '}fragment-type is-fragment")
    return [f"class-map type traffic match-all {name}", *(f" match {term}" for term in terms), " end-class-map", "!"]


def render(changes: Iterable[Filter], exempt: Sequence[Match]) -> str:
    routes, lines = all_routes(changes, exempt), []
    if {"discard", "rate-limit"} <= {route.action for route in routes}:
        lines.append(
            "! A policy cannot say 'go on after this limit'. Check that no limit shadows a drop: show flowspec ipv4"
        )
    for version in sorted({route.match.version for route in routes}):
        family = sorted(
            (r for r in routes if r.match.version == version), key=lambda r: (r.action != "accept", r.rate_bps or 0)
        )
        policy = [f"policy-map type pbr NETREEVE-V{version}"]
        for number, route in enumerate(family, 1):
            name = f"NETREEVE-V{version}-{number}"
            lines += _class_map(name, route)
            action = {"accept": "transmit", "discard": "drop"}.get(route.action, f"police rate {route.rate_bps} bps")
            policy += [f" class type traffic {name}", f"  {action}", " !"]
        lines += [*policy, " class type traffic class-default", " !", " end-policy-map", "!"]
        lines += [
            "flowspec",
            f" address-family ipv{version}",
            f"  service-policy type pbr NETREEVE-V{version}",
            " !",
            "!",
        ]
    return "".join(f"{line}\n" for line in lines)
