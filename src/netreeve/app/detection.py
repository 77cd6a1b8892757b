"""Flows to findings: the same steps for a file and for the live sockets."""

from collections.abc import Sequence

from netreeve.decide.ddos.casebook import Casebook
from netreeve.decide.ddos.engine import FloodEngine
from netreeve.model.flows import Flows, one_way
from netreeve.model.protection import Protected
from netreeve.observe.flows.duplicates import Duplicates
from netreeve.twin.traffic import Traffic


class Detection:
    def __init__(self, protected: Sequence[Protected], shards: int = 1, book: Casebook | None = None) -> None:
        self.engine = FloodEngine(Traffic(protected, shards), book)
        self.duplicates = Duplicates()
        self.flows = 0

    def step(self, flows: Flows, count: int) -> None:
        self.duplicates.mark(flows, count, self.engine.traffic.coverage)
        self.engine.step(*one_way(flows, count))
        self.flows += count
