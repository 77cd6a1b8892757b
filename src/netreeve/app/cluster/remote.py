"""The cluster's collectors and detectors, as the controller that acts sees them."""

import asyncio
import contextlib
import sqlite3
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Concatenate

import msgspec

from netreeve.app.cluster import questions
from netreeve.app.cluster.feed import Feed
from netreeve.app.cluster.member import Member, first_of
from netreeve.app.part import Host
from netreeve.app.sensing.batches import ExporterKey
from netreeve.app.sensing.health import IntakeStatus
from netreeve.app.sensing.interface import Arguments, T
from netreeve.app.sensing.recorder import Recorder
from netreeve.app.sensing.stage import fault_alert
from netreeve.app.sensing.taps import Tap, Taps
from netreeve.app.sensing.watch import Update, Watch, joined
from netreeve.app.settings import Settings
from netreeve.links.nats.log import Log

NOTES, ALERT_AFTER = "findings", 10  # seconds that a problem lasts, since takeovers are no news


class Remote:
    def __init__(self, member: Member, host: Host, recorder: Recorder) -> None:
        self._member, self._host, self.recorder, self.partitions = member, host, recorder, member.partitions
        self.taps, self._discarded = list[Tap](), Counter[str]()
        self._feed = Feed(member, self._discarded)
        self._tapping = self._feed.inbox.drained_into(Taps(host.settings.protect, self.taps), fault_alert(host.alert))
        self._logs = [Log(member.bus, f"findings.{number}") for number in range(self.partitions.count)]
        self._read = {int(key): int(value) for key, value in host.ledger(NOTES).read().items()}
        self._journalled = dict(self._read)  # by partition: where the last update with findings ended
        self._problems: Counter[str] = Counter()

    async def start(self, on_update: Callable[[int, Update], None]) -> None:
        """What was found while no controller acted comes as one update for each partition."""
        self._on_update = on_update
        self._tapping.start()
        for number, missed in enumerate(await asyncio.gather(*map(self._missed, range(len(self._logs))))):
            if missed:
                on_update(number, joined(missed))
        self._journalled |= self._read

    async def _missed(self, number: int) -> list[Update]:
        log, missed = self._logs[number], list[Update]()
        if not (last := await log.last()):
            self._read[number] = 0
            return []
        position = self._read.get(number, 0)
        position *= position <= last.last  # else NATS has lost its data, and counts from the start
        while position < last.last and (record := await log.after(position)):
            missed, position = [joined([*missed, _update(record.data)])], record.last
        self._read[number] = position
        return missed or [msgspec.structs.replace(_update(last.data), changed=[], surges=[])]

    async def run(self) -> None:
        async with self._member.bus.subscribed("tap", self._feed.take):
            await first_of(self._look_after(), *map(self._follow, range(len(self._logs))))

    async def _follow(self, number: int) -> None:
        async with self._logs[number].watched() as watcher:
            while True:
                record = await watcher.next(self._read[number])
                self._read[number], update = record.last, _update(record.data)
                self._on_update(number, update)
                if update.changed or update.surges:
                    self._journalled[number] = record.last

    async def _look_after(self) -> None:
        noted: dict[int, int] = {}
        while True:
            journalled = dict(self._journalled)
            await asyncio.sleep(1)  # by when they are in the journal
            with contextlib.suppress(sqlite3.Error):
                for number, position in journalled.items() - noted.items():
                    self._host.ledger(NOTES).write(str(number), str(position).encode())
                noted = journalled
            problems = self._member_problems()
            for key in self._problems.keys() - problems.keys():
                self._host.alert(f"cluster:{key}", None)
            self._problems = Counter({key: self._problems[key] + 1 for key in problems})
            for key in (key for key, seconds in self._problems.items() if seconds >= ALERT_AFTER):
                self._host.alert(f"cluster:{key}", problems[key])

    def _member_problems(self) -> dict[str, str]:
        member, problems = self._member, {}
        if not member.bus.is_connected:
            return {"nats": "this controller cannot reach NATS, so it sees no floods, and will soon stand down"}
        watched = {number for beat in member.alive("detector") for number in beat.partitions}
        for number, entries in self.partitions.entries.items():
            if number not in watched:
                more = f" and {len(entries) - 1} more" * (len(entries) > 1)
                problems[f"partition {number}"] = f"no detector watches {entries[0].prefix}{more}"
        if not member.alive("collector"):
            problems["collectors"] = "no collector is running"
        for other in (other for other in member.others.values() if other.beat.id != member.id):
            beat, who = other.beat, f"the {other.beat.role} at {other.beat.place}"
            if not other.is_alive:
                problems[beat.place] = f"{who} has fallen silent"
            elif beat.checksum != self.partitions.checksum:
                problems[beat.place] = (
                    f"{who} has other [[protect]] tables or partitions; give all the same, and reload"
                )
            elif beat.alerts:
                problems[beat.place] = f"{who}: {'; '.join(beat.alerts.values())}"
        return problems

    async def stop(self) -> None:
        await self._tapping.stop()

    async def reconfigure(self, settings: Settings) -> None:
        await Member.reload(self._member, settings)
        self.partitions = self._member.partitions
        self._tapping.sink.coverage = self.partitions.coverage

    async def ask(
        self, partition: int, question: Callable[Concatenate[Watch, Arguments], T], /,
        *arguments: Arguments.args, **named: Arguments.kwargs,
    ) -> T:  # fmt: skip
        name = question.__name__
        answer: T = questions.read_answer(
            name, await self._member.bus.request(f"ask.{partition}.{name}", questions.pack(arguments))
        )
        return answer

    async def intakes(self) -> list[IntakeStatus]:
        beats = self._member.alive("collector") + self._member.alive("detector")
        return [
            *(intake for beat in beats for intake in beat.intakes),
            IntakeStatus(0, dict(+self._discarded), {}, [], []),
        ]

    async def among_taps(self, work: Callable[[], T]) -> T:
        return await self._tapping.ask(work)

    def key_of(self, exporter: int) -> ExporterKey:
        return self._feed.inbox.key_of(exporter)

    def now(self) -> int:
        return self._member.now()

    def addresses(self) -> list[str]:
        return []

    def status(self) -> Mapping[str, object]:
        member = self._member
        holders = {f"partition {n}": beat.place for beat in member.alive("detector") for n in beat.partitions}
        return {
            "collectors": len(member.alive("collector")), "detectors": len(member.alive("detector")),
            "standbys": sum(beat.id != member.id for beat in member.alive("controller")),
            "partitions": len(self.partitions.entries), "partitions_watched": len(holders), **holders,
        }  # fmt: skip


def _update(data: bytes) -> Update:
    return msgspec.msgpack.decode(data, type=Update)
