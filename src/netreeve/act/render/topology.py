"""A topology as RFC 8345 JSON, or as DTDL models and twins."""

import re
from collections import Counter
from typing import Any

from netreeve.twin.graphs import link_attributes
from netreeve.twin.topology import Topology

YANG = """module netreeve-topology {
  yang-version 1.1;
  namespace "urn:netreeve:topology";
  prefix nrt;
  import ietf-network { prefix nw; }
  import ietf-network-topology { prefix nt; }
  description "Link attributes that RFC 8345 leaves to other modules.";
  revision 2027-01-02;

  typedef amount { type decimal64 { fraction-digits 6; range "0..max"; } }

  augment "/nw:networks/nw:network/nt:link" {
    container link-attributes {
      leaf name { type string; description "Both directions of a link may share it."; }
      leaf capacity { type decimal64 { fraction-digits 3; range "0..max"; } units "bit/s"; }
      leaf delay { type amount; units "ms"; }
      leaf jitter { type amount; units "ms"; }
      leaf loss { type decimal64 { fraction-digits 15; range "0..1"; } }
      leaf cost { type amount; }
      leaf weight { type amount; description "The IGP's metric."; }
      leaf-list srlg { type string; }
      leaf up { type boolean; default true; }
    }
  }
}
"""
DIGITS = {"capacity": 3, "loss": 15}
ROUTER = "dtmi:netreeve:Router;1"
SCHEMAS = {"name": "string", "capacity": "double", "delay": "double", "jitter": "double", "loss": "double",
           "cost": "double", "weight": "double", "srlg": "string", "up": "boolean"}  # fmt: skip


def _unique(names: list[str], separator: str) -> list[str]:
    taken, counts, found = set(names), Counter[str](), []
    for name in names:
        counts[name] += 1
        while counts[name] > 1 and f"{name}{separator}{counts[name]}" in taken:
            counts[name] += 1
        found.append(name if counts[name] == 1 else f"{name}{separator}{counts[name]}")
    return found


def rfc8345(topology: Topology, plain: bool = False) -> dict[str, Any]:
    """`plain` leaves out the attributes, for readers that lack the module above."""
    links, identifiers = [], _unique(list(topology.links), "/")
    for position, attributes in enumerate(link_attributes(topology)):
        source, target = topology.ends(position)
        link: dict[str, Any] = {
            "link-id": identifiers[position], "source": {"source-node": source}, "destination": {"dest-node": target},
        }  # fmt: skip
        if not plain:  # RFC 7951 writes decimals as strings
            link["netreeve-topology:link-attributes"] = {
                key: f"{value:.{DIGITS.get(key, 6)}f}".rstrip("0").rstrip(".") if isinstance(value, float) else value
                for key, value in attributes.items()
            }
        links.append(link)
    nodes = [{"node-id": name} for name in topology.nodes]
    network = {"network-id": "netreeve", "node": nodes, "ietf-network-topology:link": links}
    return {"ietf-network:networks": {"network": [network]}}


def dtdl(topology: Topology) -> dict[str, Any]:
    """The model, twins and relationships, laid out as Azure Digital Twins Explorer imports a graph."""
    properties = [{"@type": "Property", "name": name, "schema": schema} for name, schema in SCHEMAS.items()]
    link = {"@type": "Relationship", "name": "link", "target": ROUTER, "properties": properties}
    model = {"@context": "dtmi:dtdl:context;3", "@id": ROUTER, "@type": "Interface", "displayName": "Router"}
    ids = _unique([re.sub(r"[^A-Za-z0-9_-]", "_", name)[:100] for name in topology.nodes], "_")
    twins = [
        {"$dtId": identifier, "$metadata": {"$model": ROUTER}, "name": name}
        for identifier, name in zip(ids, topology.nodes, strict=True)
    ]
    relationships = [
        {
            "$relationshipId": f"link{position}", "$relationshipName": "link",
            "$sourceId": ids[topology.tail[position]], "$targetId": ids[topology.head[position]],
            **{key: ",".join(value) if key == "srlg" else value for key, value in attributes.items()},
        }
        for position, attributes in enumerate(link_attributes(topology))
    ]  # fmt: skip
    return {
        "digitalTwinsFileInfo": {"fileVersion": "1.0.0"},
        "digitalTwinsModels": [model | {"contents": [properties[0], link]}],
        "digitalTwinsGraph": {"digitalTwins": twins, "relationships": relationships},
    }
