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


def service_ports(rows: Samples, column: str, fewest_if_known: int = 2) -> Array:
    """protocol << 16 | port, for the ports that many peers share, and the well-known ones that recur."""
    ported = has_ports(rows)
    keys = (rows["proto"].astype(np.int64) << 16 | rows[column])[ported]
    peers = (rows["far_low"] ^ rows["far_high"])[ported] % 0xFFFFFFFB
    values, counts = np.unique(np.unique(keys << 32 | peers) >> 32, return_counts=True)
    ports = values & 0xFFFF
    known = (ports < 1024) | (IS_REFLECTOR[ports] & (values >> 16 == UDP))
    repeats = np.bincount(np.searchsorted(values, keys), np.minimum(rows["seen"][ported], 2), len(values))
    busy = counts >= max(FEWEST_PEERS, LEAST_SHARE * len(keys))
    chosen = np.flatnonzero(busy | (known & (repeats >= fewest_if_known)))
    services: Array = np.sort(values[chosen[np.argsort(-repeats[chosen], kind="stable")[:MOST_SERVICES]]])
    return services


def labels(rows: Samples, column: str, services: Array) -> Array:
    """Each row's port if it is a service, else EPHEMERAL."""
    keys = rows["proto"].astype(np.int64) << 16 | rows[column]
    padded = np.append(services, -1)
    return np.where((padded[np.searchsorted(services, keys)] == keys) & has_ports(rows), keys & 0xFFFF, EPHEMERAL)
