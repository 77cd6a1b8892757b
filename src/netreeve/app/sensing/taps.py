"""The flows that the engines beside flood detection read."""

from collections.abc import Callable, Sequence

from netreeve.model.coverage import Coverage
from netreeve.model.flows import Flows
from netreeve.model.protection import Protected
from netreeve.observe.flows.duplicates import Duplicates

Tap = Callable[[Flows, int], None]


class Taps:
    """The sink of the tap lane. With a single thread there is no such lane, and the one watch calls the taps."""

    def __init__(self, protected: Sequence[Protected], taps: list[Tap]) -> None:
        self.coverage, self._taps, self._duplicates = Coverage(protected), taps, Duplicates()

    def step(self, flows: Flows, count: int) -> None:
        self._duplicates.mark(flows, count, self.coverage)
        for tap in self._taps:
            tap(flows, count)

    def advance(self, now: int) -> None:
        return None
