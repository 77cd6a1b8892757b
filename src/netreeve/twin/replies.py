"""How much each of a target's services is answering: the sign that its customers still get through."""

from typing import NamedTuple

import numpy as np

from netreeve.model.match import Match
from netreeve.model.protocols import PROTOCOL_NAMES
from netreeve.twin import classes as c
from netreeve.twin.services import EPHEMERAL, labels, service_ports
from netreeve.twin.traffic import Window

ANSWERING = (c.STREAM, c.DATAGRAM, c.REFLECTED, c.OTHER)


class ServiceKey(NamedTuple):
    """Ports are those of the requests."""

    proto: int
    sport: int
    dport: int

    def __str__(self) -> str:
        ports = (
            f"{side} port {port}" for side, port in (("to", self.dport), ("from", self.sport)) if port != EPHEMERAL
        )
        return " ".join([PROTOCOL_NAMES.get(self.proto, f"protocol {self.proto}"), *ports])

    def exposed_to(self, match: Match) -> bool:
        ports = ((self.sport, match.sport), (self.dport, match.dport))
        return (match.protocols is None or self.proto in match.protocols) and all(
            ranges is None or any(b - a > 1000 if port == EPHEMERAL else a <= port <= b for a, b in ranges)
            for port, ranges in ports
        )


class Replies(NamedTuple):
    pps: float
    samples: int


def replies(window: Window, usual: Window, direction: int) -> dict[ServiceKey, Replies]:
    """The replies in `window` to traffic going `direction`, by the services found in `usual`."""
    known, back = usual.going(1 - direction).rows, window.going(1 - direction)
    back = back.where(np.isin(back.rows["kind"] & 15, ANSWERING))
    dport, sport = (labels(back.rows, column, service_ports(known, column)) for column in ("sport", "dport"))
    keys, inverse = np.unique(back.rows["proto"].astype(np.int64) << 40 | sport << 20 | dport, return_inverse=True)
    totals = zip(keys.tolist(), np.bincount(inverse, back.pps), np.bincount(inverse, back.rows["seen"]), strict=True)
    return {ServiceKey(k >> 40, k >> 20 & 0xFFFFF, k & 0xFFFFF): Replies(float(pps), int(n)) for k, pps, n in totals}
