"""Hopfield networks for constrained paths: the paper's chain of gateways, and one neuron a link for any graph."""

from typing import NamedTuple

import numpy as np

from netreeve.decide.routing.exact import SLACK, Problem
from netreeve.model.errors import InputError
from netreeve.model.kernel import Array, kernel
from netreeve.twin.paths.shortest import INF, Graph
from netreeve.twin.topology import Topology

CHAIN_STEPS, GRAPH_STEPS, PLAIN_STEPS, RUNS, WEIGHT_RANGE = 3000, 1000, 8000, 8, 10.0


class Parameters(NamedTuple):
    """The energy's weights on one link a stage, on the delay limit, on outputs of 0 or 1, and on cost."""

    a: float = 2000.0
    b: float = 400_000.0
    c: float = 400.0
    d: float = 10.0

    def check(self, highest_cost: float) -> None:
        for holds, condition in (
            (self.a > self.c / 2 + self.d / 2 * highest_cost, "A > C/2 + D/2 c_max, or an empty stage is stable"),
            (self.b > (self.c - self.d) / 2, "B > (C - D)/2, or a late route is stable"),
            (self.c > self.d * highest_cost, "C > D c_max, or a feasible route is unstable"),
        ):
            if not holds:
                raise InputError(f"the parameters must meet {condition}; c_max is {highest_cost:g}")


PAPER = Parameters()


def stages(topology: Topology, problem: Problem) -> list[Array] | None:
    """The parallel links from each gateway to the next, if the network is such a chain and has one limit."""
    usable, passed, found = np.isfinite(problem.metrics).all(axis=0), [problem.source], []
    while passed[-1] != problem.target:
        links = np.flatnonzero(usable & (topology.tail == passed[-1]) & ~np.isin(topology.head, passed))
        if len(set(topology.head[links])) != 1:
            return None
        found.append(links)
        passed.append(int(topology.head[links[0]]))
    return found if found and len(problem.limits) == 2 else None


def chain(
    stage_links: list[Array], problem: Problem, parameters: Parameters = PAPER, start: Array | None = None
) -> tuple[Array, Array]:
    """The link with the largest output in each stage, and the energy at each step. The route may be late."""
    links, first = np.concatenate(stage_links), np.cumsum([0, *map(len, stage_links)])
    cost, delay = problem.metrics[:, links]
    cost = cost * WEIGHT_RANGE / max(cost.max(), WEIGHT_RANGE)
    unit = WEIGHT_RANGE / delay.max() if (delay % 1).any() else 1.0  # the conditions assume whole numbers
    parameters.check(float(cost.max()))
    output, energy = np.zeros(len(links)) if start is None else start.copy(), np.empty(CHAIN_STEPS)
    step = 1 / (parameters.a * np.diff(first).max())
    weights = np.array(parameters, float)
    steps = _relax_chain(first, cost, delay * unit, problem.limits[1] * unit, weights, step, output, energy)
    chosen = [stage[output[at : at + len(stage)].argmax()] for stage, at in zip(stage_links, first, strict=False)]
    return np.array(chosen), energy[:steps]


@kernel
def _relax_chain(
    first: Array, cost: Array, delay: Array, limit: float, weights: Array, step: float, x: Array, energy: Array
) -> int:
    a, b, c, d = weights[0], weights[1], weights[2], weights[3]
    for count in range(len(energy)):
        for stage in range(len(first) - 1):
            surplus = -1.0
            for j in range(first[stage], first[stage + 1]):
                surplus += x[j]
            for j in range(first[stage], first[stage + 1]):
                x[j] -= step * (a * surplus + c * (0.5 - x[j]) + d * cost[j] / 2)
        # The delay term is stiff, so it is taken implicitly: bisect for the lateness that is left after the step.
        low, high = 0.0, 0.0
        for value in delay:
            high += value
        for _ in range(50):
            middle, late = (low + high) / 2, -limit
            for j in range(len(x)):
                late += delay[j] * min(max(x[j] - step * b * delay[j] * middle, 0.0), 1.0)
            low, high = (middle, high) if late > middle else (low, middle)
        energy[count], decided = b / 2 * low**2, 0
        for stage in range(len(first) - 1):
            surplus, largest = -1.0, 0.0
            for j in range(first[stage], first[stage + 1]):
                x[j] = min(max(x[j] - step * b * delay[j] * low, 0.0), 1.0)
                surplus, largest = surplus + x[j], max(largest, x[j])
                energy[count] += c / 2 * x[j] * (1 - x[j]) + d / 2 * cost[j] * x[j]
            energy[count] += a / 2 * surplus**2
            decided += largest > 0.5
        if decided == len(first) - 1:
            return count + 1
    return len(energy)


def on_graph(
    topology: Topology, graph: Graph, problem: Problem, runs: int = RUNS, plain: bool = False, seed: int = 1
) -> Array | None:
    """The cheapest walk within the limits that any run passed through. `plain` leaves out the multipliers."""
    usable, rng = np.isfinite(problem.metrics).all(axis=0), np.random.default_rng(seed)
    metrics, width, nodes = np.where(usable, problem.metrics, 0.0), len(problem.limits), graph.nodes
    scale = np.append(metrics[0].max(), problem.limits[1:]) if plain else metrics.sum(axis=1) / max(usable.sum(), 1)
    scale[scale == 0] = 1
    degree = np.bincount(np.append(topology.tail[usable], topology.head[usable]), minlength=nodes)
    rate = usable / np.maximum(degree[topology.tail] + degree[topology.head], 1)
    best, lowest = None, INF
    for run in range(runs):
        scaled, path = metrics / scale[:, None], np.empty(nodes, np.int64)
        scaled[0] *= 1 + 0.2 * rng.standard_normal(graph.links) * (run > 0)
        state = np.zeros((2, graph.links)), np.zeros((2, nodes)), np.zeros((2, width)), np.zeros((2, nodes), np.int64)
        length = _relax_graph(
            graph.out, topology.tail, topology.head, metrics, problem.limits * SLACK, scaled, problem.limits / scale,
            rate, problem.source, problem.target, plain, state, path,
        )  # fmt: skip
        if length >= 0 and (cost := problem.cost_of(path[:length])) < lowest:
            best, lowest = path[:length], cost
    return best


@kernel
def _relax_graph(
    out: tuple[Array, Array, Array], tail: Array, head: Array, metrics: Array, limits: Array, scaled: Array,
    scaled_limits: Array, rate: Array, source: int, target: int, plain: bool, state: tuple[Array, Array, Array, Array],
    best: Array,
) -> int:  # fmt: skip
    x, u, imbalance, potential = state[0][0], state[0][1], state[1][0], state[1][1]
    pressure, multiplier, walk, visited = state[2][0], state[2][1], state[3][0], state[3][1]
    a, b, steps = (8000.0, 16000.0, PLAIN_STEPS) if plain else (2.0, 0.3, GRAPH_STEPS)
    learning, lowest, length = 0.0 if plain else 0.3, INF, -1
    for step in range(1, steps + 1):
        for node in range(len(imbalance)):
            imbalance[node] = (node == target) - (node == source) * 1.0
        for link in range(len(x)):
            imbalance[tail[link]] += x[link]
            imbalance[head[link]] -= x[link]
        for node in range(len(imbalance)):
            potential[node] += learning * a * imbalance[node]
        for kind in range(1, len(limits)):
            excess = -scaled_limits[kind]
            for link in range(len(x)):
                excess += scaled[kind, link] * x[link]
            multiplier[kind] = max(0.0, multiplier[kind] + learning * b * excess)
            pressure[kind] = max(0.0, multiplier[kind] + b * excess)
        pressure[0], c = (475.0, 475.0) if plain else (1.0, max(0.0, 4.0 * step / steps - 2))
        for link in range(len(x)):
            i, j = tail[link], head[link]
            slope = potential[i] - potential[j] + a * (imbalance[i] - imbalance[j]) + c * (0.5 - x[link])
            for kind in range(len(limits)):
                slope += scaled[kind, link] * pressure[kind]
            if plain:
                u[link] -= 0.25 / a * (u[link] + slope)
                x[link] = (rate[link] > 0) / (1 + np.exp(-u[link]))
            else:
                x[link] = min(max(x[link] - slope * rate[link] / a, 0.0), 1.0)
        if step % 5 == 0 and (not plain or step == steps):
            hops = _walk(out, x, rate, source, target, step, visited, walk)
            total = 0.0
            for kind in range(len(limits) - 1, -1, -1):
                total = 0.0
                for hop in range(hops):
                    total += metrics[kind, walk[hop]]
                hops = -1 if kind and total > limits[kind] else hops
            if hops >= 0 and total < lowest:
                lowest, length = total, hops
                for hop in range(hops):
                    best[hop] = walk[hop]
    return length


@kernel
def _walk(
    out: tuple[Array, Array, Array], x: Array, rate: Array, here: int, target: int, mark: int, visited: Array,
    walk: Array,
) -> int:  # fmt: skip
    """Follow the largest output to a node not yet visited. Returns the hops, or -1 at a dead end."""
    (start, links, heads), hops = out, 0
    while here != target:
        visited[here], largest, onward = mark, -1.0, -1
        for slot in range(start[here], start[here + 1]):
            if rate[links[slot]] and visited[heads[slot]] != mark and x[links[slot]] > largest:
                largest, onward, walk[hops] = x[links[slot]], heads[slot], links[slot]
        if onward < 0:
            return -1
        here, hops = onward, hops + 1
    return hops
