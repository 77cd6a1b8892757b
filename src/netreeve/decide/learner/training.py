"""Trains the candidates, sets their thresholds on held-back rows, and chooses one."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from netreeve.decide.learner import labeller, perceptron, trees
from netreeve.decide.learner.model import Card, Merit, Model, merit
from netreeve.decide.learner.selectors import SELECTORS, select
from netreeve.model.errors import InputError
from netreeve.model.examples import Examples, joined
from netreeve.model.kernel import Array

Method = Literal["best", "paper", "forest", "extra-trees", "perceptron"]
KINDS = ("extra-trees", "forest", "perceptron")
FOLDS, MOST_ROWS, MADE_UP_WEIGHT, RECALL_TIE = 3, 24_000, 0.1, 0.002
PAPER_ROWS, PAPER_ATTACK_SHARE = 1000, 0.65


class Plan(NamedTuple):
    method: Method = "best"
    false_positives: float = 0.005  # the most that held-back normal rows may show
    seed: int = 1


class Trial(NamedTuple):
    """A candidate, as measured on rows that it was not trained on."""

    kind: str
    rows: Examples
    scores: Array
    threshold: float
    merit: Merit
    work: float


class Trained(NamedTuple):
    model: Model
    chosen: Trial
    trials: list[Trial]


def _fit(kind: str, rows: Examples, seed: int) -> trees.Trees | perceptron.Perceptron:
    weights = np.where(rows.made_up, MADE_UP_WEIGHT, 1.0)
    method: Callable[..., trees.Trees | perceptron.Perceptron]
    method = perceptron.train if kind.startswith("perceptron") else partial(trees.grow, kind)
    return method(rows.values, rows.labels, weights, seed)


def _filled(rows: Examples) -> Examples:
    """Unknown values become their column's median."""
    unknown = np.isnan(rows.values)
    if not unknown.any():
        return rows
    medians = np.ma.median(np.ma.masked_array(rows.values, unknown), axis=0).filled(0)  # type: ignore[no-untyped-call]
    return Examples(rows.names, np.where(unknown, medians, rows.values).astype(np.float32), rows.labels, rows.made_up)


def threshold_for(normal_scores: Array, false_positives: float) -> float:
    """The least threshold from 0.5 that keeps the bound. Too few rows cannot show so small a rate, and leave 0.5."""
    if len(normal_scores) * false_positives < 1:
        return 0.5
    return float(np.clip(np.quantile(normal_scores, 1 - false_positives, method="higher"), 0.5, 0.999))


def _try(kind: str, rows: Examples, plan: Plan) -> Trial:
    order = np.lexsort((np.random.default_rng(plan.seed).random(len(rows)), rows.made_up, rows.labels))
    fold, scores = np.argsort(order) % FOLDS, np.zeros(len(rows))
    for held in (fold == number for number in range(FOLDS)):
        scorer = _fit(kind, rows[~held], plan.seed)
        scores[held] = scorer.score(rows.values[held])
    # A class is judged on its real rows, if it has any.
    judged = ~rows.made_up | ~np.isin(rows.labels, rows.labels[~rows.made_up])
    threshold = threshold_for(scores[judged & (rows.labels == 0)], plan.false_positives)
    measured = merit(scores[judged] > threshold, rows.labels[judged])
    return Trial(kind, rows, scores, threshold, measured, scorer.work(rows.values))


def _choose(trials: list[Trial], plan: Plan) -> Trained:
    """The best recall, less any false positives over the bound; among equals, the least work to detect."""

    def worth(trial: Trial) -> float:
        return (trial.merit.recall or 0) - 2 * max((trial.merit.false_positives or 0) - plan.false_positives, 0)

    best = max(map(worth, trials))
    chosen = min((trial for trial in trials if worth(trial) >= best - RECALL_TIE), key=lambda trial: trial.work)
    rows = chosen.rows
    usual = tuple(np.median(rows.values[rows.labels == 0], axis=0).tolist())
    card = Card(chosen.kind, rows.names, chosen.threshold, usual, chosen.merit)
    return Trained(Model(card, _fit(chosen.kind, rows, plan.seed)), chosen, trials)


def check_classes(labels: Array) -> None:
    attacks, normal = int((labels == 1).sum()), int((labels == 0).sum())
    if min(attacks, normal) < FOLDS:
        raise InputError(
            f"training needs at least {FOLDS} distinct rows of each class, attack and normal; "
            f"there are {attacks} attack and {normal} normal"
        )


def thinned(rows: Examples, attacks: int, normal: int, random: np.random.Generator) -> Examples:
    return joined([rows[rows.labels == 1].sample(attacks, random), rows[rows.labels == 0].sample(normal, random)])


def train(rows: Examples, plan: Plan, recent: Examples | None = None) -> Trained:
    """`recent` rows have no labels; only the paper's method uses them. A trial's rows begin with `rows`."""
    check_classes(rows.labels)
    rows = _filled(rows)
    if plan.method == "paper":
        return _choose(_paper_trials(rows, recent, plan), plan)
    kinds: Sequence[str] = KINDS if plan.method == "best" else [plan.method]
    return _choose([_try(kind, rows, plan) for kind in kinds], plan)


def _paper_trials(baseline: Examples, recent: Examples | None, plan: Plan) -> list[Trial]:
    """AutoFS: each selector picks ten features, the labeller labels in those, and a perceptron is tried on them."""
    random, scale = np.random.default_rng(plan.seed), perceptron.Scale.of(baseline.values)
    attacks = round(PAPER_ROWS * PAPER_ATTACK_SHARE)
    guide = thinned(baseline, attacks, PAPER_ROWS - attacks, random)
    scaled, trials = scale.apply(guide.values), dict[tuple[str, ...], Trial]()
    new = _filled(recent.only(baseline.names).sample(PAPER_ROWS, random)) if recent else None
    for selector in SELECTORS:
        kept, rows = select(selector, scaled, guide.labels), baseline
        names = tuple(baseline.names[index] for index in kept)
        if names in trials:
            continue
        if new:
            labels = labeller.label(scale.apply(new.values)[:, kept], scaled[:, kept], guide.labels, plan.seed)
            rows = joined([baseline, new.labelled(labels)])
        trials[names] = _try(f"perceptron/{selector}", rows.only(names), plan)
    return list(trials.values())
