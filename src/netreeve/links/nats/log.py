"""Records of any size on one subject of the replicated stream. A new writer shuts the former one out.

They are read by sequence number, with no consumer: making one would wait for a second election after a server's loss.
"""

import asyncio
import contextlib
import struct
import zlib
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple

from nats.aio.msg import Msg

from netreeve.links.nats.bus import Bus, ConflictError
from netreeve.model.errors import InputError, UnreachableError

FORMAT, PART_BYTES, MOST_BYTES, RETRY_AFTER = 1, 512 << 10, 2 << 30, 0.1
# The format; this part's number; the record's count of parts; where the newest whole record starts, 0 for here.
HEADER = struct.Struct("!BIIQ")


class Record(NamedTuple):
    first: int
    last: int
    data: bytes


def _header(message: bytes | None) -> tuple[int, int, int]:
    if not message or len(message) < HEADER.size or message[0] != FORMAT:
        raise InputError("NATS holds a record that this netreeve cannot read; is it from a newer one?")
    return HEADER.unpack_from(message)[1:]


class Log:
    """Every call waits for as long as NATS is away."""

    def __init__(self, bus: Bus, key: str) -> None:
        self._bus, self._key, self._place = bus, f"log.{key}", (f"{bus.name}-log", f"{bus.name}.log.{key}")
        self._end = self._whole = 0

    async def _read(self, first: int | None) -> tuple[int, bytes | None]:
        while True:
            try:
                found = await self._bus.read(*self._place, first)
                return (found.seq or 0, found.data) if found else (0, None)
            except UnreachableError:
                await asyncio.sleep(RETRY_AFTER)

    async def after(self, position: int) -> Record | None:
        """The next whole record. One that its writer did not finish is skipped."""
        parts, first = list[bytes](), 0
        while True:
            position, message = await self._read(position + 1)
            if not message:
                return None
            number, count, _ = _header(message)
            if number == 0:
                parts, first = [], position
            if number == len(parts):
                parts.append(message[HEADER.size :])
            if len(parts) == count:
                return Record(first, position, await _off_loop(count, _inflate, b"".join(parts)))

    async def last(self) -> Record | None:
        """The newest whole record. The next `append` succeeds only if nobody has written since."""
        self._end, message = await self._read(None)
        _, count, start = _header(message) if message else (0, 0, 0)
        self._whole = self._end if count == 1 else start
        return await self.after(self._whole - 1) if self._whole else None

    async def append(self, data: bytes) -> Record:
        """Raises ConflictError if another member has taken over."""
        packed, first = await _off_loop(len(data) // PART_BYTES, _deflate, data), 0
        parts = [packed[at : at + PART_BYTES] for at in range(0, len(packed), PART_BYTES)]
        for number, part in enumerate(parts):
            start = first if number == len(parts) - 1 else self._whole
            await self._write(HEADER.pack(FORMAT, number, len(parts), start) + part)
            first = first or self._end
        self._whole = first
        return Record(first, self._end, data)

    async def _write(self, message: bytes) -> None:
        unsure = False
        while True:
            try:
                self._end = await self._bus.write(self._place[1], message, self._end)
                return
            except UnreachableError:
                unsure = True
                await asyncio.sleep(RETRY_AFTER)
            except ConflictError:
                position, found = await self._read(self._end + 1)
                if not unsure or found != message:  # else it is our own, whose answer was lost
                    raise
                self._end = position
                return

    async def forget_before(self, position: int) -> None:
        """One by one: after a crash, NATS 2.9 repeats the purge of one subject on the whole stream."""
        with contextlib.suppress(UnreachableError):
            while (oldest := await self._bus.read(*self._place, 1)) and oldest.seq and oldest.seq < position:
                with self._bus.jetstream() as js:
                    await js.delete_msg(self._place[0], oldest.seq)

    @contextlib.asynccontextmanager
    async def watched(self) -> AsyncIterator["Watcher"]:
        watcher = Watcher(self)
        async with self._bus.subscribed(self._key, watcher.hint):
            yield watcher


class Watcher:
    def __init__(self, log: Log) -> None:
        self._log, self._hinted = log, asyncio.Event()

    async def hint(self, _: Msg) -> None:
        self._hinted.set()

    async def next(self, position: int) -> Record:
        """A subscriber hears of a record a moment before the servers have agreed on it."""
        pause = 1.0
        while not (record := await self._log.after(position)):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._hinted.wait()
            pause = 0.002 if self._hinted.is_set() else min(2 * pause, 1.0)
            self._hinted.clear()
        return record


def _deflate(data: bytes) -> bytes:
    return zlib.compress(data, 1)


def _inflate(data: bytes) -> bytes:
    inflater = zlib.decompressobj()
    with contextlib.suppress(zlib.error):
        whole = inflater.decompress(data, MOST_BYTES)
        if inflater.eof:
            return whole
    raise InputError(f"NATS holds a record that is damaged, or larger than {MOST_BYTES >> 30} GiB")


async def _off_loop(parts: int, convert: Callable[[bytes], bytes], data: bytes) -> bytes:
    return await asyncio.to_thread(convert, data) if parts > 1 else convert(data)
