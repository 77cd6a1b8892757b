"""The agent's loop: it joins the core to its sockets, its files and the kernel."""

import contextlib
import signal
import time
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from netreeve.act.actuator import ActuatorError
from netreeve.app.agent import saved
from netreeve.app.agent.kernel import Kernel
from netreeve.app.agent.settings import Layout, load
from netreeve.app.agent.sockets import Sockets
from netreeve.decide.overlay.core import Core
from netreeve.links.agents.keys import read_keys
from netreeve.links.agents.messages import AnyMessage, Report, Route, Smart
from netreeve.links.agents.wire import CONTROLLER, Wire
from netreeve.model.errors import InputError
from netreeve.store.files import owning

LINKS_A_REPORT, ROUTES_A_REPORT, MOST_WAITING = 10, 10, 1000
Emit = Callable[[dict[str, object]], None]


class Agent:
    new_kernel = Kernel

    def __init__(self, config: Path, name: str, state: Path, emit: Emit) -> None:
        self._config, self._state, self._emit = config, state, emit
        settings = self._settings = load(config)
        layout = self._layout = Layout(settings)
        node = self._node = layout.node(name)
        gates = layout.mesh.gates[node]
        self._wire = Wire(node, layout.checksum, [key.secret for key in read_keys(Path(settings.key_file))])
        destinations = [site for site in layout.sites if site != node and node in layout.sites]
        capacities = {arc: 1e6 * mbps for arc in gates if (mbps := layout.links[arc // 2].mbps)}
        serial = time.time_ns() // 1000
        self._core = Core(layout.mesh, node, layout.goals, destinations, settings.tuning(), capacities, serial)
        saved.restore(state, self._core, layout.checksum, time.monotonic())
        self._kernel = self.new_kernel(layout, self._core, settings.port)
        self._sockets = Sockets({layout.addresses[node], *(layout.local[arc] for arc in gates)}, settings.port)
        self._senders = {(layout.local[arc ^ 1], settings.port): layout.mesh.head[arc] for arc in gates}
        self._controller = (layout.controller, settings.port + 1) if layout.controller else None
        self._senders |= {self._controller: CONTROLLER} if self._controller else {}
        self._waiting: list[tuple[int, int, Smart]] = []  # pins to pass on once the kernel has this version
        self._shown: dict[object, object] = {}
        self._refusals: dict[str, float] = {}
        self._problems: dict[str, str] = {}
        self._granted, self._modified = self._grants(), self._modification_times()
        self._report_at = self._chores_at = 0.0
        self._quiet_until = time.monotonic() + 5  # a link that has never answered is not called dead at once
        self.stopping = self.safe_mode_asked = False

    def run(self) -> None:
        core, due = self._core, time.monotonic()
        self._emit({"event": "ready", "node": self._layout.names[self._node]})
        try:
            while not self.stopping:
                wait = due - time.monotonic()
                for datagram, own, sender, arrived in self._sockets.receive(
                    min(wait, 0.005 if self._kernel.busy else 1)
                ):
                    self._take(datagram, own, sender, arrived)
                if wait <= 0:  # only after a look at the sockets, or our own stall would pass for dead links
                    now = time.monotonic()
                    self._round(now)
                    due = max(due + core.interval, now + core.interval / 2)
                self._flush()
        finally:
            self._sockets.close()
            try:
                self._kernel.close()
            except ActuatorError as error:
                raise InputError(f"steering is left to time out: {error}") from None

    def _take(self, datagram: bytes, own: str, sender: tuple[str, int], arrived: float) -> None:
        peer = self._senders.get(sender)
        opened = "it is no neighbour in the settings" if peer is None else self._wire.open(datagram, peer)
        if isinstance(opened, str):
            self._wire.refused[opened] += peer is None
            self._refuse(sender[0], opened, arrived)
        elif opened.answer:
            self._sockets.send(opened.answer, own, sender)
        elif opened.message:
            core, message = self._core, opened.message
            if not (core.obey(message, arrived) if peer == CONTROLLER else core.hear(opened.sender, message, arrived)):
                self._wire.refused["it makes no sense here"] += 1
                self._refuse(sender[0], "it makes no sense here", arrived)

    def _refuse(self, sender: str, why: str, now: float) -> None:
        if now >= self._refusals.get(why, 0):
            self._refusals[why] = now + 60
            self._emit({"event": "refused", "sender": sender, "why": why, "count": self._wire.refused[why]})

    def _round(self, now: float) -> None:
        core = self._core
        for arc, meter in core.meters.items():
            burst = meter.burst(time.monotonic())
            for datagram in [self._wire.seal(core.mesh.head[arc], hello) for hello in burst]:  # to leave back to back
                self._send_on(arc, datagram)
        if self.safe_mode_asked:
            self.safe_mode_asked = False
            core.router.safe_until["the operator asked for it"] = now + self._settings.safe_seconds
        self._kernel.look(now)
        core.can_steer = not (self._kernel.problem or self._problems.get("filter"))
        core.tick(now)
        if now >= self._chores_at:
            self._chores_at = now + 2
            self._reload()
            self._problems["filter"] = self._kernel.drops_steered_traffic()
            elsewhere = f"this machine has no address of node {self._layout.names[self._node]}; check --node"
            self._problems["addresses"] = "" if self._sockets.any_address_is_here() else elsewhere
        if (granted := self._grants()) != self._granted:
            self._granted, self._report_at = granted, now
            self._save(now)
        self._announce(now)
        if now >= self._report_at:
            self._report_at = now + 1
            self._report(now)

    def _flush(self) -> None:
        """A pin goes on toward the source only when this node's kernel follows it."""
        core, kernel = self._core, self._kernel
        for arc, packet in core.take():
            if packet.errand != "pin":
                self._send_on(arc, self._wire.seal(core.mesh.head[arc], packet))
            elif not self._problems.get("filter"):
                self._waiting.append((core.pins.version if packet.arrived else 0, arc, packet))
        kernel.follow(time.monotonic())
        if self._waiting:
            for version, arc, packet in self._waiting:
                if version <= kernel.written:
                    self._send_on(arc, self._wire.seal(core.mesh.head[arc], packet))
            waiting = [entry for entry in self._waiting if entry[0] > kernel.written]
            self._waiting = [] if kernel.problem and not kernel.busy else waiting[-MOST_WAITING:]

    def _send_on(self, arc: int, datagram: bytes) -> None:
        self._sockets.send(datagram, self._layout.local[arc], (self._layout.local[arc ^ 1], self._settings.port))

    def _grants(self) -> object:
        return [held.grant.stamp for held in self._core.grants.values()], self._core.ordered_goals

    def _save(self, now: float) -> None:
        try:
            saved.save(self._state, self._core, self._layout.checksum, now)
            self._problems["disk"] = ""
        except OSError as error:
            self._problems["disk"] = f"cannot save to {self._state}: {error.strerror}"

    def _modification_times(self) -> list[int]:
        with contextlib.suppress(OSError):
            return [path.stat().st_ctime_ns for path in (self._config, Path(self._settings.key_file))]
        return []

    def _reload(self) -> None:
        """Goals and keys follow their files. If either is bad, the old ones stay."""
        if (modified := self._modification_times()) == self._modified:
            return
        self._modified, self._problems["settings"] = modified, ""
        try:
            self._wire.keys = [key.secret for key in read_keys(Path(self._settings.key_file))]
            settings = load(self._config)
            layout, others = Layout(settings), replace(settings, classes=self._settings.classes)
            if layout.checksum == self._layout.checksum:
                self._core.set_goals(layout.goals)
            if layout.checksum != self._layout.checksum or others != self._settings:
                raise InputError("changes to more than goals and keys wait for a restart")
            self._emit({"event": "reloaded"})
        except InputError as error:
            self._problems["settings"] = str(error)

    def _problem(self) -> str:
        return self._kernel.problem or next(filter(None, self._problems.values()), "")

    def _announce(self, now: float) -> None:
        core, layout = self._core, self._layout
        if self._is_news("safe", cause := core.router.safe_mode(now), ""):
            self._emit({"event": "safe-mode", "on": bool(cause), "why": cause})
        if self._is_news("problem", problem := self._problem(), ""):
            self._emit({"event": "problem", "message": problem or None})
        for arc, meter in core.meters.items():
            is_known = meter.report.alive or arc in self._shown or now > self._quiet_until
            if is_known and self._is_news(arc, meter.report.alive, None):
                self._emit({"event": "link", "link": layout.links[arc // 2].label, "alive": meter.report.alive})
        for key, flow in core.flows.items() if core.pins.version == self._kernel.written else ():
            if self._is_news(key, flow.route, ()):
                self._emit(self._route_event(*key, flow.route))

    def _route_event(self, traffic_class: int, destination: int, route: Route) -> dict[str, object]:
        layout = self._layout
        return {
            "event": "route", "class": layout.classes[traffic_class].name, "to": layout.names[destination],
            "path": layout.node_names(route), "links": layout.link_names(route),
        }  # fmt: skip

    def _is_news(self, key: object, value: object, at_first: object) -> bool:
        before, self._shown[key] = self._shown.get(key, at_first), value
        return before != value

    def _report(self, now: float) -> None:
        if not self._controller:
            return
        core = self._core
        problem = self._problem().encode()[:200].decode(errors="ignore")
        common = Report(core.router.safe_mode(now), problem, self._wire.refused.total())
        links, routes = tuple(meter.report for meter in core.meters.values()), tuple(core.route_reports())
        reports: list[AnyMessage] = [
            *(replace(common, links=links[at : at + LINKS_A_REPORT]) for at in range(0, len(links), LINKS_A_REPORT)),
            *(
                replace(common, routes=routes[at : at + ROUTES_A_REPORT])
                for at in range(0, len(routes), ROUTES_A_REPORT)
            ),
        ]
        for report in reports:
            self._sockets.send(
                self._wire.seal(CONTROLLER, report), self._layout.addresses[self._node], self._controller
            )


def serve(config: Path, name: str, state: Path, emit: Emit) -> None:
    with owning(state):
        agent = Agent(config, name, state, emit)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: setattr(agent, "stopping", True))
        signal.signal(signal.SIGUSR1, lambda *_: setattr(agent, "safe_mode_asked", True))
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # the files are watched anyway
        agent.run()
