"""The twin, routes and balancing."""

from functools import partial

import numpy as np
from support.daemon import Running
from support.machine import wait_for

from cases.bench import Job
from netreeve.lab.networks import small_world


def topology_file(bench, nodes):
    made = small_world(bench.random, nodes)
    links = (
        f"n{made.tail[link]} -- n{made.head[link]} capacity=10G delay={made.delay[link]} cost={made.cost[link]}\n"
        for link, *_ in made.circuits
    )
    return bench.write("topology", "".join(links))


def on_graph(function, topology, demands, *arguments):
    from netreeve import network

    graph = network.read_topology(topology)
    return partial(getattr(network, function), graph, network.read_demands(demands, graph), *arguments)


def twin(bench):
    """A demand between every two nodes, so the tenfold network has 3.16 times the nodes."""
    nodes = bench.pick(12, 60, 189)
    topology, sizes = topology_file(bench, nodes), bench.random.lognormal(0, 0.7, nodes)
    rates = np.outer(sizes, sizes) * 4e8 * nodes / sizes.sum() ** 2
    rows = (f"n{a},n{b},{rate:.0f}\n" for (a, b), rate in np.ndenumerate(rates) if a != b)
    demands = bench.write("demands", "from,to,rate\n" + "".join(rows))
    files, job = (topology, "--demands", demands, "--json"), Job(nodes * (nodes - 1), "demands")
    sweep = Job(3 * nodes * job.amount, "failures x demands")
    for name, words, function, arguments, size in (
        ("twin load", ("twin", "load"), "loads", (), job),
        ("twin load --fail", ("twin", "load", "--fail", "n0-n1"), "loads", (["n0-n1"],), job),
        ("twin sweep", ("twin", "sweep"), "sweep", (), sweep),
        ("balance, 0.5 s", ("balance", "--seconds", 0.5), "balance", ("detours", None, 0, 0.5), job),
    ):
        bench.command(name, size, *words, *files)
        bench.python(name, size, on_graph, function, topology, demands, *arguments)
    settings = f'[routing]\ntopology = "{topology}"\ndemands = "{demands}"\ninterval = 0.5\nthreshold = 1'
    with bench.running("routing", job, Running(bench.folder, settings)) as daemon:
        wait_for(lambda: daemon.get("routing/topology")["links"][0]["utilisation"] is not None, 120, 0.2)
        bench.api("twin load --fail", job, daemon, "routing/whatif", {"fail": ["n0-n1"]})
        bench.api("twin sweep", sweep, daemon, "routing/sweep")
        bench.api("balance, 2 s", job, daemon, "routing/balance", {})


def routing_call(topology, target, limit):
    from netreeve import network

    return partial(network.route, network.read_topology(topology), "n0", target, max_delay=limit)


def route(bench):
    from netreeve import network

    nodes = bench.pick(20, 1000)
    topology, target, job = topology_file(bench, nodes), f"n{nodes // 2}", Job(2 * nodes, "links")
    quickest = network.route(network.read_topology(topology), "n0", target, minimise="delay")
    limit = 1.2 * quickest.graph["cost"]  # so that it binds, and can be met
    query = "route", topology, "--from", "n0", "--to", target, "--max-delay", limit, "--json"
    bench.command("route", job, *query)
    bench.command("route -k 5 --backup node", job, *query, "-k", 5, "--backup", "node")
    bench.python("route", job, routing_call, topology, target, limit)
    with Running(bench.folder, f'[routing]\ntopology = "{topology}"') as daemon:
        bench.api("route", job, daemon, "routing/route", {"source": "n0", "target": target, "limits": {"delay": limit}})
        bench.api("topology", job, daemon, "routing/topology")
