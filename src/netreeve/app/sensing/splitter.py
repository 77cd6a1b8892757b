"""A collector's sink: it sorts flows by the partition of their protected ends."""

from collections.abc import Callable

import numpy as np

from netreeve.app.sensing.batches import MOST_FLOWS, Batch, ExporterKey
from netreeve.app.sensing.partitions import Partitions
from netreeve.model import flows as f
from netreeve.model.coverage import owner
from netreeve.model.kernel import Array, kernel, uint64

TAP_LANE = -1  # a sample of all flows, protected or not, for the engines beside flood detection
TAPPED_PER_SECOND = 20_000


@kernel
def _split(
    flows: f.Flows, first: int, count: int, ranges: Array, by_owner: Array, moves: Array, lanes: Array, filled: Array
) -> None:
    """A flow between two partitions goes to both."""
    listed, width = 0, lanes.shape[2]
    for row in range(first, first + count):
        to = by_owner[owner(ranges, flows[f.DST_HIGH, row], flows[f.DST_LOW, row])]
        back = by_owner[owner(ranges, flows[f.SRC_HIGH, row], flows[f.SRC_LOW, row])]
        for lane in (to, back if back != to else -1):
            if lane >= 0:
                moves[0, listed], moves[1, listed] = row, lane * f.COLUMNS * width + filled[lane]
                filled[lane] += 1
                listed += 1
    for column in range(f.COLUMNS):
        source, target = flows[column], lanes.reshape(-1)[column * width :]
        for move in range(listed):
            target[uint64(moves[1, move])] = source[uint64(moves[0, move])]


class Splitter:
    def __init__(
        self, name: str, partitions: Partitions, key_of: Callable[[int], ExporterKey],
        send: Callable[[int, Batch], None], tapped: Callable[[], bool],
    ) -> None:  # fmt: skip
        """`send` takes a lane and its batch, which is valid only during the call."""
        self._name, self.partitions, self._key_of, self._send, self._tapped = name, partitions, key_of, send, tapped
        self._lanes = np.zeros((partitions.count, f.COLUMNS, MOST_FLOWS), np.int64)
        self._filled, self._moves = np.zeros(partitions.count, np.int64), np.zeros((2, 2 * f.BATCH), np.int64)
        self._random, self._sample = np.random.default_rng(), list[f.Flows]()
        self._second = self._seen = self._seen_before = 0
        self.step(f.new_flows(2), 1)  # compiles here, before the thread starts
        self._sample.clear()

    def step(self, flows: f.Flows, count: int) -> None:
        ranges, by_owner = self.partitions.coverage.ranges, self.partitions.by_owner
        for first in range(0, count, f.BATCH):
            _split(flows, first, min(count - first, f.BATCH), ranges, by_owner, self._moves, self._lanes, self._filled)
            self._flush(MOST_FLOWS - f.BATCH)
        if self._tapped():
            self._seen += count
            rate = 1 + max(self._seen, self._seen_before) // TAPPED_PER_SECOND
            sample = flows[:, :count].compress(self._random.random(count, np.float32) * rate < 1, axis=1)
            if rate > 1:
                sample[f.SAMPLING] = np.maximum(sample[f.SAMPLING], 1) * rate
            self._sample.append(sample)

    def advance(self, now: int) -> None:
        self._flush(0)
        if self._sample:
            sample, self._sample = np.concatenate(self._sample, axis=1), []
            for first in range(0, sample.shape[1], MOST_FLOWS):
                self._emit(TAP_LANE, sample[:, first : first + MOST_FLOWS])
        if now // f.SECOND != self._second:
            self._second, self._seen, self._seen_before = now // f.SECOND, 0, self._seen

    def _flush(self, above: int) -> None:
        for lane in np.flatnonzero(self._filled > above).tolist():
            count, self._filled[lane] = self._filled[lane], 0
            self._emit(lane, self._lanes[lane, :, :count])

    def _emit(self, lane: int, flows: f.Flows) -> None:
        column = flows[f.EXPORTER]
        present = set(column[np.flatnonzero(column[1:] != column[:-1])].tolist()) | {int(column[-1])}
        self._send(lane, Batch(self._name, {index: self._key_of(index) for index in present}, flows))
