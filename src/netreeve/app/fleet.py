"""The controller's end of the agents' wire: it takes their reports, and is the actuator of approved routes."""

import asyncio
import socket
import time
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from math import inf
from pathlib import Path

from netreeve.act.actuator import Ending, Ledger, Outcome
from netreeve.app.agent.settings import Layout, Settings
from netreeve.app.agent.sockets import MOST_AT_ONCE, bound
from netreeve.links.agents.keys import read_keys
from netreeve.links.agents.messages import AnyMessage, Goal, Grant, LinkReport, Orders, Report, Route, RouteReport
from netreeve.links.agents.wire import CONTROLLER, MOST_BYTES, Wire
from netreeve.model.changes import Change
from netreeve.model.changes.overlay import Paths
from netreeve.model.errors import InputError
from netreeve.model.proposal import Lease

SILENT_AFTER, CONFIRM_WITHIN, RESEND_AFTER = 5.0, 2.0, 0.2


class Known:
    """What one agent has said."""

    def __init__(self) -> None:
        self.report, self.heard_at = Report("", "", 0), -inf
        self.links: dict[int, LinkReport] = {}
        self.routes: dict[tuple[int, int], RouteReport] = {}  # by class and destination

    @property
    def is_heard(self) -> bool:
        return time.monotonic() - self.heard_at < SILENT_AFTER

    def stamp(self, destination: int) -> int | None:
        report = self.routes.get((0, destination))
        return report.stamp if report else None


class Fleet:
    name = "overlay"
    ending: Ending = "native"

    def __init__(self, settings: Settings, ledger: Ledger, alert: Callable[[str, str | None], None]) -> None:
        self._settings, self._ledger, self._alert, self.layout = settings, ledger, alert, Layout(settings)
        self.agents = [Known() for _ in self.layout.nodes]
        self.wire = Wire(CONTROLLER, self.layout.checksum, [])
        self.goals: dict[int, Goal] = {}
        self.safe_until = self.clear_until = 0.0
        self._socket: socket.socket | None = None
        self._wanted: dict[int, dict[int, tuple[Lease, Grant]]] | None = None  # by source and destination
        # By node: until when it may hold a grant, so that a withdrawal knows whose answer to wait for.
        self._granted = {name: float(until) for name, until in ledger.read().items()}
        self._refused_at = -inf

    def handles(self, change: Change) -> bool:
        try:
            return isinstance(change, Paths) and bool(self.routes_of(change))
        except InputError:
            return False

    def routes_of(self, change: Paths) -> tuple[Route, ...]:
        return tuple(self.layout.route(change.source, change.destination, links) for links in change.routes)

    def listen(self) -> None:
        """Also takes up a changed key file."""
        self.wire.keys = [key.secret for key in read_keys(Path(self._settings.key_file))]
        if not self._socket and self.layout.controller:
            self._socket = bound(self.layout.controller, self._settings.port + 1)
            asyncio.get_running_loop().add_reader(self._socket, self._receive, self._socket)

    async def apply(self, leases: Sequence[Lease]) -> Outcome:
        if not self._socket:
            try:
                self.listen()
            except InputError as error:
                return Outcome({}, str(error))
        layout, wanted = self.layout, dict[int, dict[int, tuple[Lease, Grant]]]()
        for lease in leases:
            if isinstance(change := lease.proposal.change, Paths):
                stamp = 1 + zlib.crc32(f"{lease.proposal.id} {lease.until}".encode())
                grant = Grant(layout.node(change.destination), self.routes_of(change), 0, stamp)
                wanted.setdefault(layout.node(change.source), {})[grant.destination] = lease, grant
                if (until := time.time() + lease.until - time.monotonic()) > self._granted.get(change.source, 0):
                    self._ledger.write(change.source, str(until + 1).encode())
                    self._granted[change.source] = until + 1
        self._wanted, deadline = wanted, time.monotonic() + CONFIRM_WITHIN
        # A silent agent is waited for only in a withdrawal.
        while time.monotonic() < deadline and (
            behind := [n for n in self._behind(wanted) if self.agents[n].is_heard or n not in wanted]
        ):
            for node in behind:
                self.instruct(node)
            await asyncio.sleep(RESEND_AFTER)
        left = [layout.names[node] for node in self._behind(wanted) if node not in wanted]
        for name in [
            name for name in self._granted if name not in left and name not in map(layout.names.__getitem__, wanted)
        ]:
            self._ledger.erase(name)
            del self._granted[name]
        held = [
            lease.proposal.id
            for node, grants in wanted.items()
            for lease, grant in grants.values()
            if self.agents[node].stamp(grant.destination) == grant.stamp
        ]
        problem = f"{', '.join(left)} did not answer, and may steer until the lease ends" if left else None
        return Outcome(dict.fromkeys(held), problem)

    def _behind(self, wanted: dict[int, dict[int, tuple[Lease, Grant]]]) -> list[int]:
        def follows(node: int) -> bool:
            stamps = {destination: grant.stamp for destination, (_, grant) in wanted.get(node, {}).items()}
            return all(self.agents[node].stamp(site) == stamps.get(site, 0) for site in sites if site != node)

        sites, names = self.layout.sites, self.layout.names
        return [node for node in sites if self._granted.get(names[node], 0) > time.time() and not follows(node)]

    def instruct(self, node: int) -> None:
        """Nothing is said before the first plan, since that would void the grants of the last run."""
        if self._wanted is None:
            return
        grants, now = self._wanted.get(node, {}), time.monotonic()
        self._send(node, Orders(tuple(grants), self.goals, max(self.safe_until - now, 0), now < self.clear_until))
        for lease, grant in grants.values():
            if self.agents[node].stamp(grant.destination) != grant.stamp:
                self._send(node, Grant(grant.destination, grant.routes, max(lease.until - now, 0), grant.stamp))

    def _send(self, node: int, message: AnyMessage) -> None:
        self._send_raw(node, self.wire.seal(node, message))

    def _send_raw(self, node: int, datagram: bytes) -> None:
        if self._socket:
            with suppress(OSError):  # it shows as a silent agent
                self._socket.sendto(datagram, (self.layout.addresses[node], self._settings.port))

    def _receive(self, sock: socket.socket) -> None:
        for _ in range(MOST_AT_ONCE):
            try:
                datagram, sender = sock.recvfrom(MOST_BYTES + 1)
            except OSError:
                return
            node = self.layout.owners.get(sender[0])
            opened = "it is no node in the settings" if node is None else self.wire.open(datagram, node)
            if isinstance(opened, str):
                self.wire.refused[opened] += node is None
                if time.monotonic() - self._refused_at > 60:
                    self._refused_at = time.monotonic()
                    self._alert("overlay:refused", f"refused an overlay packet from {sender[0]}: {opened}")
            elif opened.answer:
                self._send_raw(opened.sender, opened.answer)
            elif isinstance(opened.message, Report):
                self._take(opened.sender, opened.message)

    def _take(self, node: int, report: Report) -> None:
        known, layout = self.agents[node], self.layout
        known.report, known.heard_at = report, time.monotonic()
        known.links |= {link.arc: link for link in report.links if link.arc in layout.mesh.gates[node]}
        for flow in report.routes:
            if flow.traffic_class < len(layout.classes) and flow.destination in layout.sites:
                if not flow.route or layout.mesh.is_route(flow.route, node, flow.destination):
                    known.routes[flow.traffic_class, flow.destination] = flow
        if known.heard_at - self._refused_at > 120:
            self._alert("overlay:refused", None)

    async def close(self) -> None:
        if self._socket:
            asyncio.get_running_loop().remove_reader(self._socket)
            self._socket.close()
            self._socket = None
