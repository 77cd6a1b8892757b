"""NetFlow v5: a 24-byte header and fixed 48-byte records."""

from netreeve.model import flows as f
from netreeve.model.kernel import Array, kernel
from netreeve.model.prefixes import V4_MAPPED
from netreeve.observe.flows.records import settle_transport
from netreeve.observe.flows.wire import CUT_SHORT, clear_row, signed32, u8, u16, u32


@kernel
def read_netflow5(data: Array, at: int, end: int, flows: f.Flows, row: int, discards: Array) -> int:
    """Append the datagram's records from `row` on, and return the next free row."""
    count, uptime = u16(data, at + 2), u32(data, at + 4)
    if at + 24 + 48 * count > end:
        discards[CUT_SHORT] += 1
        return row
    exported = u32(data, at + 8) * f.SECOND + u32(data, at + 12) // 1000
    for record in range(at + 24, at + 24 + 48 * count, 48):
        clear_row(flows, row)
        flows[f.SRC_LOW, row] = V4_MAPPED | u32(data, record)
        flows[f.DST_LOW, row] = V4_MAPPED | u32(data, record + 4)
        flows[f.INPUT, row] = u16(data, record + 12)
        flows[f.PACKETS, row], flows[f.BYTES, row] = u32(data, record + 16), u32(data, record + 20)
        flows[f.START, row] = exported - 1000 * signed32(uptime - u32(data, record + 24))
        flows[f.END, row] = exported - 1000 * signed32(uptime - u32(data, record + 28))
        flows[f.SPORT, row], flows[f.DPORT, row] = u16(data, record + 32), u16(data, record + 34)
        flows[f.TCP_FLAGS, row], flows[f.PROTO, row] = u8(data, record + 37), u8(data, record + 38)
        flows[f.SAMPLING, row] = u16(data, at + 22) & 0x3FFF
        row += 1
    settle_transport(flows, row - count, row, True)
    return row
