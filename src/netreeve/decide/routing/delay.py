"""The least mean M/M/1 delay, with each demand split over paths.

A path is a row of links, padded with the index of one extra link that has no length. All methods gain the shortest
path under the marginal delays as they go, and that path also proves their lower bound.
"""

import itertools
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from netreeve.decide.routing import hopfield
from netreeve.decide.routing.exact import Problem
from netreeve.model.kernel import Array, inlined, kernel
from netreeve.twin.loads import Igp
from netreeve.twin.paths.shortest import INF

GAP, ENUMERATED, SUM_WEIGHT, MOST_STEPS = 1e-4, 4, 20.0, 10_000


class Split(NamedTuple):
    paths: Array
    owner: Array  # each path's demand, as an index into `igp.rows`
    shares: Array
    loads: Array
    queued: float  # packets in the network, the sum of f / (C - f); infinite if a link is full
    bound: float
    steps: int


class PathFlows:
    def __init__(self, igp: Igp, least_peak: float) -> None:
        self.igp, self.rates, self.links = igp, igp.rates, igp.graph.links
        self.sources, self.targets = igp.demands.source[igp.rows], igp.demands.target[igp.rows]
        self.capacity = np.append(igp.capacity, INF)
        self.knee = max(0.99, 1 - (1 - least_peak) / 20) if least_peak < 1 else 0.99
        self.paths, self.owner = self.shortest(1 / self.capacity), np.arange(len(self.rates))
        self.shares, self.inputs = np.ones(len(self.rates)), np.zeros(len(self.rates))  # `inputs` are the neurons'

    def loads(self, shares: Array) -> Array:
        flows = np.repeat(shares * self.rates[self.owner], self.paths.shape[1])
        return np.bincount(self.paths.ravel(), flows, self.links + 1)

    def queued(self, loads: Array) -> float:
        """Above the knee the curve goes on as a parabola, which lies below it."""
        level = loads / self.capacity
        free, over = 1 - np.minimum(level, self.knee), np.maximum(level - self.knee, 0)
        return float((1 / free - 1 + over / free**2 + over**2 / free**3).sum())

    def marginal(self, loads: Array) -> Array:
        lengths = np.empty(len(loads))
        _marginals(loads, self.capacity, self.knee, lengths)
        return lengths

    def shortest(self, lengths: Array) -> Array:
        graph, lengths = self.igp.graph, np.where(self.igp.topology.up, lengths[:-1], INF)
        onward = np.empty((len(self.igp.targets), graph.nodes), np.int64)
        for row, target in enumerate(self.igp.targets.tolist()):
            graph.distances(lengths, target)
            onward[row], onward[row, target] = graph.first_link, self.links
        rows, here, hops = np.searchsorted(self.igp.targets, self.targets), self.sources, []
        heads = np.append(self.igp.topology.head, -1)
        while (here != self.targets).any():
            hops.append(onward[rows, here])
            here = np.where(hops[-1] == self.links, here, heads[hops[-1]])
        return np.column_stack(hops)

    def firsts(self) -> Array:
        return np.searchsorted(self.owner, np.arange(len(self.rates)))

    def admit(self, paths: Array, owner: Array, start: float = 0.0) -> None:
        width = max(paths.shape[1], self.paths.shape[1])
        both = [np.pad(p, ((0, 0), (0, width - p.shape[1])), constant_values=self.links) for p in (self.paths, paths)]
        self.paths, self.owner = np.vstack(both), np.append(self.owner, owner)
        self.shares = np.append(self.shares, np.zeros(len(owner)))
        self.inputs = np.append(self.inputs, np.full(len(owner), start))
        self.keep(np.argsort(self.owner, kind="stable"))

    def keep(self, rows: Array) -> None:
        self.paths, self.owner = self.paths[rows], self.owner[rows]
        self.shares, self.inputs = self.shares[rows], self.inputs[rows]

    def admit_shorter(self, paths: Array, lengths: Array) -> None:
        known = np.minimum.reduceat(lengths[self.paths].sum(axis=1), self.firsts())
        if len(better := np.flatnonzero(lengths[paths].sum(axis=1) < known * (1 - 1e-9))):
            self.admit(paths[better], better, start=-4.0)

    def relative_lengths(self, shares: Array) -> Array:
        """Each path's marginal delay over the least of its demand."""
        lengths = self.marginal(self.loads(shares))[self.paths].sum(axis=1)
        ratio: Array = lengths / np.minimum.reduceat(lengths, self.firsts())[self.owner]
        return ratio

    def normalised(self, outputs: Array) -> Array:
        shares: Array = outputs / np.bincount(self.owner, outputs)[self.owner]
        return shares


@inlined
def _slopes(load: float, capacity: float, knee: float) -> tuple[float, float]:
    """The first and second derivative of a link's queue by its load."""
    free, over = 1 - min(load / capacity, knee), max(load / capacity - knee, 0.0)
    return (1 + 2 * over / free) / (free * free * capacity), 2 / (free * free * free * capacity * capacity)


@kernel
def _marginals(loads: Array, capacity: Array, knee: float, lengths: Array) -> None:
    for link in range(len(loads)):
        lengths[link] = _slopes(loads[link], capacity[link], knee)[0]


@kernel
def _project(
    paths: Array, first: Array, rates: Array, shares: Array, loads: Array, capacity: Array, knee: float, marks: Array
) -> None:
    """A Newton step from each path to its demand's shortest, over the links that the two do not share."""
    for demand in range(len(rates)):
        if first[demand + 1] - first[demand] == 1:
            continue
        best, least = 0, INF
        for path in range(first[demand], first[demand + 1]):
            length = 0.0
            for link in paths[path]:
                length += _slopes(loads[link], capacity[link], knee)[0]
            if length < least:
                best, least = path, length
        for path in range(first[demand], first[demand + 1]):
            if path == best or not shares[path]:
                continue
            for hop in range(paths.shape[1]):
                marks[paths[path, hop]] += 1
                marks[paths[best, hop]] -= 1
            excess, curve, room = 0.0, 1e-300, INF
            for row in (path, best):
                for link in paths[row]:
                    slope, bend = _slopes(loads[link], capacity[link], knee)
                    excess, curve = excess + marks[link] * slope, curve + abs(marks[link]) * bend
                    if marks[link] < 0:  # the parabola holds only for part of the way to a full link
                        room = min(room, max(capacity[link] - loads[link], (1 - knee) * capacity[link]) / 2)
            moved = min(shares[path], min(max(excess, 0.0) / curve, room) / rates[demand])
            shares[path] -= moved
            shares[best] += moved
            for row in (path, best):
                for link in paths[row]:
                    loads[link] -= marks[link] * moved * rates[demand]
                    marks[link] = 0


def gradient_projection(flows: PathFlows) -> int:
    first, loads = np.append(flows.firsts(), len(flows.owner)), flows.loads(flows.shares)
    for _ in range(4):
        _project(flows.paths, first, flows.rates, flows.shares, loads, flows.capacity, flows.knee, np.zeros(len(loads)))
    flows.keep(flows.shares > 0)
    return 4


def flow_deviation(flows: PathFlows) -> int:
    """Move towards the flow that puts every demand on its shortest path, as far as the delay falls."""
    for _ in range(5):
        aim, loads = flows.normalised(flows.relative_lengths(flows.shares) <= 1), flows.loads(flows.shares)
        change, low, high = flows.loads(aim) - loads, 0.0, 1.0
        for _ in range(24):
            middle = (low + high) / 2
            low, high = (middle, high) if flows.marginal(loads + middle * change) @ change < 0 else (low, middle)
        flows.shares += low * (aim - flows.shares)
    return 5


def sigmoid_network(flows: PathFlows) -> int:
    """The paper's: a penalty keeps each demand's outputs near 1 in sum. What it leaves unsent is scaled back in."""
    for _ in range(50):
        outputs = 1 / (1 + np.exp(-flows.inputs))
        surplus = np.bincount(flows.owner, outputs)[flows.owner] - 1
        flows.shares = flows.normalised(outputs)
        slope = flows.relative_lengths(flows.shares) + SUM_WEIGHT * surplus
        flows.inputs = np.clip(flows.inputs - 0.05 * np.clip(slope, -1, 1), -12, 12)
    return 50


def softmax_network(flows: PathFlows) -> int:
    for _ in range(50):
        flows.inputs = np.maximum(flows.inputs - np.maximum.reduceat(flows.inputs, flows.firsts())[flows.owner], -12)
        flows.shares = flows.normalised(np.exp(flows.inputs))
        flows.inputs -= 0.1 * np.minimum(flows.relative_lengths(flows.shares) - 1, 1)
    return 50


METHODS: dict[str, Callable[[PathFlows], int]] = {
    "gradient": gradient_projection,
    "deviation": flow_deviation,
    "hopfield": sigmoid_network,
    "hopfield-softmax": softmax_network,
    "hopfield-deviation": flow_deviation,
}


def enumerate_paths(flows: PathFlows, deadline: float) -> None:
    """The paper's path search: loop-free paths by their number of links, here the first few of each demand."""
    topology, found, owners = flows.igp.topology, [], []
    onward: list[list[tuple[int, int]]] = [[] for _ in topology.nodes]
    for link in topology.up.nonzero()[0].tolist():
        onward[topology.tail[link]].append((link, int(topology.head[link])))

    def walks(nodes: list[int], links: list[int], length: int) -> Iterator[list[int]]:
        if not hops[nodes[-1]]:
            yield from [links] * (len(links) == length)
            return
        for link, head in onward[nodes[-1]]:
            if head not in nodes and len(links) + 1 + hops[head] <= length:
                yield from walks([*nodes, head], [*links, link], length)

    for demand, (source, target) in enumerate(zip(flows.sources.tolist(), flows.targets.tolist(), strict=True)):
        if time.thread_time() > deadline:
            break
        if not demand or target != flows.targets[demand - 1]:
            hops = flows.igp.graph.distances(np.where(topology.up, 1.0, INF), target).tolist()
        lengths = range(int(hops[source]), min(int(hops[source]) + 3, 200))
        own = [link for link in flows.paths[demand].tolist() if link != flows.links]
        for path in itertools.islice((p for n in lengths for p in walks([source], [], n) if p != own), ENUMERATED - 1):
            found.append(path)
            owners.append(demand)
    if found:
        flows.admit(_padded(found, flows.links), np.array(owners))


def _padded(paths: list[list[int]], filler: int) -> Array:
    width = max(map(len, paths))
    return np.array([path + [filler] * (width - len(path)) for path in paths])


def _hopfield_shortest(flows: PathFlows, lengths: Array, deadline: float) -> Array:
    """A demand keeps a path that it has where the network settles on none, or time is up."""
    topology, found = flows.igp.topology, []
    metrics = np.where(topology.up, lengths[:-1], INF)[None]
    for source, target, row in zip(flows.sources.tolist(), flows.targets.tolist(), flows.firsts(), strict=True):
        problem, late = Problem(metrics, np.zeros(1), source, target), time.thread_time() > deadline
        path = None if late else hopfield.on_graph(topology, flows.igp.graph, problem, runs=1)
        found.append((flows.paths[row] if path is None else path).tolist())
    return _padded(found, flows.links)


def least_delay(igp: Igp, least_peak: float, method: str = "gradient", seconds: float = 10, gap: float = GAP) -> Split:
    flows, best, bound, steps = PathFlows(igp, least_peak), None, 0.0, 0
    deadline = time.thread_time() + seconds
    if method in ("hopfield", "hopfield-softmax"):
        enumerate_paths(flows, deadline - seconds / 2)
    for round_number in itertools.count():
        loads = flows.loads(flows.shares)
        queued, lengths = flows.queued(loads), flows.marginal(loads)
        shortest = flows.shortest(lengths)
        bound = max(bound, queued - float(lengths @ loads - flows.rates @ lengths[shortest].sum(axis=1)))
        if best is None or queued < best.queued:
            best = Split(flows.paths, flows.owner, flows.shares.copy(), loads[:-1], queued, bound, steps)
        if best.queued <= bound * (1 + gap) or steps >= MOST_STEPS or (round_number and time.thread_time() > deadline):
            break
        by_network = method == "hopfield-deviation"
        flows.admit_shorter(_hopfield_shortest(flows, lengths, deadline) if by_network else shortest, lengths)
        steps += METHODS[method](flows)
    assert best is not None
    level = best.loads / igp.capacity
    exact = float((level / (1 - level)).sum()) if level.max() < 1 else INF
    return best._replace(queued=exact, bound=min(bound, exact), steps=steps)
