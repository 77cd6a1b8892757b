"""Flows on their way from a collector to a detector, and their form on the wire."""

from typing import NamedTuple

import msgspec
import numpy as np
from msgspec import Struct

from netreeve.model.flows import COLUMNS, Flows

MOST_FLOWS = 4088  # at eight bytes a value they still fit NATS's default limit of 1 MiB
_WIDTHS = (0, 1, 2, 4, 8)
_LIMITS = np.array([1, 1 << 8, 1 << 16, 1 << 32], np.uint64)


class ExporterKey(NamedTuple):
    """An exporter, by a name that every collector gives it."""

    high: int
    low: int
    domain: int


class Batch(NamedTuple):
    collector: str
    exporters: dict[int, ExporterKey]  # by the value in the EXPORTER column
    flows: Flows


class Packed(Struct, array_like=True):
    """Each column as its least value, and the excess over that in as few bytes as it needs."""

    collector: str
    number: int  # counts a collector's batches for one partition, so that a repeat or a gap shows
    exporters: dict[int, ExporterKey]
    count: int
    bases: list[int]
    columns: list[memoryview]

    @classmethod
    def of(cls, batch: Batch) -> "Packed":
        flows = batch.flows
        bases = flows.min(axis=1)
        spans = flows.max(axis=1).view(np.uint64) - bases.view(np.uint64)
        widths = [_WIDTHS[index] for index in np.searchsorted(_LIMITS, spans, "right")]
        columns = [
            (column - base).astype(f"<u{width}").data if width else memoryview(b"")
            for column, base, width in zip(flows, bases, widths, strict=True)
        ]
        return cls(batch.collector, 0, batch.exporters, flows.shape[1], bases.tolist(), columns)

    def __post_init__(self) -> None:
        if not (0 < self.count <= MOST_FLOWS and len(self.bases) == len(self.columns) == COLUMNS):
            raise ValueError("not a batch of flows")
        if any(column.nbytes / self.count not in _WIDTHS for column in self.columns):
            raise ValueError("a column has the wrong size")
        if min(self.bases) < -(1 << 63) or max(self.bases) >= 1 << 63:
            raise ValueError("a value is out of range")

    def unpacked(self) -> Batch:
        flows = np.empty((COLUMNS, self.count), np.int64)
        for row, base, column in zip(flows, self.bases, self.columns, strict=True):
            if width := column.nbytes // self.count:
                np.add(np.frombuffer(column, "<i8" if width == 8 else f"<u{width}"), np.int64(base), out=row)
            else:
                row[:] = base
        return Batch(self.collector, self.exporters, flows)


encode, decode = msgspec.msgpack.encode, msgspec.msgpack.Decoder(Packed).decode
