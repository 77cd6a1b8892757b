"""A bounded hash table of what each client, or each subnet, has done lately."""

import numpy as np

from netreeve.model.kernel import Array, inlined, kernel, mix

BURST, PAGES, VOLUME, PROBING, ERRORS, SUBNET = range(6)  # the kinds of evidence
KINDS = SUBNET  # of them, so many are a client's own

RECORD = np.dtype(
    [
        ("key", np.int64),
        ("second", np.int64),  # of its last request; 0 in a free slot
        ("until", np.int64),  # when its verdict ends
        ("failed", np.int64),  # one bit for each failing path, by hash
        ("sums", np.float32, KINDS),  # these and the next four fade with time
        ("assets", np.float32),
        ("seen", np.float32),
        ("failures", np.float32),
        ("steady", np.float32),  # seconds in which it asked for something, less the signs of a browser
        ("state", np.float32),  # the dynamic unit's, before and after this second
        ("next_state", np.float32),
        ("requests", np.uint32),
        ("in_second", np.uint16),
        ("age", np.uint16),  # seconds, as are the next two
        ("held", np.uint16),
        ("offending", np.uint16),
        ("peaks", np.uint8, KINDS),  # as bins of the site's histograms
        ("paths", np.uint8),  # bits set in `failed`
        ("level", np.uint8),
        ("taught", np.uint8),
        ("forgeable", np.uint8),  # flows add to its volume
        ("browses", np.uint8),  # it loaded static files as browsers do, before its first verdict
        ("agents", np.uint16),  # one bit for each user agent, by hash; all if it has relayed a request
    ],
    align=True,
)
MOST_CLIENTS, MOST_SUBNETS = 1_500_000, 200_000  # slots
SMALLEST, PROBES, FORGET_AFTER = 256, 32, 3600


@inlined
def stale(table: Array, slot: int, second: int) -> bool:
    return bool(abs(second - table[slot].second) > FORGET_AFTER and table[slot].until < second)


@kernel
def place(table: Array, key: int, second: int, salt: int) -> int:
    """The key's slot, else a free one, else the neighbour that is least worth keeping."""
    slot, weakest, least = (mix(key, salt) & 0xFFFFFFFF) * len(table) >> 32, 0, np.inf
    for _ in range(PROBES):
        slot = slot + 1 if slot + 1 < len(table) else 0
        record = table[slot]
        if record.second == 0 or record.key == key:
            return slot
        worth = record.second + min(record.seen, 100.0) + (1e10 if record.until > second else 0.0)
        if worth < least:
            weakest, least = slot, worth
    return weakest


@kernel
def _count_fresh(table: Array, second: int) -> int:
    count = 0
    for slot in range(len(table)):
        count += not stale(table, slot, second)
    return count


@kernel
def _move(old: Array, new: Array, second: int, salt: int) -> None:
    for slot in range(len(old)):
        if not stale(old, slot, second):
            new[place(new, old[slot].key, second, salt)] = old[slot]


def rebuilt(table: Array, second: int, salt: int, largest: int) -> tuple[Array, int]:
    """Without the stale records, and how many are left."""
    count = _count_fresh(table, second)
    size = max(8 * count, SMALLEST)
    new = np.zeros(size if size < largest // 4 else largest, RECORD)  # two large tables never exist at once
    _move(table, new, second, salt)
    return new, count
