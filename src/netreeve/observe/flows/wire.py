"""What the decoding kernels share: the datagram table, big-endian reads and the discard counters."""

from typing import NamedTuple

import numpy as np

from netreeve.model.flows import COLUMNS, Flows
from netreeve.model.kernel import Array, inlined, int64, uint64
from netreeve.model.memory import big_endian

# Columns of a datagram table. LINK is a pcap link type for a mirrored frame, or EXPORT.
AT, SIZE, TIME, SENDER_HIGH, SENDER_LOW, LINK = range(6)
TABLE_WIDTH = LINK + 1
WEIGHT = TABLE_WIDTH  # only in a live table: while load is shed, how many datagrams this one stands for; else 0
EXPORT = -1

DISCARDS = (
    "cut_short",
    "unknown_version",
    "bad_set_length",
    "bad_record",
    "bad_template",
    "no_template",
    "too_many_templates",
    "too_many_exporters",
    "refused_sender",
    "not_ip",
    "queue_full",
    "socket_full",
)
(
    CUT_SHORT,
    UNKNOWN_VERSION,
    BAD_SET_LENGTH,
    BAD_RECORD,
    BAD_TEMPLATE,
    NO_TEMPLATE,
    TOO_MANY_TEMPLATES,
    TOO_MANY_EXPORTERS,
    REFUSED_SENDER,
    NOT_IP,
    QUEUE_FULL,
    SOCKET_FULL,
) = range(len(DISCARDS))


class Datagrams(NamedTuple):
    data: Array  # uint8
    table: Array  # int64, a row per datagram


def one_datagram(payload: bytes, time: int, sender: tuple[int, int]) -> Datagrams:
    return Datagrams(np.frombuffer(bytearray(payload), np.uint8), np.array([[0, len(payload), time, *sender, EXPORT]]))


_load16, _load32, _load64 = map(big_endian, (16, 32, 64))


@inlined
def u8(data: Array, at: int) -> int:
    return int64(data[uint64(at)])


@inlined
def _checked(data: Array, at: int, width: int) -> int:
    """With bounds checks on, this checks both ends. Otherwise it compiles to nothing."""
    return at + 0 * (u8(data, at) + u8(data, at + width - 1))


@inlined
def u16(data: Array, at: int) -> int:
    return int64(_load16(data, _checked(data, at, 2)))


@inlined
def u32(data: Array, at: int) -> int:
    return int64(_load32(data, _checked(data, at, 4)))


@inlined
def u64(data: Array, at: int) -> int:
    return int64(_load64(data, _checked(data, at, 8)))


@inlined
def unsigned(data: Array, at: int, width: int) -> int:
    value = 0
    for i in range(width):
        value = value << 8 | u8(data, at + i)
    return value


@inlined
def signed32(value: int) -> int:
    """A difference of two 32-bit counters, right across their wrap."""
    return ((value + 0x80000000) & 0xFFFFFFFF) - 0x80000000


@inlined
def clear_row(flows: Flows, row: int) -> None:
    for column in range(COLUMNS):
        flows[column, uint64(row)] = 0
