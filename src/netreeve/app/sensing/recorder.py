"""Gathers the watches' samples of traffic, and adds them to the history every few minutes."""

import asyncio
import time

from netreeve.store.history import History
from netreeve.twin.samples import Samples, join

SAVE_EVERY, MOST_ROWS = 300, 250_000


class Recorder:
    def __init__(self, history: History) -> None:
        self.history = history
        self._samples: list[Samples] = []
        self._saved_at = time.monotonic()

    def add(self, samples: Samples) -> None:
        if self.history.settings.days and len(samples) and sum(map(len, self._samples)) < 2 * MOST_ROWS:
            self._samples.append(samples)

    def unsaved(self) -> Samples | None:
        return join(self._samples) if self._samples else None

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._saved_at > SAVE_EVERY or sum(map(len, self._samples)) > MOST_ROWS

    async def save(self, now: float) -> None:
        samples, self._samples, self._saved_at = self.unsaved(), [], time.monotonic()
        if samples is not None:
            await asyncio.to_thread(self.history.add, samples, now)
