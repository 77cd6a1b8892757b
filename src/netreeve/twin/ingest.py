"""The hot loop: each flow is added to its host's meter, and perhaps kept as a sample."""

import numpy as np

from netreeve.model import flows as f
from netreeve.model.coverage import masked, owners
from netreeve.model.kernel import Array, inlined, int64, kernel, mix, uint64
from netreeve.model.memory import prefetch
from netreeve.twin.classes import classify
from netreeve.twin.meters import TICKS, TIMESCALES, USED, attack_on, slot_of, touch
from netreeve.twin.samples import GUESSED_LENGTH, chance

TICK = f.SECOND // TICKS
RECENT_PER_SECOND = 256  # samples kept whole for each meter; later ones ever more thinly
MOST_PACKETS, MOST_SAMPLING, LONGEST_FLOW = 1 << 36, 1 << 24, 86400 * f.SECOND
WAITED = int(TIMESCALES[2]) * f.SECOND  # a flow that waited for its template is spread as if it had lasted this long
OURS, UNMETERED = range(2)
RECENT, USUAL, OVERVIEW = range(3)

# Flows are worked on in short runs, a column at a time, so that most of the arithmetic is vectorised.
RUN, AHEAD = 128, 8
SOURCE, DESTINATION, COUNT, SAMPLING, CLASS, ROW, POLICY, KIND, SLOT, METER = range(10)  # rows of whole numbers
LENGTH, DURATION, PER_SECOND, PACKETS, LATELY, IN_INTERVAL, LUCK, AMOUNTS = range(8)  # rows of reals; six of amounts


def work_space() -> tuple[Array, Array]:
    """A flow between two protected addresses is listed twice, and `_count` looks past the last."""
    return np.zeros((METER + 1, 2 * RUN + AHEAD), np.int64), np.zeros((AMOUNTS + 6, 2 * RUN + AHEAD))


@inlined
def shard_of(high: int, low: int, shards: int) -> int:
    """All of a /24 or a /64 belongs to one shard."""
    high, low = masked(high, low, 120 if f.is_v4(high, low) else 64)
    return (mix(high, low) >> 16 & 0xFFFFFF) % shards


@kernel
def _measure(flows: f.Flows, first: int, count: int, late: int, ranges: Array, whole: Array, reals: Array) -> None:
    """For each flow of a run: its owners, size, duration and class."""
    last = first + count
    for side in range(2):
        highs, lows = flows[f.SRC_HIGH + 2 * side, first:last], flows[f.SRC_LOW + 2 * side, first:last]
        owners(ranges, highs, lows, whole[side])
    starts, ends, gathered = flows[f.START, first:last], flows[f.END, first:last], flows[f.GATHERED, first:last]
    arrivals, durations, inverses = flows[f.ARRIVAL, first:last], reals[DURATION], reals[PER_SECOND]
    for i in range(count):
        lasted = max(int64(uint64(ends[i]) - uint64(starts[i])), gathered[i], WAITED * (arrivals[i] < late))
        durations[i] = min(lasted, LONGEST_FLOW) * 1e-6
        inverses[i] = 1e6 / min(max(lasted, f.SECOND), LONGEST_FLOW)
    seen, sizes, overheads = flows[f.PACKETS, first:last], flows[f.BYTES, first:last], flows[f.OVERHEAD, first:last]
    marks, rates = flows[f.MARKS, first:last], flows[f.SAMPLING, first:last]
    lengths, counts, samplings = reals[LENGTH], whole[COUNT], whole[SAMPLING]
    for i in range(count):
        size = float(max(sizes[i], 0))
        packets = min(
            seen[i] if seen[i] > 0 else int64((size + (GUESSED_LENGTH - 1)) * (1 / GUESSED_LENGTH)), MOST_PACKETS
        )
        length = size / max(packets, 1) - overheads[i]
        length = GUESSED_LENGTH if (size == 0) & (marks[i] & f.NO_BYTES != 0) | (seen[i] <= 0) else length
        lengths[i] = 20.0 if length < 20.0 else 65535.0 if length > 65535.0 else length
        samplings[i] = min(max(rates[i], 1), MOST_SAMPLING)
        counts[i] = min(packets * samplings[i], MOST_PACKETS) * (
            marks[i] & (f.DUPLICATE | f.NO_ADDRESSES | f.NO_PROTO) == 0
        )
    source_high, source_low = flows[f.SRC_HIGH, first:last], flows[f.SRC_LOW, first:last]
    for i in range(count):  # no packet has addresses of two families
        counts[i] *= f.is_v4(source_high[i], source_low[i]) == f.is_v4(highs[i], lows[i])
    totals = reals[PACKETS]
    for i in range(count):
        totals[i] = counts[i]
    for scale in range(3):
        in_packets, in_bytes = reals[AMOUNTS + 2 * scale], reals[AMOUNTS + 2 * scale + 1]
        shorter, span = TIMESCALES[scale - 1] if scale else 0.0, TIMESCALES[scale]
        for i in range(count):
            share = min(1.0, span * inverses[i]) - min(1.0, shorter * inverses[i])
            in_packets[i], in_bytes[i] = np.floor(totals[i] * share + 0.5), np.floor(totals[i] * lengths[i] * share)
    protos, sports, dports = flows[f.PROTO, first:last], flows[f.SPORT, first:last], flows[f.DPORT, first:last]
    flags, classes = flows[f.TCP_FLAGS, first:last], whole[CLASS]
    for i in range(count):
        later = marks[i] & f.FRAGMENT != 0
        classes[i] = classify(
            protos[i] & 255, sports[i] & 0xFFFF, dports[i] & 0xFFFF, flags[i] & 255, later, lengths[i]
        )


@kernel
def _locate(
    flows: f.Flows, first: int, count: int, shard: int, shards: int, whole: Array, heads: Array, state: Array,
    totals: Array,
) -> int:  # fmt: skip
    """List each protected end of the run's flows, with the first meter of its slot. Return how many there are."""
    listed = ours = 0
    for i in range(count):
        if whole[COUNT, i] == 0:
            continue
        ours += whole[SOURCE, i] & whole[DESTINATION, i] >= 0
        for direction in range(2):
            policy = whole[DESTINATION - direction, i]
            if policy >= 0:
                high, low = (
                    flows[f.DST_HIGH - 2 * direction, uint64(first + i)],
                    flows[f.DST_LOW - 2 * direction, uint64(first + i)],
                )
                if shards == 1 or shard_of(high, low, shards) == shard:
                    at, kind = uint64(listed), direction << 4 | whole[CLASS, i]
                    whole[ROW, at], whole[POLICY, at], whole[KIND, at] = i, policy, kind
                    whole[SLOT, at] = slot_of(heads, state, high, low, kind)
                    prefetch(heads, whole[SLOT, at], 0)
                    listed += 1
    for at in range(listed):
        whole[METER, at] = heads[uint64(whole[SLOT, at])] - 1
    totals[OURS] += ours
    return listed


@kernel
def _count(
    flows: f.Flows, first: int, listed: int, tick: int, second: int, whole: Array, reals: Array, cells: Array,
    heads: Array, dirty: Array, state: Array, totals: Array,
) -> None:  # fmt: skip
    """Add each listed end to its meter, and note how busy that meter has been."""
    for at in range(-AHEAD, listed):
        prefetch(cells, whole[METER, uint64(at + AHEAD)], 0)
        prefetch(cells, whole[METER, uint64(at + AHEAD)], 64)
        if at < 0:
            continue
        i, kind = uint64(whole[ROW, at]), whole[KIND, at]
        row, swap = uint64(first) + i, 2 * (kind >> 4)
        high, low = flows[uint64(f.DST_HIGH - swap), row], flows[uint64(f.DST_LOW - swap), row]
        slot, policy = whole[SLOT, at], whole[POLICY, at]
        found = whole[METER, at] = touch(
            cells, heads, dirty, state, slot, high, low, 128, kind, policy, whole[SAMPLING, i]
        )
        if found < 0:
            totals[UNMETERED] += 1
            continue
        cell = cells[uint64(found)]
        packets = reals[PACKETS, i]
        for amount in range(6):
            cell.pending[amount >> 1, amount & 1] += reals[AMOUNTS + amount, i]
        reals[LATELY, at] = cell.second_packets = cell.second_packets * (cell.counted_in == second) + packets
        reals[IN_INTERVAL, at] = cell.epoch_packets = cell.epoch_packets + packets
        cell.counted_in = second
        reals[LUCK, at] = chance(
            flows[uint64(f.SRC_LOW + swap), row] ^ int64(cell.pending[0, 1]), tick << 16 ^ flows[f.SPORT, row]
        )


@inlined
def _keep(
    ring: Array,
    written: Array,
    flows: f.Flows,
    first: int,
    at: int,
    whole: Array,
    reals: Array,
    tick: int,
    packets: float,
) -> None:
    place = written[0] & (len(ring) - 1)
    written[0] += 1
    prefetch(ring, place + 8, 0)
    sample, i, kind = ring[uint64(place)], uint64(whole[ROW, at]), whole[KIND, at]
    row, swap = uint64(first) + i, 2 * (kind >> 4)
    sample.near_high, sample.near_low = flows[uint64(f.DST_HIGH - swap), row], flows[uint64(f.DST_LOW - swap), row]
    sample.far_high, sample.far_low = flows[uint64(f.SRC_HIGH + swap), row], flows[uint64(f.SRC_LOW + swap), row]
    sample.tick, sample.packets, sample.kind = tick, packets, kind
    sample.length, sample.duration = reals[LENGTH, i], reals[DURATION, i]
    sample.seen, sample.proto = min(max(flows[f.PACKETS, row], 1), 0xFFFF), flows[f.PROTO, row]
    sample.sport, sample.dport, sample.flags = flows[f.SPORT, row], flows[f.DPORT, row], flows[f.TCP_FLAGS, row]
    sample.icmp_type, sample.dropped = flows[f.ICMP_TYPE, row], flows[f.MARKS, row] & f.DROPPED != 0


@kernel
def ingest(
    flows: f.Flows, first: int, count: int, tick: int, watched: int, usual_quota: int, steps: Array, shard: int,
    shards: int, ranges: Array, frozen: Array, cells: Array, heads: Array, dirty: Array, state: Array, recent: Array,
    recent_written: Array, usual: Array, usual_written: Array, overview: Array, overview_written: Array, whole: Array,
    reals: Array, totals: Array,
) -> int:  # fmt: skip
    """Take the flows from `first` on that arrived before the end of `tick`, and return where it stopped.

    A flow is kept with a chance in proportion to its packets. For each kind, `steps` has the fewest packets that
    one sample stands for in each ring.
    """
    until, second, per_usual = (tick + 1) * TICK, tick // TICKS & 0x7FFFFFFF, 1 / usual_quota
    while True:
        size = 0
        while size < min(RUN, count - first) and flows[f.ARRIVAL, uint64(first + size)] < until:
            size += 1
        if size == 0:
            return first
        _measure(flows, first, size, until - 2 * f.SECOND, ranges, whole, reals)
        listed = _locate(flows, first, size, shard, shards, whole, heads, state, totals)
        _count(flows, first, listed, tick, second, whole, reals, cells, heads, dirty, state, totals)
        for at in range(listed):
            kind, packets, luck = uint64(whole[KIND, at]), reals[PACKETS, uint64(whole[ROW, at])], reals[LUCK, at]
            if luck * steps[kind, RECENT] > packets or whole[METER, at] < 0:
                continue
            step = max(steps[kind, RECENT], reals[LATELY, at] * (1 / RECENT_PER_SECOND))
            if luck * step <= packets:
                _keep(recent, recent_written, flows, first, at, whole, reals, tick, max(packets, step))
            step = steps[kind, OVERVIEW]
            if luck * step <= packets:
                _keep(overview, overview_written, flows, first, at, whole, reals, tick, max(packets, step))
            step = max(steps[kind, USUAL], reals[IN_INTERVAL, at] * per_usual)
            if luck * step <= packets:
                # Neither a flood nor a scan of new addresses may push the normal traffic out.
                cell = cells[uint64(whole[METER, at])]
                is_new = state[USED] == len(heads) and cell.settled_at == 0
                if not is_new and not attack_on(frozen, cell.high, cell.low, 128, int64(kind))[0]:
                    _keep(usual, usual_written, flows, first, at, whole, reals, watched, max(packets, step))
        first += size
