"""Filters as FlowSpec routes, whose order on a router is fixed by RFC 8955 and not by us.

A route with one more component, or a longer prefix, always comes first. So each filter gets accept routes that are
itself plus one condition, and where it already lists ports, BGP's is cut out of the list.
A rate limit lets evaluation go on (the "terminal" bit), so that an overlapping discard still wins.
"""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from netreeve.model.changes.mitigation import Filter
from netreeve.model.exemptions import BGP_PORT, exempt_parts
from netreeve.model.match import Match, Ranges, listed, merged, without
from netreeve.model.protocols import TCP

BGP = ((BGP_PORT, BGP_PORT),)


class Route(NamedTuple):
    match: Match
    action: Literal["accept", "discard", "rate-limit"]
    rate_bps: int | None = None

    @property
    def protocols(self) -> Ranges | None:
        return None if self.match.proto is None else listed(self.match.proto)


def routes_for(change: Filter, exempt: Sequence[Match], accept_rules: bool = True) -> list[Route] | None:
    """Accept routes first. None if exempt traffic cannot be spared."""
    lists = {
        name: merged(r) for name in ("sport", "dport", "length", "icmp_type") if (r := getattr(change.match, name))
    }
    match, accepts = replace(change.match, proto=change.match.protocols, **lists), []
    if (match.proto is None or TCP in match.proto) and not match.fragment:
        absent = [name for name in ("sport", "dport") if getattr(match, name) is None]
        if not accept_rules and match.proto == (TCP,):
            match, absent = replace(match, **dict.fromkeys(absent, ((0, 65535),))), []
        match = replace(match, **{n: without(r, BGP) for n in ("sport", "dport") if (r := getattr(match, n))})
        accepts = [replace(match, proto=match.proto or (TCP,), **{name: BGP}) for name in absent]
    accepts += exempt_parts(match, exempt)
    if () in (match.sport, match.dport) or match in accepts or (accepts and not accept_rules):
        return None
    return [*(Route(accept, "accept") for accept in accepts), Route(match, change.action, change.rate_bps)]


def strictest(routes: Iterable[Route]) -> list[Route]:
    """One route per match, since a router keeps only one. An exemption is never overridden."""
    chosen: dict[Match, Route] = {}
    for route in routes:
        rival = chosen.get(route.match, route)
        chosen[route.match] = min(rival, route, key=lambda r: (r.action != "accept", r.rate_bps or 0))
    return list(chosen.values())


def all_routes(changes: Iterable[Filter], exempt: Sequence[Match]) -> list[Route]:
    return strictest(route for change in changes for route in routes_for(change, exempt) or ())
