"""The flood engine in the running loop: sockets in, proposals out, and what it has learned kept on disk."""

import asyncio
import time
import traceback
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import msgspec

from netreeve.app.detection import Detection
from netreeve.app.detector import Detector
from netreeve.app.flood_sight import rehearse, sights
from netreeve.app.flow_health import FlowAlerts, FlowStatus, flow_status
from netreeve.app.part import Host, InForce, Part
from netreeve.app.places import host_and_port
from netreeve.app.settings import Settings
from netreeve.app.warm_up import warm_up
from netreeve.decide.ddos.case import Case
from netreeve.decide.ddos.escalation import ENGINE, Escalator, Ladder
from netreeve.model.changes import Change
from netreeve.model.flows import SECOND
from netreeve.model.incident import Expected, Finding, Incident
from netreeve.model.proposal import Measurement, Proposal
from netreeve.observe.flows import receiver
from netreeve.observe.flows.decoder import Decoder
from netreeve.observe.flows.exporters import Exporter
from netreeve.store.history import History
from netreeve.store.learned import Learned
from netreeve.supervise.effects import Effect
from netreeve.twin.meters import TICKS
from netreeve.twin.samples import Samples, join
from netreeve.twin.traffic import OVERVIEW_CAPACITY, Traffic

SAVE_TEMPLATES, SAVE_HISTORY, SAVE_BASELINES, PULL_HISTORY = 5, 300, 600, 20  # seconds
MOST_HISTORY_ROWS = 250_000
T = TypeVar("T")

Findings = Callable[[list[Finding], dict[str, int]], None]


class Floods(Part):
    name = ENGINE

    def __init__(self, host: Host, available: Callable[[Change], bool], on_findings: Findings) -> None:
        self._host, self._available, self._on_findings = host, available, on_findings
        self._learned = Learned(host.state, lambda message: host.alert("damaged", message))
        self.history = History(host.state, host.settings.history)
        self._escalator = Escalator(host.settings.escalation, host.settings.uplink, available)
        self._effects: dict[str, Effect] = {}
        self._alerts: dict[str, str] = {}
        self._saved_templates = b"[]"
        self.rates: deque[tuple[float, int, int]] = deque(maxlen=900)  # a time, and bits a second in and out
        # These belong to the detection thread.
        self._ladders: dict[Case, Ladder] = {}
        self._wanted: list[Proposal] = []
        self._samples: list[Samples] = []
        self._pulled_tick = self._pulled_rows = self._escalated_tick = 0

    async def start(self, issued: Mapping[str, int]) -> None:
        """Datagrams are queued from the moment that the sockets open, while the other kernels compile."""
        settings, self._loop = self._host.settings, asyncio.get_running_loop()
        await asyncio.to_thread(receiver.Receiver.compile)
        sockets = [receiver.listen(*host_and_port(address)) for address in settings.flows.listen]
        sockets += [receiver.mirror(interface) for interface in settings.flows.mirror]
        source, decoder, detection = receiver.Receiver(sockets), Decoder(settings.exporter), Detection(settings.protect)
        source.start()
        self.detector = Detector(source, decoder, detection, self._on_tick, self._on_error)
        detection.engine.book.issued.update({letter: issued.get(letter, 0) for letter in "ir"})
        await asyncio.to_thread(warm_up)
        decoder.restore(self._learned.load_templates(Exporter), source.now())
        if saved := self._learned.load_baselines():
            detection.engine.traffic.restore(saved)
        detection.engine.traffic.claim_memory()
        self._flow_alerts = FlowAlerts(source.now() / SECOND)
        self.detector.start()

    async def stop(self) -> None:
        if hasattr(self, "_flow_alerts"):
            await self._save(templates=True, history=True, baselines=True)
        if hasattr(self, "detector"):
            self.detector.stop()
            self.detector.receiver.stop()

    async def ask(self, question: Callable[[Detection], T]) -> T:
        return await asyncio.wrap_future(self.detector.ask(question))

    async def reconfigure(self, old: Settings, new: Settings) -> None:
        def apply(detection: Detection) -> None:
            self.detector.decoder.configure(new.exporter)
            self._escalator = Escalator(new.escalation, new.uplink, self._available)
            if new.protect != old.protect:
                before, traffic = detection.engine.traffic, Traffic(new.protect)
                self._pull_history(before)
                traffic.continue_from(before)
                detection.engine.protect(traffic)

        self.history.settings = new.history
        await self.ask(apply)

    async def flow_status(self) -> FlowStatus:
        return await self.ask(lambda _: flow_status(self.detector))

    async def open_incidents(self) -> list[Incident]:
        def copies(detection: Detection) -> list[Incident]:
            return msgspec.json.decode(msgspec.json.encode(detection.engine.open_incidents()), type=list[Incident])

        return await self.ask(copies)

    async def run(self) -> None:
        seconds = 0
        while True:
            await asyncio.sleep(1)
            seconds += 1
            settings = self._host.settings
            status = await self.flow_status()
            self.rates.append((round(status.at, 1), round(status.inbound_bps), round(status.outbound_bps)))
            alerts = self._flow_alerts.current(status, settings.flows.silence) if settings.protect else {}
            for key in self._alerts.keys() | alerts.keys():
                self._host.alert(f"flows:{key}", alerts.get(key))
            self._alerts = alerts
            if seconds % SAVE_TEMPLATES == 0:
                crowded = sum(map(len, self._samples)) > MOST_HISTORY_ROWS
                await self._save(True, crowded or seconds % SAVE_HISTORY == 0, seconds % SAVE_BASELINES == 0)

    async def unsaved_history(self) -> Samples | None:
        def copy(detection: Detection) -> Samples | None:
            self._pull_history(detection.engine.traffic)
            return join(self._samples) if self._samples else None

        return await self.ask(copy)

    async def save_history(self) -> None:
        def take(detection: Detection) -> list[Samples]:
            self._pull_history(detection.engine.traffic)
            taken, self._samples = self._samples, []
            return taken

        if parts := await self.ask(take):
            await asyncio.to_thread(self.history.add, join(parts), self.detector.receiver.now() / SECOND)

    async def _save(self, templates: bool, history: bool, baselines: bool) -> None:
        try:
            known = self.detector.decoder.exporters.all
            encoded = await self.ask(lambda _: msgspec.json.encode(list(known.values())))
            if templates and encoded != self._saved_templates:
                await asyncio.to_thread(self._learned.save_templates, encoded)
                self._saved_templates = encoded
            if baselines:
                snapshot = await self.ask(lambda detection: detection.engine.traffic.snapshot())
                await asyncio.to_thread(self._learned.save_baselines, snapshot)
                self._host.alert("disk", None)
            if history:
                await self.save_history()
        except OSError as error:
            self._host.alert("disk", f"cannot save to {self._host.state}: {error.strerror or error}")

    async def rehearse(self, proposal: Proposal) -> Expected | str:
        return await self.ask(lambda detection: rehearse(detection.engine, proposal))

    async def measure(self, changes: Sequence[InForce]) -> Mapping[str, Measurement]:
        seen = await self.ask(lambda detection: sights(detection.engine, [c.entry.proposal for c in changes]))
        now, known, measurements = time.monotonic(), self._effects, {}
        self._effects = {}
        for (entry, counts), sight in zip(changes, seen, strict=True):
            effect = self._effects[entry.id] = known.get(entry.id) or Effect(entry.proposal.change, now, sight.replies)
            counted = [count for count in counts.values() if count is not None]
            sight = sight._replace(dropped=sum(counted) if counted else None, all_count=len(counted) == len(counts) > 0)
            measurements[entry.id] = effect.measure(sight, now)
        return measurements

    async def dismiss(self, incident: Incident) -> None:
        await self.ask(lambda detection: detection.engine.dismiss(incident.id))

    def _on_tick(self, findings: list[Finding]) -> None:
        engine = self.detector.detection.engine
        traffic, wanted = engine.traffic, self._wanted
        if findings or ((engine.cases or wanted) and traffic.tick - self._escalated_tick >= TICKS // 2):
            self._escalated_tick, load = traffic.tick, traffic.rates()[1]
            self._ladders = {case: self._ladders.get(case) or Ladder() for case in engine.cases.values()}
            steps = (self._escalator.proposals(*pair, load, engine.book, engine.now) for pair in self._ladders.items())
            wanted = [proposal for proposals in steps for proposal in proposals]
        if (
            findings
            or [p.id for p in wanted] != [p.id for p in self._wanted]
            or any(map(_newly_vouched, wanted, self._wanted))
        ):
            self._wanted = wanted
            self._loop.call_soon_threadsafe(self._deliver, findings, dict(engine.book.issued), wanted)
        if (
            traffic.tick - self._pulled_tick >= PULL_HISTORY * TICKS
            or _rows(traffic) - self._pulled_rows > OVERVIEW_CAPACITY // 2
        ):
            self._pull_history(traffic)

    def _deliver(self, findings: list[Finding], issued: dict[str, int], wanted: list[Proposal]) -> None:
        self._on_findings(findings, issued)
        self._host.propose(ENGINE, wanted)

    def _pull_history(self, traffic: Traffic) -> None:
        if (
            self.history.settings.days
            and _rows(traffic) > self._pulled_rows
            and sum(map(len, self._samples)) < 2 * MOST_HISTORY_ROWS
        ):
            self._samples.append(traffic.overview(self._pulled_tick, traffic.tick - 1))
        self._pulled_tick, self._pulled_rows = traffic.tick, _rows(traffic)

    def _on_error(self, error: Exception) -> None:
        traceback.print_exception(error)
        self._loop.call_soon_threadsafe(
            self._host.alert, "detection", f"a fault in detection: {error!r}; please report it"
        )


def _rows(traffic: Traffic) -> int:
    return sum(int(shard.overview.written[0]) for shard in traffic.shards)


def _newly_vouched(new: Proposal, old: Proposal) -> bool:
    return new.by_fixed_limit and not old.by_fixed_limit
