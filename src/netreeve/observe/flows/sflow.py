"""sFlow v5 flow samples. Counter samples and unknown records are stepped over."""

from netreeve.model import flows as f
from netreeve.model.kernel import Array, inlined, kernel, uint64
from netreeve.model.prefixes import V4_MAPPED
from netreeve.model.protocols import TCP
from netreeve.observe.flows.headers import ETHERNET, RAW, read_packet
from netreeve.observe.flows.records import settle_transport
from netreeve.observe.flows.wire import BAD_RECORD, CUT_SHORT, NOT_IP, clear_row, u32, u64

FLOW_SAMPLE, EXPANDED_FLOW_SAMPLE = 1, 3
RAW_HEADER, SAMPLED_IPV4, SAMPLED_IPV6 = 1, 3, 4
SMALLEST_SAMPLE = 40


@inlined
def _read_raw_header(data: Array, at: int, end: int, flows: f.Flows, row: int) -> bool:
    protocol, frame = u32(data, at), u32(data, at + 4)
    flows[f.BYTES, row] = frame
    if protocol != 1 and protocol != 11 and protocol != 12:
        return False
    link = ETHERNET if protocol == 1 else RAW
    length = read_packet(data, at + 16, min(end, at + 16 + u32(data, at + 12)), link, flows, row)
    flows[f.OVERHEAD, row] = frame - length
    return length > 0


@inlined
def _read_parsed_header(data: Array, at: int, v6: bool, flows: f.Flows, row: int) -> None:
    flows[f.BYTES, row], flows[f.OVERHEAD, row] = u32(data, at), 0
    flows[f.PROTO, row] = u32(data, at + 4) & 255
    if v6:
        flows[f.SRC_HIGH, row], flows[f.SRC_LOW, row] = u64(data, at + 8), u64(data, at + 16)
        flows[f.DST_HIGH, row], flows[f.DST_LOW, row] = u64(data, at + 24), u64(data, at + 32)
    else:
        flows[f.SRC_LOW, row], flows[f.DST_LOW, row] = V4_MAPPED | u32(data, at + 8), V4_MAPPED | u32(data, at + 12)
    at += 40 if v6 else 16
    flows[f.SPORT, row], flows[f.DPORT, row] = u32(data, at), u32(data, at + 4)
    flows[f.TCP_FLAGS, row] = u32(data, at + 8) if flows[f.PROTO, row] == TCP else 0
    flows[f.MARKS, row] &= ~(f.NO_ADDRESSES | f.NO_PROTO | f.NO_PORTS)
    settle_transport(flows, row, row + 1, True)


@inlined
def _read_sample(data: Array, at: int, end: int, expanded: bool, flows: f.Flows, row: int) -> bool:
    """Fill one row; false if the sample is malformed."""
    if at + (44 if expanded else 32) > end:
        return False
    if expanded:
        source, rate, arrived = u32(data, at + 8), u32(data, at + 12), u32(data, at + 28)
        form, left = u32(data, at + 32), u32(data, at + 36)
        at += 44
    else:
        source, rate, arrived = u32(data, at + 4) & 0xFFFFFF, u32(data, at + 8), u32(data, at + 20) & 0x3FFFFFFF
        form, left = u32(data, at + 24) >> 30, u32(data, at + 24) & 0x3FFFFFFF
        at += 32
    clear_row(flows, row)
    index = uint64(row)
    flows[f.SAMPLING, index], flows[f.INPUT, index], flows[f.PACKETS, index] = rate, arrived, 1
    marks = f.DROPPED if form == 1 else f.EGRESS if form == 0 and source == left and source != arrived else 0
    flows[f.MARKS, index] = marks | f.NO_ADDRESSES | f.NO_PORTS | f.NO_PROTO
    from_header = False
    for _ in range(u32(data, at - 4)):
        if at + 8 > end or at + 8 + u32(data, at + 4) > end:
            return False
        kind, size = u32(data, at), u32(data, at + 4)
        at += 8
        if kind == RAW_HEADER and size >= 16 and not from_header:
            from_header = _read_raw_header(data, at, at + size, flows, row)
        elif not from_header and ((kind == SAMPLED_IPV4 and size >= 28) or (kind == SAMPLED_IPV6 and size >= 52)):
            _read_parsed_header(data, at, kind == SAMPLED_IPV6, flows, row)
        at += size
    return True


@kernel
def read_sflow(data: Array, at: int, end: int, time: int, flows: f.Flows, row: int, discards: Array) -> int:
    """`at` is the place of the sample count. Append a row per flow sample, and return the next free row."""
    count = u32(data, at)
    at += 4
    for _ in range(count):
        if at + 8 > end or at + 8 + u32(data, at + 4) > end:
            discards[CUT_SHORT] += 1
            break
        kind, size = u32(data, at), u32(data, at + 4)
        at += 8
        if kind == FLOW_SAMPLE or kind == EXPANDED_FLOW_SAMPLE:
            if _read_sample(data, at, at + size, kind == EXPANDED_FLOW_SAMPLE, flows, row):
                flows[f.START, row] = flows[f.END, row] = time
                discards[NOT_IP] += flows[f.MARKS, row] & f.NO_ADDRESSES != 0
                row += 1
            else:
                discards[BAD_RECORD] += 1
        at += size
    return row
