"""Traffic that passes two points of observation is counted once.

A vantage is an exporter, an input interface and a direction. Two vantages overlap when they keep reporting the same
flows. For each protected host, of overlapping vantages only the one that sees most is counted; all others add up.
This holds when each samples on its own, where matching records one to one would not.
"""

import numpy as np

from netreeve.model import flows as f
from netreeve.model.coverage import Coverage, owner
from netreeve.model.kernel import Array, inlined, int64, kernel, mix
from netreeve.model.memory import claim

VANTAGES, FLOW_SLOTS, LEAD_SLOTS = 1024, 1 << 17, 1 << 16
FLOW_MEMORY, TWIN_WITHIN, LEAD_MEMORY, OVERLAP_MEMORY = 120 * f.SECOND, 20 * f.SECOND, 2.0 * f.SECOND, 600 * f.SECOND
PROOF, REPEAT_COST = 6.0, 0.25  # sightings that prove an overlap; what a flow seen again by one vantage takes away
WATCH_FIRST = 20_000  # after this many flows from one exporter alone, nothing is tracked until another appears
FIRST_POINT, SEVERAL, ALONE_FOR, USED = range(4)

SIGHTING = np.dtype([("key", np.int64), ("time", np.int64), ("vantage", np.int32), ("score", np.float32)])
VANTAGE = np.dtype([("key", np.int64), ("exporter", np.int64), ("group", np.int64), ("repeats", np.int64)])
PAIR = np.dtype([("proof", np.float32), ("repeats", np.uint32), ("until", np.int64)])


@inlined
def _point(exporter: int, marks: int) -> int:
    return (exporter << 1 | (marks & f.EGRESS != 0)) + 1


@inlined
def _vantage(vantages: Array, state: Array, point: int, interface: int) -> int:
    """Its slot, or -1 once the table is full."""
    key = mix(point, interface) | 1
    slot = key >> 8 & (VANTAGES - 1)
    while vantages[slot].key != key:
        if vantages[slot].key == 0:
            if state[USED] >= VANTAGES * 7 // 8:
                return -1
            state[USED] += 1
            vantages[slot].key, vantages[slot].exporter, vantages[slot].group = key, point, slot
            break
        slot = (slot + 1) & (VANTAGES - 1)
    return slot


@inlined
def _note_shared_flow(vantages: Array, pairs: Array, a: int, b: int, time: int) -> None:
    pair = pairs[min(a, b), max(a, b)]
    repeats = min(vantages[a].repeats, vantages[b].repeats) & 0xFFFFFFFF
    pair.proof = min(max(pair.proof - REPEAT_COST * (repeats - int64(pair.repeats)), 0) + 1, 4 * PROOF)
    pair.repeats = repeats
    if pair.proof >= PROOF:
        pair.until = time + OVERLAP_MEMORY
        kept, joined = vantages[a].group, vantages[b].group
        for other in range(VANTAGES if kept != joined else 0):
            if vantages[other].group == joined:
                vantages[other].group = kept


@inlined
def _is_outvoted(leads: Array, pairs: Array, key: int, vantage: int, packets: float, time: int) -> bool:
    """A vote by packets: the lead changes hands once another vantage sees twice as much."""
    lead = leads[key >> 8 & (LEAD_SLOTS - 1)]
    if lead.key != key:
        lead.key, lead.vantage, lead.score, lead.time = key, vantage, 0.0, time
    if lead.vantage != vantage and pairs[min(lead.vantage, vantage), max(lead.vantage, vantage)].until < time:
        return False
    score = lead.score / (1 + max(time - lead.time, 0) / LEAD_MEMORY)
    score += packets if lead.vantage == vantage else -packets / 2
    if score < 0:
        lead.vantage, score = vantage, packets
    lead.score, lead.time = score, time
    return bool(lead.vantage != vantage)


@kernel
def _mark(
    flows: f.Flows, count: int, ranges: Array, state: Array, vantages: Array, pairs: Array, seen: Array, leads: Array
) -> int:
    if not state[SEVERAL] and state[ALONE_FOR] > WATCH_FIRST:
        others, sources, marks = 0, flows[f.EXPORTER, :count], flows[f.MARKS, :count]
        for i in range(count):
            others |= _point(sources[i], marks[i]) ^ state[FIRST_POINT]
        if not others:
            return 0
    marked = 0
    for row in range(count):
        point = _point(flows[f.EXPORTER, row], flows[f.MARKS, row])
        if not state[SEVERAL]:
            if state[FIRST_POINT] == 0:
                state[FIRST_POINT] = point
            state[ALONE_FOR] += 1
            if point == state[FIRST_POINT] and state[ALONE_FOR] > WATCH_FIRST:
                continue
            state[SEVERAL] = point != state[FIRST_POINT]
        vantage, time = _vantage(vantages, state, point, flows[f.INPUT, row]), flows[f.ARRIVAL, row]
        if vantage < 0:
            continue
        inbound = owner(ranges, flows[f.DST_HIGH, row], flows[f.DST_LOW, row]) >= 0
        near, far = (f.DST_HIGH, f.SRC_HIGH) if inbound else (f.SRC_HIGH, f.DST_HIGH)
        target = mix(mix(flows[near, row], flows[near + 1, row]), flows[f.PROTO, row] << 1 | inbound)
        ports = flows[f.SPORT, row] << 16 ^ flows[f.DPORT, row]
        key = mix(mix(target, ports), mix(flows[far, row], flows[far + 1, row]))
        sighting, twin = seen[key >> 8 & (FLOW_SLOTS - 1)], False
        if sighting.key == key and time - sighting.time < FLOW_MEMORY:
            other = int64(sighting.vantage)
            if vantages[other].exporter == point:
                vantages[vantage].repeats += 1
            else:
                unproved = pairs[min(other, vantage), max(other, vantage)].until < time
                twin = unproved and time - sighting.time < TWIN_WITHIN
                _note_shared_flow(vantages, pairs, other, vantage, time)
        if not twin:
            sighting.key, sighting.time, sighting.vantage = key, time, vantage
        packets = float(max(flows[f.PACKETS, row], 1)) * max(flows[f.SAMPLING, row], 1)
        if twin or _is_outvoted(leads, pairs, mix(target, vantages[vantage].group), vantage, packets, time):
            flows[f.MARKS, row] |= f.DUPLICATE
            marked += 1
    return marked


class Duplicates:
    def __init__(self) -> None:
        self.marked = 0
        self._tables = (
            np.zeros(USED + 1, np.int64),
            np.zeros(VANTAGES, VANTAGE),
            np.zeros((VANTAGES, VANTAGES), PAIR),
            np.zeros(FLOW_SLOTS, SIGHTING),
            np.zeros(LEAD_SLOTS, SIGHTING),
        )

    def claim_memory(self) -> None:
        claim(*self._tables[-2:])

    def mark(self, flows: f.Flows, count: int, coverage: Coverage) -> None:
        """Set DUPLICATE on the flows that must not be counted."""
        self.marked += _mark(flows, count, coverage.ranges, *self._tables)
