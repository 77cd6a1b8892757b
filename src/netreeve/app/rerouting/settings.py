"""The `[routing]` table."""

from collections import Counter
from ipaddress import ip_address
from typing import Annotated

from msgspec import Meta, Struct

from netreeve.model.errors import InputError
from netreeve.model.paths import File
from netreeve.model.prefixes import parse_prefix
from netreeve.model.protection import SHORTEST_PREFIX

Seconds = Annotated[float, Meta(ge=0.1, le=86400)]
MOST_ROUTERS, MOST_PREFIXES = 500, 10_000


class Router(Struct, frozen=True, forbid_unknown_fields=True):
    node: str
    prefixes: tuple[str, ...] = ()  # traffic to these leaves the network here
    exporters: tuple[str, ...] = ()  # the addresses that its flow exports come from
    core_ports: tuple[Annotated[int, Meta(ge=0, lt=1 << 32)], ...] = ()
    segment: str | None = None  # its node SID or label; by default its name
    next_hops: dict[str, str | tuple[str, ...]] = {}  # by neighbour or link; only for a Linux router on this host
    namespace: Annotated[str, Meta(pattern=r"\A\w[\w.-]{0,200}\Z")] | None = None
    table: Annotated[int, Meta(ge=1, lt=1 << 32)] = 254

    def __post_init__(self) -> None:
        for prefix in map(parse_prefix, self.prefixes):
            if 0 < prefix.prefixlen < SHORTEST_PREFIX[prefix.version]:
                raise InputError(f"{prefix} is too wide; use /0, or /{SHORTEST_PREFIX[prefix.version]} and longer")
        for address in self.exporters:
            ip_address(address)
        for name in self.next_hops:
            if len({":" in address for address in self.gateways(name)}) != len(self.gateways(name)):
                raise InputError(f"the next hop {name} may have one IPv4 and one IPv6 address")

    def gateways(self, name: str) -> tuple[str, ...]:
        given = self.next_hops[name]
        return tuple(str(ip_address(address)) for address in ((given,) if isinstance(given, str) else given))


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    topology: File | None = None
    demands: File | None = None  # added to what the flows show
    router: Annotated[tuple[Router, ...], Meta(max_length=MOST_ROUTERS)] = ()
    segments_file: File | None = None  # with it, detours are exported, and no Linux route is set
    threshold: Annotated[float, Meta(ge=0.01, le=10)] = 0.9
    max_changes: Annotated[int, Meta(ge=0, le=1000)] = 20
    interval: Seconds = 2
    window: Seconds = 60  # at least the exporters' active timeout
    hold: Seconds = 10
    filter_wait: Seconds = 60
    filters_at_ingress: bool = True
    duration: Annotated[float, Meta(ge=1, le=30 * 86400)] | None = None
    protocol: Annotated[int, Meta(ge=200, le=255)] = 214
    metric: Annotated[int, Meta(ge=1, lt=1 << 32)] = 5

    def __post_init__(self) -> None:
        if not 1 <= self.window / self.interval <= 300:
            raise InputError("the window must be 1 to 300 intervals long")
        if sum(len(router.prefixes) for router in self.router) > MOST_PREFIXES:
            raise InputError(f"the routers have more than {MOST_PREFIXES} prefixes")
        for values in (
            [f"the node {router.node}" for router in self.router],
            [str(parse_prefix(prefix)) for router in self.router for prefix in router.prefixes],
            [f"the exporter {ip_address(address)}" for router in self.router for address in router.exporters],
            [f"table {r.table} of {r.namespace or 'this host'}" for r in self.router if r.next_hops],
        ):
            for value, count in Counter(values).most_common(1):
                if count > 1:
                    raise InputError(f"{value} is listed twice")
