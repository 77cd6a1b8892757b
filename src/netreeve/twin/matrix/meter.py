"""Flows become demands: the exporter says where traffic enters, and the longest prefix where it leaves."""

from collections import deque
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from netreeve.model import flows as f
from netreeve.model.coverage import Coverage, owner
from netreeve.model.kernel import Array, kernel
from netreeve.model.match import Match
from netreeve.model.packets import PACKET, matched
from netreeve.model.prefixes import parse_prefix
from netreeve.model.protection import Protected

NOBODY = -1


class Edge(NamedTuple):
    """A router at which traffic enters or leaves."""

    prefixes: Sequence[str]
    exports: bool
    core_ports: Collection[int]  # interfaces on which transit traffic arrives


class Meter:
    """Bytes from edge to edge. The last row and column hold what has no known exporter or prefix."""

    def __init__(self, edges: Sequence[Edge]) -> None:
        owners = {parse_prefix(prefix): index for index, edge in enumerate(edges) for prefix in edge.prefixes}
        coverage = Coverage([Protected(str(prefix)) for prefix in owners if prefix.prefixlen])
        defaults = [owners.get(parse_prefix(prefix), NOBODY) for prefix in ("::/0", "0.0.0.0/0")]
        ports = sorted(index << 32 | port for index, edge in enumerate(edges) for port in edge.core_ports)
        self._tables = (
            coverage.ranges, np.array([*(owners[network] for network in coverage.networks), NOBODY]),
            np.array(defaults), np.array([*ports, 1 << 62]),
            np.array([bool(e.core_ports) for e in edges] + [True]), np.array([e.exports for e in edges] + [False]),
        )  # fmt: skip
        self._bytes = np.zeros((len(edges) + 1, len(edges) + 1))
        self.stopped: Sequence[Match] = ()  # filters in force where traffic enters

    def add(self, flows: f.Flows, count: int, entry: Array) -> None:
        """`entry` gives the edge of each exporter."""
        passing = np.ones(count)
        if stopped := self.stopped:
            packets = _packets(flows[:, :count])
            for match in stopped:
                passing *= 1 - matched(match, packets)
        _add(flows, passing, entry, self._tables, self._bytes)

    def take(self) -> Array:
        taken, self._bytes = self._bytes, np.zeros_like(self._bytes)
        return taken


def _packets(flows: f.Flows) -> Array:
    packets = np.zeros(flows.shape[1], PACKET)
    columns = f.SRC_HIGH, f.SRC_LOW, f.DST_HIGH, f.DST_LOW, f.PROTO, f.SPORT, f.DPORT, f.TCP_FLAGS, f.ICMP_TYPE
    for name, column in zip(PACKET.names or (), columns, strict=False):
        packets[name] = flows[column]
    packets["proto"] &= 255
    packets["shortest"] = packets["longest"] = flows[f.BYTES] // np.maximum(flows[f.PACKETS], 1) - flows[f.OVERHEAD]
    packets["fragment"] = flows[f.MARKS] & f.FRAGMENT != 0
    return packets


@kernel
def _add(
    flows: f.Flows, passing: Array, entry: Array, tables: tuple[Array, Array, Array, Array, Array, Array], sums: Array
) -> None:
    ranges, owners, defaults, core_ports, by_port, exports = tables
    for row in range(len(passing)):
        marks, here = flows[f.MARKS, row], entry[flows[f.EXPORTER, row]]
        if marks & (f.DROPPED | f.NO_ADDRESSES) or (marks & f.EGRESS and marks & f.DUPLICATE):
            continue
        if by_port[here]:
            port = here << 32 | flows[f.INPUT, row] & 0xFFFFFFFF
            transit = core_ports[np.searchsorted(core_ports, port)] == port
        else:
            home = owners[owner(ranges, flows[f.SRC_HIGH, row], flows[f.SRC_LOW, row])]
            transit = home != here and exports[home]
        if not transit:
            high, low = flows[f.DST_HIGH, row], flows[f.DST_LOW, row]
            there = owners[owner(ranges, high, low)]
            there = defaults[1 if f.is_v4(high, low) else 0] if there == NOBODY else there
            sums[here, there] += passing[row] * max(flows[f.BYTES, row], 0) * max(flows[f.SAMPLING, row], 1)


class Window:
    """Mean rates over the last seconds. While it fills they are too low, never too high."""

    def __init__(self, seconds: float, now: float) -> None:
        self._seconds, self._start, self._complete_at = seconds, now, now + seconds
        self._pieces: deque[tuple[float, Array]] = deque()

    def add(self, sums: Array, now: float) -> Array:
        self._pieces.append((now, sums))
        while self._pieces[0][0] <= now - self._seconds:
            self._start = self._pieces.popleft()[0]
        rates: Array = 8 * np.sum([piece for _, piece in self._pieces], axis=0) / max(now - self._start, self._seconds)
        if not rates.any():
            self._complete_at = now + self._seconds
        return rates

    def forget(self, targets: list[int], now: float) -> None:
        """What flowed to them before a filter came into force says nothing about now."""
        for _, piece in self._pieces:
            piece[:, targets] = 0
        self._complete_at = now + self._seconds

    def is_complete(self, now: float) -> bool:
        """Not while the input is silent, which only looks like falling demand."""
        return now >= self._complete_at and bool(self._pieces[-1][1].any())
