"""The fast path: a run of datagrams becomes flows, until one needs the decoder's attention."""

import numpy as np

from netreeve.model import flows as f
from netreeve.model.kernel import Array, Record, inlined, kernel, mix
from netreeve.observe.flows import wire as w
from netreeve.observe.flows.headers import read_packet
from netreeve.observe.flows.netflow5 import read_netflow5
from netreeve.observe.flows.records import read_records
from netreeve.observe.flows.sflow import SMALLEST_SAMPLE, read_sflow
from netreeve.observe.flows.wire import signed32, u16, u32

SFLOW, V5, V9, IPFIX = 0, 5, 9, 10  # the first two bytes of a datagram
DONE, FULL, NEW_EXPORTER, CONTROL = range(4)
BURST_GAP, BURST_LASTS, LONGEST_GATHERING = 2 * f.SECOND, f.SECOND // 2, 60 * f.SECOND
ALL_SETS, NO_SETS = -1, -2
BY_SAMPLER, BY_INTERFACE, BY_TEMPLATE, PLAN_OF = range(4)

EXPORTER = np.dtype(
    [
        (name, np.int64)
        for name in (
            "datagrams", "records", "missed", "next_sequence", "last_seen", "clock_error",
            "rate", "fixed_rate", "last_rate", "booted_ms", "burst_began", "burst_gathered",
            "saves_up",
        )
    ]
)  # fmt: skip


@inlined
def lookup(index: Array, key: int) -> int:
    """Search a table whose column 0 holds its size, then sorted keys over their values. -1 if absent."""
    low, high = 1, index[0, 0] + 1
    while low < high:
        middle = (low + high) >> 1
        if index[0, middle] < key:
            low = middle + 1
        else:
            high = middle
    return index[1, low] if low <= index[0, 0] and index[0, low] == key else -1


@inlined
def fact_key(exporter: int, kind: int, value: int) -> int:
    return exporter << 44 | kind << 40 | value & 0xFFFFFFFFFF


@inlined
def _header(data: Array, at: int, end: int) -> tuple[int, int, int]:
    """Return the version, the header's size (0 if the version is unknown) and the observation domain."""
    version = u16(data, at) if at + 8 <= end else V5
    size, domain = 0, 0
    if version == V5:
        size = 24
        domain = u16(data, at + 20) if at + size <= end else 0
    elif version == V9 or version == IPFIX:
        size = 20 if version == V9 else 16
        domain = u32(data, at + size - 4) if at + size <= end else 0
    elif u32(data, at) == 5 and 1 <= u32(data, at + 4) <= 2:
        size = 28 if u32(data, at + 4) == 1 else 40
        domain = u32(data, at + size - 20) ^ u32(data, at + size - 16) if at + size <= end else 0
    return version, size, domain


@kernel
def exporter_key(high: int, low: int, version: int, domain: int) -> int:
    return mix(mix(high, low), version << 32 | domain)


@inlined
def _note_datagram(exporter: Record, sequence: int, advance: int, time: int, exported: int) -> None:
    """`advance` is what this datagram adds to the sequence number; negative if that is not known."""
    gap = signed32(sequence - exporter.next_sequence) if exporter.next_sequence >= 0 else 0
    if -1000 < gap < 0:
        exporter.missed = max(0, exporter.missed - max(advance, 0))  # it was late, not lost
    else:
        exporter.missed += gap if 0 < gap < 1 << 24 else 0  # a leap is a restart
        exporter.next_sequence = (sequence + advance) & 0xFFFFFFFF if advance >= 0 else -1
    if exporter.datagrams and time - exporter.last_seen >= BURST_GAP:
        exporter.burst_began, exporter.burst_gathered = time, min(time - exporter.last_seen, LONGEST_GATHERING)
    exporter.datagrams += 1
    exporter.last_seen, exporter.clock_error = time, exported - time


@inlined
def _apply_rates(
    facts: Array, source: int, template: int, by_sampler: bool, flows: f.Flows, first: int, last: int
) -> None:
    """A record's rate is its own, or its sampler's, its interface's or its template's, in that order."""
    fallback = max(lookup(facts, fact_key(source, BY_TEMPLATE, template)), 0)
    by_interface = lookup(facts, fact_key(source, BY_INTERFACE, -1)) > 0
    if not (by_sampler or by_interface or fallback):
        return
    known, rate = -1, 0
    for row in range(first, last):
        if by_sampler:
            if flows[f.SAMPLING, row] != known:
                known = flows[f.SAMPLING, row]
                rate = max(lookup(facts, fact_key(source, BY_SAMPLER, known)), 0)
            flows[f.SAMPLING, row] = rate
        if flows[f.SAMPLING, row] == 0 and by_interface:
            flows[f.SAMPLING, row] = max(lookup(facts, fact_key(source, BY_INTERFACE, flows[f.INPUT, row])), 0)
        if flows[f.SAMPLING, row] == 0:
            flows[f.SAMPLING, row] = fallback


@inlined
def _most_rows(data: Array, at: int, end: int, source: int, facts: Array, plans: Array) -> int:
    """How many records the sets can hold; -1 unless they all are well-formed data sets of known templates."""
    rows = 0
    while at + 4 <= end and u32(data, at) != 0:
        size, plan = u16(data, at + 2), lookup(facts, fact_key(source, PLAN_OF, u16(data, at)))
        if size < 4 or at + size > end or plan < 0 or plans[plan].options:
            return -1
        rows += size // plans[plan].size
        at += size
    return rows


@kernel
def decode(
    data: Array, table: Array, position: int, only: int, known: Array, exporters: Array, facts: Array, plans: Array,
    flows: f.Flows, row: int, discards: Array,
) -> tuple[int, int, int, int]:  # fmt: skip
    """Decode datagrams from `position` on. Return where it stopped, the next free row, why, and a detail.

    The detail is the exporter for CONTROL, version << 32 | domain for NEW_EXPORTER, and the rows needed for FULL.
    `only` is ALL_SETS, or the offset of the one checked data set to decode in the one datagram, or NO_SETS
    to account for that datagram alone.
    """
    for i in range(position, len(table)):
        at, time, first = table[i, w.AT], table[i, w.TIME], row
        end, weight = at + table[i, w.SIZE], table[i, w.WEIGHT] if table.shape[1] > w.WEIGHT else 0
        if table[i, w.LINK] != w.EXPORT:
            if row == flows.shape[1]:
                return i, row, FULL, 1
            w.clear_row(flows, row)
            length = read_packet(data, at, end, table[i, w.LINK], flows, row)
            flows[f.ARRIVAL, row] = flows[f.START, row] = flows[f.END, row] = time
            flows[f.PACKETS, row], flows[f.BYTES, row], flows[f.EXPORTER, row] = 1, length, table[i, w.SENDER_LOW]
            flows[f.SAMPLING, row] = weight
            row += length > 0
            discards[w.NOT_IP] += length == 0
            continue
        version, size, domain = _header(data, at, end)
        if size == 0 or at + size > end or (version == IPFIX and not size <= u16(data, at + 2) <= end - at):
            discards[w.UNKNOWN_VERSION if size == 0 else w.CUT_SHORT] += 1
            continue
        source = lookup(known, exporter_key(table[i, w.SENDER_HIGH], table[i, w.SENDER_LOW], version, domain))
        if source < 0:
            return i, row, NEW_EXPORTER, version << 32 | domain
        exporter = exporters[source]
        if weight:
            exporter.next_sequence = -1  # the gaps are our own
        if version == V5 or version == SFLOW:
            if row + (end - at) // SMALLEST_SAMPLE + 1 > flows.shape[1]:
                return i, row, FULL, (end - at) // SMALLEST_SAMPLE + 1
            if version == V5:
                row = read_netflow5(data, at, end, flows, row, discards)
                _note_datagram(exporter, u32(data, at + 16), row - first, time, u32(data, at + 8) * f.SECOND)
            else:
                row = read_sflow(data, at + size - 4, end, time, flows, row, discards)
                _note_datagram(exporter, u32(data, at + size - 12), 1, time, time)
        else:
            exported = u32(data, at + (8 if version == V9 else 4)) * f.SECOND
            uptime = u32(data, at + 4)
            if version == IPFIX:
                end = at + u16(data, at + 2)
                uptime = max(exported // 1000 - exporter.booted_ms, 0) if exporter.booted_ms else -1
            place = at + size
            if only != ALL_SETS:
                place = at + max(only, 0)
                end = place + (u16(data, place + 2) if only != NO_SETS else 0)
            needed = _most_rows(data, place, end, source, facts, plans)
            if needed < 0:
                return i, row, CONTROL, source
            if row + needed + 1 > flows.shape[1]:
                return i, row, FULL, needed + 1
            while place + 4 <= end and u32(data, place) != 0:
                template, stop, before = u16(data, place), place + u16(data, place + 2), row
                plan = plans[lookup(facts, fact_key(source, PLAN_OF, template))]
                row = read_records(data, place + 4, stop, plan, exported, uptime, flows, row, discards)
                _apply_rates(facts, source, template, plan.by_sampler, flows, before, row)
                place = stop
            if only < 0:
                # Exporters disagree on whether IPFIX options records count, so control datagrams resynchronise.
                advance = 1 if version == V9 else row - first if only == ALL_SETS else -1
                _note_datagram(exporter, u32(data, at + size - 8), advance, time, exported)
        rates, arrivals, sources = (
            flows[f.SAMPLING, first:row],
            flows[f.ARRIVAL, first:row],
            flows[f.EXPORTER, first:row],
        )
        fixed, usual = exporter.fixed_rate, exporter.rate
        in_burst = version != SFLOW and time - exporter.burst_began < BURST_LASTS
        gathered, ends, spans = (
            exporter.burst_gathered * in_burst,
            flows[f.END, first:row],
            flows[f.GATHERED, first:row],
        )
        # After a pause, only flows that had ended before it was over show that the exporter was saving them up.
        if gathered and row > first and time + exporter.clock_error - ends[0] < f.SECOND and not exporter.saves_up:
            gathered = 0
        exporter.saves_up = gathered > 0
        for k in range(row - first):
            arrivals[k], sources[k], spans[k] = time, source, gathered
            rates[k] = fixed if fixed else rates[k] if rates[k] else usual
        if row > first:
            exporter.records += row - first
            exporter.last_rate = rates[row - first - 1]
        for k in range(row - first if weight > 1 else 0):
            rates[k] = max(rates[k], 1) * weight
    return len(table), row, DONE, 0
