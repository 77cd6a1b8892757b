"""What a person wants to see of a flood: its course, and its commonest header values."""

from collections.abc import Callable

import numpy as np

from netreeve.model.incident import Incident
from netreeve.model.kernel import Array
from netreeve.model.prefixes import address_of
from netreeve.model.protocols import PROTOCOL_NAMES
from netreeve.twin.services import has_ports
from netreeve.twin.traffic import Window

MOST_POINTS, MOST_VALUES, LEAST_SHARE = 240, 5, 0.03


def extend_timeline(incident: Incident, now: float, total_pps: float, flood_pps: float) -> None:
    """The longer it gets, the coarser. The list is replaced, since announced copies share it."""
    points = incident.timeline
    if points and now - points[-1][0] < max(1, 2 * (now - points[0][0]) / MOST_POINTS):
        return
    points = points[::2] if len(points) >= MOST_POINTS else points
    incident.timeline = [*points, (now, round(total_pps), round(flood_pps))]


def profile(flood: Window) -> dict[str, dict[str, float]]:
    rows, ported = flood.rows, has_ports(flood.rows)

    def commonest(values: Array, weights: Array, name: Callable[[int], object] | None = None) -> dict[str, float]:
        _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
        shares = np.bincount(inverse, weights) / flood.pps.sum()
        chosen = (i for i in np.argsort(-shares, kind="stable")[:MOST_VALUES] if shares[i] >= LEAST_SHARE)
        return {str(name(first[i]) if name else values[first[i]]): round(float(shares[i]), 3) for i in chosen}

    return {
        "protocol": commonest(
            rows["proto"], flood.pps, lambda row: PROTOCOL_NAMES.get(rows["proto"][row], rows["proto"][row])
        ),
        "source port": commonest(rows["sport"], flood.pps * ported),
        "destination port": commonest(rows["dport"], flood.pps * ported),
        "length": commonest(np.rint(rows["length"]).astype(int), flood.pps),
        "remote address": commonest(
            rows["far_low"] ^ rows["far_high"],
            flood.pps,
            lambda row: address_of(rows["far_high"][row], rows["far_low"][row]),
        ),
    }
