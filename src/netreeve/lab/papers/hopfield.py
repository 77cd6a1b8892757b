"""An ad-hoc network routing algorithm based on an improved neural network: Hopfield networks for paths and flows."""

import itertools
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from netreeve.decide.routing import delay, hopfield
from netreeve.decide.routing.bound import lower_bound
from netreeve.decide.routing.exact import Problem
from netreeve.decide.routing.route import Router
from netreeve.lab import networks
from netreeve.lab.papers import Claim, Run
from netreeve.model.kernel import Array
from netreeve.twin.demands import Demands
from netreeve.twin.loads import Igp
from netreeve.twin.topology import Topology

Case = tuple[Router, Problem, float]  # with the least cost
Method = Callable[[Router, Problem], Array | None]


def _chain(router: Router, problem: Problem, start: Array | None = None) -> tuple[Array, Array]:
    stages = hopfield.stages(router.topology, problem)
    assert stages
    return hopfield.chain(stages, problem, start=start)


def _on_graph(runs: int, plain: bool = False) -> Method:
    return lambda router, problem: hopfield.on_graph(router.topology, router.solver.graph, problem, runs, plain)


def _case(topology: Topology, target: int, limited: tuple[str, ...] = ("delay",)) -> Case | None:
    """Each limit lies halfway between the least possible value and the cheapest route's, so that it binds."""
    router = Router(topology)
    if (cheapest := router.solver.solve(router.problem(0, target, {})).links) is None:
        return None
    least = {name: router.solver.solve(router.problem(0, target, {}, name)).cost for name in limited}
    limits = {name: (least[name] + topology.known(name)[cheapest].sum()) // 2 for name in limited}
    problem = router.problem(0, target, limits)
    best = router.solver.solve(problem)
    return (router, problem, best.cost) if best.links is not None and problem.cost_of(cheapest) == np.inf else None


def _cases(count: int, make: Callable[[], Case | None]) -> list[Case]:
    cases: list[Case] = []
    while len(cases) < count:
        cases += filter(None, [make()])
    return cases


def _score(title: str, cases: list[Case], method: Method, claimed: bool) -> Iterator[Claim]:
    """Only the paper's own network is held to its claims."""
    found = [method(router, problem) for router, problem, _ in cases]
    costs = np.array(
        [np.inf if links is None else case[1].cost_of(links) for case, links in zip(cases, found, strict=True)]
    )
    excess, feasible = costs / [case[2] for case in cases] - 1, np.isfinite(costs)
    notes = (
        f"{len(cases)} cases",
        f"feasible routes cost {excess[feasible].mean():.1%} too much" if feasible.any() else "",
    )
    for what, hits, note in zip(("feasible", "optimal"), (feasible, excess < 1e-9), notes, strict=True):
        yield Claim(
            f"{title}: share {what}",
            1.0 if claimed else None,
            float(hits.mean()),
            bool(hits.all()) if claimed else None,
            note,
        )


def _chains(run: Run, rng: networks.Random, count: int) -> Iterator[Claim]:
    for stages in (4, 10) if run.quick else (4, 10, 30):
        run.progress(f"chains of {stages} stages")
        cases = _cases(count, lambda: _case(networks.gateway_chain(rng, stages), stages))  # noqa: B023
        yield from _score(f"{stages} stages, the paper's network", cases, lambda r, p: _chain(r, p)[0], True)
        yield from _score(f"{stages} stages, multipliers", cases, _on_graph(hopfield.RUNS), False)
        if stages > 4:
            continue
        same = [len({p.cost_of(_chain(r, p, rng.random(16))[0]) for _ in range(2)}) == 1 for r, p, _ in cases]
        yield Claim(
            "The result does not depend on the start", 1.0, float(np.mean(same)), all(same), "two random starts"
        )
        energies = [_chain(router, problem)[1] for router, problem, _ in cases]
        falling = [bool((np.diff(energy) <= 1e-6 * energy[0]).all()) for energy in energies]
        yield Claim("The energy never rises", 1.0, float(np.mean(falling)), all(falling), "share of runs")
        if run.plots:
            _plot(energies[:8], run.plots / "hopfield-energy.png")


def _plot(energies: list[Array], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for energy in energies:
        axes.plot(np.arange(1, len(energy) + 1), energy)
    axes.set(xlabel="step", ylabel="energy", xscale="log", title="The paper's network on chains of 4 stages")
    figure.savefig(path, dpi=120)


def _graphs(run: Run, rng: networks.Random, count: int) -> Iterator[Claim]:
    for nodes, limited in ((20, ("delay",)), (50, ("delay",)), (50, ("delay", "jitter")))[: 1 if run.quick else 3]:
        run.progress(title := f"{nodes} nodes, limits on {' and '.join(limited)}")
        cases = _cases(count, lambda: _case(networks.small_world(rng, nodes), nodes // 2, limited))  # noqa: B023
        yield from _score(f"{title}, plain", cases, _on_graph(1, plain=True), False)
        yield from _score(f"{title}, multipliers", cases, _on_graph(hopfield.RUNS), False)


def _ad_hoc(run: Run, rng: networks.Random, count: int) -> Iterator[Claim]:
    run.progress("moving stations")
    places, delays, heading = rng.random((30, 2)), rng.integers(1, 21, (30, 30)), rng.normal(0, 0.02, (30, 2))
    heading[[0, -1]], places[[0, -1]] = 0, [[0.1, 0.1], [0.9, 0.9]]
    history: list[set[str]] = []

    def moved() -> Case | None:
        places[:] += heading
        heading[(places < 0) | (places > 1)] *= -1
        topology = networks.radio_links(places, 0.33, delays)
        history.append(set(topology.links))
        return _case(topology, 29)

    cases = _cases(count, moved)
    changed = np.mean([len(a ^ b) / len(a | b) for a, b in itertools.pairwise(history)])
    yield from _score(
        f"30 moving stations, {changed:.0%} of links change a step", cases, _on_graph(hopfield.RUNS), False
    )


def _flows(run: Run, rng: networks.Random) -> Iterator[Claim]:
    for load in (0.6,) if run.quick else (0.6, 0.9):
        gaps, times = {name: list[float]() for name in delay.METHODS}, {name: list[float]() for name in delay.METHODS}
        for number in range(1 if run.quick else 5):
            run.progress(f"flows at load {load}, network {number + 1}")
            topology, demands = networks.small_world(rng, 12), Demands.of_matrix(rng.random((12, 12)) * 1e6)
            igp = Igp(topology, demands.scaled(load / lower_bound(Igp(topology, demands)).value))
            least = delay.least_delay(igp, load, gap=1e-6).bound
            for name in delay.METHODS:
                began = time.thread_time()
                gaps[name].append(delay.least_delay(igp, load, name, seconds=0.5, gap=1e-3).queued / least - 1)
                times[name].append(time.thread_time() - began)
        for name, found in gaps.items():
            claimed, note = (
                name.startswith("hopfield") and "softmax" not in name,
                f"{np.median(times[name]) * 1000:.0f} CPU ms",
            )
            yield Claim(
                f"Mean delay at load {load}, {name}: worst excess over the optimum",
                0.0 if claimed else None,
                max(found),
                max(found) <= 0.001 if claimed else None,
                f"the test is 0.1% in 0.5 s; {note}" if claimed else note,
            )


def reproduce(run: Run) -> list[Claim]:
    rng, count = np.random.default_rng(run.seed), 20 if run.quick else 100
    return [*_chains(run, rng, count), *_graphs(run, rng, count), *_ad_hoc(run, rng, count), *_flows(run, rng)]
