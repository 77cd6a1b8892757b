"""One cap for all heavy senders, moved by additive increase and multiplicative decrease."""

import numpy as np

from netreeve.model.kernel import Array

IDLE_STEPS = 3


def fair_share(offered: Array, total: float) -> float:
    """The max-min fair cap at which the senders add up to `total`."""
    rates = np.sort(offered)
    shares = (total - np.cumsum(rates) + rates) / np.arange(len(rates), 0, -1)
    return float(shares.max())


class Throttle:
    """Keeps load from `low` to `high`. `delay` is how many intervals a new cap takes to show in the load."""

    def __init__(self, low: float, high: float, delay: int = 0, least: float = 0.0) -> None:
        self.low, self.high, self._delay, self._least = low, high, delay, least
        self.cap: float | None = None
        self._wait = self._idle = 0
        self._load_before = 0.0

    def step(self, load: float, offered: Array, obeyed: bool = True) -> float | None:
        """`offered` is each sender's rate, with what was refused if that is known. A cap that is not `obeyed` yet
        is not cut: the load says nothing about it.
        """
        overloaded = offered.sum() > self.high
        if self.cap is None:
            if overloaded:
                self._idle = 0
                self._set(fair_share(offered, (self.low + self.high) / 2), load)
        elif overloaded and not obeyed:
            self._wait = self._delay
        elif self._wait:
            self._wait -= 1
        elif load > self.high:
            self._idle = 0
            self._set(self.cap / 2, load)
        else:
            # A step that all capped senders take together must not jump over the band.
            increase = (self.high - self.low) / max(int((offered >= 0.9 * self.cap).sum()), 1)
            raised_in_vain = load < self.low and load < self._load_before + increase / 4
            idle = not overloaded and (raised_in_vain or offered.max(initial=0) < self.cap / 2)
            self._idle = self._idle + 1 if idle else 0
            if self._idle >= IDLE_STEPS:
                self.cap = None
            elif load < self.low:
                self._set(self.cap + increase, load)
        return self.cap

    def _set(self, cap: float, load: float) -> None:
        self.cap, self._wait, self._load_before = max(cap, self._least), self._delay, load
