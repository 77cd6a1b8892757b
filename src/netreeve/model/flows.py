"""Flow batches: a two-dimensional int64 array, one row per column name below and one column per flow."""

import numpy as np

from netreeve.model.kernel import Array, inlined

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


@inlined
def is_v4(high: int, low: int) -> bool:
    return high == 0 and low >> 32 == 0xFFFF
