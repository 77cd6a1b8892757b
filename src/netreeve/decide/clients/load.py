"""The server's load in one interval, and who is capped because of it."""

from typing import NamedTuple

import numpy as np

from netreeve.decide.clients.throttle import Throttle
from netreeve.model.kernel import Array
from netreeve.model.requests import CLIENT, COUNT, STATUS, Requests

REFUSALS, MOST_CAPPED = (403, 429, 503), 5000
SHED = (429, 503)  # answers that cost the server next to nothing


class Rates(NamedTuple):
    """Requests a second, by client in order of its key."""

    clients: Array
    offered: Array
    served: Array
    load: float

    @classmethod
    def of(cls, rows: Requests, seconds: float) -> "Rates":
        clients, which = np.unique(rows[:, CLIENT], return_inverse=True)
        rates, status = rows[:, COUNT] / seconds, rows[:, STATUS]
        offered, served = np.bincount(which, rates), np.bincount(which, rates * ~np.isin(status, REFUSALS))
        return cls(clients, offered, served, float(rates[~np.isin(status, SHED)].sum()))

    def client(self, key: int) -> tuple[float, float]:
        at = int(np.searchsorted(self.clients, key))
        known = at < len(self.clients) and self.clients[at] == key
        return (float(self.offered[at]), float(self.served[at])) if known else (0.0, 0.0)


class LoadKeeper:
    """With `routers`, the cap is each router's. Else it is for each client that stays above it."""

    def __init__(self, throttle: Throttle, routers: int = 0) -> None:
        self.throttle, self.routers = throttle, routers
        self.capped: set[int] = set()
        self._above: set[int] = set()

    def step(self, rates: Rates, obeyed: bool) -> None:
        offered = np.full(self.routers, rates.load / self.routers) if self.routers else rates.offered
        cap = self.throttle.step(rates.load, offered, obeyed)
        if cap is None or self.routers:
            self.capped, self._above = set(), set()
            return
        above = set(rates.clients[rates.offered > cap][:MOST_CAPPED].tolist())
        kept = self.capped if len(self.capped) < MOST_CAPPED else self.capped & above
        self.capped, self._above = kept | (above & self._above), above  # one page load is no overload

    def heavy(self, client: int) -> bool:
        return client in self.capped or client in self._above
