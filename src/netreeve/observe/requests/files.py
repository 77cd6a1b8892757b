"""Finished logs, plain or gzipped, merged by time."""

import heapq
import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from itertools import islice
from pathlib import Path

import numpy as np

from netreeve.model.errors import InputError
from netreeve.model.flows import SECOND
from netreeve.model.requests import TIME, Requests, new_requests
from netreeve.observe.requests.parser import PIECE, Parser
from netreeve.observe.table_files import naming, unpacked

DISORDER, MOST_HELD, HOPELESS = 120 * SECOND, 200_000, 100_000


def read(path: Path, parser: Parser) -> Iterator[Requests]:
    """`-` is standard input."""
    with naming(path), nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as raw:
        stream = unpacked(raw)
        while (parser.tally.requests or parser.tally.unparsed < HOPELESS) and (piece := stream.read(PIECE)):
            yield parser.feed(piece)
    yield parser.finish()
    if parser.tally.mostly_unparsed:
        raise InputError(parser.tally.complaint())


def by_time(rows: Requests) -> Requests:
    times = rows[:, TIME]
    return rows if (times[:-1] <= times[1:]).all() else rows.take(np.argsort(times, kind="stable"), axis=0)


def merged(sources: Sequence[Iterator[Requests]]) -> Iterator[Requests]:
    """Always reads from the source that is furthest behind, so little is held however long the logs are."""
    reached, held = [(0, index) for index in range(len(sources))], [new_requests(0) for _ in sources]
    while reached:
        _, index = before = heapq.heappop(reached)
        # Read more at once when much is held, so that it is not sorted over and over.
        if pieces := list(islice(sources[index], 1 + len(held[index]) // 16_000)):
            rows = np.concatenate(pieces)
            held[index] = by_time(np.concatenate([held[index], rows]))
            # The median, so that one wild date does not count.
            heapq.heappush(reached, (int(np.median(rows[-99:, TIME])), index) if len(rows) else before)
        safe = reached[0][0] - DISORDER if reached else np.iinfo(np.int64).max
        cuts = [max(int(np.searchsorted(part[:, TIME], safe)), len(part) - MOST_HELD) for part in held]
        if any(cuts):
            yield by_time(np.concatenate([part[:cut] for part, cut in zip(held, cuts, strict=True)]))
            held = [part[cut:] if cut < len(part) else new_requests(0) for part, cut in zip(held, cuts, strict=True)]
