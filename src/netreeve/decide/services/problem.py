"""Choosing a service's setting as a Markov decision problem on the twin, and its exact solution.

A state is the load of the period that just ended. An action is the setting for the next, whose load is not yet known.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from netreeve.model.devices import Service, Setting
from netreeve.model.kernel import Array
from netreeve.twin.radio import Fleet, forecast, settings_within

LEVELS = 0.002 * 1.12 ** np.arange(96)  # the highest rate of each state, in readings a second and device
DISCOUNT = 0.99
REMEMBERED = 28 * 1440  # periods of history
AIM = 0.995  # the share of past periods in which the targets must hold, to leave a margin over 99%
PENALTIES = 2.0 ** np.arange(0, 8, 0.5)  # for a missed period, in the dearest period that meets the targets
SENSITIVE_COST = 1.01  # priority is only worth something while few have it


class Problem(NamedTuple):
    settings: list[Setting]
    moves: Array  # by state and next state: how often it happened
    rewards: Array  # by next state and action


def level(rates: Array | float) -> Array:
    return np.minimum(np.searchsorted(LEVELS, rates), len(LEVELS) - 1)


def pose(service: Service, fleet: Fleet, history: Array, banned: Collection[Setting] = ()) -> Problem | None:
    """`history` has each past period's rate. None if the limits leave no setting that can meet the targets."""
    if not (settings := [setting for setting in settings_within(service.limits) if setting not in banned]):
        return None
    ahead = forecast(service, fleet, settings, LEVELS)
    if not ahead.met[0].any():
        return None
    cost = ahead.current * [SENSITIVE_COST if s.service_class == "delay-sensitive" else 1 for s in settings]
    # Only a setting that is the cheapest way to be safe up to some load can be worth choosing.
    reach = np.logical_and.accumulate(ahead.met).sum(axis=0)
    tops = np.unique(reach[reach > 0])
    useful = np.unique(np.concatenate([np.where(reach >= top, cost[:top], np.inf).argmin(axis=1) for top in tops]))
    cost, met = cost[:, useful], ahead.met[:, useful]
    states, seen = level(history), np.zeros((len(LEVELS), len(LEVELS)))
    np.add.at(seen, (states[:-1], states[1:]), 1)
    moves = seen.copy()
    for rise in range(3):  # a load that was seldom seen is taken to be rising
        moves[np.arange(len(LEVELS)), np.minimum(np.arange(len(LEVELS)) + rise, len(LEVELS) - 1)] += 1
    attainable = (seen.sum(axis=0) * met.any(axis=1)).sum()
    dearest = np.where(met, cost, np.inf).min(axis=1)[met.any(axis=1)].max() / cost.min()
    for penalty in PENALTIES * dearest:
        rewards = -cost / cost.min() - penalty * ~met
        if (seen * met[:, (moves @ rewards).argmax(axis=1)].T).sum() >= AIM * attainable:
            break
    # Regret leaves the best policy as it is, and keeps the values near zero, where learning starts.
    return Problem([settings[i] for i in useful], moves, rewards - rewards.max(axis=1, keepdims=True))


def value_iteration(problem: Problem) -> Array:
    """The optimal Q table."""
    chances = problem.moves / problem.moves.sum(axis=1, keepdims=True)
    expected, values = chances @ problem.rewards, np.zeros(len(chances))
    while True:
        table: Array = expected + DISCOUNT * (chances @ values)[:, None]
        values, before = table.max(axis=1), values
        if np.abs(values - before).max() < 1e-7:
            return table
