"""Q-CSM: response time on the real gateway, and battery life and learning on the twin."""

import asyncio
from collections.abc import Sequence
from itertools import combinations, product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import stats

from netreeve.decide.services.problem import DISCOUNT, pose, value_iteration
from netreeve.decide.services.qlearning import EXPLORING_SHARE, Training, q_learning
from netreeve.lab.papers import Claim, Run
from netreeve.lab.sensor_load import REQUIRED, WEEK, Life, best_fixed, follow, made_up_load, measured_load
from netreeve.model.devices import PRESETS, Transport
from netreeve.model.extras import require
from netreeve.model.kernel import Array
from netreeve.twin.radio import Fleet

SIZES, RATES, BATCHES, EPISODES = (10, 50, 98, 150), (0.7, 0.07, 0.007), (32, 128, 256), 10_000
PAPER_SIZE, FASTER, FASTER_WITH_THREE, LONGER, GOAL, NEAR = 50, 0.387, 0.5, 0.198, 0.4, 0.02
CITIES = [city for services in (2, 3) for city in combinations(PRESETS, services)]
Loads = dict[Transport, Array]


class Lives(NamedTuple):
    fixed: Life
    optimum: Life
    learned: list[Life]  # by seed

    @property
    def feasible(self) -> bool:
        return self.fixed.met >= REQUIRED


def _interval(values: Sequence[float] | Array) -> float:
    """Half the width of the mean's 95% interval."""
    return float(stats.t.ppf(0.975, len(values) - 1) * np.std(values, ddof=1) / len(values) ** 0.5)


def reproduce(run: Run) -> list[Claim]:
    require("cbor2", "iot")
    sizes, seeds = (PAPER_SIZE,) if run.quick else SIZES, range(run.seed, run.seed + (2 if run.quick else 3))
    if run.data:
        loads = {p: measured_load(run.data_folder("iot") / "sensors", s.name) for p, s in PRESETS.items()}
    else:
        loads = {protocol: made_up_load(service.name, run.seed) for protocol, service in PRESETS.items()}
    loads = {protocol: load[: 2 * WEEK] if run.quick else load for protocol, load in loads.items()}
    times, lives, curves = _times(run, sizes), _lives(run, loads, sizes, seeds), _curves(run, loads, seeds)
    if run.plots:
        _plot(run.plots, times, lives, curves)
    source = "the sensor series" if run.data else "made-up load; pass --data for the sensor series"
    return _time_claims(times) + _life_claims(lives, sizes, source) + _learning_claims(curves)


def _times(run: Run, sizes: Sequence[int]) -> dict[tuple[int, int], Array]:
    from netreeve.lab.response_time import response_times

    found: dict[tuple[int, int], list[Array]] = {}
    for city, size in product(CITIES, sizes):
        run.progress(f"response time: {size} devices on {', '.join(city)}")
        times = asyncio.run(response_times(city, size, 10 if run.quick else 60, run.seed))
        found.setdefault((len(city), size), []).append(times)
    return {key: np.concatenate(times) for key, times in found.items()}


def _time_claims(times: dict[tuple[int, int], Array]) -> list[Claim]:
    claims = []
    for services, paper in ((2, FASTER), (3, FASTER_WITH_THREE)):
        own = {size: pairs for (count, size), pairs in times.items() if count == services}
        means = {size: pairs.mean(axis=0) for size, pairs in own.items()}
        saved = np.concatenate([(pairs[:, 1] - pairs[:, 0]) / means[size][1] for size, pairs in own.items()])
        each = ", ".join(
            f"{size}: {1000 * ours:.2f} against {1000 * theirs:.2f} ms" for size, (ours, theirs) in means.items()
        )
        gain, note = float(saved.mean()), f"±{_interval(saved):.3f}; {each}"
        claims.append(Claim(f"faster response, {services} services", paper, gain, gain >= paper, note))
    return claims


def _lives(run: Run, loads: Loads, sizes: Sequence[int], seeds: range) -> dict[tuple[int, int, Transport], Lives]:
    """Each service has its own channel, so the three pairs of services share their runs."""
    found, episodes = {}, EPISODES // 5 if run.quick else EPISODES
    learners = [lambda problem, s=seed: q_learning(problem, Training(episodes, seed=s)).table for seed in seeds]
    for services, size, (protocol, service) in product((2, 3), sizes, PRESETS.items()):
        run.progress(f"lifetime: {service.name}, among {size} devices of {services} services")
        fleet, load = Fleet(round(size / services)), loads[protocol]
        optimum, *learned = follow(service, fleet, load, [value_iteration, *learners])
        found[services, size, protocol] = Lives(best_fixed(service, fleet, load)[1], optimum, learned)
    return found


def _gains(cases: Sequence[Lives]) -> Array:
    """By seed: the mean lifetime over that with fixed settings."""
    learned = np.array([[life.years for life in case.learned] for case in cases]).sum(axis=0)
    return np.asarray(learned / sum(case.fixed.years for case in cases) - 1)


def _life_claims(lives: dict[tuple[int, int, Transport], Lives], sizes: Sequence[int], source: str) -> list[Claim]:
    def claim(text: str, cases: list[Lives], paper: float | None, goal: float | None) -> Claim:
        fair = [case for case in cases if case.feasible]
        if not fair:
            return Claim(text, paper, "no fixed setting meets the targets", None)
        gains, best = _gains(fair), sum(c.optimum.years for c in fair) / sum(c.fixed.years for c in fair) - 1
        met = min(life.met for case in fair for life in case.learned)
        note = f"±{_interval(gains):.3f}; the optimum gains {best:.3f}; targets met at least {met:.2%} of the time"
        note += f"; {len(cases) - len(fair)} left out, where no fixed setting meets them" * (len(fair) < len(cases))
        return Claim(text, paper, float(gains.mean()), None if goal is None else bool(gains.mean() >= goal), note)

    papers = [case for key, case in lives.items() if key[1] == PAPER_SIZE]
    claims = [claim(f"longer life, {PAPER_SIZE} devices (simulated, on {source})", papers, LONGER, LONGER)]
    for services, size in product((2, 3), sizes):
        cases = [lives[services, size, protocol] for protocol in PRESETS]
        claims.append(claim(f"longer life, {size} devices of {services} services", cases, None, None))
    fair = [(life, case.optimum) for case in lives.values() if case.feasible for life in case.learned]
    gap, met = max(1 - life.years / best.years for life, best in fair), [life.met for life, _ in fair]
    below = f"{sum(share < REQUIRED for share in met)} of {len(met)} runs are below"
    return [
        *claims,
        claim(f"{GOAL:.0%} longer life over all sizes", list(lives.values()), None, GOAL),
        Claim(f"within {NEAR:.0%} of value iteration, worst run", None, gap, gap <= NEAR),
        Claim(f"targets met {REQUIRED:.0%} of the time, worst run", None, min(met), min(met) >= REQUIRED, below),
    ]


def _curves(run: Run, loads: Loads, seeds: range) -> dict[tuple[float, int], Array]:
    """By seed and episode: the reward of the three services' agents together, with the paper's parameters."""
    fleet, episodes = Fleet(round(PAPER_SIZE / 3)), EPISODES // 10 if run.quick else EPISODES
    problems = [problem for p, service in PRESETS.items() if (problem := pose(service, fleet, loads[p]))]
    curves = {}
    for rate, batch in product(RATES, BATCHES):
        run.progress(f"learning at rate {rate}, in batches of {batch}")
        trainings = (Training(episodes, rate, DISCOUNT, batch, seed) for seed in seeds)
        curves[rate, batch] = np.array(
            [sum(q_learning(p, training).returns for p in problems) for training in trainings]
        )
    return curves


def _learning_claims(curves: dict[tuple[float, int], Array]) -> list[Claim]:
    claims = []
    for batch in BATCHES:
        ends = {rate: np.array_split(curves[rate, batch], 10, axis=1)[-1].mean(axis=1) for rate in RATES}
        best, second, _ = sorted(RATES, key=lambda rate: -ends[rate].mean())
        lead = ends[best] - ends[second]
        note = "final reward " + ", ".join(
            f"{rate}: {end.mean():.1f} ±{_interval(end):.1f}" for rate, end in ends.items()
        )
        note += f"; its lead over {second} is within chance" * bool(lead.mean() < _interval(lead))
        claims.append(Claim(f"best learning rate, batches of {batch}", 0.07, best, best == 0.07, note))
    return claims


def _plot(
    folder: Path, times: dict[tuple[int, int], Array], lives: dict[tuple[int, int, Transport], Lives],
    curves: dict[tuple[float, int], Array],
) -> None:  # fmt: skip
    from matplotlib.figure import Figure

    figures = {name: Figure(figsize=(8, 4.5), layout="constrained") for name in ("response", "lifetime", "reward")}
    response, lifetime, reward = (figure.subplots() for figure in figures.values())
    for services, (column, label) in product((2, 3), enumerate(("converted on arrival", "kept as it came"))):
        own = {size: 1000 * pairs[:, column] for (count, size), pairs in times.items() if count == services}
        means, errors = [each.mean() for each in own.values()], [_interval(each) for each in own.values()]
        response.errorbar(list(own), means, errors, marker="o", label=f"{label}, {services} services")
    response.set(xlabel="devices", ylabel="response time (ms)")
    cases = {f"{PRESETS[p].name}\n{n} services": case for (n, size, p), case in lives.items() if size == PAPER_SIZE}
    places, learned = np.arange(len(cases)), [[life.years for life in case.learned] for case in cases.values()]
    lifetime.bar(places - 0.2, [case.fixed.years for case in cases.values()], 0.4, label="best fixed setting")
    lifetime.bar(places + 0.2, np.mean(learned, axis=1), 0.4, yerr=list(map(_interval, learned)), label="learned")
    lifetime.set(xticks=places, xticklabels=list(cases), ylabel="simulated lifetime (years)")
    for rate in RATES:
        runs = curves[rate, BATCHES[1]]
        smooth = runs.reshape(len(runs), 50, -1).mean(axis=2)
        episodes, mean, error = (
            np.linspace(0, runs.shape[1], 51)[1:],
            smooth.mean(axis=0),
            list(map(_interval, smooth.T)),
        )
        reward.plot(episodes, mean, label=f"learning rate {rate}")
        reward.fill_between(episodes, mean - error, mean + error, alpha=0.2)
    reward.axvspan(0, EXPLORING_SHARE * episodes[-1], color="0.9", zorder=0, label="exploration alone")
    reward.set(xlabel="episode", ylabel="reward in an episode")
    for name, figure in figures.items():
        figure.axes[0].legend()
        figure.savefig(folder / f"service-classes-{name}.png", dpi=130)
