"""Traffic that enters at one node and leaves at another."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from netreeve.twin.topology import Column, Topology


@dataclass(frozen=True, eq=False)
class Demands:
    """One value per row of the demand file. A pair of nodes may have several rows."""

    source: Column
    target: Column
    rate: Column  # bit/s
    lines: Sequence[int] = ()  # where each row stands in its file
    notes: tuple[str, ...] = ()

    @classmethod
    def of_matrix(cls, matrix: Column) -> "Demands":
        source, target = np.nonzero(matrix * ~np.eye(len(matrix), dtype=bool))
        return cls(source.copy(), target.copy(), matrix[source, target].astype(float))

    def __len__(self) -> int:
        return len(self.rate)

    def scaled(self, factor: float | Column) -> "Demands":
        return replace(self, rate=self.rate * factor)

    def describe(self, row: int, topology: Topology) -> str:
        place = f"line {self.lines[row]}" if len(self.lines) else f"row {row}"
        return f"{place}: the demand {topology.nodes[self.source[row]]} > {topology.nodes[self.target[row]]}"
