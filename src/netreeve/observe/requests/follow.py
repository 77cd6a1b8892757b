"""A log that is still being written, followed through renaming and truncation."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from netreeve.model.flows import SECOND
from netreeve.model.requests import TIME, Requests, new_requests
from netreeve.model.verdicts import Tally
from netreeve.observe.requests.parser import PIECE, Dialect, Parser

BACKLOG, MOST_AT_ONCE, FINGERPRINT = 8 * PIECE, 16 * PIECE, 256
LINGER, CLOCK_SLACK = 60.0, 120 * SECOND


@dataclass
class _Open:
    stream: BinaryIO
    parser: Parser
    last_read: float
    tail: bytes = b""  # what lies just before the position, unless the file was truncated

    def read(self, now: float) -> Requests:
        position = self.stream.tell()
        if os.pread(self.stream.fileno(), len(self.tail), position - len(self.tail)) != self.tail:
            self.stream.seek(0)
            self.tail = b""
            self.parser.finish()
        if not (piece := self.stream.read(MOST_AT_ONCE)):
            return new_requests(0)
        self.tail, self.last_read = (self.tail + piece[-FINGERPRINT:])[-FINGERPRINT:], now
        return np.concatenate([self.parser.feed(piece[at : at + PIECE]) for at in range(0, len(piece), PIECE)])


class Follower:
    """It starts some megabytes before the end, so that the site's normal and open verdicts are known at once."""

    def __init__(self, path: Path, dialect: Dialect) -> None:
        self.path, self._dialect, self.tally = path, dialect, Tally(str(path))
        self.problem: str | None = None
        self._files: list[_Open] = []  # a server writes to a renamed file until it is told to reopen
        self._started = False

    def poll(self, now: float) -> Requests:
        before, started, self._started = (self.tally.requests, self.tally.unparsed), self._started, True
        try:
            self._reopen(now, backlog=not started)
            self.problem = self.problem if self.tally.unparsed else None
        except OSError as error:
            self.problem = f"cannot read {self.path}: {error.strerror}"
        rows = np.concatenate([new_requests(0), *(file.read(now) for file in self._files)])
        for file in [file for file in self._files[:-1] if now - file.last_read > LINGER]:
            file.stream.close()
            self._files.remove(file)
        if self.tally.unparsed - before[1] > len(rows) + 10 or self.tally.mostly_unparsed:
            self.problem = self.tally.complaint()
        elif len(rows):
            self.problem = None
        skew = round(now * SECOND) - int(rows[-1, TIME]) if len(rows) else 0
        if skew < -CLOCK_SLACK or (started and skew > CLOCK_SLACK):  # a backlog may really be old
            rows[:, TIME] += skew  # a wrong clock or zone must not make verdicts expire at once, or never
        return rows

    def _reopen(self, now: float, backlog: bool) -> None:
        found = self.path.stat()
        if self._files and os.path.samestat(found, os.fstat(self._files[-1].stream.fileno())):
            return
        if not self.path.is_file():
            raise OSError(0, "not a regular file")
        stream, parser = self.path.open("rb"), Parser(str(self.path), self._dialect)
        parser.tally = self.tally
        if backlog and found.st_size > BACKLOG:
            stream.seek(-BACKLOG, os.SEEK_END)
            stream.readline(PIECE)
        for file in self._files[-1:]:
            file.last_read = now
        self._files.append(_Open(stream, parser, now))

    def close(self) -> None:
        while self._files:
            self._files.pop().stream.close()
