"""Rates and baselines in a bounded hash table: one meter per prefix, direction and traffic class.

Rates are smoothed over three timescales. A flow adds to each only the part of itself that fits in it,
so the record of a minute's download never looks like a one-second burst.
"""

import secrets

import numpy as np

from netreeve.model.coverage import masked, owner
from netreeve.model.kernel import Array, Record, inlined, int64, kernel, mix, uint64
from netreeve.model.memory import aligned_zeros, claim, prefetch
from netreeve.twin import rhythm

TICKS = 10  # a second
TIMESCALES = (1.0, 8.0, 64.0)
FADE = np.exp(-np.arange(1024)[:, None] / TICKS / np.array(TIMESCALES))
PERIOD, PERIODS_REMEMBERED = 10, 60  # seconds per step of the usual rate; steps in its mean
HOST, BLOCK, PREFIX, NETWORK = range(4)
FLOOR_FACTOR = (1.0, 2.0, 4.0, 4.0)
ALARM_FACTOR, FEWEST_SAMPLES, REGROWTH = 2.0, 10.0, 1.5
RHYTHM_FROM_PPS = 20.0
USED, DIRTY, HAND, SEED, RHYTHMS_FREE, LEVEL, PERIODS = range(7)

METER = np.dtype(
    [
        ("high", np.int64),
        ("low", np.int64),
        ("next", np.int32),
        ("policy", np.int16),
        ("length", np.uint8),
        ("kind", np.uint8),  # direction << 4 | class
        ("sampling", np.int32),  # the coarsest in this tick; 0 while the meter is not in the dirty list
        ("counted_in", np.int32),  # the second that `second_packets` counts
        ("second_packets", np.float32),
        ("epoch_packets", np.float32),
        # Packets and bytes: what each timescale gets beyond the one before. Whole numbers, so that sums are exact.
        ("pending", np.float64, (3, 2)),
        ("settled_at", np.int64),
        ("level", np.float32, (3, 2)),
        ("period", np.float32, 2),
        ("usual", np.float32, 2),
        ("interval_sum", np.float32),
        ("interval_periods", np.int32),
        ("rhythm", np.int32),  # its row + 1, or 0
        ("seasonal", np.float32),
        ("ceiling", np.float32),
        ("rate", np.float32, 2),  # as of the last alarm, with the timescale that raised it
        ("timescale", np.float32),
        ("urgency", np.float32),
        ("snoozed_rate", np.float32, 2),
        ("snooze_ticks", np.int32),
        ("snoozed_until", np.int64),
    ],
    align=True,
)
_KEPT = ("high", "low", "length", "kind", "usual", "seasonal", "ceiling", "rhythm")
BASELINE = np.dtype([(name, METER[name]) for name in _KEPT])
FROZEN = np.dtype([(name, np.int64) for name in ("high", "low", "length", "direction", "classes")])


@inlined
def slot_of(heads: Array, state: Array, high: int, low: int, kind: int) -> int:
    return mix(low ^ state[SEED], high ^ kind) >> 20 & (len(heads) - 1)


@kernel
def _evict(cells: Array, heads: Array, state: Array) -> int:
    """Unlink the lightest of the next few meters. -1 if they all are still needed."""
    lightest, least = -1, np.inf
    for _ in range(4):
        index = state[HAND] = (state[HAND] + 1) % len(cells)
        cell = cells[index]
        weight = cell.usual[0] * PERIOD * PERIODS_REMEMBERED + cell.period[0]
        if cell.sampling == 0 and cell.rhythm == 0 and weight < least:
            lightest, least = index, weight
    if lightest >= 0:
        cell = cells[lightest]
        slot = slot_of(heads, state, cell.high, cell.low, cell.kind)
        if heads[slot] == lightest + 1:
            heads[slot] = cell.next
        else:
            before = heads[slot] - 1
            while cells[before].next != lightest + 1:
                before = cells[before].next - 1
            cells[before].next = cell.next
    return lightest


@kernel
def _create(cells: Array, heads: Array, state: Array, high: int, low: int, length: int, kind: int, policy: int) -> int:
    """The last row of `cells` is never used, and stands for a blank one."""
    index = state[USED]
    if index < len(cells) - 1:
        state[USED] += 1
    else:
        index = _evict(cells[:-1], heads, state)
        if index < 0:
            return -1
    cells[index] = cells[len(cells) - 1]
    cell, slot = cells[index], slot_of(heads, state, high, low, kind)
    cell.high, cell.low, cell.length, cell.kind, cell.policy, cell.next = high, low, length, kind, policy, heads[slot]
    heads[slot] = index + 1
    return index  # type: ignore[no-any-return]


@inlined
def touch(
    cells: Array, heads: Array, dirty: Array, state: Array, slot: int, high: int, low: int, length: int, kind: int,
    policy: int, sampling: int,
) -> int:  # fmt: skip
    """Find or create a meter, and list it for the next tick. -1 if there is no room."""
    index = int64(heads[uint64(slot)]) - 1
    while index >= 0:
        cell = cells[uint64(index)]
        if cell.low == low and cell.high == high and cell.kind == kind and cell.length == length:
            break
        index = int64(cell.next) - 1
    if index < 0:
        index = _create(cells, heads, state, high, low, length, kind, policy)
        if index < 0:
            return -1
    cell = cells[uint64(index)]
    dirty[uint64(state[DIRTY])] = index  # without a branch, which could not be predicted
    state[DIRTY] += cell.sampling == 0
    cell.sampling = max(cell.sampling, sampling)
    return index


@inlined
def attack_on(frozen: Array, high: int, low: int, length: int, kind: int) -> tuple[bool, bool]:
    """Whether this traffic must not be learned, and whether an open incident already covers it."""
    held = covered = False
    for target in frozen:
        shared = min(length, target.length)
        if masked(high, low, shared) == masked(target.high, target.low, shared):
            inside, same_way = length >= target.length, kind >> 4 == target.direction
            held |= inside or (same_way and target.classes >> (kind & 15) & 1 != 0)
            covered |= inside and same_way
    return held, covered


@inlined
def _is_alarming(cell: Record, policy: Record, level: int, tick: int) -> bool:
    """Note the rate on the timescale where it stands out most."""
    busy_hour = max(1.0, cell.seasonal / cell.usual[0]) if cell.usual[0] > 0 else 1.0
    limited = level == HOST and cell.kind >> 4 == 0
    cell.urgency = 0
    for scale in range(3):
        expected = min(max(cell.usual[0], cell.seasonal) * TIMESCALES[scale], cell.level[scale, 0])
        significant = cell.level[scale, 0] - expected >= FEWEST_SAMPLES * cell.sampling
        for unit in range(2):
            rate, floor = cell.level[scale, unit] / TIMESCALES[scale], policy.floor[unit] * FLOOR_FACTOR[level]
            usual = cell.usual[unit] * busy_hour if unit else max(cell.usual[0], cell.seasonal)
            urgency = (rate - usual) / policy.floor[unit] if significant and rate > ALARM_FACTOR * usual + floor else 0
            if limited and rate > policy.limit[unit] / 4:  # a limit is on the sum of a few classes
                urgency = max(urgency, rate / policy.limit[unit])
            if urgency > cell.urgency * 1.5:
                cell.urgency, cell.timescale = urgency, TIMESCALES[scale]
                cell.rate[0], cell.rate[1] = (
                    cell.level[scale, 0] / cell.timescale,
                    cell.level[scale, 1] / cell.timescale,
                )
    if cell.urgency == 0:
        return False
    return bool(
        tick >= cell.snoozed_until or cell.rate[0] > cell.snoozed_rate[0] or cell.rate[1] > cell.snoozed_rate[1]
    )


@kernel
def _settle(
    cells: Array, dirty: Array, state: Array, above: Array, above_heads: Array, above_dirty: Array, above_state: Array,
    policies: Array, frozen: Array, classes: int, tick: int,
) -> int:  # fmt: skip
    """Fold the tick's traffic into the meters and those above them. The dirty list then starts with the alarms."""
    level, alarms = state[LEVEL], 0
    for position in range(state[DIRTY]):
        index = dirty[position]
        for offset in range(0, 192, 64):
            prefetch(cells, dirty[min(position + 6, len(dirty) - 1)], offset)
        cell = cells[index]
        policy = policies[cell.policy]
        if level != NETWORK:
            length = policy.block_length if level == HOST else policy.length if level == BLOCK else 0
            high, low = masked(cell.high, cell.low, length)
            slot = slot_of(above_heads, above_state, high, low, int64(cell.kind))
            parent = touch(
                above, above_heads, above_dirty, above_state, slot, high, low, length, int64(cell.kind),
                int64(cell.policy) if length else 0, int64(cell.sampling),
            )  # fmt: skip
            for scale in range(3 if parent >= 0 else 0):
                above[parent].pending[scale, 0] += cell.pending[scale, 0]
                above[parent].pending[scale, 1] += cell.pending[scale, 1]
        age, packets, size = max(tick - cell.settled_at, 0), 0.0, 0.0
        loudest = 0.0
        for scale in range(3):
            fade = FADE[age, scale] if age < len(FADE) else np.exp(-age / TICKS / TIMESCALES[scale])
            packets, size = packets + cell.pending[scale, 0], size + cell.pending[scale, 1]
            cell.level[scale, 0] = cell.level[scale, 0] * fade + packets
            cell.level[scale, 1] = cell.level[scale, 1] * fade + size
            cell.pending[scale, 0] = cell.pending[scale, 1] = 0
            loudest = max(loudest, cell.level[scale, 0] * (1 / TIMESCALES[scale]))
        cell.period[0] += packets
        cell.period[1] += size
        cell.settled_at = tick
        if loudest > policy.quiet_pps and classes >> (cell.kind & 15) & 1 and _is_alarming(cell, policy, level, tick):
            if not attack_on(frozen, cell.high, cell.low, int64(cell.length), int64(cell.kind))[1]:
                dirty[alarms] = index
                alarms += 1
        cell.sampling = 0
    state[DIRTY] = 0
    return alarms


@kernel
def _learn_period(cells: Array, state: Array, frozen: Array) -> None:
    state[PERIODS] += 1
    weight = 1 / min(state[PERIODS], PERIODS_REMEMBERED)
    for cell in cells[: state[USED]]:
        if not attack_on(frozen, cell.high, cell.low, int64(cell.length), int64(cell.kind))[0]:
            for unit in range(2):
                usual = cell.usual[unit] + weight * (cell.period[unit] / PERIOD - cell.usual[unit])
                cell.usual[unit] = usual if usual > 1e-6 else 0
            cell.interval_sum += cell.period[0] / PERIOD
            cell.interval_periods += 1
        cell.period[0] = cell.period[1] = 0


@kernel
def _learn_interval(cells: Array, state: Array, rhythms: Array, free: Array, began: int, now: int) -> None:
    for cell in cells[: state[USED]]:
        rate = cell.interval_sum / max(cell.interval_periods, 1)
        if cell.rhythm == 0 and rate >= RHYTHM_FROM_PPS and state[RHYTHMS_FREE]:
            state[RHYTHMS_FREE] -= 1
            cell.rhythm = free[state[RHYTHMS_FREE]]
            rhythms[cell.rhythm - 1] = rhythms[len(rhythms) - 1]
        if cell.rhythm:
            memory = rhythms[cell.rhythm - 1]
            if cell.interval_periods * PERIOD * 2 >= rhythm.INTERVAL or memory.intervals == 0:
                rhythm.learn(memory, float(rate), began)
            cell.seasonal, cell.ceiling = rhythm.expect(memory, now)
            if sum(memory.season) < RHYTHM_FROM_PPS / 4:
                free[state[RHYTHMS_FREE]], cell.rhythm, cell.seasonal, cell.ceiling = cell.rhythm, 0, 0, 0
                state[RHYTHMS_FREE] += 1
        cell.interval_sum = cell.interval_periods = cell.epoch_packets = 0


@kernel
def _link(cells: Array, heads: Array, state: Array, ranges: Array) -> None:
    for index in range(state[USED]):
        cell = cells[index]
        slot = slot_of(heads, state, cell.high, cell.low, int64(cell.kind))
        cell.policy = max(owner(ranges, cell.high, cell.low), 0)
        cell.next, heads[slot] = heads[slot], index + 1


class Meters:
    def __init__(self, level: int, capacity: int) -> None:
        """`capacity` is a power of two. A quarter of the meters can have a rhythm."""
        self.level = level
        self.cells = aligned_zeros(capacity + 1, METER)
        self.heads, self.dirty = np.zeros(capacity, np.int32), np.zeros(capacity + 1, np.int32)
        self.state = np.zeros(PERIODS + 1, np.int64)
        self.rhythms = np.zeros(capacity // 4 + 1, rhythm.RHYTHM)
        self._free = np.arange(capacity // 4, 0, -1, dtype=np.int32)
        # The seed keeps senders from choosing addresses that collide. No result depends on it.
        self.state[[SEED, RHYTHMS_FREE, LEVEL]] = secrets.randbits(63), len(self._free), level
        self.arrays = self.cells, self.heads, self.dirty, self.state

    @property
    def used(self) -> Array:
        return self.cells[: self.state[USED]]

    def claim_memory(self) -> None:
        """For as many meters as a small network has."""
        claim(self.cells[:32768], self.heads, self.dirty)

    def settle(self, above: "Meters", policies: Array, frozen: Array, classes: int, tick: int) -> int:
        return _settle(self.cells, self.dirty, self.state, *above.arrays, policies, frozen, classes, tick)

    def snooze(self, index: int, tick: int, watched: float) -> None:
        """Keep a meter quiet unless it grows, for twice as long each time.

        In its first seconds of input a meter only climbs to the rate that was there all along.
        """
        cell = self.cells[index]
        filled = 1 - np.exp(-(watched + 1 / TICKS) / cell["timescale"])
        lately = tick - cell["snoozed_until"] < 30 * TICKS
        cell["snooze_ticks"] = min(2 * cell["snooze_ticks"], 64) if lately else 2
        cell["snoozed_until"], cell["snoozed_rate"] = tick + int(cell["snooze_ticks"]), REGROWTH * cell["rate"] / filled

    def learn_period(self, frozen: Array) -> None:
        _learn_period(self.cells, self.state, frozen)

    def learn_interval(self, began: int, now: int) -> None:
        _learn_interval(self.cells, self.state, self.rhythms, self._free, began, now)

    def baselines(self, rhythms: list[Array]) -> Array:
        """The meters that have learned something. Their rhythms go into `rhythms`, where they count from 1."""
        kept = np.flatnonzero((self.used["usual"][:, 0] > 0.01) | (self.used["rhythm"] > 0))
        saved = np.zeros(len(kept), BASELINE)
        for name in BASELINE.names or ():
            saved[name] = self.cells[name][kept]
        remembered, before = np.flatnonzero(saved["rhythm"]), sum(map(len, rhythms))
        rhythms.append(self.rhythms[saved["rhythm"][remembered] - 1])
        saved["rhythm"][remembered] = before + 1 + np.arange(len(remembered))
        return saved

    def restore(self, saved: Array, rhythms: Array, periods: int, ranges: Array) -> None:
        """Fill an empty table. If not all fit, the busiest stay."""
        saved = saved[np.argsort(-saved["usual"][:, 0], kind="stable")[: len(self.heads)]]
        self.state[[USED, PERIODS]] = len(saved), periods
        for name in BASELINE.names or ():
            self.used[name] = saved[name]
        remembered = np.flatnonzero(saved["rhythm"])[: len(self._free)]
        self.rhythms[: len(remembered)] = rhythms[saved["rhythm"][remembered] - 1]
        self.used["rhythm"] = 0
        self.used["rhythm"][remembered] = np.arange(1, len(remembered) + 1)
        self.state[RHYTHMS_FREE] -= len(remembered)
        _link(self.cells, self.heads, self.state, ranges)
