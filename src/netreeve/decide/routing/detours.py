"""The least peak utilisation with two-segment detours: to a chosen node by the IGP, and from there to the target."""

import time
from typing import NamedTuple

import numpy as np

from netreeve.decide.routing import detour_moves as moves
from netreeve.decide.routing.detour_moves import DIRECT
from netreeve.model.kernel import Array
from netreeve.twin.loads import Igp

CLOSE_ENOUGH, LEAST_TOLL = 1e-4, 3e-7
BLUNT, SHARP = 10.0, 4000.0  # at the end, a link 0.1% below the peak counts a fiftieth as much
VIAS_A_SWEEP, CHUNK, LEARNING = 64, 20_000, 12


class Schedule(NamedTuple):
    """A sharp penalty freezes large demands in place, and a blunt one does not level the peak. So in the `learning`
    sweeps it stays blunt, while links that keep below the peak earn a discount (the exponential multiplier method).
    """

    blunt: float
    learning: int
    sharpening: int
    shuffled: bool


class Search:
    """Arrays of vias go by `igp.rows`."""

    def __init__(self, igp: Igp, most: int | None = None, seed: int = 1) -> None:
        spans, links, shares = igp.footprints()
        end, rows = int(spans.max(initial=0)), igp.rows
        self.paths = spans, links[:end], shares[:end] / igp.capacity[links[:end]]
        self.flows = igp.demands.source[rows].astype(np.int64), igp.demands.target[rows].astype(np.int64), igp.rates
        self._order = np.argsort(-igp.rates, kind="stable")
        self.most, self._links = len(rows) if most is None else most, igp.graph.links
        self._rng = np.random.default_rng(seed)
        self.best = np.full(len(rows), DIRECT)
        self.peak = float(self.usage(self.best).max(initial=0))
        # Compiling must not count against the search's time.
        moves.sweep(self.paths, self.flows, self._order[:0], self.best, np.zeros(1), 1.0, 1.0, 0, 0, 0)

    def usage(self, vias: Array) -> Array:
        usage = np.zeros(self._links)
        moves.add_all(self.paths, self.flows, vias, usage)
        return usage

    def offer(self, vias: Array, usage: Array) -> None:
        if usage.max() < self.peak * (1 - 1e-9) and np.count_nonzero(vias != DIRECT) <= self.most:
            self.best, self.peak = vias.copy(), float(usage.max())

    def improve(self, goal: float, seconds: float, start: Array | None = None, rounds: int = 2000) -> None:
        """Anneal from blunt to sharp: first from `start`, then from the best so far with some detours ended."""
        deadline, rng = time.thread_time() + seconds, self._rng
        for attempt in range(rounds if self.most else 0):
            if self.peak <= goal or time.thread_time() > deadline:
                return
            vias = self.best.copy() if attempt or start is None else start.copy()
            if attempt < 2:
                schedule = Schedule(BLUNT, LEARNING * attempt, 12 if attempt else 20, shuffled=False)
            else:
                vias[rng.random(len(vias)) < rng.choice([0.02, 0.1, 0.3, 1.0])] = DIRECT
                blunt, learning = BLUNT * rng.choice([0.5, 1, 3, 10]), LEARNING * int(rng.integers(3))
                schedule = Schedule(blunt, learning, int(rng.choice([20, 50])), shuffled=True)
            self._anneal(vias, schedule, goal, deadline)

    def _anneal(self, vias: Array, schedule: Schedule, goal: float, deadline: float) -> None:
        """The toll on a detour starts high, so that the most useful are made first, and then follows the cap."""
        usage, order, nodes = self.usage(vias), self._order, len(self.paths[0])
        toll = max(usage.max() - goal, 0.01 * goal) / min(self.most, 1 + len(vias) // 50)
        relief, decay = np.zeros(self._links), 0.25 if schedule.learning else 0.5
        levels = [schedule.blunt] * schedule.learning + list(np.geomspace(schedule.blunt, SHARP, schedule.sharpening))
        shift = int(self._rng.integers(nodes))
        for step, sharpness in enumerate(levels):
            if schedule.shuffled:
                order = self._order[np.argsort(np.arange(len(order)) * self._rng.lognormal(0, 1, len(order)))]
            if 2 < step <= schedule.learning:
                relief += (usage.max() - usage) * BLUNT / sharpness
                relief = np.minimum(relief - relief.min(), 0.3 * usage.max())
            for first in range(0, len(order), CHUNK):
                discount = relief * schedule.blunt / sharpness
                seen, spare = usage - discount, self.most - int(np.count_nonzero(vias != DIRECT))
                moves.sweep(
                    self.paths, self.flows, order[first : first + CHUNK], vias, seen, sharpness / usage.max(), toll,
                    spare, min(nodes, VIAS_A_SWEEP), shift + step * VIAS_A_SWEEP,
                )  # fmt: skip
                usage = seen + discount
                self.offer(vias, usage)
                if self.peak <= goal or time.thread_time() > deadline:
                    return
            full = np.count_nonzero(vias != DIRECT) >= self.most
            decay = 0.65 if full else decay
            toll = max(toll * (1.5 if full else decay), LEAST_TOLL * goal)

    def finish(self, ceiling: float = 0.0) -> Array:
        """The best vias, less those that the peak (or a higher `ceiling`) does not need."""
        usage = self.usage(self.best)
        ceiling = max(ceiling, usage.max(initial=0) * (1 + 1e-12))
        while moves.release(self.paths, self.flows, self._order[::-1].copy(), self.best, usage, ceiling):
            pass
        return self.best
