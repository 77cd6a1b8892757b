"""The client guard's paper: a dynamic unit against a feed-forward network, and the throttle."""

from collections import defaultdict
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score, roc_curve

from netreeve.decide.clients.table import KINDS
from netreeve.lab.clients.scenarios import SCENARIOS, SECONDS, Outcome, simulate, throttled
from netreeve.lab.clients.teaching import TRAINED, fit, peak_scores, traced
from netreeve.lab.papers import Claim, Run
from netreeve.model import requests as r
from netreeve.model.kernel import Array

PAPER = {"dynamic": (0.9602, 0.9408), "feed-forward": (0.8445, 0.7728)}  # accuracy and ROC area, with 7 servers
PAPER_SAVING = {3: 12064, 5: 19686, 7: 28865}
DOUBTFUL = 0.7  # of the line: above it a server asks the others


def _overhead(outcome: Outcome, scores: Array, servers: int) -> int:
    """A query and an answer with each other server, for each second in which a client is in doubt; and handovers."""
    rows = outcome.sample.rows[(scores >= DOUBTFUL) & (scores < 1)]
    return 2 * (servers - 1) * len(np.unique(rows[:, [r.TIME, r.CLIENT]], axis=0)) + 2 * outcome.handovers


def reproduce(run: Run) -> list[Claim]:
    repeats, rounds = (2, 60) if run.quick else (20, 300)
    taught = [simulate(scenario, 2**32 + run.seed + i).sample for i, scenario in enumerate(SCENARIOS)]
    cases = [(scenario, 100 * run.seed + repeat) for scenario in SCENARIOS for repeat in range(repeats)]
    outcomes = [simulate(*case) for case in cases]
    truth = np.array([outcome.sample.abusive for outcome in outcomes])
    servers, _, mobility, noise = (np.array(column) for column in zip(*(case[0] for case in cases), strict=True))
    peaks, overhead = dict[str, Array](), defaultdict[str, list[int]](list)
    for method in TRAINED:
        run.progress(f"training and running: {method}")
        weights = fit(method, taught[:: 4 if run.quick else 1], SECONDS, run.seed, rounds)
        peaks[method] = np.array([peak_scores(outcome.sample, method, weights) for outcome in outcomes])
        for outcome, count in zip(outcomes, servers, strict=True):
            overhead[method].append(_overhead(outcome, traced(outcome.sample, method, weights)[:, KINDS], count))

    def accuracy(method: str, chosen: Array) -> float:
        return float(((peaks[method][chosen] >= 1) == truth[chosen]).mean())

    seven, claims = servers == 7, []
    area: dict[str, float] = {
        method: float(roc_auc_score(truth[seven].ravel(), peaks[method][seven].ravel())) for method in TRAINED
    }
    for method in TRAINED:
        flagged, stated, judged = peaks[method][seven] >= 1, PAPER.get(method, (None, None)), method == "dynamic"
        figures = accuracy(method, seven), area[method]
        for name, paper, measured in zip(("accuracy", "ROC area"), stated, figures, strict=True):
            holds = measured >= paper if judged and paper else None
            claims.append(Claim(f"{method}: {name}, 7 servers", paper, measured, holds))
        claims.append(Claim(f"{method}: recall", None, float(flagged[truth[seven]].mean()), None))
        claims.append(Claim(f"{method}: false bans", None, float(flagged[~truth[seven]].mean()), None, "of the good"))
        claims += [
            Claim(f"{method}: accuracy, {n} servers", None, accuracy(method, servers == n), None) for n in (3, 5)
        ]
    claims.append(Claim("accuracy of flagging nobody", None, float(1 - truth.mean()), None))
    for rival, paper in (("feed-forward", 0.168), ("count", None)):
        lead = area["dynamic"] - area[rival]
        claims.append(Claim(f"the unit's ROC area exceeds {rival}'s", paper, lead, lead > 0.01, "holds above 0.01"))
    for count, saving in PAPER_SAVING.items():
        ours, theirs = (float(np.mean(np.array(overhead[method])[servers == count])) for method in PAPER)
        note = f"{ours:.0f} against {theirs:.0f} a run"
        claims.append(Claim(f"overhead packets saved, {count} servers", saving, theirs - ours, theirs > ours, note))
    for name, paper, better in (
        ("noise lowers accuracy", None, ~noise),
        ("waypoint mobility scores above direction", 0.00375, mobility == "waypoint"),
    ):
        lead = accuracy("dynamic", better) - accuracy("dynamic", ~better)
        claims.append(Claim(name, paper, lead, lead > 0.001, "holds above 0.001"))
    if run.plots:
        _plot(run.plots, truth[seven].ravel(), {method: peaks[method][seven].ravel() for method in TRAINED})
    return claims + _throttle_claims(run.seed, 3 * repeats)


def _throttle_claims(seed: int, repeats: int) -> list[Claim]:
    claims, rng = [], np.random.default_rng(seed)
    for routers, delay in ((30, 0), (50, 0), (70, 0), (30, 3), (0, 0)):
        times, kept = zip(*(throttled(rng, routers, delay, not routers) for _ in range(repeats)), strict=True)
        settled = [time for time in times if time is not None]
        name = f"throttle settles, {f'{routers} routers' if routers else 'per client'}, feedback {delay} late"
        note = f"median intervals; {len(settled)} of {repeats} settle; {np.mean(kept):.0%} of good traffic is kept"
        claims.append(Claim(name, None, float(np.median(settled)), len(settled) == repeats, note))
    return claims


def _plot(folder: Path, truth: Array, scores: dict[str, Array]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5, 5), layout="constrained")
    axes = figure.subplots()
    for method, values in scores.items():
        axes.plot(*roc_curve(truth, values)[:2], label=f"{method} ({roc_auc_score(truth, values):.3f})")
    axes.set(xlabel="good clients flagged", ylabel="malicious clients flagged", title="7 servers, 70 routers")
    axes.legend(title="ROC area")
    figure.savefig(folder / "client-guard-roc.png", dpi=150)
