"""Flow batches: a two-dimensional int64 array, one row per column name below and one column per flow."""

import numpy as np

from netreeve.model.kernel import Array, inlined
from netreeve.model.protocols import ACK, SYN

Flows = Array

(
    ARRIVAL,  # times are Unix microseconds; START and END are by the exporter's clock
    START,
    END,
    SRC_HIGH,
    SRC_LOW,
    DST_HIGH,
    DST_LOW,
    PROTO,
    SPORT,
    DPORT,
    TCP_FLAGS,
    ICMP_TYPE,
    PACKETS,  # as exported, not scaled by SAMPLING
    BYTES,
    REPLY_PACKETS,  # the reverse direction of a two-way record
    REPLY_BYTES,
    OVERHEAD,  # bytes per packet in BYTES beyond the IP length; negative where only payload was counted
    SAMPLING,  # one in this many; 0 if unknown
    GATHERED,  # for how long the exporter had been collecting it with others, to send them in one burst
    EXPORTER,
    INPUT,
    MARKS,
) = range(22)
COLUMNS = MARKS + 1

# Bits of MARKS. With NO_PACKETS or NO_BYTES, the count is an estimate that the exporter did not send.
FRAGMENT, EGRESS, DROPPED, NO_PACKETS, NO_BYTES, NO_ADDRESSES, NO_PORTS, NO_PROTO, DUPLICATE = (
    1 << bit for bit in range(9)
)

SECOND = 1_000_000
BATCH = 2040  # fits the second-level cache; not a power of two, so that columns do not share cache sets


def new_flows(count: int) -> Flows:
    return np.zeros((COLUMNS, count), np.int64)


def one_way(flows: Flows, count: int) -> tuple[Flows, int]:
    """The batch with the reverse direction of each two-way record as a flow of its own, right after it."""
    if not np.count_nonzero(flows[REPLY_PACKETS : REPLY_BYTES + 1, :count]):
        return flows, count
    two_way = flows[REPLY_PACKETS : REPLY_BYTES + 1, :count].any(axis=0)
    flows = np.repeat(flows[:, :count], 1 + two_way, axis=1)
    replies = np.flatnonzero(two_way) + np.arange(1, two_way.sum() + 1)
    for forward, reverse in (
        (SRC_HIGH, DST_HIGH),
        (SRC_LOW, DST_LOW),
        (SPORT, DPORT),
        (PACKETS, REPLY_PACKETS),
        (BYTES, REPLY_BYTES),
    ):
        flows[forward, replies], flows[reverse, replies] = flows[reverse, replies], flows[forward, replies]
    flows[TCP_FLAGS, replies] |= ACK * (flows[TCP_FLAGS, replies] & SYN != 0)
    return flows, flows.shape[1]


@inlined
def is_v4(high: int, low: int) -> bool:
    return high | (low >> 32 ^ 0xFFFF) == 0
