"""The twin's traffic: what each protected address sends and receives now, and what it usually does."""

import heapq
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from netreeve.model.coverage import Coverage, owner
from netreeve.model.flows import Flows
from netreeve.model.kernel import Array, Record, kernel
from netreeve.model.prefixes import Prefix, base_and_mask, holds, prefix_of, wide_length
from netreeve.model.protection import Protected
from netreeve.twin import meters as m
from netreeve.twin.classes import INBOUND, STREAM
from netreeve.twin.ingest import OURS, ingest, shard_of, work_space
from netreeve.twin.meters import TICKS, Meters
from netreeve.twin.rhythm import INTERVAL
from netreeve.twin.samples import CAPACITY, Ring, Samples, gather, join, superseded
from netreeve.twin.snapshots import network_of

HOSTS, BLOCKS, PREFIXES = 1 << 18, 1 << 16, 1 << 16
LONGEST_LAG, USUAL_SPAN = 130, 3600  # seconds
MOST_SAMPLES, GLANCE = 2000, 400  # of each kind in a window: to make rules from, and to judge shape by
OVERVIEW_CAPACITY = 1 << 16
# The most samples a second that the whole network's traffic of one kind adds to the recent, usual and overview rings.
MOST_PER_SECOND = 5000.0, 1000.0, 100.0
USUAL_QUOTAS = 32, 192  # the fewest and most samples of normal traffic kept whole, for each meter and interval


class Alarm(NamedTuple):
    """A meter far above its baseline. It says where to look, not that there is an attack."""

    meters: Meters
    position: int
    scope: Prefix | None  # None is the whole network
    kind: int
    urgency: float

    @property
    def cell(self) -> Record:
        return self.meters.cells[self.position]


class Window(NamedTuple):
    """Samples of both directions, and the packets a second that each stands for."""

    rows: Samples
    pps: Array

    def where(self, mask: Array) -> "Window":
        return Window(self.rows.compress(mask), self.pps[mask])

    def going(self, direction: int) -> "Window":
        return self.where(self.rows["kind"] >> 4 == direction)


class Shard:
    def __init__(self) -> None:
        self.hosts, self.blocks = Meters(m.HOST, HOSTS), Meters(m.BLOCK, BLOCKS)
        self.recent, self.usual, self.overview = self.rings = Ring(), Ring(), Ring(OVERVIEW_CAPACITY)
        self.totals = np.zeros(2, np.int64)
        logs = (array for ring in self.rings for array in (ring.rows, ring.written))
        self.arrays = (*self.hosts.arrays, *logs, *work_space(), self.totals)


class Traffic:
    def __init__(self, protected: Sequence[Protected], shards: int = 1) -> None:
        self.coverage = Coverage(protected)
        self.shards = [Shard() for _ in range(shards)]
        self.prefixes, self.network = Meters(m.PREFIX, PREFIXES), Meters(m.NETWORK, 32)
        self.tick = 0  # the one that is being filled
        self.last_input = 0
        self.watched = 0  # ticks during which input was flowing: the clock of normal traffic
        self._frozen = np.zeros(0, m.FROZEN)
        self._pending = self._period_has_input = False
        self._period_start, self._usual_quota = 0, USUAL_QUOTAS[1]
        self._ladder = [
            *(pair for s in self.shards for pair in ((s.hosts, s.blocks), (s.blocks, self.prefixes))),
            (self.prefixes, self.network),
            (self.network, self.network),
        ]
        self._steps = np.zeros((32, 3))
        self._alarm_counts: list[int] = []

    @property
    def flows_seen(self) -> int:
        """Flows to or from a protected address."""
        return int(self.shards[0].totals[OURS])

    @property
    def has_baseline(self) -> bool:
        return bool(self.network.state[m.PERIODS])

    def claim_memory(self) -> None:
        for ring in (ring for shard in self.shards for ring in shard.rings):
            ring.claim_memory()
        for meters, _ in self._ladder:
            meters.claim_memory()

    def observe(self, flows: Flows, first: int, count: int) -> int:
        """Take flows until one belongs to a later tick, and return its position."""
        before, stopped = self.flows_seen, count
        watched = self.watched + (min(self.tick - self.last_input, m.PERIOD * TICKS) if self.last_input else 0)
        for index, shard in enumerate(self.shards):
            stopped = ingest(
                flows, first, count, self.tick, watched, self._usual_quota, self._steps, index, len(self.shards),
                self.coverage.ranges, self._frozen, *shard.arrays,
            )  # fmt: skip
        if self.flows_seen > before:
            self._period_start = self._period_start or self.tick
            self.watched = watched
            self._pending, self._period_has_input, self.last_input = True, True, self.tick
        return stopped

    def close_tick(self, watched_classes: int) -> bool:
        """Settle the meters. True if any of those in the bit set of classes is in alarm."""
        settling, self._alarm_counts = (self.coverage.policies, self._frozen, watched_classes, self.tick), []
        if self._pending:
            self._alarm_counts = [low.settle(high, *settling) for low, high in self._ladder]
            self._pending = False
            _set_steps(self.network.used, self._steps)
        return any(self._alarm_counts)

    def alarms(self, most: int) -> list[Alarm]:
        """The most urgent alarms of the tick just closed."""
        ranked: list[tuple[Any, ...]] = []
        for (meters, _), count in zip(self._ladder, self._alarm_counts, strict=False):
            indexes = meters.dirty[:count]
            if count > most:
                urgency = meters.cells["urgency"][indexes]
                indexes = indexes[urgency >= np.partition(urgency, -most)[-most]]
            columns = (meters.cells[name][indexes].tolist() for name in ("urgency", "high", "low", "length", "kind"))
            ranked += [
                (-u, meters.level, *key, index, meters)
                for index, u, *key in zip(indexes.tolist(), *columns, strict=True)
            ]
        return [
            Alarm(meters, index, prefix_of(high, low, length) if length else None, kind, -calm)
            for calm, _, high, low, length, kind, index, meters in heapq.nsmallest(most, ranked, key=lambda r: r[:6])
        ]

    def move_to(self, tick: int) -> None:
        """Start a later tick. Baselines learn only from periods that had input."""
        if self._period_has_input and tick - self._period_start >= m.PERIOD * TICKS:
            for meters, _ in self._ladder:
                meters.learn_period(self._frozen)
            self._period_has_input, self._period_start = False, 0
        interval = self.tick // TICKS // INTERVAL
        if tick // TICKS // INTERVAL > interval:
            for meters, _ in self._ladder:
                meters.learn_interval(interval * INTERVAL, tick // TICKS)
        meters_used = sum(int(shard.hosts.state[m.USED]) for shard in self.shards)
        self.tick, self._usual_quota = tick, min(max(CAPACITY // (meters_used + 1), USUAL_QUOTAS[0]), USUAL_QUOTAS[1])

    def freeze(self, targets: Iterable[tuple[Prefix, int, int]]) -> None:
        """Stop learning for each (prefix, direction, bit set of classes under attack)."""
        self._frozen = np.array([(*_around(prefix), direction, bits) for prefix, direction, bits in targets], m.FROZEN)

    def recent(self, scope: Prefix | None, seconds: float, most: int = MOST_SAMPLES) -> Window:
        """The last `seconds` of traffic. A longer flow is taken to go on for as long again as it has lasted."""
        rings = [shard.recent for shard in self.shards]
        seconds = min(seconds, max(self.tick - max(ring.oldest_tick() for ring in rings), 1) / TICKS)
        first, lasting = self.tick - LONGEST_LAG * TICKS, self.tick + 1 - round(seconds * TICKS)
        rows = gather([(ring, ring.find(_around(scope), first, self.tick, lasting)) for ring in rings], most)
        window = Window(rows, rows["packets"] / np.maximum(rows["duration"], seconds, dtype=np.float64))
        return window if rows["tick"].min(initial=lasting) >= lasting else window.where(~superseded(rows, lasting))

    def overview(self, first: int, last: int) -> Samples:
        """A thin sample of all traffic in these ticks."""
        rings = [shard.overview for shard in self.shards]
        return gather([(ring, ring.find(_around(None), first, last)) for ring in rings], MOST_SAMPLES)

    def usual(self, scope: Prefix | None, most: int = MOST_SAMPLES) -> Window:
        """Normal traffic on record, without the latest: a flood's first flows may have come before its alarm."""
        rings, last = [shard.usual for shard in self.shards], self._trusted_until()
        first = max(last - USUAL_SPAN * TICKS, *(ring.oldest_tick() for ring in rings))
        rows = gather([(ring, ring.find(_around(scope), first, last)) for ring in rings], most)
        return Window(rows, rows["packets"].astype(np.float64) / max((last - first) / TICKS, 1))

    def _trusted_until(self) -> int:
        last = self.watched - min(max(self.watched // 2, 10 * TICKS), 75 * TICKS)
        return last if last >= 3 * TICKS else -1

    def forget_latest(self, scope: Prefix) -> None:
        """Take the start of a flood out of the normal traffic."""
        for ring in (shard.usual for shard in self.shards):
            ring.rows["packets"][ring.find(_around(scope), self._trusted_until() + 1, self.watched)] = 0

    def forget_recent(self, scope: Prefix, until: int) -> None:
        """Drop the samples of a flood that is over, so that a slow meter does not find it again."""
        for ring in (shard.recent for shard in self.shards):
            ring.rows["packets"][ring.find(_around(scope), 0, until)] = 0

    def accept_as_usual(self, scope: Prefix, window: Window) -> None:
        """Make some traffic of a scope part of its normal traffic, at once."""
        self.watched = max(self.watched, 20 * TICKS)
        rows, last = window.rows.copy(), self._trusted_until()
        rows["tick"], rows["packets"] = last, window.pps * min(last / TICKS, USUAL_SPAN)
        for shard, part in zip(self.shards, self._shares(rows, "near_high", "near_low"), strict=True):
            kept = shard.usual.in_order()
            at = int(np.searchsorted(kept["tick"], last, "right"))
            shard.usual.restore(join([kept[:at], part, kept[at:]]))
            for cells in (shard.hosts.used, shard.blocks.used):
                inside = holds(scope, cells["high"], cells["low"]) & (cells["length"] >= wide_length(scope))
                present = (cells["level"][inside] / np.array(m.TIMESCALES)[:, None]).max(axis=1, initial=0)
                cells["usual"][inside] = np.maximum(cells["usual"][inside], present)

    def _shares(self, rows: Array, high: str, low: str) -> list[Array]:
        """The rows of each shard. Those outside the protected prefixes are left out."""
        places = np.zeros(len(rows), np.int64)
        _place(rows[high].copy(), rows[low].copy(), self.coverage.ranges, len(self.shards), places)
        return [rows.compress(places == index) for index in range(len(self.shards))]

    def unanswered_pps(self, direction: int) -> float:
        """The TCP rate one way, if the exporters show next to nothing of the other way; else 0."""
        cells = self.network.used
        rates = cells["level"][:, 1:, 0].max(axis=1, initial=0) / m.TIMESCALES[2]
        rates = np.maximum(rates, cells["level"][:, 0, 0])
        streams = float(rates[cells["kind"] == direction << 4 | STREAM].sum())
        return streams if rates[cells["kind"] == (1 - direction) << 4 | STREAM].sum() < 0.01 * streams else 0.0

    def rates(self, direction: int = INBOUND) -> tuple[float, float]:
        """Packets and bits a second for the whole network, smoothed over eight seconds."""
        cells = self.network.used[self.network.used["kind"] >> 4 == direction]
        fade = np.exp((cells["settled_at"] - self.tick) / TICKS / m.TIMESCALES[1])
        packets, size = fade @ cells["level"][:, 1] / m.TIMESCALES[1]
        return float(packets), float(size * 8)

    def busiest(self, most: int) -> list[tuple[Prefix, float, float]]:
        """The hosts that receive most, with their packets and bits a second."""
        window = self.recent(None, m.TIMESCALES[0] * 2).going(INBOUND)
        starts = np.flatnonzero(
            np.diff(window.rows["near_low"], prepend=-1) | np.diff(window.rows["near_high"], prepend=-1)
        )
        if not len(starts):
            return []
        pps, bps = (np.add.reduceat(rates, starts) for rates in (window.pps, 8 * window.pps * window.rows["length"]))
        hosts = window.rows[starts]
        return [
            (prefix_of(hosts["near_high"][i], hosts["near_low"][i], 128), float(pps[i]), float(bps[i]))
            for i in np.argsort(-bps)[:most]
        ]

    def snapshot(self) -> dict[str, Array]:
        """All that was learned, in a form that any number of shards can restore."""
        rows, rhythms = join([shard.usual.in_order() for shard in self.shards]), list[Array]()
        return {
            "clock": np.array([self.watched, self.network.state[m.PERIODS]]),
            "usual": rows.take(np.argsort(rows["tick"], kind="stable")) if len(self.shards) > 1 else rows,
            "hosts": join([shard.hosts.baselines(rhythms) for shard in self.shards]),
            "blocks": join([shard.blocks.baselines(rhythms) for shard in self.shards]),
            "prefixes": self.prefixes.baselines(rhythms),
            "network": self.network.baselines(rhythms),
            "rhythms": join(rhythms),
        }

    def continue_from(self, other: "Traffic") -> None:
        """Take over from a twin of other prefixes."""
        self.restore(other.snapshot())
        self.tick, self.last_input = other.tick, other.last_input
        for shard, old in zip(self.shards, other.shards, strict=True):
            shard.totals[:] = old.totals
            shard.recent.restore(join(self._shares(old.recent.in_order(), "near_high", "near_low")))

    def restore(self, saved: Mapping[str, Array]) -> None:
        """Fill a new twin. What lies outside the prefixes that are protected now is left out."""
        self.watched, periods = saved["clock"].tolist()
        ranges, shares = self.coverage.ranges, self._shares
        parts = [shares(saved[name], "high", "low") for name in ("hosts", "blocks")]
        for shard, hosts, blocks, rows in zip(
            self.shards, *parts, shares(saved["usual"], "near_high", "near_low"), strict=True
        ):
            shard.hosts.restore(hosts, saved["rhythms"], periods, ranges)
            shard.blocks.restore(blocks, saved["rhythms"], periods, ranges)
            shard.usual.restore(rows)
        prefixes = join(shares(saved["prefixes"], "high", "low"))
        network = saved["network"] if len(prefixes) == len(saved["prefixes"]) else network_of(prefixes)
        self.prefixes.restore(prefixes, saved["rhythms"], periods, ranges)
        self.network.restore(network, saved["rhythms"], periods, ranges)


def _around(scope: Prefix | None) -> tuple[int, int, int]:
    return (0, 0, 0) if scope is None else (*base_and_mask(scope)[:2], wide_length(scope))


@kernel
def _place(high: Array, low: Array, ranges: Array, shards: int, places: Array) -> None:
    for i in range(len(places)):
        places[i] = shard_of(high[i], low[i], shards) if owner(ranges, high[i], low[i]) >= 0 else -1


@kernel
def _set_steps(network: Array, steps: Array) -> None:
    for cell in network:
        for ring in range(3):
            steps[cell.kind, ring] = cell.level[0, 0] / MOST_PER_SECOND[ring]
