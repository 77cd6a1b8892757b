"""The bound against HiGHS's arc LP, the sweep against pyNTM, and the SNDlib values.

uv run --with pyNTM --with topohub python benchmarks/routing/loads.py
"""

from dataclasses import replace

import numpy as np
import pyNTM
import scipy.sparse as sparse
import topohub
from scipy.optimize import linprog
from timing import EXPECTED, compare, repetita, timed

from netreeve.decide.routing.bound import lower_bound
from netreeve.observe.topologies.graph_files import node_link
from netreeve.twin import whatif
from netreeve.twin.loads import Igp


def arc_lp():
    topology, demands = repetita("Cogentco")
    nodes, links, unit = len(topology.nodes), np.arange(len(topology.links)), topology.capacity.max()
    ends = [
        sparse.csr_array((np.ones(len(links)), (end, links)), (nodes, len(links)))
        for end in (topology.tail, topology.head)
    ]
    supply = np.zeros((nodes, nodes))
    np.add.at(supply, (demands.target, demands.source), demands.rate / unit)
    supply -= np.diag(supply.sum(axis=1))
    equal = sparse.hstack([sparse.kron(sparse.eye(nodes), ends[0] - ends[1]), sparse.csr_array((nodes**2, 1))])
    full = sparse.hstack([sparse.eye(len(links))] * nodes + [sparse.csr_array(-topology.capacity[:, None] / unit)])
    cost = np.append(np.zeros(nodes * len(links)), 1)
    theirs, slow = timed(lambda: linprog(cost, full, np.zeros(len(links)), equal, supply.ravel()).fun)
    ours, fast = timed(lambda: lower_bound(Igp(topology, demands)).value, 2)
    assert np.isclose(ours, theirs, rtol=1e-6)
    compare(f"LP bound, {nodes} nodes", fast, HiGHS=slow)


def sweep(name, tried):
    """pyNTM's time for `tried` failures is scaled to all of them."""
    topology, demands = repetita(name)
    nodes, failures = [pyNTM.Node(node) for node in topology.nodes], whatif.single_failures(topology, ["link"])
    interfaces = {
        pyNTM.Interface(
            topology.links[i],
            int(topology.weight[i]),
            topology.capacity[i],
            nodes[topology.tail[i]],
            nodes[topology.head[i]],
            number,
        )
        for number, pair in enumerate(topology.circuits, 1)
        for i in pair
    }
    rows = zip(demands.source, demands.target, demands.rate.tolist(), strict=True)
    model = pyNTM.Model(interfaces, set(nodes), {pyNTM.Demand(nodes[s], nodes[t], rate) for s, t, rate in rows}, set())
    model.update_simulation()
    impacts, fast = timed(lambda: whatif.sweep(topology, demands, failures), 3)
    slow = 0.0
    for failure in failures[:tried]:
        place = failure.name, topology.ends(failure.links[0])[0]
        model.fail_interface(*place)
        slow += timed(model.update_simulation)[1]
        peak = max(each.traffic / each.capacity for each in model.interface_objects if not each.failed)
        assert np.isclose(peak, next(x.peak_utilisation for x in impacts if x.failure == failure.name), rtol=1e-3)
        model.unfail_interface(*place)
    compare(f"Sweep, {len(nodes)} nodes, {len(failures)} links", fast, pyNTM=slow / tried * len(failures))


def sndlib():
    for name, case in EXPECTED["topohub_sndlib"].items():
        topology, _, demands = node_link(topohub.get(name))
        igp = Igp(replace(topology, capacity=np.ones(len(topology.links))), demands)
        assert np.allclose(
            [igp.loads().max(), lower_bound(igp).value], [case["ecmp_max_load"], case["lp_max_load"]], rtol=1e-6
        ), name
    print("SNDlib: all values match", flush=True)


sndlib()
sweep("Janetbackbone", 5)
sweep("Uninett2010", 1)
arc_lp()
