"""Rings of flow samples. A busy meter's flows are thinned, and those that stay are weighted up to match."""

import numpy as np

from netreeve.model.coverage import masked
from netreeve.model.kernel import Array, inlined, int64, kernel, mix, uint64
from netreeve.model.memory import aligned_zeros, claim

Samples = Array

# "Near" is the protected end of a flow and "far" the other. A row is one cache line.
SAMPLE = np.dtype(
    [
        *((name, np.int64) for name in ("near_high", "near_low", "far_high", "far_low", "tick")),
        ("packets", np.float32),  # all that the row stands for, after sampling and thinning
        ("length", np.float32),  # the mean IP length
        ("duration", np.float32),
        ("seen", np.uint16),  # the packets that the exporter really saw
        ("sport", np.uint16),
        ("dport", np.uint16),
        ("proto", np.uint8),
        ("flags", np.uint8),
        ("icmp_type", np.uint8),
        ("kind", np.uint8),  # direction << 4 | class
        ("dropped", np.bool_),  # the exporter says that it did not forward them
    ],
    align=True,
)
CAPACITY = 1 << 19
GUESSED_LENGTH = 500 + 2**-10  # of a flow that lacks a packet or byte count; no real mean is quite this
CONTINUES = 9  # ticks for each second that a flow lasted: a little short, so that it never overlaps its next record


@inlined
def chance(a: int, b: int) -> float:
    """A number from 0 to 1 that looks random, but is the same on every run."""
    return (mix(a, b) & 0xFFFFFF) * (1 / 0x1000000)


@inlined
def _first_from(rows: Array, oldest: int, written: int, tick: int) -> int:
    while oldest < written:
        middle = (oldest + written) >> 1
        if rows[middle & (len(rows) - 1)].tick < tick:
            oldest = middle + 1
        else:
            written = middle
    return oldest


@kernel
def _find(
    rows: Array, written: int, high: int, low: int, length: int, first: int, last: int, lasting: int, found: Array
) -> int:
    oldest, count = max(written - len(rows) + 1, 0), 0
    for position in range(_first_from(rows, oldest, written, first), _first_from(rows, oldest, written, last + 1)):
        index = position & (len(rows) - 1)
        row = rows[uint64(index)]
        if masked(row.near_high, row.near_low, length) == (high, low) and row.packets > 0:
            if row.tick >= lasting or row.duration * CONTINUES > last - row.tick:
                found[count] = index
                count += 1
    return count


@kernel
def _weigh(rows: Array, found: Array, totals: Array) -> None:
    for index in found:
        totals[rows[index].kind] += int64(rows[index].packets)


@kernel
def _thin(rows: Array, found: Array, thresholds: Array) -> int:
    count = 0
    for index in found:
        row = rows[index]
        luck = chance(row.far_low ^ row.near_low, row.tick << 32 ^ int64(row.sport) << 16 ^ int64(row.dport))
        if row.packets >= luck * thresholds[row.kind]:
            found[count] = index
            count += 1
    return count


class Ring:
    """Its capacity is a power of two. The next free row is scratch space, so it holds one row less."""

    def __init__(self, capacity: int = CAPACITY) -> None:
        self.rows = aligned_zeros(capacity, SAMPLE)
        self.written = np.zeros(1, np.int64)
        self._found = np.zeros(capacity, np.int32)

    def claim_memory(self) -> None:
        claim(self.rows, self._found)

    def oldest_tick(self) -> int:
        """The tick before which rows were overwritten; 0 if none were."""
        written = int(self.written[0])
        return int(self.rows["tick"][(written + 1) % len(self.rows)]) if written >= len(self.rows) else 0

    def find(self, around: tuple[int, int, int], first: int, last: int, lasting: int = 0) -> Array:
        """Indexes of a prefix's rows from tick `first` to `last`; before `lasting`, only of flows that still go on."""
        return self._found[: _find(self.rows, int(self.written[0]), *around, first, last, lasting, self._found)]

    def in_order(self) -> Samples:
        written = int(self.written[0])
        at = written % len(self.rows)
        return join([self.rows[at + 1 : written + 1 if written >= len(self.rows) else 0], self.rows[:at]])

    def restore(self, rows: Samples) -> None:
        rows = rows[1 - len(self.rows) :]
        self.rows[: len(rows)], self.written[0] = rows, len(rows)


def gather(found: list[tuple[Ring, Array]], most: int) -> Samples:
    """The rows, thinned to about `most` of each kind. The result does not depend on how they were sharded."""
    thresholds = np.zeros(32)
    if sum(len(indexes) for _, indexes in found) > most:
        totals = np.zeros(32, np.int64)
        for ring, indexes in found:
            _weigh(ring.rows, indexes, totals)
        thresholds = totals / most
        found = [(ring, indexes[: _thin(ring.rows, indexes, thresholds)]) for ring, indexes in found]
    rows = join([ring.rows.take(indexes) for ring, indexes in found])
    rows["packets"] = np.maximum(rows["packets"], thresholds[rows["kind"]])
    return rows.take(np.lexsort((rows["near_low"], rows["near_high"])))


def superseded(rows: Samples, before: int) -> Array:
    """Which rows from before a tick belong to a flow that has been reported again since."""
    ports = rows["sport"].astype(np.int64) << 24 | rows["dport"].astype(np.int64) << 8 | rows["kind"] >> 4
    _, flow = np.unique(
        (rows["near_low"] * 1_000_003 + (rows["far_low"] ^ rows["far_high"])) * 0x100000001B3 + ports,
        return_inverse=True,
    )
    latest = np.zeros(len(rows), np.int64)
    np.maximum.at(latest, flow, rows["tick"])
    stale: Array = (rows["tick"] < before) & (rows["tick"] + 10 < latest[flow])
    return stale


def join(parts: list[Array]) -> Array:
    """Concatenate structured arrays as plain bytes, which is many times faster."""
    dtype = parts[0].dtype
    return (
        parts[0] if len(parts) == 1 else np.concatenate([part.view(f"V{dtype.itemsize}") for part in parts]).view(dtype)
    )
