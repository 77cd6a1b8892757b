"""Rows of named numbers that a model learns from or judges."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from netreeve.model.kernel import Array

UNLABELLED = -1


@dataclass(frozen=True)
class Examples:
    names: tuple[str, ...]
    values: Array  # float32, a row an example; NaN where unknown
    labels: Array  # int8: 1 for an attack, 0 for normal, or UNLABELLED
    made_up: Array  # bool: injected rows teach, but do not outvote real ones

    @classmethod
    def of(
        cls, names: Sequence[str], values: Array, labels: Array | int = UNLABELLED, made_up: bool = False
    ) -> "Examples":
        rows = len(values)
        return cls(tuple(names), np.asarray(values, np.float32), np.full(rows, labels, np.int8), np.full(rows, made_up))

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Array | slice) -> "Examples":
        return Examples(self.names, self.values[rows], self.labels[rows], self.made_up[rows])

    def labelled(self, labels: Array | int) -> "Examples":
        return replace(self, labels=np.full(len(self), labels, np.int8))

    def only(self, names: Sequence[str]) -> "Examples":
        """These columns, in this order. One that is not there is unknown."""
        if tuple(names) == self.names:
            return self
        position = {name: index for index, name in enumerate(self.names)}
        values = self.values.take([position.get(name, 0) for name in names], axis=1)
        values[:, [name not in position for name in names]] = np.nan
        return replace(self, names=tuple(names), values=values)

    def sample(self, most: int, random: np.random.Generator) -> "Examples":
        return self if len(self) <= most else self[random.choice(len(self), most, replace=False)]


def joined(parts: Sequence[Examples]) -> Examples:
    """On the columns that all have, since a gap in one source would tell its rows from the others."""
    parts = [part for part in parts if len(part)] or parts[:1]
    names = tuple(name for name in parts[0].names if all(name in part.names for part in parts))
    return Examples(
        names,
        np.concatenate([part.only(names).values for part in parts]),
        np.concatenate([part.labels for part in parts]),
        np.concatenate([part.made_up for part in parts]),
    )
