"""Constrained paths against Boost and cspy. Needs g++ and libboost-graph-dev.

uv run --with cspy --with topohub python benchmarks/routing/paths.py
"""

import subprocess
import tempfile
from pathlib import Path

import networkx as nx
import numpy as np
import topohub
from cspy import BiDirectional
from timing import DATA, EXPECTED, compare, timed

from netreeve.decide.routing.route import Router
from netreeve.observe.topologies import read_network
from netreeve.twin.graphs import from_graph

CSPY_QUERIES = 3


def ours(router, queries):
    found = [timed(lambda query=query: router.route(*query), 3) for query in queries]
    # An infeasible case also explains itself, which no peer does; only its search is compared.
    return [
        (route.cost, seconds)
        if route.path
        else (-1, timed(lambda q=query: router.solver.solve(router.problem(*q)), 3)[1])
        for (route, seconds), query in zip(found, queries, strict=True)
    ]


def boost(program, router, queries):
    topology, metrics = router.topology, router.problem(*queries[0]).metrics
    rows = [(len(topology.nodes), len(topology.links), len(metrics) - 1, len(queries))]
    rows += [
        *zip(topology.tail, topology.head, *metrics, strict=True),
        *((s, t, *most.values()) for s, t, most in queries),
    ]
    text = "\n".join(" ".join(map(str, row)) for row in rows)
    lines = subprocess.run([program], input=text, text=True, capture_output=True, check=True).stdout.splitlines()
    return [tuple(map(float, line.split())) for line in lines]


def cspy(router, source, target, limits):
    """Only its `run` is timed. Its first resource must grow with each link, so that is the hop count."""
    topology, metrics, names = (
        router.topology,
        router.problem(source, target, limits).metrics,
        {source: "Source", target: "Sink"},
    )
    graph = nx.DiGraph(n_res=len(metrics))
    for tail, head, (cost, *used) in zip(topology.tail.tolist(), topology.head.tolist(), metrics.T, strict=True):
        if head != source and tail != target:
            graph.add_edge(names.get(tail, tail), names.get(head, head), weight=cost, res_cost=np.array([1, *used]))
    search = BiDirectional(graph, [len(topology.nodes), *limits.values()], [0] * len(metrics), time_limit=5)
    return timed(search.run)[1]


def or_library():
    for name in EXPECTED["rcsp"]:
        topology, limits, _ = read_network(DATA / name)
        yield Router(topology), [(0, len(topology.nodes) - 1, limits)]


def backbone(highest_cost):
    """Random costs, delays by distance, and a limit halfway between the fastest and the cheapest route."""
    graph, rng = nx.node_link_graph(topohub.get("backbone/world"), edges="edges"), np.random.default_rng(1)
    for *_, edge in graph.edges(data=True):
        edge.update(cost=int(rng.integers(1, highest_cost + 1)), delay=round(edge["dist"] * 5) + 1)
    router, queries = Router(from_graph(graph)), []
    fastest = Router(router.topology, "delay")
    for source, target in rng.choice(len(graph), (30, 2), replace=False).tolist():
        delays = [each.route(source, target, {}).totals["delay"] for each in (router, fastest)]
        queries.append((source, target, {"delay": sum(delays) // 2}))
    yield router, queries


def main(program):
    subprocess.run(["g++", "-O3", "-DNDEBUG", "-o", program, Path(__file__).with_name("boost_paths.cpp")], check=True)
    for title, cases in (
        ("OR-Library", list(or_library())),
        ("Backbone, costs 1 to 100", list(backbone(100))),
    ):
        mine = np.array([row for router, queries in cases for row in ours(router, queries)])
        theirs = np.array([row for router, queries in cases for row in boost(program, router, queries)])
        assert (mine[:, 0] == theirs[:, 0]).all()
        compare(f"{title} ({len(mine)})", mine[:, 1].sum(), Boost=theirs[:, 1].sum())
        slow = [cspy(router, *query) for router, queries in cases for query in queries[:CSPY_QUERIES]]
        compare(f"  the first {len(slow)}", mine[: len(slow), 1].sum(), cspy=sum(slow))


with tempfile.TemporaryDirectory() as folder:
    main(Path(folder, "boost"))
