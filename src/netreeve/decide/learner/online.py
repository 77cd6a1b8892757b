"""A model that keeps up with a stream of flow rows. It notices drift, asks for a few labels, and renews itself."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import numpy as np

from netreeve.decide.learner import labeller
from netreeve.decide.learner.model import Model
from netreeve.decide.learner.perceptron import Scale
from netreeve.decide.learner.renewal import Lesson, doubt_of, has_drifted, renew, worth_asking
from netreeve.decide.learner.selectors import select
from netreeve.decide.learner.training import FOLDS, PAPER_ROWS, Plan
from netreeve.model.examples import Examples, joined
from netreeve.model.kernel import Array

Strategy = Literal["active", "random", "none", "frozen"]
QUESTIONS, RECENT_ROWS = 20, 3000


class OnlineLearner:
    def __init__(self, model: Model, trained_on: Examples, plan: Plan, strategy: Strategy, budget: int) -> None:
        self.model, self._plan, self._strategy, self._budget = model, plan, strategy, budget
        self._random = np.random.default_rng(plan.seed)
        self._reference = self._baseline = trained_on.sample(2 * PAPER_ROWS, self._random)
        self._recent = self._unseen = self._seen = trained_on[:0]
        self._numbers: Array = np.zeros(0, np.int64)  # of the recent rows, in the stream
        self._count = self._left = self.asked = self.drifts = self.renewals = self.refused = 0
        self._is_stale = False

    def step(self, batch: Examples, answer: Callable[[Array], Array]) -> None:
        """`batch` has no labels. `answer` gives those of rows, by their numbers in the stream."""
        numbers, self._count = np.arange(self._count, self._count + len(batch)), self._count + len(batch)
        if self._strategy == "frozen":
            return
        if not self._left and has_drifted(self._reference, batch):
            self._start_over(batch)
        if not self._left:
            return
        self._recent = joined([self._recent, batch])[-RECENT_ROWS:]
        self._numbers = np.concatenate([self._numbers, numbers])[-RECENT_ROWS:]
        if self._strategy == "none":
            self._label_alone()
        else:
            self._ask(answer)
        labels = np.concatenate([self._unseen.labels, self._seen.labels])
        if len(self._unseen) and min((labels == 0).sum(), (labels == 1).sum()) >= FOLDS:
            self._renew()

    def _start_over(self, batch: Examples) -> None:
        """Old rows stay as a weak prior, unless they would cost the new rows a feature."""
        self.drifts += 1
        old = joined([self._seen, self._unseen])
        old = old if len(old) else self._baseline
        keeps = set(batch.names) <= set(old.names)
        self._seen = replace(old, made_up=np.ones(len(old), bool)).only(batch.names) if keeps else batch[:0]
        self._reference, self._recent, self._unseen, self._numbers = batch, batch[:0], batch[:0], self._numbers[:0]
        self._left, self._is_stale = 1 if self._strategy == "none" else self._budget, True

    def _ask(self, answer: Callable[[Array], Array]) -> None:
        recent, count = self._recent, min(QUESTIONS, self._left, len(self._recent))
        if self._strategy == "random":
            chosen = self._random.choice(len(recent), count, replace=False)
        else:  # a model of other traffic is sure for no reason
            doubt = np.ones(len(recent)) if self._is_stale else doubt_of(self.model, recent)
            chosen = worth_asking(recent, doubt, count, self._plan.seed)
        self._unseen = joined([self._unseen, recent[chosen].labelled(answer(self._numbers[chosen]))])
        rest = np.setdiff1d(np.arange(len(recent)), chosen)
        self._recent, self._numbers = recent[rest], self._numbers[rest]
        self._left, self.asked = self._left - len(chosen), self.asked + len(chosen)

    def _label_alone(self) -> None:
        """The paper's way: the labeller's word stands in for the operator's."""
        if len(self._recent) < PAPER_ROWS:
            return
        values, known = np.nan_to_num(joined([self._baseline, self._recent]).values), self._baseline.labels
        old, new = np.split(Scale.of(values).apply(values), [len(known)])
        kept = select("anova", old, known)
        self._unseen = self._recent.labelled(labeller.label(new[:, kept], old[:, kept], known, self._plan.seed))
        self._left = 0

    def _renew(self) -> None:
        renewal = renew(Lesson(self.model, self._unseen, self._seen, None, self._plan))
        if renewal.better:
            self.model, self._is_stale, self.renewals = renewal.model, False, self.renewals + 1
            self._seen, self._unseen = joined([self._seen, self._unseen]), self._unseen[:0]
        else:
            self.refused += 1
