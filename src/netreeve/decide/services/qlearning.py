"""The paper's agent: tabular, epsilon-greedy Q-learning. It acts on the twin alone."""

from typing import NamedTuple

import numpy as np

from netreeve.decide.services.problem import Problem
from netreeve.model.kernel import Array, kernel, mix

STEPS = 60  # periods in an episode
EXPLORING_SHARE, EPSILON = 0.1, 0.2


class Training(NamedTuple):
    """A setting does not change the next load, so every discount has the same optimum, and 0 has the least noise."""

    episodes: int = 10_000
    rate: float = 0.0  # 0 takes one over the number of updates: a fixed rate forgets the rare misses
    discount: float = 0.0
    batch: int = 128  # periods drawn from the twin for each update
    seed: int = 1


class Learned(NamedTuple):
    table: Array
    returns: Array  # each episode's summed reward


def q_learning(problem: Problem, training: Training) -> Learned:
    counts = problem.moves.astype(np.int64)
    successors = np.repeat(np.tile(np.arange(len(counts), dtype=np.uint8), len(counts)), counts.ravel())
    starts = np.concatenate([[0], counts.sum(axis=1).cumsum()])
    visited = np.flatnonzero(counts.sum(axis=1) > counts.sum(axis=1).min())
    # Episodes start at every load up to some way above the highest seen, so that rare loads are learned too.
    first_states = np.arange(min(visited.max(initial=len(counts)) + 12, len(counts)))
    table, returns = np.zeros(problem.rewards.shape), np.zeros(training.episodes)
    rewards = np.ascontiguousarray(problem.rewards.T)
    _train(
        table, np.zeros_like(table), np.zeros(len(table)), returns, rewards, successors, starts, first_states,
        float(training.rate), float(training.discount), training.batch, training.seed,
    )  # fmt: skip
    return Learned(table, returns)


@kernel
def _below(draw: int, count: int) -> int:
    return ((draw & 0xFFFFFF) * count) >> 24


@kernel
def _greedy(row: Array) -> int:
    best = 0
    for action in range(len(row)):
        if row[action] > row[best]:
            best = action
    return best


@kernel
def _train(
    table: Array, updates: Array, values: Array, returns: Array, rewards: Array, successors: Array, starts: Array,
    first_states: Array, rate: float, discount: float, batch: int, seed: int,
) -> None:  # fmt: skip
    draws = 0
    for episode in range(len(returns)):
        epsilon = 1.0 if episode < EXPLORING_SHARE * len(returns) else EPSILON
        state = first_states[_below(mix(~seed, episode), len(first_states))]
        for _ in range(STEPS):
            draw = mix(seed, draws)
            explores = _below(draw, 1000) < 1000 * epsilon
            action = _below(draw >> 24, len(rewards)) if explores else _greedy(table[state])
            start, count, target, following = starts[state], starts[state + 1] - starts[state], 0.0, state
            for sample in range(1, batch + 1):
                following = successors[start + _below(mix(seed, draws + sample), count)]
                target += rewards[action, following] + discount * values[following]
            draws += batch + 1
            updates[state, action] += 1
            step = rate if rate else 1 / updates[state, action]
            table[state, action] += step * (target / batch - table[state, action])
            values[state] = table[state, _greedy(table[state])]
            returns[episode] += rewards[action, following]
            state = following
