"""How fast a learner finds the best route after a change, and what its packets cost meanwhile."""

from collections.abc import Callable, Sequence
from functools import partial
from math import inf
from random import Random
from statistics import fmean, median
from typing import NamedTuple

from netreeve.decide.overlay.estimates import Estimates
from netreeve.decide.overlay.mesh import Mesh
from netreeve.decide.overlay.rnn import Reinforcement
from netreeve.lab.overlay.baselines import DiscountedUcb, QRouting
from netreeve.lab.overlay.simulator import DELAY, Network, NewLearner, Simulator, grid
from netreeve.links.agents.messages import Goal, Reading

METHODS = ("default", "rnn", "q-routing", "ucb")
PAPER_SETTINGS = {3: (0.9, 20), 4: (0.99, 100), 5: (0.999, 1500), 10: (0.999, 1500)}  # smoothing, start-up packets


class Case(NamedTuple):
    before: Network
    after: Network
    smoothing: float = 0.99
    start_up: int = 100


class Trial(NamedTuple):
    first_use: float  # packets after the change until one takes a best route; infinite if none does
    excess: list[float]  # each packet's cost over the best, as a share; one that does not arrive counts 1
    settled: bool  # whether the commonest route of the last quarter costs within 1% of the best


class Summary(NamedTuple):
    median: float
    ninetieth: float
    found: float  # shares of the runs
    settled: float
    excess: float
    curve: list[float]

    def __str__(self) -> str:
        packets = ", ".join("never" if n == inf else f"{n:g}" for n in (self.median, self.ninetieth))
        return f"{packets}; found {self.found:.0%}, kept {self.settled:.0%}, excess {self.excess:.1%}"


def learner(method: str, smoothing: float, seed: int) -> NewLearner:
    makers: dict[str, NewLearner] = {
        "default": Estimates,
        "rnn": partial(Reinforcement, smoothing=smoothing, random_packets=0),
        "q-routing": partial(QRouting, random=Random(seed), peers={}),
        "ucb": DiscountedUcb,
    }
    return makers[method]


def trial(case: Case, method: str, seed: int, noise: float = 0.0, packets: int = 200, goal: Goal = DELAY) -> Trial:
    """After start-up come the paper's 2 packets, or 100 if there is noise, and then the change."""
    simulator = Simulator(case.before, learner(method, case.smoothing, seed), seed, noise, goal)
    simulator.start_up(case.start_up)
    for _ in range(100 if noise else 2):
        simulator.packet()
    after = simulator.network = case.after
    least, routes = after.cost(after.best(goal), goal), [simulator.packet() for _ in range(packets)]
    excess = [after.cost(route, goal) / least - 1 if route else 1.0 for route in routes]
    first = next((number for number, over in enumerate(excess, 1) if over < 1e-9), inf)
    last = routes[-packets // 4 :]
    return Trial(first, excess, excess[routes.index(max(last, key=last.count))] < 0.01)


def summarise(trials: Sequence[Trial]) -> Summary:
    firsts = sorted(trial.first_use for trial in trials)
    curve = [fmean(packet) for packet in zip(*(trial.excess for trial in trials), strict=True)]
    found, settled = fmean(first < inf for first in firsts), fmean(trial.settled for trial in trials)
    return Summary(median(firsts), firsts[len(firsts) * 9 // 10], found, settled, fmean(curve), curve)


def swap(side: int) -> Case:
    return Case(grid(side), grid(side, swapped=True), *PAPER_SETTINGS[side])


def unused_node_improves(side: int) -> Case:
    """The dearest node of the second column comes to cost a tenth of the cheapest."""
    before, node = grid(side), 2 * side - 1
    better = Reading(side + 1, side + 1, side + 1)
    readings = [better if head == node else old for head, old in zip(before.mesh.head, before.readings, strict=True)]
    return Case(before, before._replace(readings=readings), *PAPER_SETTINGS[side])


def on_links(mesh: Mesh, delays: Sequence[float], seed: int, improve: bool) -> Case:
    """Between random nodes three or more hops apart, a change that makes another route the best by 5% or more.

    Either a link of the best route costs five times as much, or the other links of an unused route a fifth.
    """
    random, readings = Random(seed), [Reading(delay, 0, 0) for delay in delays]
    for _ in range(10_000):
        source, sink = random.sample(range(mesh.size), 2)
        before = Network(mesh, source, sink, readings)
        if len(best := before.best()) < 3:
            continue
        other = mesh.alternatives(source, sink, delays, 2)[-1]
        changed, factor = (set(other) - set(best), 0.2) if improve else ({random.choice(best)}, 5)
        scaled = [Reading(delay * (factor if arc in changed else 1), 0, 0) for arc, delay in enumerate(delays)]
        after = before._replace(readings=scaled)
        if after.best() and after.cost(after.best()) < 0.95 * after.cost(best):
            return Case(before, after)
    raise ValueError("this network has no alternative routes")


def repeat(case: Callable[[int], Case], method: str, seeds: range, noise: float = 0.0, goal: Goal = DELAY) -> Summary:
    return summarise([trial(case(seed), method, seed, noise, goal=goal) for seed in seeds])
