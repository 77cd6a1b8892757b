"""Five things go wrong in the city. Each act waits for what netreeve really does, and tells that."""

import asyncio
import contextlib
import sys
import time
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, cast

from netreeve.app.daemon import Daemon
from netreeve.app.detection import Detection
from netreeve.app.overlay_view import view
from netreeve.app.parts.overlay import Overlay
from netreeve.app.parts.routing import Routing
from netreeve.app.sensing.watch import Watch
from netreeve.lab.demo import agents, plan
from netreeve.lab.demo.city import ABUSER, SAMPLING, City
from netreeve.lab.traffic import dns_amplification, sample
from netreeve.model.devices import Device
from netreeve.model.errors import InputError
from netreeve.model.extras import install_command
from netreeve.model.kernel import Array
from netreeve.model.proposal import Entry
from netreeve.model.protection import Protected
from netreeve.model.units import packets, share
from netreeve.twin.topology import LinkMeasurement

if TYPE_CHECKING:
    from netreeve.app.iot.part import Services

PAST, PATIENCE, FLOOD_PPS = 600, 240.0, 120_000
T = TypeVar("T")
Tell = Callable[[str, str], None]


class Story:
    def __init__(self, daemon: Daemon, city: City, overlay: asyncio.StreamWriter, tell: Tell, pause: float) -> None:
        self._daemon, self._city, self._overlay, self._tell, self._pause = daemon, city, overlay, tell, pause

    async def _until(self, found: Callable[[], T | None], what: str, patience: float | None = PATIENCE) -> T:
        try:
            async with asyncio.timeout(patience):
                while not (value := found()):
                    await asyncio.sleep(0.1)
        except TimeoutError:
            raise InputError(f"the demo waited in vain for {what}; alerts: {self._daemon.announcer.alerts}") from None
        return value

    def _changes(self, engine: str, *states: str) -> list[Entry]:
        return [entry for entry in self._daemon.entries() if entry.proposal.engine == engine and entry.state in states]

    async def flood(self) -> None:
        self._tell(
            "flood",
            f"Reflectors send {packets(FLOOD_PPS)} of DNS answers to the resolver, which lives on such answers.",
        )
        began, self._city.floods = time.monotonic(), [dns_amplification(plan.RESOLVER, FLOOD_PPS, 0)]
        rules = await self._until(lambda: self._changes("ddos", "pending", "active"), "a rule")
        self._tell("flood", f"Detected after {time.monotonic() - began:.1f} s: {rules[0].proposal.reason}.")
        if self._daemon.settings.modes["ddos"] == "approve":
            self._tell("flood", "The rules wait for you in the console. Rerouting waits for them.")
            return
        await self._until(lambda: [e for e in self._changes("ddos", "active") if e.verdict == "helped"], "a verdict")
        await asyncio.sleep(2)
        for entry in self._changes("ddos", "active"):
            harm = share(entry.proposal.expected.harm)
            self._tell(
                "flood", f"Rehearsed (harm {harm}) and applied: {entry.proposal.change}. Verdict: {entry.verdict}."
            )
        await asyncio.sleep(self._pause)

    async def link_failure(self) -> None:
        routing = cast(Routing, self._daemon.parts["routing"])
        await self._until(lambda: routing.plan, "the twin's first plan")
        self._tell("link", "The link from border to south fails, and its traffic crowds onto the one to north.")
        routing.measure_links([LinkMeasurement("border", "south", up=False)])
        [entry, *_] = await self._until(lambda: self._changes("routing", "active"), "a reroute")
        self._tell("link", f"Rerouted: {entry.proposal.change}, since {entry.proposal.reason}.")

    async def abuse(self) -> None:
        self._tell("client", f"{ABUSER} starts to probe the web server for backups.")
        self._city.abused = True
        [entry, *_] = await self._until(lambda: self._changes("clients", "active"), "a throttle")
        self._tell("client", f"Throttled: {entry.proposal.reason}.")

    async def lossy_path(self) -> None:
        def path_of(hops: int) -> list[str] | None:
            routes = view(cast(Overlay, self._daemon.parts["overlay"])).routes
            return next(
                (route.path for route in routes if route.source == "office" and len(route.path) == hops + 1), None
            )

        await self._until(lambda: path_of(1), "the agents' first route")
        self._tell("path", f"The direct path from office to plant begins to lose {share(agents.LOSS)} of its packets.")
        began = time.monotonic()
        self._overlay.write(b"\n")
        path = await self._until(lambda: path_of(2), "the agents to move")
        self._tell(
            "path", f"The agents moved to {' > '.join(path)}, as reported {time.monotonic() - began:.1f} s later."
        )

    async def devices(self) -> None:
        if "services" not in self._daemon.parts:
            self._tell("devices", f"Left out, since the IoT gateway needs an extra: {install_command('iot')}")
            return
        self._tell("devices", "Turbines, solar panels and buses report each second, on their factory settings.")

        def tuned() -> list[tuple[str, dict[str, object]]]:
            return [
                (name, got)
                for name, got in self._city.device_settings.items()
                if "class" in got and name.endswith("-1")
            ]

        for name, got in await self._until(tuned, "new device settings"):
            self._tell("devices", f"{name} was told: be {got['class']}, and wake the radio every {got['sleep']} s.")

    async def at_once(self) -> None:
        async def backbone() -> None:
            await self.flood()
            await self.link_failure()

        await asyncio.gather(backbone(), self.abuse(), self.lossy_path(), self.devices())

    async def one_by_one(self) -> None:
        for act in (self.flood, self.link_failure, self.abuse, self.lossy_path, self.devices):
            await asyncio.sleep(self._pause)
            await act()
        if self._daemon.settings.modes["ddos"] == "auto":
            self._city.floods = []
            self._tell("flood", "The flood stops. Its rules end by themselves in about half a minute.")


def _quiet_past(protected: Sequence[Protected]) -> dict[str, Array]:
    """Minutes of normal traffic, replayed in an instant, so that rules can be rehearsed from the start."""
    past = Detection(protected)
    flows = sample(plan.NORMAL, time.time() - PAST, 0, PAST, SAMPLING)
    past.step(flows, flows.shape[1])
    return past.engine.traffic.snapshot()


async def _run_devices(daemon: Daemon, city: City) -> None:
    gateway = cast("Services", daemon.parts["services"])
    while "http" not in gateway.listening:
        await asyncio.sleep(0.1)
    kinds = {"turbine": "wind", "panel": "solar", "bus": "transport"}
    made = gateway.enrol(
        [Device(f"{kind}-{n}", service, "http") for kind, service in kinds.items() for n in (1, 2, 3)], False
    )
    await city.report_readings(gateway.listening["http"], [(each.id, each.token or "") for each in made])


@contextlib.asynccontextmanager
async def staged(daemon: Daemon, config: Path, tell: Tell, pause: float) -> AsyncIterator[Story]:
    await daemon.floods.ask_all(Watch.begin, await asyncio.to_thread(_quiet_past, daemon.settings.protect))
    city, pipe = City(config.parent), asyncio.subprocess.PIPE
    overlay = await asyncio.create_subprocess_exec(
        sys.executable, "-m", agents.__name__, config, stdin=pipe, process_group=0
    )
    assert overlay.stdin
    work = [city.export_flows(daemon.floods.sensing.addresses()[0]), city.serve_web()]
    tasks = [
        asyncio.create_task(job) for job in work + ([_run_devices(daemon, city)] if "services" in daemon.parts else [])
    ]
    for task in tasks:
        task.add_done_callback(lambda ended: ended.cancelled() or ended.result())  # the loop then prints its error
    try:
        yield Story(daemon, city, overlay.stdin, tell, pause)
    finally:
        for task in tasks:
            task.cancel()
        overlay.stdin.close()
        await overlay.wait()
