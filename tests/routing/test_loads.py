import json
import subprocess
import sys
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from scipy.optimize import linprog
from support.machine import require
from typer.testing import CliRunner

from netreeve import network
from netreeve.cli.main import application
from netreeve.decide.routing.balance import METHODS, balance
from netreeve.decide.routing.bound import lower_bound
from netreeve.lab import networks
from netreeve.model.errors import InputError
from netreeve.observe.topologies import read_topology
from netreeve.observe.topologies.demands import read_demands, read_series
from netreeve.twin import whatif
from netreeve.twin.demands import Demands
from netreeve.twin.loads import Igp

SQUARE = """default capacity=10G delay=5ms
a -- b name=north srlg=duct
b -- new-york
a -- c srlg=duct
c -- new-york weight=2
new-york -- e loss=0.01%
"""
DEMANDS = "from,to,rate (Gbps)\na,new-york,8\nb,New-York,4\nc,e,500M\n"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("net").write_text(SQUARE)
    Path("demands").write_text(DEMANDS)

    def command(line, as_json=True):
        done = CliRunner().invoke(application(), line.split() + ["--json"] * as_json, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return json.loads(done.stdout) if as_json else done.output

    return command


def random_network(seed):
    rng = np.random.default_rng(seed)
    ends = np.vstack([np.column_stack([np.arange(9), np.arange(1, 10)]), rng.integers(10, size=(8, 2))])
    topology = networks.made_of(10, ends, True, weight=rng.integers(1, 4, 17) / 10, capacity=rng.choice([1e9, 4e9], 17))
    return topology, Demands.of_matrix(rng.random((10, 10)) * 1e8 * (rng.random((10, 10)) < 0.6))


def plainly(topology, rows):
    """Equal-cost loads by recursion, in whole numbers of tenths."""
    graph, loads, weight = nx.MultiDiGraph(), np.zeros(len(topology.links)), (topology.weight * 10).round()
    graph.add_nodes_from(range(len(topology.nodes)))
    graph.add_edges_from(
        (topology.tail[i], topology.head[i], i, {"weight": weight[i]}) for i in topology.up.nonzero()[0]
    )
    distance = dict(nx.all_pairs_dijkstra_path_length(graph))

    def send(node, target, rate):
        hops = [
            (head, i)
            for _, head, i in graph.out_edges(node, keys=True)
            if distance[head][target] + weight[i] == distance[node][target]
        ]
        for head, link in hops:
            loads[link] += rate / len(hops)
            send(head, target, rate / len(hops))

    for source, target, rate in rows:
        if target in distance[source]:
            send(source, target, rate)
    return loads / topology.capacity


def arc_lp(topology, demands):
    links, balance_rows, supply = len(topology.links), np.zeros((10, len(topology.links))), np.zeros((10, 10))
    np.add.at(balance_rows, (topology.tail, range(links)), 1)
    np.add.at(balance_rows, (topology.head, range(links)), -1)
    supply[demands.target, demands.source] = demands.rate / 1e9
    supply -= np.diag(supply.sum(axis=1))
    equal = np.column_stack([np.kron(np.eye(10), balance_rows), np.zeros(100)])
    full = np.column_stack([np.tile(np.eye(links), 10), -topology.capacity / 1e9])
    return linprog(np.eye(10 * links + 1)[-1], full, np.zeros(links), equal, supply.ravel()).fun


@pytest.mark.parametrize("seed", range(6))
def test_sweep_bound_and_detours_agree_with_plain_computations(seed):
    topology, demands = random_network(seed)
    rows, failures = (
        list(zip(demands.source, demands.target, demands.rate, strict=True)),
        whatif.single_failures(topology),
    )
    impacts = {
        (impact.kind, impact.failure): impact.peak_utilisation for impact in whatif.sweep(topology, demands, failures)
    }
    for kind, name, links in failures:
        assert impacts[kind, name] == pytest.approx(plainly(topology.without(links), rows).max())
    result = balance(topology, demands, most=4, seconds=0.1)
    assert result.lower_bound == pytest.approx(arc_lp(topology, demands), rel=1e-6)
    for moved in result.detours:
        source, target, rate = rows[moved.demand]
        rows[moved.demand] = source, moved.via, rate
        rows.append((moved.via, target, rate))
    assert len(result.detours) <= 4 and result.peak_utilisation == pytest.approx(plainly(topology, rows).max())
    assert result.lower_bound <= result.peak_utilisation <= result.peak_before * (1 + 1e-9)


def test_the_published_loads_and_bounds(data):
    folder = data / "routing"
    expected, cases = json.loads((folder / "expected.json").read_text()), []
    for name, case in expected["repetita"].items():
        topology = read_topology(folder / case["graph"])
        cases.append((topology, read_demands(folder / name, topology), case["ecmp_mlu"], case["lp_mlu"]))
    for name, case in expected["series"].items():
        topology = read_topology(folder / case["graph"])
        series = read_series(folder / name, len(topology.nodes)) * (8 / 3 if "abilene" in name else 1)
        cases += [(topology, Demands.of_matrix(series[int(row)]), *both) for row, both in case["rows_ecmp_lp"].items()]
    for topology, demands, peak, bound in cases:
        assert whatif.loads(topology, demands).peak_utilisation == pytest.approx(peak, rel=1e-6)
        assert lower_bound(Igp(topology, demands)).value == pytest.approx(bound, rel=1e-6)


@pytest.mark.parametrize("method", METHODS[1:])
def test_least_delay_on_two_parallel_links(method):
    """Marginal delays are equal where the spare capacities are as the square roots of the capacities: 3 to 2."""
    graph = nx.MultiDiGraph([("a", "b", {"capacity": 9e6}), ("a", "b", {"capacity": 4e6})])
    result = network.balance(graph, {("a", "b"): 8e6}, method, seconds=1)
    assert [load for *_, load in result.edges(data="load")] == pytest.approx([6e6, 2e6], rel=0.01)
    assert result.graph["delay_bound_ms"] <= 3 + 1e-9 and result.graph["mean_delay_ms"] == pytest.approx(3, rel=1e-3)
    assert network.balance(graph, {("a", "b"): 14e6}, method, seconds=0.1).graph["mean_delay_ms"] is None


def test_what_if(run):
    def peak(options):
        return run(f"twin load net --demands demands {options}")["peak_utilisation"]

    assert [peak(o) for o in ("", "--grow 50%", "--fail north", "--fail b-a", "--fail b>a")] == pytest.approx(
        [1.2, 1.8, 0.85, 0.85, 1.2]
    )
    assert peak("--fail b-new-york") == pytest.approx(1.25)
    assert "line 2: the demand a > new-york is cut off" in run("twin load net --demands demands --fail duct", False)
    worst = run("twin sweep net --demands demands")["failures"]
    assert [(x["failure"], x["cut_off"]) for x in worst[:2]] == [("duct", 8e9), ("new-york-e", 5e8)]
    Path("flood").write_text("a -> e 20G\n")
    flood = run("twin flood net --demands demands --flood flood --stopped 0.9 --filter-at b")
    assert [(x["source"], x["freed"]) for x in flood["links"]] == [("b", 18e9), ("a", 0), ("new-york", 18e9)]
    with pytest.raises(InputError, match="'a-e' is no link"):
        peak("--fail a-e")


def test_route_and_balance_commands(run):
    assert run("route net --from a --to e")["path"] == ["a", "b", "new-york", "e"]
    assert "delay 12 ms: the best of any route is 15 ms" in run("route net --from a --to e --max-delay 12ms", False)
    assert "Backup: c > a > b > new-york" in run("route net --from c --to new-york --backup link -k 2 --fail e", False)
    result = run("balance net --demands demands --seconds 0.05")
    assert [(x["demand"], x["via"]) for x in result["detours"]] == [(0, 3), (2, 0)]
    assert (result["peak_utilisation"], result["lower_bound"]) == pytest.approx((0.8, 0.625))
    assert "0 of 3 demands" in run("balance net --demands demands --max-changes 0", False)
    assert "Mean queueing delay" in run("balance net --demands demands --method hopfield --seconds 0.1", False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("from,to,rate\na,b,1G\na,nwe-york,1G\n", "line 3: unknown node 'nwe-york'; did you mean 'new-york'"),
        ("from,to,rate\na,b,-1\n", "line 2: rate '-1.0' is negative"),
        ("from,to,rate\na,b,3 pints\n", "line 2: rate '3.0pints' cannot be read"),
        ("from,to,rate\na,b,\n", "line 2: rate is empty"),
        ("a -> b 1G\n\nisland -> a 1G\n", "line 3: the demand island > a is cut off"),
        ("DEMANDS 1\nlabel src dest bw\nd 0 9 1\n", "line 3: unknown node '9'"),
    ],
)
@pytest.mark.parametrize("command", ["twin load", "balance"])
def test_bad_demands_name_the_row(run, command, text, message):
    Path("net").write_text(SQUARE + "node island\n")
    Path("demands").write_text(text)
    with pytest.raises(InputError, match=message):
        run(f"{command} net --demands demands")


def test_exports_are_valid_and_read_back(run):
    require("yanglint")
    modules = Path(sys.prefix, "share/yang/modules/ietf")
    Path("netreeve-topology.yang").write_text(run("twin yang", False))
    standard = [modules / "ietf-network.yang", modules / "ietf-network-topology.yang"]
    for form, schemas in (("rfc8345-plain", standard), ("rfc8345", [*standard, "netreeve-topology.yang"])):
        Path("out.json").write_text(json.dumps(run(f"twin export net --format {form}")))
        subprocess.run(["yanglint", "-t", "config", "-p", modules, *schemas, "out.json"], check=True)
    assert network.read_topology("net").adj == network.read_topology("out.json").adj
    dtdl = run("twin export net --format dtdl")
    declared = {field["name"] for field in dtdl["digitalTwinsModels"][0]["contents"][1]["properties"]}
    links = dtdl["digitalTwinsGraph"]["relationships"]
    assert len(links) == 10 and all(key in declared or key[0] == "$" for link in links for key in link)


def test_the_python_api_keeps_the_graph_and_its_nodes():
    graph = nx.cycle_graph(4)
    nx.set_edge_attributes(graph, "1G", "capacity")
    assert network.loads(graph, {(0, 2): "1G"}).edges[0, 1]["utilisation"] == 0.5
    cut = network.loads(graph, {(0, 2): "1G", (1, 2): 5e8}, fail=[(0, 1), (0, 3)]).graph
    assert (cut["cut_off"], cut["peak_utilisation"]) == ([(0, 2)], 0.5)
    assert network.sweep(graph, {(0, 2): "1G"})[0]["peak_utilisation"] == 1
    assert "load" not in graph.edges[0, 1]
