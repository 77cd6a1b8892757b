"""Fits the trained methods to made-up traffic. Run as a module, it rebuilds the shipped weights."""

import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from netreeve.decide.clients.guard import WEIGHTS, Guard
from netreeve.decide.clients.judges import AT_REST
from netreeve.decide.clients.policy import Method, Policy
from netreeve.decide.clients.table import KINDS
from netreeve.decide.clients.training import Lesson, train
from netreeve.lab.clients import visitors
from netreeve.model import requests as r
from netreeve.model.flows import SECOND
from netreeve.model.kernel import Array
from netreeve.observe.requests.files import by_time

TRAINED: tuple[Method, ...] = ("dynamic", "feed-forward", "count")
GRACE = 20  # an abuser's first requests look like anyone's


class Sample(NamedTuple):
    rows: r.Requests  # in order of time; client i is `visitors.client_number(i)`
    abusive: Array

    @property
    def senders(self) -> Array:
        return self.rows[:, r.CLIENT] >> 8 & 0xFFFF


def traced(sample: Sample, method: Method, weights: Array | None = None) -> Array:
    """Each request's evidence and score, from the engine that runs live."""
    trace = np.zeros((len(sample.rows), KINDS + 1))
    Guard(Policy(method=method), weights).step(sample.rows, trace)
    return trace


def peak_scores(sample: Sample, method: Method, weights: Array | None) -> Array:
    peaks = np.zeros(len(sample.abusive))
    np.maximum.at(peaks, sample.senders, traced(sample, method, weights)[:, KINDS])
    return peaks


def lesson_of(sample: Sample, seconds: int) -> Lesson:
    shape = AT_REST + seconds, len(sample.abusive)
    inputs, counts = np.zeros((*shape, KINDS)), np.zeros(shape)
    steps = AT_REST + sample.rows[:, r.TIME] // SECOND - visitors.START
    inside = steps < shape[0]
    places = steps[inside], sample.senders[inside]
    inputs[places] = np.tanh(traced(sample, "limits")[inside, :KINDS] / 2)  # the last of each second stays
    np.add.at(counts, places, 1)
    emphasis = (counts > 0) * (~sample.abusive | (counts.cumsum(axis=0) >= GRACE))
    return Lesson(inputs, np.broadcast_to(sample.abusive * 1.0, shape), emphasis / emphasis.sum())


def fit(method: Method, samples: Sequence[Sample], seconds: int, seed: int, rounds: int) -> Array:
    """The weights, followed by the line that makes the fewest mistakes about these clients."""
    weights = np.zeros(0)
    if method != "count":
        lessons = zip(*(lesson_of(sample, seconds) for sample in samples), strict=True)
        weights = train(method, Lesson(*(np.concatenate(parts, axis=1) for parts in lessons)), seed, rounds)
    peaks = np.concatenate([peak_scores(sample, method, np.append(weights, 1.0)) for sample in samples])
    order = np.argsort(peaks)
    abusive = np.concatenate([sample.abusive for sample in samples])[order]
    best = int(np.cumsum(np.where(abusive, 1, -1))[:-1].argmin())
    return np.append(weights, peaks[order[best : best + 2]].mean())


def web_sample(seed: int, clients: int, seconds: int) -> Sample:
    rng, abusive = np.random.default_rng(seed), np.arange(clients) % 5 == 0
    kinds = [(visitors.ABUSIVE if bad else visitors.ORDINARY)[rng.integers(4)] for bad in abusive]
    parts = [visitors.sent_by(kind(rng, seconds), int(visitors.client_number(i))) for i, kind in enumerate(kinds)]
    return Sample(by_time(np.concatenate(parts)), abusive)


def shipped() -> dict[str, list[float]]:
    samples = [web_sample(1, 600, 90)]
    return {method: fit(method, samples, 90, 1, 300).round(5).tolist() for method in TRAINED}


if __name__ == "__main__":
    WEIGHTS.write_text(json.dumps(shipped()) + "\n")
