"""The hot loop: each flow is added to its host's meter, and perhaps kept as a sample."""

from netreeve.model import flows as f
from netreeve.model.coverage import masked, owner
from netreeve.model.kernel import Array, Record, inlined, int64, kernel, mix, uint64
from netreeve.model.protocols import ACK, SYN, TCP
from netreeve.twin.classes import INBOUND, OUTBOUND, classify
from netreeve.twin.meters import TICKS, TIMESCALES, USED, attack_on, touch
from netreeve.twin.samples import CAPACITY, chance

TICK = f.SECOND // TICKS
RECENT_PER_SECOND, USUAL_PER_INTERVAL = 256, 192  # samples kept whole for each meter; later ones ever more thinly
MOST_PACKETS, MOST_SAMPLING, LONGEST_FLOW, GUESSED_LENGTH = 1 << 36, 1 << 24, 86400.0, 500
OURS, FOREIGN, UNMETERED = range(3)


@inlined
def shard_of(high: int, low: int, shards: int) -> int:
    """All of a /24 or a /64 belongs to one shard."""
    high, low = masked(high, low, 120 if f.is_v4(high, low) else 64)
    return (mix(high, low) >> 16 & 0xFFFFFF) % shards


@inlined
def _spread(cell: Record, packets: int, size: int, duration: float) -> None:
    if duration <= TIMESCALES[0]:
        cell.pending[0, 0] += packets
        cell.pending[0, 1] += size
        return
    before, inverse = 0.0, 1 / duration
    for scale in range(3):
        share = min(1.0, TIMESCALES[scale] * inverse)
        cell.pending[scale, 0] += int64(packets * (share - before) + 0.5)
        cell.pending[scale, 1] += int64(size * (share - before))
        before = share


@kernel
def ingest(
    flows: f.Flows, first: int, count: int, tick: int, watched: int, shard: int, shards: int, ranges: Array,
    frozen: Array, cells: Array, heads: Array, dirty: Array, state: Array, recent: Array, recent_written: Array,
    usual: Array, usual_written: Array, totals: Array,
) -> int:  # fmt: skip
    """Take the flows from `first` on that arrived before the end of `tick`, and return where it stopped."""
    until, second = (tick + 1) * TICK, tick // TICKS & 0x7FFFFFFF
    for index in range(first, count):
        row = uint64(index)
        if flows[f.ARRIVAL, row] >= until:
            return index
        marks = flows[f.MARKS, row]
        if marks & (f.DUPLICATE | f.NO_ADDRESSES):
            continue
        source = owner(ranges, flows[f.SRC_HIGH, row], flows[f.SRC_LOW, row])
        destination = owner(ranges, flows[f.DST_HIGH, row], flows[f.DST_LOW, row])
        if source < 0 and destination < 0:
            totals[FOREIGN] += 1
            continue
        totals[OURS] += 1
        duration = max(float(flows[f.END, row]) - float(flows[f.START, row]), float(flows[f.GATHERED, row]))
        duration = min(duration * 1e-6, LONGEST_FLOW)
        if flows[f.ARRIVAL, row] < until - 2 * f.SECOND:
            duration = max(duration, TIMESCALES[2])  # it waited for its template, and is no burst
        sampling, proto = min(max(flows[f.SAMPLING, row], 1), MOST_SAMPLING), flows[f.PROTO, row] & 255
        # Bit 0 picks the protected end; bit 1 picks the reverse direction of a two-way record.
        views = (destination >= 0) | (source >= 0) << 1
        if flows[f.REPLY_PACKETS, row] | flows[f.REPLY_BYTES, row]:
            views |= views << 2
        view = -1
        while views >> (view + 1):
            view += 1
            if not views >> view & 1:
                continue
            at_source, reverse = view & 1, view >> 1
            near = f.SRC_HIGH if at_source else f.DST_HIGH
            high, low = flows[near, row], flows[near + 1, row]
            if shards > 1 and shard_of(high, low, shards) != shard:
                continue
            seen, size = flows[f.PACKETS + 2 * reverse, row], flows[f.BYTES + 2 * reverse, row]
            if seen <= 0:
                if size <= 0:
                    continue
                seen = size // GUESSED_LENGTH + 1
            seen = min(seen, MOST_PACKETS)
            length = (
                float(size) / seen - flows[f.OVERHEAD, row] if size > 0 or not marks & f.NO_BYTES else GUESSED_LENGTH
            )
            length = min(max(length, 20.0), 65535.0)
            packets = min(seen * sampling, MOST_PACKETS)
            sport, dport = flows[f.SPORT + reverse, row] & 0xFFFF, flows[f.DPORT - reverse, row] & 0xFFFF
            flags = flows[f.TCP_FLAGS, row] & 255 if proto == TCP else 0
            if reverse and flags & SYN:
                flags |= ACK
            direction = OUTBOUND if at_source != reverse else INBOUND
            kind = direction << 4 | classify(proto, sport, dport, flags, marks & f.FRAGMENT != 0, length)
            policy = source if at_source else destination
            found = touch(cells, heads, dirty, state, high, low, 128, kind, policy, sampling)
            if found < 0:
                totals[UNMETERED] += 1
                continue
            cell = cells[uint64(found)]
            _spread(cell, packets, int64(packets * length), duration)
            if cell.counted_in != second:
                cell.counted_in, cell.second_packets = second, 0
            cell.second_packets += packets
            cell.epoch_packets += packets
            far = f.DST_HIGH if at_source else f.SRC_HIGH
            luck = chance(flows[far + 1, row] ^ int64(cell.epoch_packets), tick << 16 ^ sport)
            for log in range(2):
                quota, spent = (
                    (USUAL_PER_INTERVAL, cell.epoch_packets) if log else (RECENT_PER_SECOND, cell.second_packets)
                )
                if luck * spent > packets * quota:
                    continue
                if log:
                    # A scan of new addresses must not push the normal traffic out.
                    is_new = state[USED] == len(heads) and cell.settled_at == 0
                    if is_new or attack_on(frozen, high, low, 128, kind)[0]:
                        continue
                ring, written = (usual, usual_written) if log else (recent, recent_written)
                sample = ring[uint64(written[0] & (CAPACITY - 1))]
                written[0] += 1
                sample.near_high, sample.near_low = high, low
                sample.far_high, sample.far_low = flows[far, row], flows[far + 1, row]
                sample.tick, sample.packets = watched if log else tick, max(packets, spent / quota)
                sample.length, sample.duration, sample.seen = length, duration, min(seen, 0xFFFF)
                sample.sport, sample.dport, sample.proto, sample.flags = sport, dport, proto, flags
                sample.icmp_type, sample.kind, sample.dropped = flows[f.ICMP_TYPE, row], kind, marks & f.DROPPED != 0
    return count
