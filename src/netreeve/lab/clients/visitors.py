"""Made-up visitors and abusers of a web site. Each function gives one client's requests, from time 0."""

import time
from collections.abc import Callable, Iterator

import numpy as np
from numpy.random import Generator

from netreeve.model import requests as r
from netreeve.model.flows import SECOND
from netreeve.model.kernel import Array

START = 1_780_000_000


def requests_at(times: Array, paths: Array | int = 1, status: Array | int = 200, marks: Array | int = 0) -> r.Requests:
    rows = r.new_requests(len(times))
    rows[:, r.TIME], rows[:, r.COUNT] = np.round(times * SECOND), 1
    rows[:, r.PATH], rows[:, r.STATUS], rows[:, r.MARKS] = paths, status, marks
    return rows


def _paths(rng: Generator, count: int) -> Array:
    return rng.integers(1 << 40, size=count)


def _steady(rng: Generator, rate: float, seconds: float) -> Array:
    return np.sort(rng.uniform(0, seconds, round(rate * seconds)))


def browser(rng: Generator, seconds: float) -> r.Requests:
    """Pages with their assets, most of which are cached after the first, and a few calls from scripts."""
    parts, at, assets = list[r.Requests](), 0.0, int(rng.integers(3, 110))
    referred, broken = r.REFERRED * (rng.random() < 0.8), rng.choice([0, 0.02, 0.2])
    while at < seconds:
        count, calls = assets // (8 if parts else 1), int(rng.integers(0, 8 if referred else 3))
        status = np.where(rng.random(count) < broken, 404, 200)
        parts.append(requests_at(np.array([at]), _paths(rng, 1), 404 if rng.random() < 0.05 else 200))
        parts.append(requests_at(at + rng.uniform(0, 3, count), _paths(rng, count), status, r.STATIC | referred))
        parts.append(requests_at(at + rng.uniform(0, 3, calls), _paths(rng, calls), 200, referred))
        at += 4 + rng.exponential(25)
    return np.concatenate(parts)


def crawler(rng: Generator, seconds: float) -> r.Requests:
    times = _steady(rng, rng.uniform(0.05, 1), seconds)
    return requests_at(times, _paths(rng, len(times)), np.where(rng.random(len(times)) < 0.02, 404, 200))


def flood(rng: Generator, seconds: float) -> r.Requests:
    times = _steady(rng, rng.uniform(5, 25), seconds)
    marks = r.STATIC * (rng.random(len(times)) < rng.choice([0, 0, 0.6, 1])) | r.REFERRED * (rng.random() < 0.3)
    return requests_at(times, _paths(rng, len(times)), 200, marks)


def scanner(rng: Generator, seconds: float) -> r.Requests:
    times = _steady(rng, rng.uniform(0.7, 12), rng.uniform(0.3, 1) * seconds)
    failing = rng.random(len(times)) < rng.uniform(0.3, 1)
    return requests_at(times, _paths(rng, len(times)), np.where(failing, 404, 200))


def guesser(rng: Generator, seconds: float) -> r.Requests:
    return requests_at(_steady(rng, rng.uniform(1.5, 5), seconds), 1, 401)


ORDINARY: list[Callable[[Generator, float], r.Requests]] = [browser, browser, browser, crawler]
ABUSIVE: list[Callable[[Generator, float], r.Requests]] = [flood, scanner, scanner, guesser]


def sent_by(rows: r.Requests, client: int | Array, delay: float = 0) -> r.Requests:
    rows[:, r.CLIENT] = client
    rows[:, r.TIME] += round((START + delay) * SECOND)
    return rows


def client_number(index: int | Array) -> int | Array:
    """Each in a /24 of its own."""
    return (0xFFFF << 32) + (10 << 24) + (index << 8) + 7


def log_lines(rows: r.Requests) -> Iterator[str]:
    """In the combined format."""
    for micros, client, path, status, _, marks in rows.tolist():
        stamp = time.strftime("%d/%b/%Y:%H:%M:%S +0000", time.gmtime(micros // SECOND))
        target, referer = f"/{path:x}{'.png' if marks & r.STATIC else ''}", "/home" if marks & r.REFERRED else "-"
        agent = "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0"
        address = r.client_prefix(client).network_address
        yield f'{address} - - [{stamp}] "GET {target} HTTP/1.1" {status} 5120 "{referer}" "{agent}"\n'
