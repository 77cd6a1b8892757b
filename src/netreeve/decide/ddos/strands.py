"""Split a target's traffic into strands of one class and service, and measure each against its usual self."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from netreeve.model.kernel import Array
from netreeve.twin import classes as c
from netreeve.twin.services import EPHEMERAL, distinct, labels, service_ports
from netreeve.twin.traffic import Window

SESSION_PPS = 500
MOST_STRANDS, BUCKETS_PER_OCTAVE, BUCKETS, COMMON_LENGTH = 24, 4, 72, 0.15


class Side:
    """One direction of one window. Ports are as in the direction under study, so replies have theirs swapped."""

    def __init__(self, window: Window, services: tuple[Array, Array], columns: tuple[str, str]) -> None:
        self.window, rows = window, window.rows
        self.pps, self.kind, self.proto = window.pps, rows["kind"] & 15, rows["proto"]
        self.sport, self.dport = (labels(rows, column, ports) for column, ports in zip(columns, services, strict=True))
        self.ports = self.sport << 20 | self.dport
        self.peer = rows["far_low"] ^ rows["far_high"]

    def keys(self, usual_protocols: Array) -> Array:
        rows = self.window.rows
        other = np.full(256, 255)
        other[usual_protocols] = usual_protocols
        detail = np.where(self.kind == c.CONTROL, rows["icmp_type"], other[self.proto] * (self.kind == c.OTHER))
        keys: Array = (self.kind.astype(np.int64) << 8 | detail) << 40 | self.ports
        return keys

    def rate(self, mask: Array) -> float:
        return float(self.pps[mask].sum())


@dataclass
class Strand:
    kind: int
    proto: int
    sport: int
    dport: int
    now: Window
    before: Window
    indexes: Array  # of its rows among all of this direction

    @property
    def ports(self) -> int:
        return self.sport << 20 | self.dport

    @cached_property
    def usual_pps(self) -> float:
        return float(self.before.pps.sum())

    @cached_property
    def _by_length(self) -> tuple[Array, Array]:
        """For each row, the usual and the present rate of packets of about its length."""
        lengths = [np.rint(window.rows["length"]).astype(np.int64) for window in (self.now, self.before)]
        buckets = [(np.log2(length) * BUCKETS_PER_OCTAVE).astype(np.int64) for length in lengths]
        exact = np.where(lengths[0] == self.now.rows["length"], lengths[0], 0)
        heavy = np.bincount(exact, self.now.pps) >= COMMON_LENGTH * self.now.pps.sum()
        common = np.flatnonzero(heavy & (np.bincount(exact, self.now.rows["seen"] * (exact > 0)) >= 5))
        for index, value in enumerate(common):
            for length, bucket in zip(lengths, buckets, strict=True):
                bucket[length == value] = BUCKETS + index
        now, before = (
            np.bincount(b, w.pps, BUCKETS + 8) for b, w in zip(buckets, (self.now, self.before), strict=True)
        )
        return before[buckets[0]], now[buckets[0]]

    @cached_property
    def excess(self) -> Array:
        """The part of each row's rate that the usual traffic does not explain."""
        if not self.usual_pps:
            return self.now.pps
        before, now = self._by_length
        unexplained: Array = self.now.pps * np.where(now > 2.5 * before, 1 - before / now, 0)
        return unexplained

    @cached_property
    def pps(self) -> float:
        return float(self.excess.sum())

    @cached_property
    def samples(self) -> float:
        return float((np.minimum(self.now.rows["seen"], 1000) * self.excess / self.now.pps).sum())

    @property
    def sample_pps(self) -> float:
        """The rate that one sampled packet stands for."""
        return self.pps / self.samples

    @property
    def significant(self) -> bool:
        """Its growth is beyond what sampling and the coming and going of flows would cause."""
        if not self.usual_pps:
            return True
        clump = max(float(np.minimum(self.before.rows["seen"], 10) @ self.before.pps) / self.usual_pps, 1)
        noise = np.sqrt(self.usual_pps * self.sample_pps * clump)
        return bool(min(self.pps, self.now.pps.sum() - self.usual_pps) > 0.4 * self.usual_pps + 4 * noise)

    @cached_property
    def mean_length(self) -> float:
        return float(self.excess @ self.now.rows["length"]) / self.pps

    @cached_property
    def peers(self) -> Array:
        rows = self.now.rows
        return distinct((rows["far_low"] ^ rows["far_high"])[self.excess > 0])

    @cached_property
    def uniform(self) -> bool:
        """Most of the excess has one length."""
        return bool(np.bincount(np.rint(self.now.rows["length"]).astype(np.int64), self.excess).max() >= 0.7 * self.pps)

    @property
    def known(self) -> bool:
        return len(self.before.pps) >= 10

    @cached_property
    def alike(self) -> bool:
        """The excess is more of the same, unless enough of it has lengths that the usual traffic hardly has."""
        if not self.known:
            return False
        before, now = self._by_length
        novel = before / self.usual_pps < 0.15 * now / self.now.pps.sum()
        proof = np.minimum(self.now.rows["seen"][novel], 20).sum()
        return bool(self.excess[novel].sum() < 0.5 * self.pps or proof < 12)

    @cached_property
    def _flow_rates(self) -> tuple[Array, Array]:
        """For each flow of the excess, its sampled packets and its rate."""
        grown = self.now.where(self.excess > 0)
        rows = grown.rows
        keys = (rows["far_low"] ^ rows["far_high"]) * 0x100000001B3 + (
            rows["sport"].astype(np.int64) << 16 | rows["dport"]
        )
        flow = np.unique(keys, return_inverse=True)[1]
        return np.bincount(flow, np.minimum(rows["seen"], 20)), np.bincount(flow, grown.pps)

    @property
    def repeats(self) -> float:
        """The share of the sampled packets whose flow had been seen already."""
        seen = self._flow_rates[0]
        return float(1 - len(seen) / seen.sum())

    @property
    def in_light_sessions(self) -> bool:
        """Peers keep their ports, and each sends little."""
        seen = self._flow_rates[0]
        flows = len(seen) / min(max(2 * self.repeats, 1e-3), 1)  # the birthday estimate of how many there are
        return bool(self.repeats >= 0.02 and self.pps / flows < SESSION_PPS)

    @property
    def sprays_ports(self) -> bool:
        return self.dport == EPHEMERAL and len(distinct(self.now.rows["dport"])) >= 8


class Comparison:
    """A target's traffic now and before, each with its replies."""

    def __init__(self, now: Window, before: Window, direction: int) -> None:
        forward = now.going(direction), before.going(direction)
        sports, dports = (
            distinct(np.concatenate([service_ports(window.rows, column) for window in forward]))
            for column in ("sport", "dport")
        )
        self.now, self.before = (Side(window, (sports, dports), ("sport", "dport")) for window in forward)
        self.replies, self.replies_before = (
            Side(window.going(1 - direction), (sports, dports), ("dport", "sport")) for window in (now, before)
        )

    def strands(self) -> list[Strand]:
        """Those that have grown, largest growth first."""
        protocols = distinct(self.before.proto)
        keys, keys_before = self.now.keys(protocols), self.before.keys(protocols)
        values, inverse = np.unique(keys, return_inverse=True)
        strands = []
        for position in np.argsort(-np.bincount(inverse, self.now.pps), kind="stable")[:MOST_STRANDS]:
            key, mask = int(values[position]), inverse == position
            now, before = self.now.window.where(mask), self.before.window.where(keys_before == key)
            if now.pps.sum() > 1.3 * before.pps.sum():
                proto = int(now.rows["proto"][now.pps.argmax()])
                strands.append(
                    Strand(key >> 48, proto, key >> 20 & 0xFFFFF, key & 0xFFFFF, now, before, np.flatnonzero(mask))
                )
        return sorted(
            (strand for strand in strands if strand.pps > 0 and strand.significant), key=lambda strand: -strand.pps
        )
