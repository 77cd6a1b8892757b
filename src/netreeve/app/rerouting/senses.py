"""What the live routing engine sees: demands from the flows, and the links of the Linux routers on this host."""

import time
from collections import Counter
from collections.abc import Sequence
from ipaddress import ip_address

import numpy as np

from netreeve.act.actuator import ActuatorError
from netreeve.act.kernel_routes import KernelRoutes
from netreeve.app.part import Host
from netreeve.app.rerouting.settings import Router, Settings
from netreeve.model.changes.mitigation import Blackhole, Filter
from netreeve.model.errors import InputError
from netreeve.model.flows import EXPORTER, Flows, new_flows
from netreeve.model.kernel import Array
from netreeve.model.match import Match
from netreeve.model.prefixes import halves, overlap, parse_prefix, wide, within
from netreeve.observe.flows.exporters import MAX_EXPORTERS
from netreeve.twin.matrix.meter import NOBODY, Edge, Meter, Window
from netreeve.twin.topology import LinkMeasurement, Topology


class FlowDemands:
    """Rates between the routers of the settings, in their order."""

    def __init__(self, settings: Settings, host: Host) -> None:
        self._settings, self._host, routers = settings, host, settings.router
        self._meter = Meter([Edge(r.prefixes, bool(r.exporters), r.core_ports) for r in routers])
        self._senders = {halves(wide(ip_address(a))): i for i, r in enumerate(routers) for a in r.exporters}
        self._entry = np.full(MAX_EXPORTERS, NOBODY)
        self._meter.add(new_flows(2), 0, self._entry)  # compiles here, not on the detection thread
        self.window = Window(settings.window, time.monotonic())
        self.rates = np.zeros((len(routers) + 1, len(routers) + 1))
        self.flooded: list[int] = []  # routers behind which a flood's filter is not in force yet

    def attach(self) -> None:
        sensing = self._host.floods.sensing

        def tap(flows: Flows, count: int) -> None:
            if (mirrored := flows[EXPORTER, :count] >= MAX_EXPORTERS).any():  # they have no exporter to place them by
                flows = flows[:, :count].compress(~mirrored, axis=1)
                count = flows.shape[1]
            for index in np.bincount(flows[EXPORTER, :count]).nonzero()[0].tolist():
                self._entry[index] = self._senders.get(sensing.key_of(index)[:2], NOBODY)
            self._meter.add(flows, count, self._entry)

        sensing.taps.append(tap)

    async def refresh(self, now: float) -> Array:
        rules: dict[bool, list[Match]] = {True: [], False: []}
        for entry in self._host.entries():
            if isinstance(change := entry.proposal.change, Filter | Blackhole):
                rules[entry.state == "active"].append(
                    change.match if isinstance(change, Filter) else Match(change.prefix)
                )
        self.flooded = self._behind(rules[False])
        stopped = rules[True] if self._settings.filters_at_ingress else []
        new, self._meter.stopped = [match for match in stopped if match not in self._meter.stopped], stopped
        sums = await self._host.floods.sensing.among_taps(self._meter.take)
        if targets := self._behind(new):
            self.window.forget(targets, now)
            sums[:, targets] = 0
        self.rates = self.window.add(sums, now)
        return self.rates

    def _behind(self, matches: Sequence[Match]) -> list[int]:
        """The routers that these rules' traffic is bound for."""
        owned = [(parse_prefix(p), i) for i, router in enumerate(self._settings.router) for p in router.prefixes]
        found = set()
        for match in matches:
            aim = parse_prefix(match.dst or ("0.0.0.0/0" if match.version == 4 else "::/0"))
            longest = max((prefix.prefixlen for prefix, _ in owned if within(aim, prefix)), default=0)
            found |= {index for prefix, index in owned if overlap(aim, prefix) and prefix.prefixlen >= longest}
        return sorted(found)


def link_to(topology: Topology, router: Router, name: str) -> int:
    """The link that a key of `next_hops` stands for."""
    leaving = np.flatnonzero(topology.tail == topology.node(router.node)).tolist()
    links = [link for link in leaving if topology.links[link] == name or topology.head[link] == topology.find(name)]
    if len(links) != 1:
        names = ", ".join(topology.links[link] for link in leaving)
        raise InputError(f"the next hop {name!r} of {router.node} must name one of its links: {names}")
    return links[0]


class LinkCounters:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._last: dict[tuple[str, str], tuple[int, float]] = {}

    def read(self, topology: Topology) -> tuple[list[LinkMeasurement], list[str]]:
        """Blocks. Only a link that has been seen up can be down, so a wrong address is not taken for a failure."""
        seen, problems = [], []
        for router in (router for router in self._settings.router if router.next_hops):
            addresses = {name: gateway for name in router.next_hops for gateway in router.gateways(name)[:1]}
            try:
                found = KernelRoutes(self._settings.protocol, router.table, router.namespace).egress(addresses.values())
            except ActuatorError as error:
                problems.append(str(error))
                continue
            now, sharing = time.monotonic(), Counter(way.device for way in found.values() if way and not way.gateway)
            for name, address in addresses.items():
                link, way, key = link_to(topology, router, name), found[address], (router.node, name)
                (source, target), up, load = topology.ends(link), bool(way and way.up and not way.gateway), None
                if way and up:
                    sent, when = self._last.get(key, (way.sent_bytes + 1, now))
                    if sent <= way.sent_bytes and sharing[way.device] == 1:
                        load = 8 * (way.sent_bytes - sent) / (now - when)
                    self._last[key] = way.sent_bytes, now
                elif key not in self._last:
                    problems.append(f"{address} is on no link of {router.node} that is up")
                    continue
                seen.append(LinkMeasurement(source, target, load=load, up=up, link=topology.links[link]))
        return seen, problems
