"""A router's samples as features, and its baseline set: its own quiet samples, with floods and faults injected."""

from typing import NamedTuple

import numpy as np

from netreeve.decide.learner.training import PAPER_ATTACK_SHARE, PAPER_ROWS
from netreeve.model.examples import Examples, joined
from netreeve.model.kernel import Array
from netreeve.twin.counters import IN_OCTETS, IN_PACKETS, OUT_OCTETS, OUT_PACKETS

DERIVED = (
    "rise",
    "rise-in-spreads",
    "top-port-rise",
    "port-falls",
    "port-lead",
    "port-lags",
    "size-shift",
    "size-shift-in-spreads",
    "unforwarded",
)
RISE, SIZE_SHIFT = DERIVED.index("rise"), DERIVED.index("size-shift")
LEAST_FLOOD = 0.07  # of the router's packets
# The sensors that move with traffic. The first of each is exact, and the others are averages that lag.
FOLLOWERS = {
    IN_PACKETS: ("in-unicast", "in-packet-rate"),
    OUT_PACKETS: ("out-unicast", "out-packet-rate"),
    IN_OCTETS: ("in-rate", "in-load"),
    OUT_OCTETS: ("out-rate", "out-load"),
}


class Samples(NamedTuple):
    totals: Array  # by sample and sensor, over the whole router
    ports: Array  # by sample and place: received packets a second


def _size(totals: Array) -> Array:
    return np.asarray(totals[..., IN_OCTETS] / (totals[..., IN_PACKETS] + 1))


def middle(values: Array) -> Array:
    """The median of each column, at a fraction of the overhead of numpy's."""
    return np.asarray(np.sort(values, axis=0)[len(values) // 2])


class Usual(NamedTuple):
    totals: Array
    spreads: Array
    ports: Array
    size: float
    size_spread: float

    @classmethod
    def of(cls, quiet: Samples) -> "Usual":
        both = np.column_stack([quiet.totals, _size(quiet.totals)])
        centre = middle(both)
        spread = 1.48 * middle(np.abs(both - centre)) + 0.005 * np.abs(centre) + 1
        return cls(centre[:-1], spread[:-1], middle(quiet.ports), float(centre[-1]) + 1, float(spread[-1]))

    @property
    def packets(self) -> float:
        return float(self.totals[IN_PACKETS]) + 1


def port_leads(usual: Usual, ports: Array) -> Array:
    """Each port's packets beyond what the swell that most busy ports share would bring it."""
    busy = usual.ports >= max(usual.packets / 100, min(usual.ports.max(), 1))
    swell = np.median(ports[..., busy] / (usual.ports[busy] + 1e-9), axis=-1, keepdims=True) if busy.any() else 1
    return np.asarray(ports - swell * usual.ports)


def features(usual: Usual, pairs: Samples, sensors: tuple[str, ...]) -> Examples:
    """`pairs` has two samples in a row on its first axis. Only what both show counts: one may be a late report."""

    def lasting(offsets: Array) -> Array:
        return np.asarray(offsets.min(axis=0).clip(min=0) + offsets.max(axis=0).clip(max=0))

    offsets, ports = pairs.totals - usual.totals, lasting(pairs.ports - usual.ports) / usual.packets
    rise, size = offsets[..., IN_PACKETS].min(axis=0), np.abs(lasting(_size(pairs.totals) + 1 - usual.size))
    leads = lasting(port_leads(usual, pairs.ports)) / usual.packets
    derived = (
        rise / usual.packets,
        rise / usual.spreads[IN_PACKETS],
        ports.max(axis=1),
        -ports.clip(max=0).sum(axis=1),
        leads.max(axis=1),
        -leads.clip(max=0).sum(axis=1),
        size / usual.size,
        size / usual.size_spread,
        lasting(offsets[..., IN_PACKETS] - offsets[..., OUT_PACKETS]) / usual.packets,
    )
    return Examples.of((*DERIVED, *sensors), np.column_stack([*derived, lasting(offsets) / usual.spreads]))


class _Injector:
    def __init__(self, quiet: Samples, sensors: tuple[str, ...], count: int, random: np.random.Generator) -> None:
        """Starts from pairs of quiet samples, with up to half as much noise again as has been seen."""
        self.usual, self._sensors, self._count, self._random = Usual.of(quiet), sensors, count, random
        first, louder = random.integers(0, len(quiet.totals) - 1, count), random.uniform(0.7, 1.5, (count, 1))
        centres = self.usual.totals, self.usual.ports
        self.pairs = Samples(*(c + (a[[first, first + 1]] - c) * louder for a, c in zip(quiet, centres, strict=True)))

    def spread(self, low: float, high: float) -> Array:
        return np.exp(self._random.uniform(np.log(low), np.log(high), self._count))

    def sometimes(self, chance: float) -> Array:
        return self._random.random(self._count) < chance

    def some_ports(self) -> Array:
        """Shares of one port, of a few or of all."""
        ports, random = self.usual.ports, self._random
        draws = random.random((self._count, len(ports))) * np.where(ports > 0, 1, 0.3)
        chosen = draws >= draws.max(axis=1, keepdims=True) * random.choice([1, 1, 0.8, 0], (self._count, 1))
        weights = chosen * (ports + 1.0)
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))

    def add(self, ports: Array, size: Array, forwarded: Array | float = 1.0) -> None:
        """More packets a second by port, or fewer."""
        self.pairs.ports[:] += ports
        packets, usual = ports.sum(axis=-1), self.usual.totals
        size = size * bool(usual[IN_OCTETS])
        added = {IN_PACKETS: packets, IN_OCTETS: packets * size}
        added |= {OUT_PACKETS: packets * forwarded, OUT_OCTETS: packets * size * forwarded}
        for column, amount in added.items():
            self.pairs.totals[..., column] += amount * bool(usual[column] or column == IN_PACKETS)
            for follower in (self._sensors.index(name) for name in FOLLOWERS[column] if name in self._sensors):
                caught_up = self._random.uniform(-0.5, 1.5, self._count).clip(0, 1)
                self.pairs.totals[..., follower] += amount * caught_up * usual[follower] / (usual[column] + 1)

    def rows(self, label: int) -> Examples:
        rows = features(self.usual, self.pairs, self._sensors)
        return Examples.of(rows.names, rows.values, label)


def _floods(made: _Injector) -> Examples:
    share = np.where(made.sometimes(0.7), made.spread(LEAST_FLOOD, 0.2), made.spread(0.2, 20))
    size = np.where(made.sometimes(0.4), made.spread(60, 100), made.spread(100, 1500))
    made.add(made.some_ports() * (share * made.usual.packets)[:, None], size, made.sometimes(0.6) * 1.0)
    return made.rows(1)


def _faults(made: _Injector) -> Examples:
    """Reroutes, losses, small swells and one-sample spikes, each in some rows. None of them is a flood."""
    usual = made.usual

    def like_usual() -> Array:
        return usual.size * made.spread(0.7, 1.4)

    gone = np.minimum(made.some_ports() * (made.spread(0.01, 0.6) * usual.packets)[:, None], usual.ports)
    gone *= made.sometimes(0.4)[:, None]
    made.add(-gone, size := like_usual())
    made.add(made.some_ports() * (gone.sum(axis=1) * made.sometimes(0.6))[:, None], size)
    made.add(
        made.some_ports() * (made.spread(0.015, 0.05) * made.sometimes(0.35) * usual.packets)[:, None], like_usual()
    )
    spike = made.some_ports() * (made.spread(0.05, 2) * made.sometimes(0.1) * usual.packets)[:, None]
    made.add(np.stack([0 * spike, spike]), like_usual())
    return made.rows(0)


def baseline_set(quiet: Samples, sensors: tuple[str, ...], answers: Examples, seed: int) -> Examples:
    """Injected floods that look like something the operator called normal are relabelled."""
    random, attacks = np.random.default_rng(seed), round(PAPER_ROWS * PAPER_ATTACK_SHARE)
    floods = _floods(_Injector(quiet, sensors, attacks, random))
    for row in answers.values[answers.labels == 0]:
        rise, shift = floods.values[:, RISE], floods.values[:, SIZE_SHIFT]
        alike = (np.abs(rise - row[RISE]) < 0.4 * row[RISE]) & (
            np.abs(shift - row[SIZE_SHIFT]) < 0.03 + row[SIZE_SHIFT] / 3
        )
        floods.labels[alike] = 0
    return joined([floods, _faults(_Injector(quiet, sensors, PAPER_ROWS - attacks, random))])
