"""Keeps the kernel equal to the core's pins from a thread of its own, so that a slow write delays no probe."""

import importlib
import time
from concurrent.futures import Future, ThreadPoolExecutor

from netreeve.act.actuator import ActuatorError
from netreeve.act.kernel_routes import KernelRoutes
from netreeve.act.steering import PROTOCOL, Steered, Steering
from netreeve.app.agent.settings import Layout
from netreeve.app.agent.sockets import filters_strictly, forwards, sent_bytes
from netreeve.decide.overlay.core import Core

REWRITE_EVERY, RECHECK_EVERY, RETRY_AFTER, LOAD_EVERY = 7.0, 60.0, 1.0, 0.45


class Kernel:
    def __init__(self, layout: Layout, core: Core, port: int) -> None:
        self._layout, self._core, self._gates = layout, core, layout.mesh.gates[core.node]
        self._steering = Steering([layout.gateways(arc) for arc in self._gates], port)
        importlib.import_module("pyroute2")  # now, or the pause would pass for a dead link at the neighbours
        self._thread = ThreadPoolExecutor(1)
        self._job: Future[None] | None = None
        self._writing = self.written = 0  # versions of the pins
        self._due = self._recheck_at = self._counted_at = self._not_before = 0.0
        self._devices: dict[int, str] = {}
        self._alive: set[int] = set()
        self._sent: dict[str, int] = {}
        self.problem = ""

    @property
    def busy(self) -> bool:
        return self._job is not None

    def follow(self, now: float) -> None:
        if self._job and self._job.done():
            try:
                self._job.result()
                self.written, self.problem = self._writing, ""
            except (ActuatorError, OSError) as error:
                self.problem, self._not_before = " ".join(str(error).split()), now + RETRY_AFTER
            self._job = None
        pins = self._core.pins
        if self._job or now < self._not_before or (pins.version == self.written and now < self._due):
            return
        layout, recheck = self._layout, now >= self._recheck_at
        flows = [
            Steered(
                layout.prefixes[key.source], layout.prefixes[key.destination], layout.classes[key.traffic_class].dscp,
                self._gates.index(pin.arc), pin.until - now,
            )
            for key, pin in pins.held.items()
        ]  # fmt: skip
        self._writing, self._due = pins.version, now + REWRITE_EVERY
        self._recheck_at = now + RECHECK_EVERY if recheck else self._recheck_at
        live_gates = {gate for gate, arc in enumerate(self._gates) if self._core.meters[arc].report.alive}
        self._job = self._thread.submit(self._write, flows, live_gates, recheck)

    def _write(self, flows: list[Steered], live_gates: set[int], recheck: bool) -> None:
        """A node that would drop steered traffic must not confirm a pin, though it still keeps its marks current."""
        self._steering.write(flows, live_gates, recheck)
        own = self._layout.prefixes[self._core.node]
        relayed = {6 if ":" in prefix else 4 for flow in flows if flow.sources != own for prefix in flow.sources}
        for version in (version for version in relayed if not forwards(version)):
            raise ActuatorError(f"IPv{version} forwarding is off, so this node cannot relay")

    def drops_steered_traffic(self) -> str:
        has_v4 = any(":" not in prefix for prefixes in self._layout.prefixes for prefix in prefixes)
        strict = next((device for device in self._devices.values() if has_v4 and filters_strictly(device)), None)
        return f"rp_filter is strict on {strict}, which drops steered traffic; set it to 2" if strict else ""

    def look(self, now: float) -> None:
        """Once a round: note the load on each link, and links that have come back."""
        meters = self._core.meters
        alive = {arc for arc, meter in meters.items() if meter.report.alive}
        if revived := alive - self._alive:
            self._due = self._recheck_at = 0
            self._thread.submit(self._find_devices, revived)
        self._alive = alive
        if now - self._counted_at >= LOAD_EVERY:
            before, self._sent, read_at = self._sent, sent_bytes(), time.monotonic()
            for arc, device in self._devices.items():
                if device in before and device in self._sent:
                    meters[arc].load_bps = (
                        8 * max(self._sent[device] - before[device], 0) / (read_at - self._counted_at)
                    )
            self._counted_at = read_at

    def _find_devices(self, arcs: set[int]) -> None:
        peers = {arc: self._layout.local[arc ^ 1] for arc in arcs}
        found = KernelRoutes(PROTOCOL).egress(peers.values())
        self._devices = self._devices | {arc: egress.device for arc, peer in peers.items() if (egress := found[peer])}

    def close(self) -> None:
        self._thread.shutdown()
        self._steering.close()
