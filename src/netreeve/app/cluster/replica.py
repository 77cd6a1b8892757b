"""The journal on every controller: the one that acts logs each write, and the others repeat it."""

import asyncio
import contextlib
import secrets
from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec import Struct

from netreeve.app.cluster.member import first_of
from netreeve.links.nats.bus import Bus, ConflictError
from netreeve.links.nats.log import Log, Record
from netreeve.store.journal import CLUSTER, Journal, Write, replace_journal

SNAPSHOT_AFTER, CHECK_EVERY = 2000, 3.0  # records; seconds


class Writes(Struct, array_like=True):
    follows: int  # where the record before it ended, so that a gap shows
    writes: list[Write]
    member: str
    epoch: str  # new each time that the log starts from nothing, as after NATS has lost its data


class Snapshot(Struct, array_like=True):
    position: int
    cluster: bytes
    epoch: str
    database: bytes


class Replica:
    def __init__(self, bus: Bus, folder: Path, alert: Callable[[str, str | None], None]) -> None:
        self._member, self._folder, self._alert = bus.member, folder, alert
        self._log, self._snapshots = Log(bus, "journal"), Log(bus, "snapshot")
        self.journal = Journal(folder)
        self._position: int | None = None  # None while this copy may differ from the cluster's
        self._snapshot_at = self._since_snapshot = 0
        self._epoch = ""
        self._unsent: list[Write] = []
        self._news, self.flushed = asyncio.Event(), asyncio.Event()

    async def follow(self) -> None:
        async with self._log.watched() as watcher:
            while True:
                if self._position is None and not await self._restore():
                    await asyncio.sleep(1)
                    continue
                try:
                    async with asyncio.timeout(CHECK_EVERY):
                        self._repeat(await watcher.next(self._position or 0))
                except TimeoutError:
                    await self._check_epoch()
                await self._catch_up()

    async def _check_epoch(self) -> Record | None:
        """Returns the log's last record."""
        last = await self._log.last()
        if not last or msgspec.msgpack.decode(last.data, type=Writes).epoch != self._epoch:
            self._position = None
        return last

    async def _catch_up(self) -> None:
        while self._position is not None and (record := await self._log.after(self._position)):
            self._repeat(record)

    async def _restore(self) -> bool:
        """False if the cluster has no journal yet."""
        if not (record := await self._snapshots.last()):
            return False
        snapshot = msgspec.msgpack.decode(record.data, type=Snapshot)
        foreign = self.journal.notes("journal").read().get(CLUSTER) != snapshot.cluster and not self.journal.is_empty()
        self.journal.close()
        try:
            if kept := replace_journal(self._folder, snapshot.database, keep=foreign):
                self._alert("cluster:journal", f"the cluster has its own journal; the one that was here is now {kept}")
        finally:
            self.journal = Journal(self._folder)
        self._position, self._snapshot_at, self._since_snapshot = snapshot.position, snapshot.position, 0
        self._epoch = snapshot.epoch
        return True

    def _repeat(self, record: Record) -> None:
        found, expected, self._position = msgspec.msgpack.decode(record.data, type=Writes), self._position, None
        if (found.follows, found.epoch) == (expected, self._epoch):
            self.journal.write(found.writes)
            self._position, self._since_snapshot = record.last, self._since_snapshot + 1

    async def promote(self) -> None:
        """Catch up, and shut the last controller out. A cluster with no journal gets this one."""
        while True:
            last = await self._check_epoch()
            if self._position is None and not await self._restore():
                notes, self._epoch = self.journal.notes("journal"), secrets.token_hex(8)
                notes.write(CLUSTER, notes.read().get(CLUSTER) or self._epoch.encode())
                self._position = last.last if last else 0
                await self._save_snapshot(self._snapshot())
            await self._catch_up()
            if self._position is not None:
                with contextlib.suppress(ConflictError):
                    await self._append([])
                    break
        self._unsent, self.journal.on_write = [], self._queue
        self.flushed.set()

    def demote(self) -> None:
        self._position = self.journal.on_write = None
        steps = (values for name, values in self._unsent if name == "step")
        if lost := [f"{entry} {what}" for entry, _, what in steps if what.startswith(("withdrawn", "approved"))]:
            self._alert("cluster:orders", f"these orders may not have reached the cluster: {'; '.join(lost[:20])}")
        self._unsent = []

    def _queue(self, writes: list[Write]) -> None:
        self._unsent += writes
        self.flushed.clear()
        self._news.set()

    async def _append(self, writes: list[Write]) -> None:
        record = await self._log.append(
            msgspec.msgpack.encode(Writes(self._position or 0, writes, self._member, self._epoch))
        )
        self._position, self._since_snapshot = record.last, self._since_snapshot + 1

    async def lead(self) -> None:
        """Returns if another controller has taken over."""
        with contextlib.suppress(ConflictError):
            await first_of(self._send(), self._keep_short())

    async def _send(self) -> None:
        while True:
            await self._news.wait()
            self._news.clear()
            count = len(self._unsent)
            await self._append(self._unsent[:count])
            del self._unsent[:count]
            if not self._unsent:
                self.flushed.set()

    async def _keep_short(self) -> None:
        """The log keeps what came after the snapshot before the last, for a standby that is a little behind."""
        await self._snapshots.last()
        while True:
            await asyncio.sleep(1)
            if self._since_snapshot > SNAPSHOT_AFTER and self.flushed.is_set():
                before = self._snapshot_at
                await self._save_snapshot(self._snapshot())
                await self._log.forget_before(before)

    def _snapshot(self) -> Snapshot:
        return Snapshot(
            self._position or 0, self.journal.notes("journal").read()[CLUSTER], self._epoch, self.journal.contents()
        )

    async def _save_snapshot(self, snapshot: Snapshot) -> None:
        self._snapshot_at, self._since_snapshot = snapshot.position, 0
        await self._snapshots.forget_before((await self._snapshots.append(msgspec.msgpack.encode(snapshot))).first)
