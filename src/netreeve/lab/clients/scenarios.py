"""The paper's network: wired and moving wireless clients reach servers through routers.

The paper gives no rates, radio model or noise model, so the figures here are ours. The servers pool what they see.
"""

from typing import Literal, NamedTuple

import numpy as np
from numpy.random import Generator

from netreeve.decide.clients.throttle import Throttle
from netreeve.lab.clients import visitors
from netreeve.lab.clients.teaching import Sample
from netreeve.model.kernel import Array

Mobility = Literal["direction", "waypoint"]
CLIENTS, WIRED, MALICIOUS, SECONDS = 200, 60, 12, 90
FIELD, RADIO_RANGE, NOISE_LOSS = 1000.0, 250.0, 0.3  # metres; the loss is at the edge of the range


class Scenario(NamedTuple):
    servers: int
    routers: int
    mobility: Mobility
    noise: bool


class Outcome(NamedTuple):
    sample: Sample
    handovers: int


SCENARIOS = [
    Scenario(servers, 10 * servers, mobility, noise)
    for servers in (3, 5, 7)
    for mobility in ("direction", "waypoint")
    for noise in (True, False)
]


def _positions(rng: Generator, mobility: Mobility) -> Array:
    """By second and client. One model heads for a random point, and the other straight on to the field's edge."""
    places, speed = rng.uniform(0, FIELD, (CLIENTS, 2)), rng.uniform(1, 20, (CLIENTS, 1))
    speed[:WIRED] = 0
    goals, track = places.copy(), []
    for _ in range(SECONDS):
        fresh = rng.uniform(0, FIELD, (CLIENTS, 2))
        if mobility == "direction":
            heading = rng.normal(size=(CLIENTS, 2))
            fresh = places + heading * (((heading > 0) * FIELD - places) / heading).min(axis=1, keepdims=True)
        goals = np.where(np.linalg.norm(goals - places, axis=1, keepdims=True) < 1e-6, fresh, goals)
        distance = np.linalg.norm(goals - places, axis=1, keepdims=True)
        places = places + (goals - places) * np.minimum(speed / np.maximum(distance, 1e-9), 1)
        track.append(places)
    return np.array(track)


def _spells(rng: Generator, on: float, off: float) -> Array:
    """Each client is on and off in turn, for these mean seconds."""
    state, states = rng.random(CLIENTS) < on / (on + off), []
    for _ in range(SECONDS):
        state = state ^ (rng.random(CLIENTS) < np.where(state, 1 / on, 1 / off))
        states.append(state)
    return np.array(states)


def simulate(scenario: Scenario, seed: int) -> Outcome:
    """One seed gives the same clients and attackers under every mobility and noise."""
    rng, radio = np.random.default_rng([seed, scenario.servers]), np.random.default_rng([seed, scenario.servers, 1])
    abusive = rng.permutation(CLIENTS) < MALICIOUS
    rates = rng.lognormal(-1.2, 0.6, CLIENTS) * (1 + 5 * _spells(rng, 3, 30))
    rates += abusive * rng.uniform(0.8, 4, CLIENTS) * _spells(rng, 15, 15)
    sent, routers = rng.poisson(rates), rng.uniform(0, FIELD, (scenario.routers, 2))
    distances = np.linalg.norm(_positions(rng, scenario.mobility)[:, :, None] - routers, axis=3)
    reach = distances.min(axis=2) / RADIO_RANGE
    loss = np.where(reach > 1, 1, scenario.noise * NOISE_LOSS * (0.3 + 0.7 * reach**2))
    loss[:, :WIRED] = 0
    cells = np.repeat(np.arange(sent.size), radio.binomial(sent, 1 - loss).ravel())
    rows = visitors.sent_by(visitors.requests_at(cells // CLIENTS), visitors.client_number(cells % CLIENTS))
    handovers = int((np.diff(distances.argmin(axis=2), axis=0) != 0).sum())
    return Outcome(Sample(rows, abusive), handovers)


def throttled(rng: Generator, routers: int, delay: int, per_client: bool) -> tuple[int | None, float]:
    """The intervals until the load stays between its limits, and the share of good traffic that is then kept."""
    normal, bad = rng.lognormal(0, 0.5, CLIENTS), np.arange(CLIENTS) < MALICIOUS
    sender = np.arange(CLIENTS) if per_client else rng.integers(routers, size=CLIENTS)
    offered, high = np.bincount(sender, normal * np.where(bad, 30, 1)), 1.4 * normal.sum()
    throttle, caps, settled = Throttle(0.9 * high, high, delay), [np.inf] * (delay + 1), None
    # The controller knows only the total, as in the paper, so it starts from an even split.
    known = np.full(len(offered), offered.sum() / len(offered))
    for interval in range(200):
        load = float(np.minimum(offered, caps[interval]).sum())
        settled = (interval if settled is None else settled) if throttle.low <= load <= high else None
        caps.append(throttle.step(load, offered if interval or per_client else known) or np.inf)
    passed = np.minimum(caps[-1] / np.maximum(offered, 1e-9), 1)[sender]
    return settled, float((normal * passed)[~bad].sum() / normal[~bad].sum())
