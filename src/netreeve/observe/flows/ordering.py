"""Put flows in order of arrival without holding them all in memory."""

import tempfile
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import numpy as np

from netreeve.model.flows import ARRIVAL, COLUMNS, Flows

RUN_ROWS, PIECE_ROWS = 250_000, 2040


def _in_order(parts: list[Flows]) -> Flows:
    flows = np.concatenate(parts, axis=1)
    arrivals = flows[ARRIVAL]
    return flows if (arrivals[1:] >= arrivals[:-1]).all() else flows.take(np.argsort(arrivals, kind="stable"), axis=1)


def merge(streams: Iterable[tuple[int, Iterator[Flows]]]) -> Iterator[Flows]:
    """Merge ordered streams, given with their first times. A stream is not started before its time comes."""
    waiting = sorted(streams, key=lambda stream: stream[0])[::-1]
    heads: dict[Iterator[Flows], Flows] = {}

    def advance(stream: Iterator[Flows]) -> None:
        if (flows := next(stream, None)) is None:
            heads.pop(stream, None)
        else:
            heads[stream] = flows

    while waiting or heads:
        horizon = min((int(flows[ARRIVAL].max()) for flows in heads.values()), default=None)
        if waiting and (horizon is None or waiting[-1][0] < horizon):
            advance(waiting.pop()[1])
            continue
        parts = []
        for stream, flows in list(heads.items()):
            later = flows[ARRIVAL] > horizon
            count = int(later.argmax()) if later.any() else flows.shape[1]
            parts.append(flows[:, :count])
            if count == flows.shape[1]:
                advance(stream)
            else:
                heads[stream] = flows[:, count:]
        yield _in_order(parts)


def _read_run(spill: BinaryIO, at: int, rows: int) -> Iterator[Flows]:
    for first in range(0, rows, PIECE_ROWS):
        piece = np.empty((COLUMNS, min(PIECE_ROWS, rows - first)), np.int64)
        spill.seek(at + first * COLUMNS * 8)
        spill.readinto(piece.data)  # type: ignore[attr-defined]
        yield piece


def sort(batches: Iterable[Flows]) -> Iterator[Flows]:
    """Sort by arrival. More than RUN_ROWS flows go through sorted runs in a temporary file."""
    with tempfile.TemporaryFile() as spill:
        runs, parts, rows = [], list[Flows](), 0

        def write_run() -> None:
            flows = _in_order(parts)
            runs.append((int(flows[ARRIVAL, 0]), _read_run(spill, spill.tell(), flows.shape[1])))
            for first in range(0, flows.shape[1], PIECE_ROWS):
                spill.write(flows[:, first : first + PIECE_ROWS].tobytes())
            parts.clear()

        for flows in batches:
            parts.append(flows)
            rows += flows.shape[1]
            if rows >= RUN_ROWS:
                write_run()
                rows = 0
        if runs and rows:
            write_run()
        if runs:
            yield from merge(runs)
        elif rows:
            yield _in_order(parts)
