import json

import networkx as nx
import numpy as np
import pytest
from scipy.optimize import Bounds, LinearConstraint, milp

from netreeve import network
from netreeve.decide.routing import exact, hopfield
from netreeve.decide.routing.route import Router
from netreeve.lab import networks, papers
from netreeve.lab.papers.hopfield import reproduce
from netreeve.model.errors import InputError
from netreeve.observe.topologies import read_network


def random_case(seed, nodes, links):
    """With parallel links, loops, zero costs, and limits that often cannot be met."""
    rng = np.random.default_rng(seed)
    cost, delay, jitter, capacity = rng.integers(0, 8, (4, links))
    ends = rng.integers(nodes, size=(links, 2))
    ends[: links // 5] = ends[-(links // 5) :]
    loss = rng.choice([0, 0.01, 0.1, 1], links, p=[0.4, 0.3, 0.25, 0.05])
    topology = networks.made_of(
        nodes, ends, False, cost=cost, delay=delay / 10, jitter=jitter, capacity=capacity, loss=loss
    )
    limits = {
        "delay": rng.integers(15) / 10,
        "jitter": rng.integers(16),
        "hops": rng.integers(1, 7),
        "loss": 0.12,
        "bandwidth": rng.integers(4),
    }
    return topology, {name: value for name, value in limits.items() if rng.random() < 0.6}


def by_highs(topology, limits):
    nodes, links = len(topology.nodes), np.arange(len(topology.links))
    balance, ends = np.zeros((nodes, len(links))), np.eye(nodes)[0] - np.eye(nodes)[-1]
    balance[topology.tail, links] += 1
    balance[topology.head, links] -= 1
    rows = [LinearConstraint(balance, ends, ends)]
    for name, value in limits.items():
        if name == "loss":
            rows.append(LinearConstraint(-np.log(np.maximum(1 - topology.loss, 1e-9)), ub=-np.log(1 - value)))
        elif name != "bandwidth":
            rows.append(LinearConstraint(np.ones(len(links)) if name == "hops" else getattr(topology, name), ub=value))
    return milp(
        topology.cost,
        constraints=rows,
        integrality=1,
        bounds=Bounds(0, 1.0 * (topology.capacity >= limits.get("bandwidth", 0))),
    ).fun


def within(topology, links, limits):
    totals = {
        "delay": topology.delay[links].sum(),
        "jitter": topology.jitter[links].sum(),
        "hops": len(links),
        "loss": 1 - np.prod(1 - topology.loss[links]),
    }
    return all(
        topology.capacity[links].min() >= value if name == "bandwidth" else totals[name] <= value + 1e-9
        for name, value in limits.items()
    )


@pytest.mark.parametrize("with_multipliers", [False, True])
def test_the_search_agrees_with_highs(monkeypatch, with_multipliers):
    if with_multipliers:  # small graphs never need the last stage, so the earlier ones get no room
        search = exact.Solver._search
        monkeypatch.setattr(
            exact.Solver, "_search", lambda self, *a: search(self, *a[:-1], a[-1] if a[-1] > 1e8 else 0)
        )
    feasible = 0
    for seed in range(200 * with_multipliers, 200 * with_multipliers + 150):
        topology, limits = random_case(seed, 20, 80)
        found, best = Router(topology).route(0, 19, limits), by_highs(topology, limits)
        if best is None:
            assert (found.status, found.cost, found.path, found.links) == ("infeasible", None, None, None)
            assert found.binding or found.notes
        else:
            feasible += 1
            assert (
                found.optimal
                and found.cost == pytest.approx(best, abs=1e-5)
                and within(topology, found.link_positions, limits)
            )
            assert len(set(found.path)) == len(found.path)
    assert 40 < feasible < 130


def test_the_k_best_are_those_of_a_full_listing():
    for seed in range(40):
        topology, limits = random_case(seed, 7, 30)
        graph = nx.MultiDiGraph(
            [(a, b, link, {}) for link, (a, b) in enumerate(zip(topology.tail, topology.head, strict=True))]
        )
        graph.add_nodes_from(range(7))
        paths = [[edge[2] for edge in path] for path in nx.all_simple_edge_paths(graph, 0, 6)]
        costs = sorted(topology.cost[path].sum() for path in paths if within(topology, path, limits))
        found = Router(topology).route(0, 6, limits, best=12)
        routes = [route for route in (found, *found.alternatives) if route.path]
        assert [route.cost for route in routes] == costs[:12]
        assert len({tuple(route.link_positions) for route in routes}) == len(routes)


def test_the_or_library(data):
    for name, cost in json.loads((data / "routing/expected.json").read_text())["rcsp"].items():
        topology, limits, _ = read_network(data / "routing" / name)
        assert Router(topology).route(0, len(topology.nodes) - 1, limits).cost == cost


def test_a_search_that_is_cut_off_gives_a_bound_and_claims_no_more():
    topology = networks.gateway_chain(np.random.default_rng(3), 60)
    best, hurried = (Router(topology, most_labels=room).route(0, 60, {"delay": 201}) for room in (10**6, 20))
    assert best.optimal and not hurried.optimal and hurried.status == "feasible"
    assert 0.95 * best.cost < hurried.lower_bound <= best.cost <= hurried.cost and hurried.totals["delay"] <= 201


@pytest.fixture
def two_ways():
    graph = nx.MultiGraph()
    graph.add_edge(1, 2, cost=1, delay="30ms", capacity="10G", srlg="duct")
    graph.add_edge(1, 2, cost=5, delay="10ms", capacity="1G", srlg="duct")
    return graph


def test_the_limit_that_binds_is_named(two_ways):
    def binding(**limits):
        return [tuple(each.values()) for each in network.route(two_ways, 1, 2, **limits).graph["binding"]]

    assert binding(max_delay=5, max_hops=3) == [("delay", 5, 10, True)]
    assert binding(min_bandwidth="40G") == [("bandwidth", 40e9, 10e9, True)]
    assert binding(max_delay=20, min_bandwidth="5G", max_hops=3) == [
        ("delay", 20, 30, False),
        ("bandwidth", 5e9, 1e9, False),
    ]
    assert list(network.route(two_ways, 2, 1, max_delay="20ms").edges) == [(2, 1, 1)]
    assert network.route(two_ways, 1, 1).graph["path"] == [1]
    with pytest.raises(InputError, match="has no jitter"):
        network.route(two_ways, 1, 2, max_jitter=1)


def test_a_backup_avoids_shared_risks_and_traps(two_ways):
    assert network.route(two_ways, 1, 2, backup="link").graph["notes"] == ["there is no backup within the limits"]
    trap = nx.Graph()
    trap.add_weighted_edges_from([("s", "a", 1), ("a", "b", 1), ("b", "t", 1), ("s", "b", 4), ("a", "t", 5)])
    found = network.route(trap, "s", "t", backup="node").graph
    assert (found["path"], found["backup"].graph["path"], found["optimal"]) == (list("sbt"), list("sat"), False)


@pytest.mark.parametrize("method", ["hopfield", "hopfield-chain", "hopfield-plain"])
def test_hopfield_answers_are_verified(method):
    own = 0
    for seed in range(15):
        router = Router(topology := networks.gateway_chain(np.random.default_rng(seed), 4))
        found, best = router.route(0, 4, {"delay": 18}, method), router.route(0, 4, {"delay": 18})
        assert (found.path is None) == (best.path is None)
        if found.path:
            assert within(topology, found.link_positions, {"delay": 18}) and found.optimal == (found.cost == best.cost)
            own += found.method != "exact"
    assert own >= 5


def test_the_papers_conditions_are_checked():
    with pytest.raises(InputError, match="C > D c_max"):
        hopfield.Parameters(c=100).check(10)


def test_the_reproduction_refutes_global_optimality(tmp_path):
    claims = {claim.claim: claim for claim in reproduce(papers.Run(quick=True, plots=tmp_path))}
    assert claims["4 stages, the paper's network: share optimal"].holds is False
    assert claims["4 stages, the paper's network: share feasible"].measured > 0.7
    assert claims["4 stages, multipliers: share optimal"].measured > 0.7
    assert (tmp_path / "hopfield-energy.png").read_bytes().startswith(b"\x89PNG")
