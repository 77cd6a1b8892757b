"""One log's bytes, in pieces of any size, become requests. What does not parse is counted."""

from codecs import BOM_UTF8
from collections.abc import Sequence
from datetime import UTC, datetime, tzinfo
from typing import NamedTuple

import numpy as np

from netreeve.model.flows import SECOND
from netreeve.model.prefixes import Prefix
from netreeve.model.requests import COUNT, MARKS, TIME, ZONELESS, Requests, new_requests, prefix_table
from netreeve.model.verdicts import Tally
from netreeve.observe.requests import json_lines
from netreeve.observe.requests.lines import JSON, MAX_LINE, NEWLINE, UNREAD, parse_fields, parse_lines

PIECE, SHOWN, QUARTER_HOUR = 1 << 20, 200, 900 * SECOND


class Dialect(NamedTuple):
    proxies: Sequence[Prefix] = ()
    capture: int = 0  # which of HAProxy's captured request headers is X-Forwarded-For, from 1
    zone: tzinfo | None = None  # of times that name none; None is this machine's


class Parser:
    def __init__(self, name: str, dialect: Dialect) -> None:
        self.tally, self._dialect, self._proxies = Tally(name), dialect, prefix_table(dialect.proxies)
        self._rest, self._lines, self._last_length = b"", 0, 0

    def feed(self, piece: bytes) -> Requests:
        """A last line without its newline waits for the next piece."""
        data = self._rest + piece if self._lines else (self._rest + piece).removeprefix(BOM_UTF8)
        data = json_lines.without_docker(data if b"\n" in data else data.replace(b"\r", b"\n"))
        text = np.frombuffer(data, np.uint8)
        ends = np.flatnonzero(text == NEWLINE)
        self._rest = data[data.rfind(b"\n") + 1 :][: 2 * MAX_LINE]
        rows = new_requests(len(ends))
        parse_lines(text, ends, self._last_length, self._proxies, self._dialect.capture, rows)
        starts = np.append(0, ends + 1)
        self._last_length = int(ends[-1] - starts[-2]) if len(ends) else self._last_length
        if len(objects := np.flatnonzero(rows[:, COUNT] == JSON)):
            spans = zip(rows[objects, TIME].tolist(), ends[objects].tolist(), strict=True)
            rows[objects] = self._parse_json([data[start:end] for start, end in spans])
        unread = np.flatnonzero(rows[:, COUNT] == UNREAD)
        if len(unread) and not self.tally.unparsed:
            first = int(unread[0])
            self.tally.first_unparsed_line = self._lines + first + 1
            self.tally.first_unparsed = data[starts[first] : ends[first]][:SHOWN].decode(errors="replace")
        rows = rows.compress(rows[:, COUNT] > 0, axis=0)
        self._lines += len(ends)
        self.tally.unparsed += len(unread)
        self.tally.requests += len(rows)
        self._place_in_zone(rows)
        return rows

    def finish(self) -> Requests:
        return self.feed(b"\n" if self._rest else b"")

    def _parse_json(self, lines: list[bytes]) -> Requests:
        text = np.frombuffer("".join(map(json_lines.fields, lines)).encode(errors="replace"), np.uint8)
        rows = new_requests(len(lines))
        parse_fields(text, np.flatnonzero(text == NEWLINE), self._proxies, rows)
        return rows

    def _place_in_zone(self, rows: Requests) -> None:
        if len(local := np.flatnonzero(rows[:, MARKS] & ZONELESS)):
            quarters, which = np.unique(rows[local, TIME] // QUARTER_HOUR * 900, return_inverse=True)
            real = [datetime.fromtimestamp(q, UTC).replace(tzinfo=self._dialect.zone).timestamp() for q in quarters]
            rows[local, TIME] += (np.array(real, np.int64) - quarters)[which] * SECOND
            rows[local, MARKS] &= ~ZONELESS
