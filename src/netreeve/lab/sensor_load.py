"""A service's load over weeks, and the battery life that a policy gets from it on the twin."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from netreeve.decide.services.problem import REMEMBERED, Problem, level, pose
from netreeve.model.devices import Service, Setting
from netreeve.model.errors import InputError
from netreeve.model.kernel import Array
from netreeve.twin.radio import RECEIVE_ACKED, Fleet, forecast, settings_within, years

PERIOD, MEAN_RATE, BATTERY_MAH, REQUIRED = 60, 0.1, 2400, 0.99
WEEK = 7 * 1440  # periods
SERIES = {  # file, column, and minutes a row
    "wind": ("wind_turbine_dswe.csv", "Y", 10),
    "solar": ("serf_east_15min_ac_power.csv", "ac_power", 15),
    "transport": ("occupancy_6005.csv", "value", 5),
}


class Life(NamedTuple):
    years: float
    met: float  # the share of periods in which both targets held


def measured_load(folder: Path, service: str) -> Array:
    """Readings a second and device, for each minute. A row's load holds until the next, which comes unannounced."""
    name, column, minutes = SERIES[service]
    try:
        values = pl.read_csv(folder / name, columns=[column], schema_overrides={column: pl.Float64})[column]
    except (OSError, pl.exceptions.PolarsError) as error:
        raise InputError(f"{folder / name}: {str(error).splitlines()[0]}") from None
    return _as_load(values.drop_nulls().to_numpy(), minutes)


def made_up_load(service: str, seed: int) -> Array:
    """Four weeks of a daily cycle under slow random weather, for runs without the public series."""
    minutes, rng = SERIES[service][2], np.random.default_rng([seed, *service.encode()])
    days = np.arange(0, 28, minutes / 1440)
    weather = np.convolve(rng.normal(size=len(days) + 23), np.ones(24) / 24**0.5, "valid")
    cycle = np.sin(2 * np.pi * days)
    shapes = {
        "wind": (1 + 0.6 * weather).clip(0, 2),
        "solar": cycle * (0.7 + 0.3 * weather).clip(0.1, 1),
        "transport": (1.1 + cycle) * np.exp(0.2 * weather),
    }
    return _as_load(shapes[service], minutes)


def _as_load(values: Array, minutes: int) -> Array:
    activity = values.clip(0)
    return np.repeat(activity * MEAN_RATE / activity.mean(), minutes)


def follow(service: Service, fleet: Fleet, load: Array, solvers: Sequence[Callable[[Problem], Array]]) -> list[Life]:
    """Each solver's life over the second half of `load`. It learns anew each week, from what came before alone."""
    sums, half = np.zeros((len(solvers), 2)), len(load) // 2
    for start in range(half, len(load), WEEK):
        if not (problem := pose(service, fleet, load[max(start - REMEMBERED, 0) : start])):
            raise InputError(f"no setting can meet the targets of {service.name}")
        week = load[start - 1 : start + WEEK]
        rates, rows = np.unique(week[1:], return_inverse=True)
        ahead = forecast(service, fleet, problem.settings, rates)
        for total, solve in zip(sums, solvers, strict=True):
            actions = solve(problem).argmax(axis=1)[level(week[:-1])]
            changes = np.count_nonzero(np.diff(actions)) * RECEIVE_ACKED / PERIOD
            total += ahead.current[rows, actions].sum() + changes, ahead.met[rows, actions].sum()
    return [Life(years(BATTERY_MAH, current), met) for current, met in (sums / (len(load) - half)).tolist()]


def best_fixed(service: Service, fleet: Fleet, load: Array) -> tuple[Setting, Life]:
    """With hindsight on the second half, the longest-lived setting that meets the targets 99% of the time.

    If none does, the one that comes nearest.
    """
    settings = settings_within(service.limits)
    rates, counts = np.unique(load[len(load) // 2 :].round(3), return_counts=True)
    ahead, weights = forecast(service, fleet, settings, rates), counts / counts.sum()
    current, met = weights @ ahead.current, weights @ ahead.met
    best = int(np.where(met >= min(REQUIRED, met.max()), current, np.inf).argmin())
    return settings[best], Life(years(BATTERY_MAH, float(current[best])), float(met[best]))
