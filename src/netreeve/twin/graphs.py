"""A topology from a networkx graph, and back."""

import math
from typing import Any

from netreeve.twin.building import Builder
from netreeve.twin.topology import METRICS, Topology

Graph = Any  # any of networkx's four kinds


def edges_of(graph: Graph) -> list[tuple[Any, ...]]:
    """Each edge's key in the graph, with its attributes last."""
    return list(graph.edges(keys=True, data=True) if graph.is_multigraph() else graph.edges(data=True))


def from_graph(graph: Graph, use_labels: bool = False) -> Topology:
    """Links keep the order of the edges; an undirected edge gives two in a row."""
    builder, two_way = Builder(), not graph.is_directed()
    for node in graph:
        builder.declare("nodes", node)
    for number, (tail, head, *key, attributes) in enumerate(edges_of(graph), 1):
        named = {str(name): value for name, value in attributes.items()}
        if key and isinstance(key[0], str):
            named.setdefault("id", key[0])
        place = f"edge {number} ({tail}, {head})"
        builder.link(place, builder.nodes[str(tail)], builder.nodes[str(head)], named, two_way)
    return builder.build(data.get("label", data.get("name")) for _, data in graph.nodes(data=True) if use_labels)


def link_attributes(topology: Topology) -> list[dict[str, Any]]:
    """What is known of each link, under the names that `Builder` reads."""
    found: list[dict[str, Any]] = [{"name": name} for name in topology.links]
    for metric in METRICS:
        for attributes, value in zip(found, getattr(topology, metric).tolist(), strict=True):
            if not math.isnan(value):
                attributes[metric] = value
    for group, links in topology.groups.items():
        for link in links:
            found[link].setdefault("srlg", []).append(group)
    for link in (~topology.up).nonzero()[0].tolist():
        found[link]["up"] = False
    return found


def to_graph(topology: Topology) -> Graph:
    import networkx

    graph = networkx.MultiDiGraph()
    graph.add_nodes_from(topology.nodes)
    for link, attributes in enumerate(link_attributes(topology)):
        graph.add_edge(*topology.ends(link), **attributes)
    return graph
