"""Data records of NetFlow v9 and IPFIX, decoded a column at a time by a template's plan."""

import numpy as np

from netreeve.model import flows as f
from netreeve.model.kernel import Array, Record, inlined, int64, kernel
from netreeve.model.prefixes import V4_MAPPED
from netreeve.model.protocols import ICMP, ICMP6, UDP
from netreeve.observe.flows.headers import ETHERNET, RAW, read_packet
from netreeve.observe.flows.wire import BAD_RECORD, signed32, u8, u16, u32, u64, unsigned

# A step of a plan is (operation, column, offset, width). Variable-length templates have a step for every field.
(
    SKIP, NUMBER, ADDRESS4, ADDRESS6, HIGH_BYTE, MARK_IF_SET, MARK_DROPPED, FRAME, IP_PACKET,
) = range(9)  # fmt: skip
VARIABLE = 65535
MAX_STEPS = 64

# How the values first read into START and END become Unix microseconds.
NO_TIME, UPTIME, SECONDS, MILLISECONDS, NTP, MICROSECONDS_AGO, DURATION_MS, DURATION_US = range(8)
NTP_EPOCH = 2_208_988_800

PLAN = np.dtype(
    [
        ("size", np.int32),  # of a record; the least, if some fields vary
        ("variable", np.bool_),
        ("options", np.bool_),
        ("by_sampler", np.bool_),  # SAMPLING first holds a sampler's id, not a rate
        ("guess_fragments", np.bool_),
        ("has_header", np.bool_),
        ("clock", np.int32),
        ("marks", np.int32),
        ("unfilled", np.int64),  # a bit per column that no step always writes
        ("count", np.int32),
        ("steps", np.int32, (MAX_STEPS, 4)),
    ],
    align=True,
)


@inlined
def settle_transport(flows: f.Flows, first: int, last: int, guess_fragments: bool) -> None:
    """Apply the conventions of flow exporters: ICMP types travel as ports, and later fragments have ports of 0."""
    protos, sports, dports = flows[f.PROTO, first:last], flows[f.SPORT, first:last], flows[f.DPORT, first:last]
    kinds, marks = flows[f.ICMP_TYPE, first:last], flows[f.MARKS, first:last]
    for i in range(last - first):  # without branches, which mixed traffic would mispredict
        proto, ports = protos[i], sports[i] | dports[i]
        kinds[i] |= (ports >> 8 & 255) * (((proto == ICMP) | (proto == ICMP6)) & (kinds[i] == 0))
        marks[i] |= f.FRAGMENT * (guess_fragments & (proto == UDP) & (ports == 0))


@inlined
def _read_column(
    data: Array, at: int, stride: int, operation: int, column: int, width: int, flows: f.Flows, first: int, count: int
) -> None:
    """Read one field of `count` records that lie `stride` bytes apart."""
    out = flows[column, first : first + count]
    if operation == NUMBER:
        if width == 4:
            for i in range(count):
                out[i] = u32(data, at + i * stride)
        elif width == 2:
            for i in range(count):
                out[i] = u16(data, at + i * stride)
        elif width == 1:
            for i in range(count):
                out[i] = u8(data, at + i * stride)
        elif width == 8:
            for i in range(count):
                out[i] = u64(data, at + i * stride)
        else:
            for i in range(count):
                out[i] = unsigned(data, at + i * stride, width)
    elif operation == ADDRESS4:
        for i in range(count):
            out[i] = V4_MAPPED | u32(data, at + i * stride)
    elif operation == ADDRESS6:
        # Some templates carry both families and leave one zero.
        for i in range(count):
            high, low = u64(data, at + i * stride), u64(data, at + i * stride + 8)
            if high != 0 or low != 0:
                flows[column - 1, first + i], out[i] = high, low
    elif operation == HIGH_BYTE:
        for i in range(count):
            out[i] |= u8(data, at + i * stride)
    elif operation == MARK_DROPPED:
        marks = flows[f.MARKS, first : first + count]
        for i in range(count if width else 0):
            marks[i] |= (u8(data, at + width - 1 + i * stride) >> 6 == 2) << column
    elif operation == MARK_IF_SET:
        marks = flows[f.MARKS, first : first + count]
        for byte in range(at, at + width):
            for i in range(count):
                marks[i] |= (u8(data, byte + i * stride) != 0) << column
    elif operation == FRAME or operation == IP_PACKET:
        for i in range(count):
            place = at + i * stride
            link = ETHERNET if operation == FRAME else RAW
            flows[f.OVERHEAD, first + i] = read_packet(data, place, place + width, link, flows, first + i)


@inlined
def _prepare(plan: Record, flows: f.Flows, first: int, count: int) -> None:
    for column in range(f.COLUMNS):
        if plan.unfilled >> column & 1:
            out = flows[column, first : first + count]
            value = plan.marks if column == f.MARKS else 0
            for i in range(count):
                out[i] = value


@inlined
def _read_variable(data: Array, at: int, end: int, plan: Record, flows: f.Flows, row: int) -> int:
    """Read one record, and return where it ends; -1 if it runs past the set."""
    _prepare(plan, flows, row, 1)
    for step in range(plan.count):
        operation, column, width = plan.steps[step, 0], plan.steps[step, 1], int64(plan.steps[step, 3])
        if width == VARIABLE:
            if at >= end or (u8(data, at) == 255 and at + 3 > end):
                return -1
            width = u8(data, at)
            at += 1
            if width == 255:
                width = u16(data, at)
                at += 2
        if at + width > end:
            return -1
        if operation != SKIP:
            _read_column(data, at, 0, int64(operation), int64(column), width, flows, row, 1)
        at += width
    return at


@inlined
def _ntp(value: int) -> int:
    return ((value >> 32 & 0xFFFFFFFF) - NTP_EPOCH) * f.SECOND + ((value & 0xFFFFFFFF) * f.SECOND >> 32)


@inlined
def _settle_times(clock: int, exported: int, uptime: int, starts: Array, ends: Array) -> None:
    """`uptime` is the exporter's at export, in milliseconds; negative if it never said when it started."""
    for i in range(len(starts)):
        start, end = starts[i], ends[i]
        if clock == MILLISECONDS:
            start, end = start * 1000, end * 1000
        elif clock == UPTIME:
            now = uptime if uptime >= 0 else end
            start, end = exported - 1000 * signed32(now - start), exported - 1000 * signed32(now - end)
        elif clock == SECONDS:
            start, end = start * f.SECOND, end * f.SECOND
        elif clock == NTP:
            start, end = _ntp(start), _ntp(end)
        elif clock == MICROSECONDS_AGO:
            start, end = exported - start, exported - end
        else:
            start, end = exported - start * (1000 if clock == DURATION_MS else 1), exported
        starts[i], ends[i] = start, end


@kernel
def read_records(
    data: Array,
    at: int,
    end: int,
    plan: Record,
    exported: int,
    uptime: int,
    flows: f.Flows,
    first: int,
    discards: Array,
) -> int:
    """Append the records of one data set from row `first` on, and return the next free row."""
    size = int64(plan.size)
    # Some exporters pad with zeros to more than a record's length.
    filled = end
    while filled > at and u8(data, filled - 1) == 0:
        filled -= 1
    count = 0
    if plan.variable:
        while at < filled and at + size <= end:
            at = _read_variable(data, at, end, plan, flows, first + count)
            if at < 0:
                discards[BAD_RECORD] += 1
                break
            count += 1
    else:
        count = min((end - at) // size, (filled - at + size - 1) // size)
        discards[BAD_RECORD] += filled - (at + count * size) > 3
        _prepare(plan, flows, first, count)
        for step in range(plan.count):
            operation, column = int64(plan.steps[step, 0]), int64(plan.steps[step, 1])
            offset, width = plan.steps[step, 2], int64(plan.steps[step, 3])
            _read_column(data, at + offset, size, operation, column, width, flows, first, count)
    last = first + count
    _settle_times(plan.clock, exported, uptime, flows[f.START, first:last], flows[f.END, first:last])
    if plan.has_header:
        for row in range(first, last):
            length, flows[f.OVERHEAD, row] = flows[f.OVERHEAD, row], 0
            if plan.marks & f.NO_BYTES:
                flows[f.PACKETS, row], flows[f.BYTES, row] = 1, length
    else:
        settle_transport(flows, first, last, plan.guess_fragments)
    return last
