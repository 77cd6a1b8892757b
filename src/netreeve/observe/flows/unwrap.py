"""Take export datagrams out of captured frames."""

from collections.abc import Iterator

import numpy as np

from netreeve.model.kernel import Array, inlined, kernel
from netreeve.model.protocols import UDP
from netreeve.observe.flows import wire as w
from netreeve.observe.flows.headers import addresses, find_ip, find_transport
from netreeve.observe.flows.wire import u16, u32

MAX_REASSEMBLIES = 256
SNIFFED_FRAMES, EXPORT_SHARE = 256, 0.2


@kernel
def _unwrap(data: Array, frames: Array, position: int, table: Array) -> tuple[int, int, int, int, int]:
    """List UDP payloads up to the next IP fragment. Return its frame, the rows listed, and its start, end and word."""
    rows = 0
    for i in range(position, len(frames)):
        end = frames[i, w.AT] + frames[i, w.SIZE]
        ip = find_ip(data, frames[i, w.AT], end, frames[i, w.LINK])
        at, proto, length, fragment = find_transport(data, ip, end)
        if length == 0 or proto != UDP or at > end:
            continue
        end = min(end, ip + length)
        table[rows, w.SENDER_HIGH], table[rows, w.SENDER_LOW], _, _ = addresses(data, ip)
        table[rows, w.TIME], table[rows, w.LINK] = frames[i, w.TIME], w.EXPORT
        if fragment & 0xFFFF:
            return i, rows, at, end, fragment
        if at + 8 <= end:
            table[rows, w.AT], table[rows, w.SIZE] = at + 8, end - at - 8
            rows += 1
    return len(frames), rows, 0, 0, 0


@inlined
def _is_export(data: Array, at: int, size: int) -> bool:
    if size < 24:
        return False
    version, second = u16(data, at), u16(data, at + 2)
    if version == 5:
        return 1 <= second <= 1364 and size <= 24 + 48 * second + 3
    if version == 9:
        return (u16(data, at + 20) <= 1 or u16(data, at + 20) >= 256) and u16(data, at + 22) >= 4 and second <= size
    if version == 10:
        return (2 <= u16(data, at + 16) <= 3 or u16(data, at + 16) >= 256) and u16(data, at + 18) <= second - 16
    return u32(data, at) == 5 and 1 <= u32(data, at + 4) <= 2


@kernel
def _count_exports(data: Array, table: Array) -> int:
    count = 0
    for i in range(len(table)):
        count += _is_export(data, table[i, w.AT], table[i, w.SIZE])
    return count


def holds_exports(frames: w.Datagrams) -> bool:
    """Whether a capture that starts with these frames was taken at a collector, and not at a mirror port."""
    first = w.Datagrams(frames.data, frames.table[:SNIFFED_FRAMES])
    return sum(_count_exports(*found) for found in Unwrapper().unwrap(first)) >= EXPORT_SHARE * len(first.table)


class Unwrapper:
    """Reassembles datagrams that were larger than the path's MTU, as the collector's kernel would have."""

    def __init__(self) -> None:
        self._pieces: dict[tuple[int, int, int], dict[int, tuple[bytes, bool]]] = {}

    def unwrap(self, frames: w.Datagrams) -> Iterator[w.Datagrams]:
        table, position = np.empty_like(frames.table), 0
        while position < len(frames.table):
            position, rows, at, end, word = _unwrap(frames.data, frames.table, position, table)
            if rows:
                yield w.Datagrams(frames.data, table[:rows])
            if word:
                _, _, time, high, low, _ = table[rows].tolist()
                if payload := self._reassemble((high, low, word >> 16), word, frames.data[at:end].tobytes()):
                    yield w.one_datagram(payload[8:], time, (high, low))
                position += 1

    def _reassemble(self, key: tuple[int, int, int], word: int, piece: bytes) -> bytes | None:
        pieces = self._pieces.setdefault(key, {})
        if piece and len(pieces) < 64:
            pieces[word & 0xFFF8] = piece, bool(word & 1)
        whole = b""
        while len(whole) in pieces:
            piece, more = pieces[len(whole)]
            whole += piece
            if not more:
                del self._pieces[key]
                return whole[:65535]
        if len(self._pieces) > MAX_REASSEMBLIES:
            del self._pieces[next(iter(self._pieces))]
        return None
