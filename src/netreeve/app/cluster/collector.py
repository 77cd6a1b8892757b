"""The collector: it decodes what the routers send, and publishes it by partition."""

import asyncio
import itertools
import threading
from collections import defaultdict

from netreeve.app.cluster.member import Beat, Member
from netreeve.app.sensing import batches
from netreeve.app.sensing.batches import Batch, Packed
from netreeve.app.sensing.collectors import SAVE_TEMPLATES, Collectors
from netreeve.app.sensing.health import IntakeStatus
from netreeve.app.sensing.intake import Intake
from netreeve.app.sensing.splitter import TAP_LANE, Splitter
from netreeve.app.sensing.stage import fault_alert
from netreeve.app.settings import Settings
from netreeve.store.files import saving
from netreeve.store.learned import Learned

MOST_WAITING, PATIENCE = 256, 0.05


def subject_of(lane: int) -> str:
    return "tap" if lane == TAP_LANE else f"flows.{lane}"


class Collector(Member):
    role = "collector"

    async def open(self) -> list[str]:
        alert, self._loop = self.announcer.alert, asyncio.get_running_loop()
        learned = Learned(self.settings.state_folder, lambda message: alert("damaged", message))
        self._collectors: Collectors[Splitter] = Collectors(learned, fault_alert(alert))
        self._outbox: asyncio.Queue[tuple[int, Packed]] = asyncio.Queue()
        self._room, self._unsent, self._tapped = threading.Semaphore(MOST_WAITING), 0, False
        await self._collectors.open(self.settings)
        return self._collectors.addresses()

    def _splitter(self, intake: Intake) -> Splitter:
        return Splitter(self.id, self.partitions, intake.key_of, self._send, lambda: self._tapped)

    def _send(self, lane: int, batch: Batch) -> None:
        """On an intake's thread. It waits a little for a slow network, so that load is shed at the sockets."""
        if self._room.acquire(timeout=PATIENCE):
            self._loop.call_soon_threadsafe(self._outbox.put_nowait, (lane, Packed.of(batch)))
        else:
            self._unsent += batch.flows.shape[1]

    async def work(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._publish())
            for _ in range(20):  # what came during the start is worth a short wait for the connection
                await asyncio.sleep(0.1 * (self.id not in self.others))
            await asyncio.to_thread(self._collectors.start, self._splitter)
            while True:
                await asyncio.sleep(SAVE_TEMPLATES)
                await self._save()

    async def _publish(self) -> None:
        numbers: dict[int, itertools.count[int]] = defaultdict(itertools.count)
        while True:
            lane, packed = await self._outbox.get()
            packed.number = next(numbers[lane])
            self._unsent += packed.count * (not await self.bus.publish(subject_of(lane), batches.encode(packed)))
            self._room.release()

    async def _save(self) -> None:
        with saving(self.settings.state_folder, self.announcer.alert):
            await self._collectors.save_templates()

    async def describe(self, beat: Beat) -> None:
        self._tapped = any(controller.tapped for controller in self.alive("controller"))
        unsent = IntakeStatus(0, {"not_forwarded": self._unsent}, {}, [], self._collectors.addresses())
        beat.intakes = [*await self._collectors.statuses(), unsent]

    async def reload(self, settings: Settings) -> None:
        await super().reload(settings)
        await self._collectors.configure(settings.exporter)
        for stage in self._collectors.stages:
            stage.sink.partitions = self.partitions

    async def close(self) -> None:
        if self._collectors.stages:
            await self._save()
        await self._collectors.stop()
