"""A detector's source: batches from any number of collectors, with each exporter counted once."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from netreeve.app.sensing.batches import Batch, ExporterKey
from netreeve.app.sensing.stage import Stage, To
from netreeve.model import flows as f
from netreeve.observe.flows.exporters import MAX_EXPORTERS

MOST_BATCHES, WAKE_AT = 64, 16
LEAD_LASTS = f.SECOND


@dataclass
class Lead:
    """The collector whose copy of an exporter's flows counts, since a router may send to several."""

    number: int
    collector: str
    heard: int


class Inbox:
    busy = False

    def __init__(self, clock: Callable[[], int], lag: int) -> None:
        """`lag` is how many microseconds a batch may be on its way and still count for its own tick."""
        self._clock, self._lag = clock, lag
        self._wake: Callable[[], None] = lambda: None
        self._batches: deque[Callable[[], Batch]] = deque()
        self._room = threading.Semaphore(MOST_BATCHES)
        self._leads: dict[ExporterKey, Lead] = {}
        self._keys: dict[int, ExporterKey] = {}

    def drained_into(self, sink: To, on_error: Callable[[Exception], None]) -> Stage["Inbox", To]:
        stage = Stage("detector", self, sink, on_error)
        self._wake = stage.wake
        return stage

    def put(self, make: Callable[[], Batch], patience: float = 0) -> bool:
        """`make` runs on the draining thread. False if there was no room in time."""
        if not self._room.acquire(timeout=patience):
            return False
        self._batches.append(make)
        if len(self._batches) == WAKE_AT:
            self._wake()
        return True

    @property
    def fill(self) -> float:
        return len(self._batches) / MOST_BATCHES

    def now(self) -> int:
        return self._clock() - self._lag

    def key_of(self, number: int) -> ExporterKey:
        return self._keys[number]

    def drain(self) -> Iterator[tuple[f.Flows, int]]:
        for _ in range(len(self._batches)):
            make = self._batches.popleft()
            self._room.release()
            if (flows := self.admit(make())).shape[1]:
                yield flows, flows.shape[1]
        if len(self._batches) >= WAKE_AT:
            self._wake()

    def admit(self, batch: Batch) -> f.Flows:
        """Its flows, with our own numbers for their exporters."""
        flows, indexes = batch.flows, sorted(batch.exporters)
        np.minimum(flows[f.ARRIVAL], self._clock(), out=flows[f.ARRIVAL])  # no stamp may run the ticks ahead
        time = int(flows[f.ARRIVAL, -1])
        numbers = np.array([*(self._number(batch.exporters[i], batch.collector, time) for i in indexes), -1])
        flows[f.EXPORTER] = numbers[np.searchsorted(indexes, flows[f.EXPORTER])] if len(indexes) != 1 else numbers[0]
        return flows if flows[f.EXPORTER].min() >= 0 else flows.compress(flows[f.EXPORTER] >= 0, axis=1)

    def _number(self, key: ExporterKey, collector: str, time: int) -> int:
        """-1 while another collector delivers this exporter."""
        if (lead := self._leads.get(key)) is None:
            number = len(self._leads)
            if number == MAX_EXPORTERS:
                number = self._leads.pop(min(self._leads, key=lambda known: self._leads[known].heard)).number
            lead = self._leads[key] = Lead(number, collector, time)
            self._keys[number] = key
        if lead.collector != collector and time - lead.heard < LEAD_LASTS:
            return -1
        lead.collector, lead.heard = collector, max(time, lead.heard)
        return lead.number
