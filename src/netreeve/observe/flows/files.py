"""Any file of flows, told from its content."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import BinaryIO, Literal

import numpy as np

from netreeve.model import flows as f
from netreeve.model.errors import InputError
from netreeve.observe.flows import ordering
from netreeve.observe.flows import wire as w
from netreeve.observe.flows.capture import CHUNK, LATEST, PCAP_MAGIC, PCAPNG_MAGIC, Warn, read_frames, read_some
from netreeve.observe.flows.copies import Copies
from netreeve.observe.flows.decoder import HOLD_FOR, Decoder
from netreeve.observe.flows.exporters import ExporterSetting
from netreeve.observe.flows.unwrap import Unwrapper, holds_exports
from netreeve.observe.table_files import naming, unpacked

CaptureKind = Literal["auto", "exports", "packets"]
Batch = tuple[f.Flows, int]
NFCAPD_MAGIC = b"\x0c\xa5"


class FlowFiles:
    """Reads files through one decoder, so that a rotated capture finds the templates of the one before."""

    def __init__(
        self,
        exporters: Sequence[ExporterSetting] = (),
        capture_kind: CaptureKind = "auto",
        day_first: bool | None = None,
        progress: Callable[[Path, int], None] = lambda path, position: None,
        sampling_rate: int | None = None,
    ) -> None:
        self.decoder = Decoder(exporters, trust_all=True)
        self.warnings: list[str] = []
        self.guessed_packets = False  # a capture was taken for one of mirrored packets
        self._sampling_rate = sampling_rate
        self._capture_kind, self._day_first, self._progress = capture_kind, day_first, progress

    def as_written(self, path: Path) -> Iterator[Batch]:
        """A file's flows in its own order. Each buffer is valid until the next."""
        with self._open(path) as (stream, raw, warn):
            for batch in self._read(stream, warn):
                self._progress(path, raw.tell() if raw.seekable() else 0)
                if self._sampling_rate:
                    batch[0][f.SAMPLING] = self._sampling_rate
                yield batch

    def in_time_order(self, paths: Sequence[Path]) -> Iterator[Batch]:
        """The flows of all files, by a capture's timestamps or a table's flow ends."""
        starts = {path: self._capture_start(path) for path in paths}
        if len(starts) == 1 and starts[paths[0]] is not None:
            yield from self.as_written(paths[0])
            return
        streams = [(start, self._copies(path)) for path, start in starts.items() if start is not None]
        tables = (self._timed(path) for path, start in starts.items() if start is None)
        streams.append((-(1 << 62), ordering.sort(chain.from_iterable(tables))))
        for flows in ordering.merge(streams):
            yield np.ascontiguousarray(flows), flows.shape[1]

    def finish(self) -> None:
        """Count the data whose template never came, and warn of all that was skipped."""
        self.decoder.expire((1 << 62) + HOLD_FOR)
        skipped = {reason: count for reason, count in self.decoder.discarded().items() if reason != "not_ip"}
        if skipped:
            counts = ", ".join(f"{count} {why.replace('_', ' ')}" for why, count in skipped.items())
            hint = " (was the capture's snap length too small?)" * (skipped.get("cut_short", 0) > 1)
            self.warnings.append(f"skipped: {counts}{hint}")

    def _copies(self, path: Path) -> Iterator[f.Flows]:
        return (flows[:, :count].copy() for flows, count in self.as_written(path))

    def _timed(self, path: Path) -> Iterator[f.Flows]:
        for flows in self._copies(path):
            if flows[f.ARRIVAL].any():  # in an IPFIX file, a record with an impossible time takes its message's
                odd = np.flatnonzero((flows[f.END] <= 0) | (flows[f.END] >= LATEST))
                flows[f.START, odd] = flows[f.END, odd] = flows[f.ARRIVAL, odd]
            if not flows[f.END].all():
                raise InputError(f"{path}: the table has no start or end times, so rates cannot be measured")
            if (flows[f.MARKS] & (f.NO_PROTO | f.NO_ADDRESSES) == f.NO_PROTO).all():
                raise InputError(f"{path}: the table has no protocol column, so no rule could be made")
            guess = f"{path}: a packet or byte count is missing, so it was estimated at 500 bytes a packet"
            if (flows[f.MARKS] & (f.NO_PACKETS | f.NO_BYTES)).any() and guess not in self.warnings:
                self.warnings.append(guess)
            flows[f.ARRIVAL] = flows[f.END]
            yield flows

    def _capture_start(self, path: Path) -> int | None:
        if path.exists() and not path.is_file() and not path.is_dir():
            raise InputError(f"{path}: not a regular file; save the stream to a file first")
        with self._open(path, quiet=True) as (stream, _, warn):
            if not _is_capture(_peek(stream)):
                return None
            return next((int(frames.table[0, w.TIME]) for frames in read_frames(stream, warn)), 0)
        return 0  # a compressed capture cut before its first packet

    @contextmanager
    def _open(self, path: Path, quiet: bool = False) -> Iterator[tuple[BinaryIO, BinaryIO, Warn]]:
        def warn(text: str) -> None:
            if not quiet:
                self.warnings.append(f"{path}: {text}")

        with naming(path), path.open("rb") as raw:
            try:
                yield unpacked(raw), raw, warn
            except EOFError:
                warn("the compressed file is cut short")

    def _read(self, stream: BinaryIO, warn: Warn) -> Iterator[Batch]:
        magic = _peek(stream)
        if not magic:
            raise InputError("the file is empty")
        if magic[:2] == NFCAPD_MAGIC:
            raise InputError("this is an nfcapd file; convert it first with: nfdump -r FILE -o csv")
        if _is_capture(magic):
            yield from self._read_capture(stream, warn)
        elif magic[:2] == b"\x00\x0a":
            for messages in _ipfix_messages(stream, warn):
                yield from self.decoder.decode(messages)
        else:
            from netreeve.observe.flows.tables import read_table

            for flows in read_table(stream, self._day_first):
                yield flows, flows.shape[1]

    def _read_capture(self, stream: BinaryIO, warn: Warn) -> Iterator[Batch]:
        kind, unwrapper, copies = self._capture_kind, Unwrapper(), Copies()
        for captured in read_frames(stream, warn):
            if kind == "auto":
                kind = "exports" if holds_exports(captured) else "packets"
                self.guessed_packets |= kind == "packets"
            frames = copies.removed(captured, kind == "exports")
            for datagrams in unwrapper.unwrap(frames) if kind == "exports" else (frames,):
                yield from self.decoder.decode(datagrams)


def _peek(stream: BinaryIO) -> bytes:
    return bytes(stream.peek(4)[:4])  # type: ignore[attr-defined]


def _is_capture(magic: bytes) -> bool:
    return magic in PCAP_MAGIC or magic == PCAPNG_MAGIC


def _ipfix_messages(stream: BinaryIO, warn: Warn) -> Iterator[w.Datagrams]:
    """An IPFIX file (RFC 5655) is its messages, one after another."""
    buffer, passed = bytearray(), 0
    while more := read_some(stream, CHUNK):
        buffer, at, rows = buffer + more, 0, []
        while at + 16 <= len(buffer):
            size = int.from_bytes(buffer[at + 2 : at + 4])
            if buffer[at : at + 2] != b"\x00\x0a" or size < 16:
                raise InputError(f"byte {passed + at}: not an IPFIX message header")
            if at + size > len(buffer):
                break
            rows.append((at, size, int.from_bytes(buffer[at + 4 : at + 8]) * f.SECOND, 0, 0, w.EXPORT))
            at += size
        if rows:
            yield w.Datagrams(np.frombuffer(buffer, np.uint8), np.array(rows))
        buffer, passed = buffer[at:], passed + at
    if buffer:
        warn(f"cut short at byte {passed + len(buffer)}; the last message is incomplete")
