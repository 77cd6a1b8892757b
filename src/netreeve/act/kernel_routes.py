"""Makes the Linux routes of one protocol id and table equal a wanted set. No other route is ever changed."""

import errno
import os
import socket
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from netreeve.act.actuator import ActuatorError
from netreeve.model.extras import require
from netreeve.model.prefixes import parse_prefix

MAIN_TABLE = 254


class Hop(NamedTuple):
    gateway: str | None = None
    device: str | None = None
    weight: int = 1  # 1 to 256


class Route(NamedTuple):
    prefix: str
    hops: tuple[Hop, ...]
    metric: int = 5  # the lowest wins; FRR installs with 20 and BIRD with 32, and a plain IPv4 `ip route add` with 0


class Egress(NamedTuple):
    """How the kernel reaches an address."""

    gateway: str | None
    device: str
    up: bool
    sent_bytes: int


class KernelRoutes:
    """The calls block and run an event loop of their own: from asyncio, use `asyncio.to_thread`."""

    def __init__(self, protocol: int, table: int = MAIN_TABLE, namespace: str | None = None) -> None:
        require("pyroute2", "routes")
        self.protocol, self.table, self.namespace = protocol, table, namespace

    @contextmanager
    def _netlink(self) -> Iterator[Any]:
        from pyroute2 import IPRoute, NetlinkError

        try:
            # Without `flags`, pyroute2 would create a namespace that is missing.
            with IPRoute(netns=self.namespace, flags=0, groups=0) as netlink:
                yield netlink
        except (NetlinkError, OSError) as error:
            raise ActuatorError(f"cannot reach the routes of {self.namespace or 'this host'}: {error}") from None

    def read(self) -> list[Route]:
        with self._netlink() as netlink:
            return list(self._ours(netlink, _devices(netlink)).values())

    def sync(self, wanted: Iterable[Route]) -> dict[str, str]:
        """Returns, by prefix, why a route could not be set or removed. The others are done all the same."""
        from pyroute2 import NetlinkError

        routes = {(str(parse_prefix(route.prefix)), route.metric): route for route in wanted}
        problems = {}
        with self._netlink() as netlink:
            devices = _devices(netlink)
            indexes, present = {name: index for index, name in devices.items()}, self._ours(netlink, devices)
            for key in [*routes, *(key for key in present if key not in routes)]:
                route = routes.get(key)
                place = {"dst": key[0], "priority": key[1], "table": self.table, "proto": self.protocol}
                place["family"] = socket.AF_INET6 if ":" in key[0] else socket.AF_INET
                try:
                    if route is None:
                        netlink.route("del", **place, scope=255)  # any scope
                    elif key not in present or not _same(route.hops, present[key].hops):
                        # `add` fails where another owner has this prefix and metric; `replace` would take it over.
                        netlink.route("replace" if key in present else "add", **place, **_hops(route, indexes))
                except NetlinkError as error:
                    if route or error.code != errno.ESRCH:
                        problems[route.prefix if route else key[0]] = os.strerror(error.code)
                except KeyError as error:
                    problems[route.prefix if route else key[0]] = f"there is no device {error}"
        return problems

    def egress(self, addresses: Iterable[str]) -> dict[str, Egress | None]:
        """None for an address with no route."""
        from pyroute2 import NetlinkError

        found: dict[str, Egress | None] = {}
        with self._netlink() as netlink:
            links = {link["index"]: link for link in netlink.get_links()}
            for address in addresses:
                try:
                    (route,) = netlink.route("get", dst=address)
                    link = links[route.get("oif")]
                    up = link.get("operstate") in ("UP", "UNKNOWN")
                    found[address] = Egress(
                        route.get("gateway"), link.get("ifname"), up, link.get("stats64")["tx_bytes"]
                    )
                except (NetlinkError, KeyError):
                    found[address] = None
        return found

    def _ours(self, netlink: Any, devices: dict[int, str]) -> dict[tuple[str, int], Route]:
        found = {}
        for family, default in ((socket.AF_INET, "0.0.0.0"), (socket.AF_INET6, "::")):
            for route in netlink.route("dump", family=family, proto=self.protocol):
                if route["proto"] == self.protocol and route["family"] == family and route.get("table") == self.table:
                    hops = tuple(
                        Hop(hop.get("gateway"), devices.get(hop["oif"]), hop["hops"] + 1)
                        for hop in route.get("multipath") or ()
                    ) or (Hop(route.get("gateway"), devices.get(route.get("oif"))),)
                    key = f"{route.get('dst') or default}/{route['dst_len']}", route.get("priority") or 0
                    found[key] = Route(key[0], hops, key[1])
        return found


def _devices(netlink: Any) -> dict[int, str]:
    return {link["index"]: link.get("ifname") for link in netlink.get_links()}


def _same(wanted: tuple[Hop, ...], present: tuple[Hop, ...]) -> bool:
    return len(wanted) == len(present) and all(
        a.gateway == b.gateway and a.device in (None, b.device) and (a.weight == b.weight or len(wanted) == 1)
        for a, b in zip(wanted, present, strict=True)
    )


def _hops(route: Route, indexes: dict[str, int]) -> dict[str, Any]:
    hops: list[dict[str, Any]] = [
        ({"gateway": hop.gateway} if hop.gateway else {}) | ({"oif": indexes[hop.device]} if hop.device else {})
        for hop in route.hops
    ]
    if len(hops) == 1:
        return hops[0]
    return {"multipath": [fields | {"hops": hop.weight - 1} for fields, hop in zip(hops, route.hops, strict=True)]}
