"""The paper "Deep Learning Cluster Structures for Management Decisions: The Digital CEO", and beyond it."""

import time
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from math import inf
from statistics import fmean, median

from netreeve.decide.overlay.clusters import KeyClusters
from netreeve.decide.overlay.estimates import Estimates
from netreeve.decide.overlay.mesh import Mesh
from netreeve.decide.overlay.rnn import Reinforcement
from netreeve.lab.overlay import recovery, tables
from netreeve.lab.overlay.plots import Curves, draw
from netreeve.lab.overlay.recovery import METHODS, PAPER_SETTINGS, Case, Summary
from netreeve.lab.overlay.simulator import Simulator, grid
from netreeve.lab.papers import Claim, Run
from netreeve.observe.topologies import read_topology

SIDES, NOISE = (3, 4, 5), 0.05
PAPER_PACKETS = {3: 8, 4: 25, 5: 32}  # from the swap to the first use of the best route
PACKETS_A_GOAL = {3: 20, 4: 40, 5: 50}
REAL_NETWORKS = ("Abilene", "Geant2012", "Uunet")
LEGEND = "packets to the best route: median, 90th percentile"


def reproduce(run: Run) -> list[Claim]:
    run.progress("the printed tables")
    claims = [*tables.route_tables(run.seed), *tables.key_errors(run.seed), *tables.management(run.seed)]
    for part in (_seven_goals, _after_the_swap, _unused_route, _real_networks, _hundred_nodes):
        claims += part(run)
    if run.plots:
        clusters = KeyClusters(tables.LOW_KEYS)
        errors = {
            f"off by 0.{step}": [clusters.errors(tables.altered(tables.LOW_KEYS, n, step))[0] for n in range(1, 11)]
            for step in range(5)
        }
        draw(run.plots / "key-errors.png", {"Table 2": errors}, "altered digits", "squared error")
    return claims


def _seeds(run: Run, many: int) -> range:
    return range(run.seed, run.seed + (max(many // 20, 1) if run.quick else many))


def _repeat(case: Case, method: str, seeds: range, noise: float = 0.0) -> Summary:
    return recovery.repeat(lambda _: case, method, seeds, noise)


def _stream(side: int, method: str, seed: int) -> tuple[Curves, list[float]]:
    """The paper's schedule. Also returns, for each goal, the packets from its swap to the best route."""
    smoothing, start_up = PAPER_SETTINGS[side]
    before, after = grid(side), grid(side, swapped=True)
    simulator = Simulator(before, recovery.learner(method, smoothing, seed), seed)
    curves, firsts = defaultdict[str, list[float]](list), []
    for goal in tables.GOALS:
        simulator.network = before
        simulator.set_goal(goal)
        # Each of the paper's goals starts on its best route and threshold, which takes a start-up of its own.
        simulator.start_up(start_up)
        learner, first = simulator.source.learners[0], inf
        for packet in range(PACKETS_A_GOAL[side]):
            network = simulator.network = before if packet < 2 else after
            if isinstance(learner, Reinforcement):
                curves["1/threshold"].append(1 / learner.network(network.sink).threshold)
            route = simulator.packet()
            curves["cost"].append(network.cost(route, goal) if route else float("nan"))
            curves["best"].append(network.cost(network.best(goal), goal))
            if packet >= 2 and curves["cost"][-1] < curves["best"][-1] + 1e-9:
                first = min(first, packet - 1)
        firsts.append(first)
    return curves, firsts


def _seven_goals(run: Run) -> Iterator[Claim]:
    for side in SIDES:
        panels = {}
        for method in METHODS[:2]:
            run.progress(f"seven goals, {side}x{side}, {method}")
            streams = [_stream(side, method, seed) for seed in _seeds(run, 20 if side < 5 else 3)]
            by_goal = list(zip(*(firsts for _, firsts in streams), strict=True))
            found = fmean(first < inf for firsts in by_goal for first in firsts)
            medians = " ".join("never" if (m := median(firsts)) == inf else f"{m:g}" for firsts in by_goal)
            claim = f"{side}x{side}, {method}: share of the seven goals whose new best route is found in time"
            yield Claim(claim, 1, found, found == 1, f"{len(streams)} seeds; median packets by goal: {medians}")
            panels[f"{side}x{side}, {method}"] = streams[0][0]
        if run.plots:
            draw(run.plots / f"goals-{side}x{side}.png", panels, "packet", "cost")


def _after_the_swap(run: Run) -> Iterator[Claim]:
    panels: dict[str, dict[str, list[float]]] = {}
    for side in SIDES:
        case, printed = recovery.swap(side), PAPER_PACKETS[side]
        for method in METHODS:
            run.progress(f"the swap, {side}x{side}, {method}")
            seeds, name = _seeds(run, 100 if method == "default" else 20), f"{side}x{side} swap, {method}"
            calm, noisy = (_repeat(case, method, seeds, noise) for noise in (0, NOISE))
            holds = {"default": calm.median <= printed // 2, "rnn": calm.median <= printed}.get(method)
            yield Claim(name, printed, str(calm), holds, f"{len(seeds)} seeds; {LEGEND}")
            holds = noisy.found == 1 and noisy.excess < 0.03 if method in METHODS[:2] else None
            yield Claim(f"{name}, 5% noise", None, str(noisy), holds, "holds if always found, at under 3% excess")
            panels.setdefault(f"{side}x{side}, 5% noise", {})[method] = [100 * excess for excess in noisy.curve]
    if run.plots:
        draw(run.plots / "recovery.png", panels, "packets after the swap", "mean excess cost, %")


def _unused_route(run: Run) -> Iterator[Claim]:
    for side in SIDES:
        for method in METHODS:
            run.progress(f"an unused node improves, {side}x{side}, {method}")
            summary = _repeat(recovery.unused_node_improves(side), method, _seeds(run, 20), NOISE)
            holds = summary.settled == 1 if method == "default" else None
            yield Claim(f"{side}x{side}, an unused node improves, {method}", None, str(summary), holds, "5% noise")


def _real_networks(run: Run) -> Iterator[Claim]:
    if not run.data:
        yield Claim("Real topologies", None, "not run", None, "name the folder of public data sets with --data")
        return
    for name in REAL_NETWORKS:
        topology = read_topology(run.data_folder("routing") / "repetita" / f"{name}.graph")
        links = [circuit[0] for circuit in topology.circuits if len(circuit) == 2]
        mesh = Mesh(len(topology.nodes), [(int(topology.tail[link]), int(topology.head[link])) for link in links])
        delays = [float(topology.known("delay")[link]) for link in links for _ in range(2)]
        for change, improve in (("a used link worsens", False), ("an unused route improves", True)):
            for method in METHODS:
                run.progress(f"{name}, {change}, {method}")
                case = partial(recovery.on_links, mesh, delays, improve=improve)
                summary = recovery.repeat(case, method, _seeds(run, 20), NOISE)
                yield Claim(f"{name}, {change}, {method}", None, str(summary), None, "5% noise")


def _hundred_nodes(run: Run) -> Iterator[Claim]:
    case = recovery.swap(10)
    for method in METHODS:
        run.progress(f"100 nodes, {method}")
        summary = _repeat(case, method, _seeds(run, 5), NOISE)
        yield Claim(f"100 nodes, swap, {method}", "future work", str(summary), None, "5% noise")
    packets, started = 1000 if run.quick else 10_000, time.process_time()
    simulator = Simulator(case.before, Estimates, run.seed, NOISE)
    for packet in range(packets):
        simulator.network = case.before if packet < packets // 2 else case.after
        simulator.packet()
    yield Claim(f"100 nodes: CPU seconds for {packets} smart packets", None, time.process_time() - started, None)
