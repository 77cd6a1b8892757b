"""Yigit et al., "Digital Twin-enabled Intelligent DDoS Detection Mechanism for Autonomous Core Networks"."""

from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np
from sklearn.model_selection import StratifiedKFold
from sklearn.neighbors import NearestNeighbors

from netreeve.app.flow_learning import Reading, labelled_rows
from netreeve.decide.learner import perceptron, training, trees
from netreeve.decide.learner.model import Merit, merit
from netreeve.decide.learner.watch import WINDOW, Watch
from netreeve.lab.counter_replay import Flood, play, samples_to_flag
from netreeve.lab.papers import Claim, Run
from netreeve.lab.recurrent import Lstm
from netreeve.model.errors import InputError
from netreeve.model.examples import Examples, joined
from netreeve.model.kernel import Array
from netreeve.model.sensors import Sensors
from netreeve.observe.counters.recorded import Recording

PAPERS_METHOD, DEEP, ATTACK_SHARE = "the paper's method", (256, 128, 64, 32, 16), 0.6
MOST_ROWS = 20_000  # for training in one fold, drawn after rebalancing


def _scaled(rows: Examples) -> Array:
    return perceptron.Scale.of(rows.values).apply(rows.values)


def smote(rows: Examples, random: np.random.Generator) -> Examples:
    """Keep four in five attacks, and add normal rows between near neighbours until they are 40%."""
    attacks, normal = rows[rows.labels == 1], rows[rows.labels == 0]
    attacks = attacks.sample(round(0.8 * len(attacks)), random)
    count = max(round(len(attacks) * (1 / ATTACK_SHARE - 1)) - len(normal), 0)
    near = NearestNeighbors(n_neighbors=5).fit(_scaled(normal)).kneighbors(return_distance=False)
    starts = random.integers(len(normal), size=count)
    one, other = normal.values[starts], normal.values[near[starts, random.integers(5, size=count)]]
    return joined([attacks, normal, Examples.of(rows.names, one + random.random((count, 1)) * (other - one), 0)])


def near_miss(rows: Examples) -> Examples:
    """NearMiss-1: of the larger class, keep as many rows as the smaller has, those nearest to three of its rows."""
    scaled, larger = _scaled(rows), rows.labels == np.bincount(rows.labels).argmax()
    distances = NearestNeighbors(n_neighbors=3).fit(scaled[~larger]).kneighbors(scaled[larger])[0].mean(axis=1)
    return joined([rows[~larger], rows[larger][np.argsort(distances, kind="stable")[: (~larger).sum()]]])


def _methods(rows: Examples, seed: int) -> dict[str, Callable[[Examples], Array]]:
    """Each trained, as a function from rows to verdicts."""
    ones = np.ones(len(rows))
    others: dict[str, trees.Trees | perceptron.Perceptron | Lstm] = {
        "random forest": trees.grow("forest", rows.values, rows.labels, ones, seed),
        "deep net": perceptron.train(rows.values, rows.labels, ones, seed, DEEP),
        "LSTM": Lstm(rows.values, seed).fit(rows.values, rows.labels),
    }

    def verdicts(scorer: trees.Trees | perceptron.Perceptron | Lstm) -> Callable[[Examples], Array]:
        return lambda held: scorer.score(held.values) > 0.5

    # The paper has no bound on false positives, and a bound of a half leaves the threshold at 0.5.
    ours = training.train(rows, training.Plan("paper", 0.5, seed)).model
    return {PAPERS_METHOD: ours.flags} | {name: verdicts(scorer) for name, scorer in others.items()}


def _cross_validate(run: Run, distinct: bool) -> dict[str, Merit]:
    folder, reading = run.data_folder("flow-tables"), Reading(distinct=distinct)
    files = [sorted(folder.glob(pattern)) for pattern in ("cicddos2019_*", "toniot_*")]
    if not all(files):
        raise InputError(f"{folder} needs files named cicddos2019_* and toniot_*")
    cic, ton = (labelled_rows(paths, reading, lambda text: None) for paths in files)
    pooled, is_cic, random = (
        joined([cic, ton]),
        np.arange(len(cic) + len(ton)) < len(cic),
        np.random.default_rng(run.seed),
    )
    np.nan_to_num(pooled.values, copy=False)
    folds = list(StratifiedKFold(10, shuffle=True, random_state=run.seed).split(is_cic, pooled.labels + 2 * is_cic))
    flags: dict[str, list[Array]] = {}
    truth = []
    for number, (known, held) in enumerate(folds[: 1 if run.quick else 10], 1):
        run.progress(f"fold {number}, {'distinct' if distinct else 'all'} rows")
        rows = joined([smote(pooled[known[is_cic[known]]], random), near_miss(pooled[known[~is_cic[known]]])])
        for name, method in _methods(rows.sample(MOST_ROWS, random), run.seed).items():
            flags.setdefault(name, []).append(method(pooled[held]))
        truth.append(pooled.labels[held])
    return {name: merit(np.concatenate(found), np.concatenate(truth)) for name, found in flags.items()}


def _detection_minutes(run: Run) -> Claim:
    sensors, delays, tried = Sensors(), [], 0
    folder = min(path for path in run.data_folder("telemetry").iterdir() if path.is_dir())
    recording = Recording([folder], sensors)
    for router, bursts in list(recording.bursts().items())[: 1 if run.quick else None]:
        run.progress(f"a flood on {router}")
        watch = Watch(sensors, recording.interval, training.Plan("paper", seed=run.seed))
        if number := next((number for number in play(watch, bursts) if watch.samples == WINDOW // 2), None):
            found, tried = samples_to_flag(watch, bursts[number + 1 :], Flood(), WINDOW // 3), tried + 1
            delays.append((found[0] - 0.5) * recording.interval / 60 if found else np.inf)
    minutes, caught = median(delays or [np.inf]), int(np.isfinite(delays).sum())
    note = f"median; a flood of 10% added to recorded counters was flagged on {caught} of {tried} routers"
    return Claim(
        "minutes to recognise an attack", 15, minutes if np.isfinite(minutes) else "never", minutes <= 15, note
    )


def _plot(results: dict[str, dict[str, Merit]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure()
    axes = figure.subplots()
    for rows, merits in results.items():
        axes.plot(list(merits), [found.accuracy or 0 for found in merits.values()], "o", label=rows)
    axes.set_ylabel("true classification")
    axes.legend()
    figure.savefig(path)


def reproduce(run: Run) -> list[Claim]:
    results = {"all rows": _cross_validate(run, False), "de-duplicated": _cross_validate(run, True)}
    claims = []
    for rows, merits in results.items():
        accuracy = {name: found.accuracy or 0 for name, found in merits.items()}
        for name, found in merits.items():
            claimed = name == PAPERS_METHOD and rows == "all rows"
            note = f"recall {found.recall:.2%}, false positives {found.false_positives:.2%}, F1 {found.f1:.3f}"
            paper, holds = (0.97, accuracy[name] >= 0.97) if claimed else (None, None)
            claims.append(Claim(f"true classification, {rows}: {name}", paper, accuracy[name], holds, note))
        best = max(accuracy, key=lambda name: accuracy[name])
        claims.append(Claim(f"the best method, {rows}", PAPERS_METHOD, best, best == PAPERS_METHOD))
    if run.plots:
        _plot(results, run.plots / "twin-ddos.png")
    return [*claims, _detection_minutes(run)]
