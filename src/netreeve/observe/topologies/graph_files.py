"""GraphML, GML and networkx's node-link JSON."""

import re
from typing import Any
from xml.etree import ElementTree

import numpy as np

from netreeve.model.errors import InputError
from netreeve.observe.topologies.benchmarks import Network
from netreeve.twin.building import Builder
from netreeve.twin.demands import Demands
from netreeve.twin.graphs import from_graph
from netreeve.twin.quantities import quantity
from netreeve.twin.topology import Topology


def graphml(text: str) -> Topology:
    """networkx's reader would invent unknown nodes, ignore defaults and refuse mixed directions."""
    try:
        root = ElementTree.fromstring(text.lstrip())
    except ElementTree.ParseError as error:
        raise InputError(f"not valid XML: {error}") from None
    graphs = root.findall(".//{*}graph")
    if len(graphs) != 1 or root.find(".//{*}hyperedge") is not None:
        raise InputError(f"GraphML with one graph and no hyperedges is expected; this has {len(graphs)} graphs")
    keys = {key.get("id"): key for key in root.findall("{*}key")}
    names = {identifier: key.get("attr.name") or str(identifier) for identifier, key in keys.items()}
    defaults = {names[i]: key.findtext("{*}default") for i, key in keys.items() if key.get("for") in ("edge", "all")}

    def data(element: ElementTree.Element) -> dict[str, str | None]:
        return {names.get(item.get("key"), str(item.get("key"))): item.text for item in element.findall("{*}data")}

    builder, nodes = Builder(), graphs[0].findall("{*}node")
    for number, node in enumerate(nodes, 1):
        builder.declare(f"node {number}", node.get("id"))
    for number, edge in enumerate(graphs[0].findall("{*}edge"), 1):
        place = f"edge {number} ({edge.get('source')}, {edge.get('target')})"
        directed = edge.get("directed", str(graphs[0].get("edgedefault") == "directed")).lower() in ("true", "1")
        values = defaults | data(edge)
        if not edge.get("id", "0").isdecimal():  # networkx numbers each pair's edges from 0
            values["circuit"] = edge.get("id")
        tail, head = (builder.declared(place, edge.get(end)) for end in ("source", "target"))
        builder.link(place, tail, head, values, not directed)
    return builder.build(found.get("label") or found.get("name") for found in map(data, nodes))


def gml(text: str) -> Topology:
    import networkx

    # The Topology Zoo has parallel links without declaring them.
    text = re.sub(r"(?m)^([ \t]*graph\s*\[)", r"\1 multigraph 1", re.sub(r"\bmultigraph\s+[01]\b", "", text), count=1)
    try:
        graph = networkx.parse_gml(text.encode("ascii", "xmlcharrefreplace").decode(), label="id")
    except (networkx.NetworkXError, TypeError, AttributeError, ValueError, IndexError) as error:
        raise InputError(f"not valid GML: {str(error).splitlines()[0][:200]}") from None
    return from_graph(graph, use_labels=True)


def node_link(document: dict[str, Any]) -> Network:
    builder, nodes, edges = Builder(), document["nodes"], document.get("edges", document.get("links", ()))
    if not all(isinstance(items, list) and all(isinstance(item, dict) for item in items) for items in (nodes, edges)):
        raise InputError("`nodes` and `links` (or `edges`) must be lists of objects")
    for number, node in enumerate(nodes, 1):
        builder.declare(f"node {number}", node.get("id", node.get("name")))
    for number, edge in enumerate(edges, 1):
        place = f"edge {number}"
        tail, head = (builder.declared(place, edge.pop(end, None)) for end in ("source", "target"))
        if isinstance(key := edge.pop("key", None), str):
            edge.setdefault("id", key)
        builder.link(place, tail, head, edge, not document.get("directed"))
    topology = builder.build(node.get("name", node.get("label")) for node in nodes)
    try:
        listed = [
            (builder.declared("demands", source), builder.declared("demands", target), quantity("rate", rate))
            for source, rates in document.get("graph", {}).get("demands", {}).items()
            for target, rate in rates.items()
        ]
    except AttributeError:
        raise InputError("graph.demands must give a rate by source and then by target") from None
    columns = [np.array(column) for column in zip(*listed, strict=True)]
    return Network(topology, demands=Demands(columns[0], columns[1], columns[2]) if listed else None)
