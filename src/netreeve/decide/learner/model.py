"""A trained model, what it says of rows, and how well it does."""

from typing import NamedTuple

import numpy as np
from msgspec import Struct

from netreeve.decide.learner.perceptron import Perceptron
from netreeve.decide.learner.trees import Trees
from netreeve.model.examples import Examples
from netreeve.model.kernel import Array


class Merit(Struct, frozen=True):
    """A rate is None when there are no rows to measure it on."""

    attacks: int
    normal: int
    recall: float | None
    false_positives: float | None
    precision: float | None
    f1: float | None
    accuracy: float | None


def merit(flagged: Array, labels: Array) -> Merit:
    def ratio(part: int, whole: int) -> float | None:
        return part / whole if whole else None

    attacks, normal = int((labels == 1).sum()), int((labels == 0).sum())
    hits, false = int((flagged & (labels == 1)).sum()), int((flagged & (labels == 0)).sum())
    return Merit(
        attacks, normal, ratio(hits, attacks), ratio(false, normal), ratio(hits, hits + false),
        ratio(2 * hits, attacks + hits + false), ratio(hits + normal - false, attacks + normal),
    )  # fmt: skip


class Card(Struct, frozen=True):
    """All that describes a model but its weights."""

    kind: str
    features: tuple[str, ...]
    threshold: float  # a row that scores more is an attack
    usual: tuple[float, ...]  # the median normal row
    held_back: Merit  # on rows that it had not been trained on


class Reason(Struct, frozen=True):
    feature: str
    value: float
    usual: float

    def __str__(self) -> str:
        return f"{self.feature} {self.value:.3g} (usually {self.usual:.3g})"


class Model(NamedTuple):
    card: Card
    scorer: Trees | Perceptron

    def score(self, rows: Examples) -> Array:
        return self.scorer.score(rows.only(self.card.features).values)

    def flags(self, rows: Examples) -> Array:
        return self.score(rows) > self.card.threshold

    def reasons(self, row: Examples, most: int = 3) -> list[Reason]:
        """The features that raise one row's score most: put alone into the usual row, and taken alone from this."""
        values, usual = row.only(self.card.features).values[0], np.array(self.card.usual, np.float32)
        alone = np.eye(len(usual), dtype=bool)
        put, taken = (
            self.scorer.score(np.where(alone, values, usual)),
            self.scorer.score(np.where(alone, usual, values)),
        )
        whole, plain = self.scorer.score(np.stack([values, usual]))
        effect = put - plain + whole - taken
        best = [index for index in np.argsort(-effect)[:most] if effect[index] > 0 and np.isfinite(values[index])]
        return [Reason(self.card.features[index], float(values[index]), float(usual[index])) for index in best]
