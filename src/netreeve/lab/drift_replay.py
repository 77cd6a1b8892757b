"""Plays labelled tables past a learner that is tested on each batch before it may learn from it."""

from collections.abc import Callable, Sequence
from statistics import median

import numpy as np
from msgspec import Struct

from netreeve.app.flow_learning import train_on_flows
from netreeve.decide.learner.model import Merit, Model, merit
from netreeve.decide.learner.online import OnlineLearner, Strategy
from netreeve.decide.learner.training import Plan
from netreeve.model.examples import UNLABELLED, Examples

STRATEGIES: tuple[Strategy, ...] = ("active", "random", "none", "frozen")


class Pass(Struct):
    seed: int
    labels: int
    drifts: int
    renewals: int
    refused: int  # new models that were no better
    settled: Merit  # on the rows after the last label, or on all if none came after
    whole: Merit


class Replayed(Struct):
    """The medians over the seeds."""

    strategy: Strategy
    labels: float
    f1: float | None
    false_positives: float | None
    whole_f1: float | None
    passes: list[Pass]


def _play(
    model: Model, first: Examples, then: Examples, plan: Plan, strategy: Strategy, budget: int, size: int
) -> Pass:
    learner, flagged, settled_from = OnlineLearner(model, first, plan, strategy, budget), [], 0
    for start in range(0, len(then), size):
        batch, before = then[start : start + size].labelled(UNLABELLED), (learner.asked, learner.renewals)
        flagged.append(learner.model.flags(batch))
        learner.step(batch, then.labels.take)
        if (learner.asked, learner.renewals) != before:
            settled_from = start + size
    flags, rest = np.concatenate(flagged), slice(settled_from if settled_from < len(then) else 0, None)
    counts = learner.asked, learner.drifts, learner.renewals, learner.refused
    return Pass(plan.seed, *counts, merit(flags[rest], then.labels[rest]), merit(flags, then.labels))


def replay(
    first: Examples,
    then: Examples,
    plan: Plan,
    seeds: int = 5,
    budget: int = 200,
    batch: int = 500,
    strategies: Sequence[Strategy] = STRATEGIES,
    progress: Callable[[str], None] = lambda step: None,
) -> list[Replayed]:
    passes: dict[Strategy, list[Pass]] = {strategy: [] for strategy in strategies}
    for seed in range(plan.seed, plan.seed + seeds):
        seeded, shuffled = plan._replace(seed=seed), then[np.random.default_rng(seed).permutation(len(then))]
        model = train_on_flows(first, seeded).model
        for strategy, done in passes.items():
            progress(f"seed {seed}: {strategy}")
            done.append(_play(model, first, shuffled, seeded, strategy, budget, batch))
    return [
        Replayed(
            strategy, median(p.labels for p in done), _median([p.settled.f1 for p in done]),
            _median([p.settled.false_positives for p in done]), _median([p.whole.f1 for p in done]), done,
        )
        for strategy, done in passes.items()
    ]  # fmt: skip


def _median(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return median(known) if known else None
