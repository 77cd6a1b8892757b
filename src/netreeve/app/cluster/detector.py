"""The detector: it takes its share of the partitions by lease, and those of a detector that is gone."""

import asyncio
import math
import random
import traceback
from collections import Counter

from netreeve.app.cluster.holding import HAND_OVER_WITHIN, Holding
from netreeve.app.cluster.member import Beat, Member, first_of
from netreeve.app.sensing.health import IntakeStatus
from netreeve.app.sensing.partitions import Partitions
from netreeve.app.settings import Settings
from netreeve.app.warm_up import warm_up
from netreeve.links.nats.lease import LOOK_EVERY, Lease
from netreeve.model.errors import InputError
from netreeve.model.prefixes import parse_prefix

LEFT_TO_OTHERS, PAUSE_AFTER_FAULT = 1.5, 5.0


class Detector(Member):
    role = "detector"

    async def open(self) -> list[str]:
        self._held: dict[int, Holding] = {}
        self._discarded = Counter[str]()
        await asyncio.to_thread(warm_up)
        return []

    def _share(self) -> int:
        return math.ceil(len(self.partitions.entries) / max(len(self.alive("detector")), 1))

    async def work(self) -> None:
        self._stopping = asyncio.Event()
        tasks = [asyncio.create_task(self._contend(number)) for number in range(self.partitions.count)]
        try:
            while True:
                await asyncio.sleep(2)
                self._balance()
        finally:
            self._stopping.set()
            for holding in self._held.values():
                holding.leave()
            for task in (await asyncio.wait(tasks, timeout=HAND_OVER_WITHIN + 2))[1]:
                task.cancel()
            await asyncio.wait(tasks)

    def _balance(self) -> None:
        """Never in the middle of a flood."""
        fewest = min((len(beat.partitions) for beat in self.alive("detector")), default=len(self._held))
        calm = [number for number, holding in self._held.items() if holding.is_watching and not holding.attacked]
        for number in (number for number in calm if number not in self.partitions.entries):
            self._held[number].leave()
        if calm and len(self._held) > max(self._share(), fewest + 1):
            self._held[random.choice(calm)].leave()

    async def _contend(self, number: int) -> None:
        lease = Lease(self.bus, f"partition.{number}")
        while not self._stopping.is_set():
            await asyncio.sleep(LOOK_EVERY * random.uniform(0.5, 1))
            if number not in self.partitions.entries:
                continue
            free_for = await lease.free_for()
            if free_for < LEFT_TO_OTHERS * (len(self._held) >= self._share()) or self._stopping.is_set():
                continue
            holding = self._held[number] = Holding(self, number, self._discarded)
            try:
                if await lease.take():
                    await self._hold(number, holding, lease)
            finally:
                del self._held[number]

    async def _hold(self, number: int, holding: Holding, lease: Lease) -> None:
        self.announcer.emit("partition", {"number": number, "held": True})
        fault = None
        try:
            await first_of(lease.keep(), holding.run())
        except Exception as error:  # another detector may do better
            traceback.print_exception(error)
            fault = f"partition {number} failed: {error!r}"
        await lease.release()
        self.announcer.emit("partition", {"number": number, "held": False})
        self.announcer.alert(f"fault:partition {number}", fault)
        await asyncio.sleep(PAUSE_AFTER_FAULT * bool(fault))

    async def describe(self, beat: Beat) -> None:
        beat.partitions = [number for number, holding in self._held.items() if holding.is_watching]
        beat.intakes = [IntakeStatus(0, dict(+self._discarded), {}, [], [])]

    async def reload(self, settings: Settings) -> None:
        after = Partitions(settings.protect, self.partitions.count)
        for number, target in ((n, target) for n, holding in self._held.items() for target in holding.attacked):
            if not after.coverage.around(parse_prefix(target)) or after.of(target) != number:
                raise InputError(f"{target} is under attack, and would no longer be watched here; reload after it")
        await super().reload(settings)
        for holding in list(self._held.values()):
            await holding.reload()
