"""The few samples that are worth the operator's word."""

from typing import NamedTuple

import numpy as np

from netreeve.app.learner.views import Question
from netreeve.model.errors import InputError
from netreeve.model.examples import Examples

MOST, ALIKE_WITHIN = 20, 900.0


class Open(NamedTuple):
    question: Question
    row: Examples
    doubt: float


class Questions:
    def __init__(self) -> None:
        self._open: dict[str, Open] = {}

    def offer(self, new: Open) -> None:
        """Of samples from one interface at about one time, and of all past the limit, the most doubtful stay."""
        asked = new.question
        for name, (old, _, doubt) in list(self._open.items()):
            same = (old.router, old.interface, old.flagged) == (asked.router, asked.interface, asked.flagged)
            if same and abs(asked.at - old.at) < ALIKE_WITHIN:
                if doubt >= new.doubt:
                    return
                del self._open[name]
        self._open[asked.id] = new
        if len(self._open) > MOST:
            del self._open[self.listed()[-1].id]

    def listed(self) -> list[Question]:
        """The most doubtful first. Doubt halves with each day of age."""
        entries = list(self._open.values())
        return [
            entries[i].question for i in np.argsort([-np.log2(e.doubt + 1e-3) - e.question.at / 86400 for e in entries])
        ]

    def take(self, identifier: str) -> Open:
        if identifier not in self._open:
            raise InputError(f"there is no open question {identifier!r}")
        return self._open.pop(identifier)

    def forget(self, row: Examples) -> None:
        self._open = {name: entry for name, entry in self._open.items() if entry.row is not row}
