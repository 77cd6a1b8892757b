"""Collectors and detectors inside the controller's process: one thread for both, or a pair for each core."""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial
from itertools import count
from typing import Any, Concatenate

from netreeve.app.part import Host
from netreeve.app.sensing.batches import Batch, ExporterKey
from netreeve.app.sensing.collectors import SAVE_TEMPLATES, Collectors
from netreeve.app.sensing.health import IntakeStatus
from netreeve.app.sensing.inbox import Inbox
from netreeve.app.sensing.interface import Arguments, T
from netreeve.app.sensing.partitions import Partitions
from netreeve.app.sensing.recorder import Recorder
from netreeve.app.sensing.splitter import TAP_LANE, Splitter
from netreeve.app.sensing.stage import Stage, fault_alert, on_loop
from netreeve.app.sensing.taps import Tap, Taps
from netreeve.app.sensing.watch import Update, Watch
from netreeve.app.settings import Settings
from netreeve.decide.ddos.casebook import Casebook
from netreeve.model.flows import SECOND
from netreeve.store.files import saving
from netreeve.store.history import History
from netreeve.store.learned import Learned
from netreeve.twin.snapshots import merged

SAVE_BASELINES, LAG, PATIENCE = 600, 10_000, 5.0


class Local:
    def __init__(self, host: Host) -> None:
        self._host, self._on_error = host, fault_alert(host.alert)
        self.partitions = Partitions(host.settings.protect, host.settings.flows.cores)
        self.recorder, self.taps = Recorder(History(host.state, host.settings.history)), list[Tap]()
        self._learned = Learned(host.state, lambda message: host.alert("damaged", message))
        self._collectors: Collectors[Any] = Collectors(self._learned, self._on_error)
        self._lanes: dict[int, Stage[Any, Any]] = {}

    async def start(self, on_update: Callable[[int, Update], None]) -> None:
        await self._collectors.open(self._host.settings)
        saved = self._learned.load_baselines()
        alone, watches = self.partitions.count == 1, []
        for number in range(self.partitions.count):
            callbacks = on_loop(partial(on_update, number)), on_loop(self.recorder.add)
            protected, book = self.partitions.entries.get(number, []), Casebook(self._host.next_id)
            watches.append(Watch(protected, book, *callbacks, self.taps if alone else ()))
            watches[-1].begin(saved)
        if alone:
            self._collectors.start(lambda _: watches[0])
            self._lanes = dict.fromkeys((0, TAP_LANE), self._collectors.stages[0])
            return
        sinks: dict[int, Any] = {**dict(enumerate(watches)), TAP_LANE: Taps(self._host.settings.protect, self.taps)}
        for lane, sink in sinks.items():
            self._lanes[lane] = Inbox(self.now, LAG).drained_into(sink, self._on_error)
            self._lanes[lane].start()
        self._collectors.start(
            lambda intake: Splitter("", self.partitions, intake.key_of, self._send, lambda: bool(self.taps))
        )

    def _send(self, lane: int, batch: Batch) -> None:
        """It waits for a slow detector, so that the load is shed in one place: at the sockets."""
        copy = batch._replace(flows=batch.flows.copy())
        if not self._lanes[lane].source.put(lambda: copy, PATIENCE):
            raise TimeoutError(f"the detector of partition {lane} is stuck")

    async def run(self) -> None:
        for turn in count(1):
            await asyncio.sleep(SAVE_TEMPLATES)
            await self._save(self.recorder.is_due, turn * SAVE_TEMPLATES % SAVE_BASELINES == 0)

    async def _save(self, history: bool, baselines: bool) -> None:
        with saving(self._host.state, self._host.alert, clears=baselines):
            await self._collectors.save_templates()
            if baselines:
                snapshots = [await self.ask(number, Watch.baselines) for number in range(self.partitions.count)]
                await asyncio.to_thread(lambda: self._learned.save_baselines(merged(snapshots)))
            if history:
                for number in range(self.partitions.count):
                    await self.ask(number, Watch.send_history)
                await self.recorder.save(self.now() / SECOND)

    async def stop(self) -> None:
        if self._collectors.stages:
            await self._save(history=True, baselines=True)
        await self._collectors.stop()
        for stage in self._lanes.values():
            await stage.stop()

    async def reconfigure(self, settings: Settings) -> None:
        self.partitions = Partitions(settings.protect, self.partitions.count)
        await self._collectors.configure(settings.exporter)
        for number in range(self.partitions.count):
            await self.ask(number, Watch.protect, self.partitions.entries.get(number, []))
        if self.partitions.count > 1:
            self._lanes[TAP_LANE].sink.coverage = self.partitions.coverage
            for stage in self._collectors.stages:
                stage.sink.partitions = self.partitions

    async def ask(
        self, partition: int, question: Callable[Concatenate[Watch, Arguments], T], /,
        *arguments: Arguments.args, **named: Arguments.kwargs,
    ) -> T:  # fmt: skip
        stage = self._lanes[partition]
        return await stage.ask(lambda: question(stage.sink, *arguments, **named))

    async def intakes(self) -> list[IntakeStatus]:
        return await self._collectors.statuses()

    async def among_taps(self, work: Callable[[], T]) -> T:
        return await self._lanes[TAP_LANE].ask(work)

    def key_of(self, exporter: int) -> ExporterKey:
        key: ExporterKey = self._lanes[TAP_LANE].source.key_of(exporter)
        return key

    def now(self) -> int:
        return self._collectors.intakes[0].receiver.now()

    def addresses(self) -> list[str]:
        return self._collectors.addresses()

    def status(self) -> Mapping[str, object]:
        return {}
