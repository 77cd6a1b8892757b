"""Tell service ports from ephemeral ones."""

import numpy as np

from netreeve.model.kernel import Array
from netreeve.model.protocols import TCP, UDP
from netreeve.twin.classes import FRAGMENTS, IS_REFLECTOR
from netreeve.twin.samples import Samples

EPHEMERAL = 1 << 16  # the label of every port that is no service
FEWEST_PEERS, LEAST_SHARE, MOST_SERVICES = 4, 0.002, 48


def has_ports(rows: Samples) -> Array:
    ported: Array = ((rows["proto"] == TCP) | (rows["proto"] == UDP)) & (rows["kind"] & 15 != FRAGMENTS)
    return ported


def _differs(ordered: Array) -> Array:
    """1 where a value is not the one before it."""
    changes = np.ones(len(ordered), np.int64)
    changes[1:] = ordered[1:] != ordered[:-1]
    return changes


def distinct(values: Array) -> Array:
    """Like `np.unique`, which hashes and is several times slower at these sizes."""
    ordered = np.sort(values)
    unique: Array = ordered[_differs(ordered) > 0]
    return unique


def service_ports(rows: Samples, column: str, fewest_if_known: int = 2) -> Array:
    """protocol << 16 | port, for the ports that many peers share, and the well-known ones that recur."""
    if not len(rows):
        return np.zeros(0, np.int64)
    ported = has_ports(rows)
    keys = (rows["proto"].astype(np.int64) << 16 | rows[column])[ported]
    peers = (rows["far_low"] ^ rows["far_high"])[ported] % 0xFFFFFFFB
    order = np.argsort(pairs := keys << 32 | peers)
    keys, pairs = keys[order], pairs[order]
    starts = np.flatnonzero(_differs(keys))
    if not len(starts):
        return starts
    values, counts = keys[starts], np.add.reduceat(_differs(pairs), starts)
    ports = values & 0xFFFF
    known = (ports < 1024) | (IS_REFLECTOR[ports] & (values >> 16 == UDP))
    repeats = np.add.reduceat(np.minimum(rows["seen"][ported][order], 2), starts, dtype=np.int64)
    busy = counts >= max(FEWEST_PEERS, LEAST_SHARE * len(keys))
    chosen = np.flatnonzero(busy | (known & (repeats >= fewest_if_known)))
    services: Array = np.sort(values[chosen[np.argsort(-repeats[chosen], kind="stable")[:MOST_SERVICES]]])
    return services


def labels(rows: Samples, column: str, services: Array) -> Array:
    """Each row's port if it is a service, else EPHEMERAL."""
    if not len(rows) or not len(services):
        return np.full(len(rows), EPHEMERAL)
    keys = rows["proto"].astype(np.int64) << 16 | rows[column]
    padded = np.append(services, -1)
    return np.where((padded[np.searchsorted(services, keys)] == keys) & has_ports(rows), keys & 0xFFFF, EPHEMERAL)
