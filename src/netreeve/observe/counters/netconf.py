"""Counters and the topology, polled over NETCONF with subtree filters."""

import time
from collections.abc import AsyncIterator, Sequence
from typing import Any

from lxml import etree

from netreeve.links.netconf import Element, connected
from netreeve.model.routers import Router, RouterError
from netreeve.model.sensors import Readings, SensorPath, Sensors, bare
from netreeve.observe.counters.leaves import LONGEST_NAME, number
from netreeve.observe.counters.polling import beats

NETWORKS = '<networks xmlns="urn:ietf:params:xml:ns:yang:ietf-network"/>'


def _namespace(module: str, entry: SensorPath) -> str:
    if module in entry.namespaces:
        return entry.namespaces[module]
    if module.startswith("openconfig-"):
        return "http://openconfig.net/yang/" + module.removeprefix("openconfig-").replace("if-", "interfaces/")
    return (
        f"http://cisco.com/ns/yang/{module}" if module.startswith("Cisco") else f"urn:ietf:params:xml:ns:yang:{module}"
    )


def subtrees(paths: Sequence[SensorPath]) -> list[str]:
    """Filters that select the sensors' leaves and their keys, and nothing else."""
    top = etree.Element("filter")

    def child(parent: Element, namespace: str, name: str) -> Element:
        found = parent.find(tag := f"{{{namespace}}}{name}")
        return etree.SubElement(parent, tag, nsmap={None: namespace}) if found is None else found

    for entry in paths:
        for leaf in entry.leaves.values():
            node, namespace = top, ""
            for step in f"{entry.path}/{leaf}".split("/"):
                qualified, _, key = step.rstrip("]").partition("[")
                module, _, name = qualified.rpartition(":")
                namespace = _namespace(module, entry) if module else namespace
                node = child(node, namespace, name)
                if key:
                    child(node, namespace, key)
    return [etree.tostring(tree, encoding="unicode") for tree in top]


def _anywhere(path: str) -> str:
    return "/".join(f"{{*}}{step}" for step in bare(path))


def parse(data: Element, paths: Sequence[SensorPath], sensors: Sensors, at: float) -> Readings:
    found: Readings = {}
    for entry in paths:
        leaves = [(sensors.column[name], _anywhere(leaf)) for name, leaf in entry.leaves.items()]
        for node in data.iterfind(_anywhere(entry.path)):
            keys = (outer.findtext(f"{{*}}{entry.key}") for outer in (node, *node.iterancestors()))
            place = entry.place(next(filter(None, keys), "").strip()[:LONGEST_NAME])
            found |= {(place, column): (number(text), at) for column, leaf in leaves if (text := node.findtext(leaf))}
    return found


async def readings(
    router: Router, paths: Sequence[SensorPath], sensors: Sensors, interval: float
) -> AsyncIterator[Readings]:
    filters = subtrees(paths)
    async with connected(router) as session:
        async for _ in beats(interval):
            asked = time.time()
            if not (found := parse(await session.get(*filters), paths, sensors, asked)):
                raise RouterError("it has none of the sensors; is `model` right?")
            yield found


def _as_tree(element: Element) -> Any:
    if not len(element):
        return (element.text or "").strip()
    members: dict[str, list[Any]] = {}
    for child in element.iterchildren(etree.Element):
        members.setdefault(etree.QName(child).localname, []).append(_as_tree(child))
    return {name: items[0] if len(items) == 1 else items for name, items in members.items()}


async def networks(router: Router) -> Any:
    """Its RFC 8345 data, as dicts and lists."""
    async with connected(router) as session:
        return _as_tree(await session.get(NETWORKS)) or {}
