"""The data pool: durable history in SQLite, and the last seconds in memory. Readings are kept as finished JSON."""

import asyncio
import math
import sqlite3
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from netreeve.model.errors import InputError
from netreeve.store.devices import open_database

FILE, FORMAT = "readings.sqlite", 1
MOST_ROWS, MOST_REPLY_BYTES, MOST_RECENT_BYTES, ROW_OVERHEAD, PRUNED_AT_ONCE = 10_000, 8 << 20, 64 << 20, 200, 5000
SCHEMA = """
CREATE TABLE readings (
    seq INTEGER PRIMARY KEY, tenant TEXT, service TEXT, device TEXT, time REAL, received REAL, body BLOB
);
CREATE INDEX by_service ON readings (service, time);
CREATE INDEX by_device ON readings (device, service, time);
CREATE TABLE notes (key TEXT PRIMARY KEY, value BLOB);
"""
Row = tuple[int, str, str, str, float, float, bytes]  # the table's columns
T = TypeVar("T")


class Query(NamedTuple):
    services: Mapping[str, str]  # each with its tenant, so that one that changed hands shows nothing older
    device: str | None = None
    since: float = -math.inf
    until: float = math.inf
    limit: int = 1000
    before: str | None = None  # the `next` of the page before


class Found(NamedTuple):
    bodies: list[bytes]
    next: str | None = None

    def json(self) -> bytes:
        following = f'"{self.next}"'.encode() if self.next else b"null"
        return b'{"readings":[%b],"next":%b}' % (b",".join(self.bodies), following)


@cache
def _insert(rows: int) -> str:
    return "INSERT INTO readings VALUES " + ",".join(["(?,?,?,?,?,?,?)"] * rows)


class Pool:
    """Writes run on one thread and queries on another, so neither holds up the loop or the other."""

    def __init__(self, folder: Path, recent_seconds: float, now: float) -> None:
        self._writing = open_database(folder / FILE, FORMAT, SCHEMA)
        self._writing.executescript("PRAGMA cache_size = -32000; PRAGMA wal_autocheckpoint = 8000;")
        self._reading = open_database(folder / FILE, FORMAT, SCHEMA)
        self._writer, self._reader = ThreadPoolExecutor(1, "pool-writer"), ThreadPoolExecutor(1, "pool-reader")
        self._recent_seconds, self._recent, self._recent_bytes = recent_seconds, deque[Row](), 0
        self._latest: dict[str, Row] = {}  # by device
        self._earlier: dict[int, Row | None] = {}  # by seq: the same device's reading before it
        self._appended = asyncio.Event()
        self.last_seq: int = self._reading.execute("SELECT coalesce(max(seq), 0) FROM readings").fetchone()[0]
        newest_first = self._reading.execute("SELECT * FROM readings ORDER BY seq DESC")
        rows, size = [], 0
        for row in newest_first:
            if row[5] < now - recent_seconds or size > MOST_RECENT_BYTES:
                break
            rows.append(row)
            size += len(row[6]) + ROW_OVERHEAD
        newest_first.close()
        self._remember(rows[::-1])

    def close(self) -> None:
        self._writer.shutdown()
        self._reader.shutdown()
        self._reading.close()
        self._writing.close()

    async def append(self, rows: Sequence[Row]) -> None:
        """On disk when it returns. Raises sqlite3.Error, and then none is stored."""
        if rows:
            await self._on(self._writer, self._append, rows)
            self.last_seq = rows[-1][0]
            self._remember(rows)
            self.expire(rows[-1][5])
            self._appended.set()

    async def beyond(self, seq: int) -> None:
        """Returns once a later reading is stored."""
        while self.last_seq <= seq:
            self._appended.clear()
            await self._appended.wait()

    def _append(self, rows: Sequence[Row]) -> None:
        # executemany would give up the GIL at every row, and wait for it again behind the busy loop.
        with self._writing as database:
            start = 0
            while left := len(rows) - start:
                size = left if left < 64 else min(left // 64 * 64, 1024)  # few sizes, so statements stay cached
                database.execute(_insert(size), list(chain.from_iterable(rows[start : start + size])))
                start += size

    def _remember(self, rows: Sequence[Row]) -> None:
        latest, earlier = self._latest, self._earlier
        for row in rows:
            earlier[row[0]], latest[row[3]] = latest.get(row[3]), row
        self._recent += rows
        self._recent_bytes += sum([len(row[6]) for row in rows]) + ROW_OVERHEAD * len(rows)

    def _recent_of(self, device: str) -> Iterator[Row]:
        row = self._latest.get(device)
        while row and row[0] in self._earlier:
            yield row
            row = self._earlier[row[0]]

    def expire(self, now: float) -> None:
        recent, oldest = self._recent, now - self._recent_seconds
        while recent and (recent[0][5] < oldest or self._recent_bytes > MOST_RECENT_BYTES):
            row = recent.popleft()
            self._recent_bytes -= len(row[6]) + ROW_OVERHEAD
            del self._earlier[row[0]]
            if self._latest[row[3]] is row:
                del self._latest[row[3]]

    def recent(self, query: Query) -> Found:
        """The running store, newest first."""
        candidates = self._recent_of(query.device) if query.device else reversed(self._recent)
        rows = (row for row in candidates if query.services.get(row[2]) == row[1])
        return Found([row[6] for row in islice(rows, _fitting_limit(query))])

    async def history(self, query: Query) -> Found:
        """Newest first, by the readings' own time."""
        return await self._on(self._reader, self.select, query)

    def select(self, query: Query) -> Found:
        limit, (time, seq) = _fitting_limit(query), _position(query)
        index, column = ("by_device", "AND device = :device") if query.device else ("by_service", "")
        sql = (
            f"SELECT time, seq, body FROM readings INDEXED BY {index} WHERE service = :service AND tenant = :tenant "
            f"{column} AND time >= :since AND time <= :time AND (time < :time OR seq < :seq) "
            "ORDER BY time DESC, seq DESC LIMIT :limit"
        )
        common = {"device": query.device, "since": query.since, "time": time, "seq": seq, "limit": limit + 1}
        rows: list[tuple[float, int, bytes]] = []
        for service, tenant in query.services.items():
            rows += _some(self._reading.execute(sql, common | {"service": service, "tenant": tenant}))
            rows = sorted(rows, reverse=True)[: limit + 1]
        page, size = [], 0
        for row in rows[:limit]:
            if size > MOST_REPLY_BYTES:
                break
            page.append(row[2])
            size += len(row[2])
        last = rows[len(page) - 1] if len(page) < len(rows) else None
        return Found(page, f"{last[0]!r}_{last[1]}".replace("+", "") if last else None)

    async def after(self, seq: int, tenant: str, limit: int) -> tuple[int, list[tuple[str, str, bytes]]]:
        """A tenant's service, device and body among the next `limit` readings, and how far that went."""
        end = min(seq + limit, self.last_seq)
        sql = "SELECT service, device, body FROM readings WHERE seq > ? AND seq <= ? AND tenant = ? ORDER BY seq"
        return end, await self._on(self._reader, lambda: self._reading.execute(sql, (seq, end, tenant)).fetchall())

    async def prune(self, received_before: float) -> None:
        """The newest reading stays, so that its number is never given again."""
        sql = (
            "DELETE FROM readings WHERE received < ? AND seq < ? "
            f"AND seq IN (SELECT seq FROM readings ORDER BY seq LIMIT {PRUNED_AT_ONCE})"
        )
        while await self._on(self._writer, self._change, sql, (received_before, self.last_seq)):
            pass

    async def note(self, key: str) -> Any:
        sql = "SELECT max(value) FROM notes WHERE key = ?"
        return await self._on(self._reader, lambda: self._reading.execute(sql, (key,)).fetchone()[0])

    async def keep_note(self, key: str, value: int | bytes) -> None:
        await self._on(self._writer, self._change, "REPLACE INTO notes VALUES (?, ?)", (key, value))

    def _change(self, sql: str, arguments: Sequence[object]) -> int:
        with self._writing as database:
            return database.execute(sql, arguments).rowcount

    def _on(self, thread: ThreadPoolExecutor, work: Callable[..., T], *arguments: Any) -> "asyncio.Future[T]":
        return asyncio.get_running_loop().run_in_executor(thread, work, *arguments)


def _some(cursor: sqlite3.Cursor) -> list[Any]:
    """Rows until they are more than one reply can hold."""
    rows, size = [], 0
    while size <= MOST_REPLY_BYTES + (1 << 20) and (some := cursor.fetchmany(64)):
        rows += some
        size += sum([len(row[2]) for row in some])
    cursor.close()
    return rows


def _fitting_limit(query: Query) -> int:
    if not 1 <= query.limit <= MOST_ROWS:
        raise InputError(f"limit must be between 1 and {MOST_ROWS}")
    return query.limit


def _position(query: Query) -> tuple[float, int]:
    if math.isnan(query.since) or math.isnan(query.until):
        raise InputError("since and until are Unix seconds")
    if not query.before:
        return query.until, 0
    time, _, seq = query.before.partition("_")
    try:
        return min((float(time), int(seq) % 2**63), (query.until, 0))
    except ValueError:
        raise InputError("before must be the `next` of an earlier reply") from None
