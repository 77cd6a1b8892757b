"""The journal: what changed, why, who approved it, and whether it worked."""

import sqlite3
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from netreeve.model.changes import change_from
from netreeve.model.errors import InputError
from netreeve.model.incident import Incident, Surge
from netreeve.model.proposal import Entry
from netreeve.store.files import check_format, replacing

FILE, FORMAT = "journal.sqlite", 1
SCHEMA = f"""
BEGIN;
CREATE TABLE entries (id TEXT PRIMARY KEY, incident TEXT, proposed_at REAL, ended_at REAL, body BLOB);
CREATE INDEX open_entries ON entries (id) WHERE ended_at IS NULL;
CREATE INDEX entries_by_end ON entries (ended_at) WHERE ended_at IS NOT NULL;
CREATE INDEX entries_by_incident ON entries (incident);
CREATE TABLE steps (number INTEGER PRIMARY KEY, entry TEXT, at REAL, what TEXT);
CREATE INDEX steps_by_entry ON steps (entry);
CREATE TABLE incidents (id TEXT PRIMARY KEY, detected_at REAL, ended_at REAL, body BLOB);
CREATE INDEX incidents_by_time ON incidents (detected_at);
CREATE INDEX open_incidents ON incidents (detected_at) WHERE ended_at IS NULL;
CREATE TABLE surges (
    detected_at REAL, target TEXT, direction TEXT, body BLOB, PRIMARY KEY (detected_at, target, direction)
);
CREATE TABLE notes (owner TEXT, key TEXT, value BLOB, PRIMARY KEY (owner, key));
PRAGMA user_version = {FORMAT};
COMMIT;
"""
STATEMENTS = {
    "entry": "INSERT INTO entries VALUES (?, ?, ?, ?, ?) "
    "ON CONFLICT DO UPDATE SET ended_at = excluded.ended_at, body = excluded.body",
    "step": "INSERT INTO steps (entry, at, what) VALUES (?, ?, ?)",
    "incident": "REPLACE INTO incidents VALUES (?, ?, ?, ?)",
    "surge": "REPLACE INTO surges VALUES (?, ?, ?, ?)",
    "note": "REPLACE INTO notes VALUES (?, ?, ?)",
    "erase": "DELETE FROM notes WHERE owner = ? AND key = ?",
}
CLUSTER = "cluster"  # a note that names the cluster whose journal this is a copy of
Write = tuple[Literal["entry", "step", "incident", "surge", "note", "erase"], tuple[Any, ...]]
_encode = msgspec.json.encode


class Line(Struct):
    at: float
    what: str


class Story(Struct):
    entry: Entry
    text: str
    lines: list[Line]


class Notes:
    """Small durable values of one owner. It serves as an actuator's ledger."""

    def __init__(self, database: sqlite3.Connection, write: Callable[[list[Write]], None], owner: str) -> None:
        self._database, self._write, self._owner = database, write, owner

    def read(self) -> dict[str, bytes]:
        return dict(self._database.execute("SELECT key, value FROM notes WHERE owner = ?", (self._owner,)))

    def write(self, key: str, inverse: bytes) -> None:
        self._write([("note", (self._owner, key, inverse))])

    def erase(self, key: str) -> None:
        self._write([("erase", (self._owner, key))])


class Journal:
    def __init__(self, folder: Path) -> None:
        path = folder / FILE
        self.on_write: Callable[[list[Write]], None] | None = None
        try:
            self._database = sqlite3.connect(path, timeout=1)
            (found,) = self._database.execute("PRAGMA user_version").fetchone()
            check_format(path, found, FORMAT)
            self._database.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;" + SCHEMA * (found == 0)
            )
        except sqlite3.Error as error:
            raise InputError(f"cannot open {path}: {error}") from None

    def close(self) -> None:
        self._database.close()

    def notes(self, owner: str) -> Notes:
        return Notes(self._database, self.write, owner)

    def record(
        self, steps: Iterable[tuple[Entry, str, float]], findings: Iterable[Incident | Surge], issued: Mapping[str, int]
    ) -> None:
        """All or nothing. Raises sqlite3.Error if the disk will not have it."""
        writes: list[Write] = []
        for entry, what, at in steps:
            writes.append(
                ("entry", (entry.id, entry.proposal.incident, entry.proposed_at, entry.ended_at, _encode(entry)))
            )
            if what:
                writes.append(("step", (entry.id, at, what)))
        for found in findings:
            if isinstance(found, Incident):
                writes.append(("incident", (found.id, found.detected_at, found.ended_at, _encode(found))))
            else:
                writes.append(("surge", (found.detected_at, found.target, found.direction, _encode(found))))
        self.write([*writes, ("note", ("journal", "issued", _encode(issued)))])

    def write(self, writes: list[Write]) -> None:
        with self._database as database:
            for name, values in writes:
                database.execute(STATEMENTS[name], values)
        if self.on_write:
            self.on_write(writes)

    def contents(self) -> bytes:
        return self._database.serialize()

    def is_empty(self) -> bool:
        return not self.stories(1) and not self.incidents(1)

    def issued(self) -> dict[str, int]:
        """The last number given to each kind of id."""
        return msgspec.json.decode(self.notes("journal").read().get("issued", b"{}"), type=dict[str, int])

    def open_entries(self) -> list[Entry]:
        return self._entries("WHERE ended_at IS NULL ORDER BY rowid")

    def ended_since(self, moment: float) -> list[Entry]:
        return self._entries("WHERE ended_at > ? ORDER BY ended_at", moment)

    def entries_of(self, incident: str) -> list[Entry]:
        return self._entries("WHERE incident = ? ORDER BY rowid", incident)

    def stories(self, most: int, entry_id: str | None = None, skip: int = 0) -> list[Story]:
        """Newest first."""
        where = ("WHERE id = ?", entry_id) if entry_id else ("ORDER BY rowid DESC LIMIT ? OFFSET ?", most, skip)
        query = "SELECT at, what FROM steps WHERE entry = ? ORDER BY number"
        return [
            Story(e, str(e.proposal.change), [Line(*row) for row in self._database.execute(query, (e.id,))])
            for e in self._entries(*where)
        ]

    def _entries(self, clause: str, *values: Any) -> list[Entry]:
        return [_entry(body) for (body,) in self._database.execute(f"SELECT body FROM entries {clause}", values)]

    def incidents(
        self, most: int, skip: int = 0, only_open: bool = False, identifier: str | None = None
    ) -> list[Incident]:
        where = "WHERE id = :id" if identifier else "WHERE ended_at IS NULL" * only_open
        query = f"SELECT body FROM incidents {where} ORDER BY detected_at DESC LIMIT :most OFFSET :skip"
        rows = self._database.execute(query, {"id": identifier, "most": most, "skip": skip})
        return [msgspec.json.decode(body, type=Incident) for (body,) in rows]

    def surges(self, most: int) -> list[Surge]:
        rows = self._database.execute("SELECT body FROM surges ORDER BY detected_at DESC LIMIT ?", (most,))
        return [msgspec.json.decode(body, type=Surge) for (body,) in rows]


def replace_journal(folder: Path, contents: bytes, keep: bool) -> Path | None:
    """The journal must be closed. Returns where the old one went, if it is kept."""
    kept = (folder / FILE).rename(folder / f"{FILE}.before-{time.time():.0f}") if keep else None
    for suffix in ("-wal", "-shm"):
        (folder / f"{FILE}{suffix}").unlink(missing_ok=True)
    with replacing(folder / FILE) as out:
        out.write(contents)
    return kept


def read_stories(folder: Path, most: int, entry_id: str | None) -> Any:
    """For when the daemon is down: the same plain data as the API gives."""
    if not (folder / FILE).exists():
        raise InputError(f"there is no journal in {folder}; see --state")
    with closing(Journal(folder)) as journal:
        stories = journal.stories(most, entry_id)
    if entry_id and not stories:
        raise InputError(f"there is no change {entry_id!r}")
    return msgspec.json.decode(_encode(stories))


def _entry(body: bytes) -> Entry:
    fields = msgspec.json.decode(body)
    change = change_from(fields["proposal"]["change"])
    fields["proposal"]["change"] = {}
    entry = msgspec.convert(fields, Entry)
    entry.proposal = msgspec.structs.replace(entry.proposal, change=change)
    return entry
