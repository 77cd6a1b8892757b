"""The observe, orient and decide steps for a batch of requests."""

from netreeve.decide.clients.evidence import fade, note_peak, observe, seems_proxy, teach, weigh
from netreeve.decide.clients.judges import DYNAMIC, pass_time, score
from netreeve.decide.clients.table import KINDS, MOST_CLIENTS, MOST_SUBNETS, SUBNET, VOLUME, place, stale
from netreeve.model.flows import SECOND
from netreeve.model.kernel import Array, Record, inlined, kernel
from netreeve.model.requests import CLIENT, COUNT, FLOW, MARKS, MESSAGE, PROXY, TIME, Requests

CLEAR, THROTTLE, BLOCK = range(3)
WHOLE_SUBNET = SUBNET + 1  # a cause, beside the kinds of evidence
SWEEP = 4  # slots looked at for each request
EVENT = 6  # numbers in one: row, level, cause, percent of the limit, until, whether it seems a proxy
VISIT, RENEW_EVERY, SLIGHTLY_LATE = 120, 10, 10  # seconds
MEMBER, BLOCKED_MEMBER = 7.0, 30.0  # a client's `steady`
ROTATING = 1000.0  # new clients of one subnet in about a minute; no /24 has so many


@inlined
def _crowded(site: Record, which: int, size: int) -> bool:
    return bool(size < (MOST_SUBNETS if which else MOST_CLIENTS) and site.used[which] * 2 > size)


@kernel
def _record(table: Array, which: int, key: int, second: int, site: Record, blank: Array) -> int:
    slot = place(table, key, second, site.salt)
    if table[slot].second == 0 or table[slot].key != key or stale(table, slot, second):
        site.used[which] += table[slot].second == 0
        table[slot] = blank[0]
        table[slot].key, table[slot].second = key, second
    return slot


@kernel
def _advance(record: Record, second: int) -> int:
    """A line that is slightly late counts for the present second. A larger step back starts a new stretch."""
    passed = second - record.second
    if -SLIGHTLY_LATE <= passed <= 0:
        return 0
    fade(record, abs(passed))
    record.second, record.held = second, min(record.held + abs(passed), 0xFFFF)
    if record.until < second:
        record.level = CLEAR
    return int(abs(passed))


@kernel
def _sweep(table: Array, site: Record, second: int, subnets: bool) -> None:
    """Visits that are over, or have lasted, teach the site's normal."""
    start = site.sweep % len(table)
    for slot in range(start, min(start + SWEEP, len(table))):
        record = table[slot]
        if record.second and not record.taught and record.age + second - record.second >= VISIT:
            if record.level != BLOCK:
                teach(site, record, subnets)


@kernel
def _decide(record: Record, site: Record, grave: bool, new_second: bool) -> bool:
    """For a client over the line: throttle first, block on persistence. Returns whether there is news."""
    before = record.level
    if before == CLEAR:
        record.level, record.held, record.offending = THROTTLE, 0, 0
    record.offending = min(record.offending + new_second, 0xFFFF)
    if grave and site.block_for and record.held >= site.block_after and 3 * record.offending >= site.block_after:
        record.level = BLOCK
    until = record.second + (site.block_for if record.level == BLOCK else site.throttle_for)
    if record.level == before and until < record.until + RENEW_EVERY:
        return False
    record.until = until
    return True


@kernel
def judge(
    rows: Requests, start: int, clients: Array, subnets: Array, sites: Array, method: int, weights: Array,
    blank: Array, trace: Array, events: Array,
) -> tuple[int, int]:  # fmt: skip
    """Stops early when a table or `events` needs room. Returns the next row and the number of events.

    `trace` gets each row's evidence and score, if it is long enough; else its first row is scratch space.
    """
    site, count = sites[0], 0
    for index in range(start, len(rows)):
        if count + 2 > len(events) or _crowded(site, 0, len(clients)) or _crowded(site, 1, len(subnets)):
            return index, count
        row = rows[index]
        if row[MARKS] & PROXY:
            continue
        key, second, evidence = row[CLIENT], max(row[TIME] // SECOND, 1), trace[index if index < len(trace) else 0]
        site.sweep += SWEEP
        _sweep(clients, site, second, False)
        _sweep(subnets, site, second, True)
        client = clients[_record(clients, 0, key, second, site, blank)]
        subnet = subnets[_record(subnets, 1, key & (-256 if key >> 32 == 0xFFFF else -65536), second, site, blank)]
        passed, unknown = _advance(client, second), client.requests == 0
        subnet_passed = _advance(subnet, second)
        if method == DYNAMIC and (passed or unknown):
            pass_time(weights, client, 1 << 30 if unknown else passed)

        # A subnet's record uses two sums of a minute's memory: its members' activity, and new members.
        subnet.sums[1] = max(subnet.sums[1] + observe(client, row), 0.0)
        subnet.sums[2] += unknown and not row[MARKS] & (FLOW | MESSAGE)
        if not subnet.taught:
            note_peak(subnet, 0, SUBNET, subnet.sums[1])
        together = subnet.sums[1] / site.limits[SUBNET]
        weigh(client, site, evidence)
        own = evidence[KINDS] = score(method, weights, client, evidence)

        member = together >= 1 and client.steady >= MEMBER
        if own < 1 and not member:
            site.ordinary += row[COUNT] * (client.level == CLEAR)
        else:
            cause = 0
            for kind in range(KINDS):
                cause = kind if evidence[kind] > evidence[cause] else cause
            # A flow's source can be forged, so flows never lead to a block.
            grave = together >= 2 and client.steady >= BLOCKED_MEMBER
            for kind in range(KINDS):
                grave |= evidence[kind] >= 2 and not (kind == VOLUME and client.forgeable)
            if client.level == CLEAR:
                site.ordinary = max(site.ordinary - (client.requests - row[COUNT]), 0)
            if own < 1:
                client.taught = 1
            if _decide(client, site, grave, passed > 0):
                event = events[count]
                event[0], event[1], event[4], count = index, client.level, client.until, count + 1
                event[2], event[3] = (cause, 100 * own) if own >= 1 else (SUBNET, 100 * together)
                event[5] = seems_proxy(client, site, row)
        if together >= 1 and subnet.sums[2] >= ROTATING * site.tolerance:
            if _decide(subnet, site, together >= 2, subnet_passed > 0):
                event = events[count]
                event[0], event[1], event[4], count = index, subnet.level, subnet.until, count + 1
                event[2], event[3], event[5] = WHOLE_SUBNET, 100 * together, 0
    return len(rows), count
