"""pcap and pcapng files, streamed as datagram tables."""

import struct
from collections.abc import Callable, Iterator
from typing import BinaryIO

import numpy as np

from netreeve.model.errors import InputError
from netreeve.model.flows import SECOND
from netreeve.model.kernel import Array, inlined, kernel
from netreeve.observe.flows import wire as w
from netreeve.observe.flows.headers import LINK_TYPES
from netreeve.observe.flows.wire import u8, u32

CHUNK, MAX_FRAME, MAX_BLOCK, MAX_INTERFACES, TABLE_ROWS = 1 << 20, 1 << 18, 1 << 24, 1024, 16384
LATEST = SECOND << 32  # the year 2106
# The first four bytes: whether the file is little-endian, and its time units in a second.
PCAP_MAGIC = {
    bytes.fromhex("d4c3b2a1"): (True, 10**6),
    bytes.fromhex("a1b2c3d4"): (False, 10**6),
    bytes.fromhex("4d3cb2a1"): (True, 10**9),
    bytes.fromhex("a1b23c4d"): (False, 10**9),
}
PCAPNG_MAGIC = bytes.fromhex("0a0d0d0a")
SECTION, INTERFACE, OLD_PACKET, SIMPLE_PACKET, ENHANCED_PACKET = 0x0A0D0D0A, 1, 2, 3, 6
MORE, OTHER_BLOCK, CORRUPT = range(3)

Warn = Callable[[str], None]


@inlined
def _word(data: Array, at: int, little: bool) -> int:
    if little:
        return u8(data, at) | u8(data, at + 1) << 8 | u8(data, at + 2) << 16 | u8(data, at + 3) << 24
    return u32(data, at)


@inlined
def _add_frame(table: Array, row: int, at: int, size: int, time: int, interface: int, link: int) -> None:
    table[row, w.AT], table[row, w.SIZE], table[row, w.TIME] = at, size, time
    table[row, w.SENDER_HIGH], table[row, w.SENDER_LOW], table[row, w.LINK] = 0, interface, link


@kernel
def _index_pcap(data: Array, at: int, little: bool, interfaces: Array, table: Array) -> tuple[int, int, int]:
    """List whole frames from `at` on. Return where it stopped, how many there are, and why."""
    rows = 0
    while at + 16 <= len(data) and rows < len(table):
        size = _word(data, at + 8, little)
        if size > MAX_FRAME:
            return at, rows, CORRUPT
        if at + 16 + size > len(data):
            break
        time = _word(data, at, little) * SECOND + _word(data, at + 4, little) * SECOND // interfaces[0, 1]
        _add_frame(table, rows, at + 16, size, time, 0, interfaces[0, 0])
        at, rows = at + 16 + size, rows + 1
    return at, rows, MORE


@kernel
def _index_pcapng(data: Array, at: int, little: bool, interfaces: Array, table: Array) -> tuple[int, int, int]:
    rows = 0
    while at + 12 <= len(data) and rows < len(table):
        kind, size = _word(data, at, little), _word(data, at + 4, little)
        if kind == SECTION:
            return at, rows, OTHER_BLOCK
        if size < 12 or size > MAX_BLOCK or size % 4:
            return at, rows, CORRUPT
        if at + size > len(data):
            break
        if kind == INTERFACE or kind == SIMPLE_PACKET:
            return at, rows, OTHER_BLOCK
        if kind == ENHANCED_PACKET or kind == OLD_PACKET:
            if size < 32:
                return at, rows, CORRUPT
            interface, captured = _word(data, at + 8, little), _word(data, at + 20, little)
            if kind == OLD_PACKET:
                interface = interface & 0xFFFF if little else interface >> 16
            if interface >= len(interfaces) or captured > size - 32:
                return at, rows, CORRUPT
            stamp, units = _word(data, at + 12, little) << 32 | _word(data, at + 16, little), interfaces[interface, 1]
            seconds = stamp // units + interfaces[interface, 2]
            if not 0 <= seconds < LATEST // SECOND:
                return at, rows, CORRUPT
            time = seconds * SECOND + stamp % units * SECOND // units
            _add_frame(table, rows, at + 28, captured, time, interface, interfaces[interface, 0])
            rows += 1
        at += size
    return at, rows, MORE


def _link_type(number: int) -> int:
    link = 101 if number in (12, 14) else number  # raw IP has had three numbers
    if link not in LINK_TYPES:
        raise InputError(f"link type {link} is not supported; capture on Ethernet, raw IP or Linux 'any'")
    return link


def _interface(block: bytes, order: str) -> tuple[int, int, int]:
    """The link type, time units in a second and time offset of a pcapng interface."""
    units, offset, at = 10**6, 0, 16
    while at + 8 <= len(block):
        code, size = struct.unpack_from(order + "HH", block, at)
        if code == 9 and size == 1:
            units = 2 ** (block[at + 4] & 127) if block[at + 4] & 128 else 10 ** block[at + 4]
        elif code == 14 and size == 8:
            (offset,) = struct.unpack_from(order + "q", block, at + 4)
        at += 4 + (size + 3) // 4 * 4
    if units > 10**12:
        raise struct.error
    return _link_type(struct.unpack_from(order + "H", block, 8)[0]), units, offset


def read_some(stream: BinaryIO, size: int) -> bytes:
    """Like `read`, but a compressed file that was cut short gives what it holds before it raises EOFError."""
    parts = [stream.read1(size)]  # type: ignore[attr-defined]
    while parts[-1] and (size := size - len(parts[-1])):
        try:
            parts.append(stream.read1(size))  # type: ignore[attr-defined]
        except EOFError:
            break
    return b"".join(parts)


def read_frames(stream: BinaryIO, warn: Warn) -> Iterator[w.Datagrams]:
    """Yield the frames of a capture. Each table is valid until the next."""
    buffer, at, passed = bytearray(read_some(stream, CHUNK)), 0, 0
    table = np.empty((TABLE_ROWS, w.TABLE_WIDTH), np.int64)
    little, index, interfaces = True, _index_pcapng, np.zeros((0, 3), np.int64)
    if len(buffer) < 24:
        raise InputError("the capture ends inside its file header")
    if bytes(buffer[:4]) in PCAP_MAGIC:
        little, units = PCAP_MAGIC[bytes(buffer[:4])]
        link = _link_type(int.from_bytes(buffer[20:24], "little" if little else "big") & 0xFFFF)
        at, index, interfaces = 24, _index_pcap, np.array([[link, units, 0]])
    while True:
        data = np.frombuffer(buffer, np.uint8)
        at, rows, why = index(data, at, little, interfaces, table)
        if rows:
            yield w.Datagrams(data, table[:rows])
        if why == OTHER_BLOCK:
            if buffer[at : at + 4] == PCAPNG_MAGIC:
                little, interfaces = buffer[at + 8] == 0x4D, interfaces[:0]
            order = "<" if little else ">"
            kind, size = struct.unpack_from(order + "II", buffer, at)
            if kind == SIMPLE_PACKET:
                raise InputError(f"byte {passed + at}: a packet without a timestamp (a pcapng simple packet block)")
            if len(interfaces) >= MAX_INTERFACES:
                raise InputError(f"byte {passed + at}: a capture may have {MAX_INTERFACES} interfaces")
            if not 12 <= size <= MAX_BLOCK:
                why = CORRUPT
            elif at + size <= len(buffer):
                try:
                    if kind == INTERFACE:
                        interfaces = np.vstack([interfaces, _interface(bytes(buffer[at : at + size]), order)])
                    at += size
                    continue
                except struct.error:
                    why = CORRUPT
        if why == CORRUPT:
            raise InputError(f"byte {passed + at}: the capture is corrupt (an impossible record header)")
        if rows == len(table):
            continue
        more = read_some(stream, CHUNK)
        if not more:
            if at < len(buffer):
                warn(f"cut short at byte {passed + len(buffer)}; the last packet is incomplete")
            return
        buffer, at, passed = buffer[at:] + more, 0, passed + at
