"""When a model is out of date, which rows to ask about, and whether a new model may replace it."""

import warnings
from typing import NamedTuple

import numpy as np

from netreeve.decide.learner.model import Model
from netreeve.decide.learner.perceptron import Scale
from netreeve.decide.learner.training import Plan, train
from netreeve.model.examples import Examples, joined
from netreeve.model.kernel import Array

DRIFT_DISTANCE = 0.25


def has_drifted(reference: Examples, recent: Examples) -> bool:
    """Whether any feature's Kolmogorov-Smirnov distance is both large and past chance. It needs no labels."""
    both = joined([reference, recent]).values
    chance = 2.5 * (1 / len(reference) + 1 / len(recent)) ** 0.5
    for column in np.nan_to_num(both).T:
        old, new = np.sort(column[: len(reference)]), np.sort(column[len(reference) :])
        gaps = np.searchsorted(old, column, "right") / len(old) - np.searchsorted(new, column, "right") / len(new)
        if np.abs(gaps).max() > max(DRIFT_DISTANCE, chance):
            return True
    return False


def worth_asking(rows: Examples, doubt: Array, count: int, seed: int) -> Array:
    """Positions of rows that are doubtful, typical of many others, and unlike each other."""
    from sklearn.cluster import KMeans

    if len(rows) <= count:
        return np.arange(len(rows))
    values = np.nan_to_num(rows.values)
    scaled = Scale.of(values).apply(values)
    with warnings.catch_warnings(action="ignore"):  # equal rows make fewer clusters, and so fewer questions
        distances = KMeans(count, n_init=1, random_state=seed).fit(scaled, sample_weight=doubt + 1e-6).transform(scaled)
    own = distances.argmin(axis=1)
    members = (np.flatnonzero(own == cluster) for cluster in np.unique(own))
    return np.array([m[np.argmax(doubt[m] / (1 + distances[m, own[m]]))] for m in members])


def doubt_of(model: Model, rows: Examples) -> Array:
    """1 at the threshold, and near 0 for a row that the model is sure of."""
    return np.asarray((1 - np.abs(_centred(model.score(rows), model.card.threshold) * 2 - 1)) ** 2)


def _centred(scores: Array, threshold: float) -> Array:
    return np.interp(scores, [0, threshold, 1], [0, 0.5, 1])


def _loss(scores: Array, threshold: float, labels: Array) -> float:
    """Mistakes, with the squared error to tell equals apart."""
    return float(((scores > threshold) != labels).mean() + ((_centred(scores, threshold) - labels) ** 2).mean())


class Lesson(NamedTuple):
    """All that one retraining needs, so that it can go to another process."""

    model: Model | None
    unseen: Examples  # labelled rows that `model` was not trained on
    seen: Examples
    recent: Examples | None  # unlabelled
    plan: Plan


class Renewal(NamedTuple):
    model: Model
    better: bool
    loss: float
    old_loss: float | None


def renew(lesson: Lesson) -> Renewal:
    """Old and new are compared on the unseen rows, each of which the new is scored on while it is held back."""
    trained = train(joined([lesson.unseen, lesson.seen]), lesson.plan, lesson.recent)
    unseen, trial = lesson.unseen, trained.chosen
    loss = _loss(trial.scores[: len(unseen)], trial.threshold, unseen.labels)
    if lesson.model is None:
        return Renewal(trained.model, True, loss, None)
    old_loss = _loss(lesson.model.score(unseen), lesson.model.card.threshold, unseen.labels)
    return Renewal(trained.model, loss < old_loss, loss, old_loss)
