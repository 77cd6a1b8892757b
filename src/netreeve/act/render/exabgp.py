"""Commands for ExaBGP's API."""

from collections.abc import Iterable, Sequence

from netreeve.act.render.flowspec import Route, all_routes
from netreeve.model.changes.mitigation import Filter
from netreeve.model.match import Match, Ranges
from netreeve.model.protocols import flag_names


def _numbers(ranges: Ranges) -> str:
    return "[ " + " ".join(f"={low}" if low == high else f">={low}&<={high}" for low, high in ranges) + " ]"


def flow_route(route: Route) -> str:
    match = route.match
    terms = [f"{name} {prefix}" for name, prefix in (("destination", match.dst), ("source", match.src)) if prefix]
    for name, ranges in (
        ("protocol" if match.version == 4 else "next-header", route.protocols),
        ("destination-port", match.dport),
        ("source-port", match.sport),
        ("icmp-type", match.icmp_type),
        ("packet-length", match.length),
    ):
        if ranges:
            terms.append(f"{name} {_numbers(ranges)}")
    if flags := match.tcp_flags:
        tests = [f"={name}" for name in flag_names(flags.set)] + [f"!{name}" for name in flag_names(flags.clear)]
        terms.append(f"tcp-flags [ {'&'.join(tests).replace('psh', 'push')} ]")
    if match.fragment is not None:
        terms.append(f"fragment [ {'=' if match.fragment else '!'}is-fragment ]")
    action = f"rate-limit {route.rate_bps // 8}; action terminal" if route.rate_bps else route.action
    return f"flow route {{ match {{ {'; '.join(terms)}; }} then {{ {action}; }} }}"


def unicast_route(prefix: str, next_hop: str, communities: Sequence[str]) -> str:
    kinds = {"community": 1, "large-community": 2}
    tags = {name: [tag for tag in communities if tag.count(":") == colons] for name, colons in kinds.items()}
    return f"route {prefix} next-hop {next_hop}" + "".join(f" {n} [ {' '.join(t)} ]" for n, t in tags.items() if t)


def render(changes: Iterable[Filter], exempt: Sequence[Match]) -> str:
    return "".join(f"announce {flow_route(route)}\n" for route in all_routes(changes, exempt))
