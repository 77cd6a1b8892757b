"""Static FlowSpec routes for BIRD 2."""

import struct
from collections.abc import Iterable, Sequence

from netreeve.act.render.flowspec import Route, all_routes
from netreeve.model.changes.mitigation import Filter
from netreeve.model.match import Match, ranges_text


def _route(route: Route) -> str:
    match = route.match
    terms = [f"{name} {prefix}" for name, prefix in (("dst", match.dst), ("src", match.src)) if prefix]
    numbers = (
        ("proto" if match.version == 4 else "next header", route.protocols),
        ("dport", match.dport),
        ("sport", match.sport),
        ("icmp type", match.icmp_type),
    )
    terms += [f"{name} {ranges_text(ranges, ', ', '..')}" for name, ranges in numbers if ranges]
    if flags := match.tcp_flags:
        terms.append(f"tcp flags {flags.set:#x}/{flags.set | flags.clear:#x}")
    if match.length:
        terms.append(f"length {ranges_text(match.length, ', ', '..')}")
    if match.fragment is not None:
        terms.append(f"fragment {'' if match.fragment else '!'}is_fragment")
    # RFC 8955 section 7: traffic-rate-bytes holds a float, and traffic-action the bit that lets evaluation go on.
    communities = (
        [] if route.action == "accept" else [(0x80060000, int.from_bytes(struct.pack("!f", (route.rate_bps or 0) / 8)))]
    )
    communities += [(0x80070000, 1)] * (route.action == "rate-limit")
    body = "".join(f" bgp_ext_community.add((generic, {kind:#x}, {value:#x}));" for kind, value in communities)
    return (
        f"  route flow{match.version} {{ {'; '.join(terms)}; }}{f' {{{body} }}' if body else ''};  # {route.action}\n"
    )


def render(changes: Iterable[Filter], exempt: Sequence[Match]) -> str:
    routes, text = all_routes(changes, exempt), ""
    for version in sorted({route.match.version for route in routes}):
        text += f"flow{version} table netreeve_flow{version};\nprotocol static netreeve{version} {{\n"
        text += f"  flow{version} {{ table netreeve_flow{version}; }};\n"
        text += "".join(_route(route) for route in routes if route.match.version == version) + "}\n"
    return text
