"""Plays recorded counters past the routers' learners, as they are or with a flood added."""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct

from netreeve.decide.learner.health import Condition, Kind
from netreeve.decide.learner.training import Plan
from netreeve.decide.learner.watch import WARM_UP, Watch, study
from netreeve.model.sensors import Readings, Sensors
from netreeve.observe.counters.recorded import Recording
from netreeve.twin.counters import IN_OCTETS, IN_PACKETS, OUT_OCTETS, OUT_PACKETS


class Episode(Struct):
    router: str
    kind: Kind
    interface: str
    message: str
    since: float
    until: float | None = None


def play(watch: Watch, bursts: Sequence[Readings]) -> Iterator[int]:
    """Gives the number of each burst that made a sample. Training takes no time here."""
    for number, burst in enumerate(bursts):
        if watch.step(burst):
            if watch.why_train():
                watch.adopt(study(watch.homework()))
            yield number


class Episodes:
    def __init__(self, router: str) -> None:
        self.all: list[Episode] = []
        self._router, self._open = router, dict[Condition, Episode]()

    def note(self, watch: Watch) -> None:
        now = watch.frame.at if watch.frame else 0.0
        for condition in self._open.keys() - watch.conditions.keys():
            self._open.pop(condition).until = now
        for condition, message in watch.conditions.items():
            if condition not in self._open:
                self._open[condition] = Episode(self._router, *condition, message, now)
                self.all.append(self._open[condition])


def replay_recording(
    recording: Recording, sensors: Sensors, plan: Plan, min_pps: float, warn: Callable[[str], None]
) -> list[Episode]:
    found = []
    for router, bursts in recording.bursts().items():
        watch, episodes = Watch(sensors, recording.interval, plan, min_pps), Episodes(router)
        for _ in play(watch, bursts):
            episodes.note(watch)
        if not watch.model:
            warn(f"{router}: {watch.samples} samples of its packet counters; floods show only after {WARM_UP}")
        found += episodes.all
    return sorted(found, key=lambda episode: episode.since)


class Flood(NamedTuple):
    share: float = 0.1  # of the router's received packets
    size: int = 64
    forwarded: bool = True
    rank: int = 0  # it enters by the busiest interface, or the next, and so on


def samples_to_flag(watch: Watch, ahead: Sequence[Readings], flood: Flood, most: int = 6) -> tuple[int, bool] | None:
    """On a copy of the learner, from halfway to its next sample. Also says whether the right interface was named."""
    if not (watch.frame and watch.usual):
        return None
    frame, rate = watch.frame, flood.share * watch.usual.packets
    order = (-watch.usual.ports).argsort()
    entry, way_out = (frame.places[order[(flood.rank + step) % len(order)]] for step in (0, 1))
    added = {(entry, IN_PACKETS): rate, (entry, IN_OCTETS): rate * flood.size}
    added |= {(way_out, OUT_PACKETS): rate, (way_out, OUT_OCTETS): rate * flood.size} if flood.forwarded else {}
    trial, start, first = copy.deepcopy(watch), frame.at + watch.counters.interval / 2, watch.samples
    for burst in ahead:
        trial.step({key: (value + added.get(key, 0) * max(at - start, 0), at) for key, (value, at) in burst.items()})
        if trial.flood:
            return trial.samples - first, trial.flood[0].interface == entry
        if trial.samples - first >= most:
            break
    return None
