"""Nodes and links with their attributes, under the names that people give them, become a topology."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from netreeve.model.errors import InputError
from netreeve.twin.quantities import factor, quantity
from netreeve.twin.topology import METRICS, MOST_LINKS, MOST_NODES, Topology

FIBRE_MS_PER_KM = 0.005
SPELLINGS = {
    "capacity": ("capacity", "bandwidth", "bw", "linkspeedraw", "speed", "cap"),
    "delay": ("delay", "latency"),
    "jitter": ("jitter",),
    "loss": ("loss", "packetloss", "lossrate"),
    "cost": ("cost", "price"),
    "weight": ("weight", "igpweight", "igpmetric", "igpcost", "igp", "metric", "ospfcost", "ospfweight", "ospf"),
    "distance": ("distance", "dist", "length"),
    "name": ("name", "link", "id", "linkid", "linkname", "linkindex", "label", "circuit"),
    "groups": ("srlg", "srlgs", "group", "groups", "risk", "risks", "sharedrisk", "riskgroup", "riskgroups"),
    "up": ("up", "status", "state", "enabled"),
}
_STATES = dict.fromkeys(("true", "1", "yes", "up", "active"), True) | dict.fromkeys(("false", "0", "no", "down"), False)


@lru_cache(maxsize=1024)
def meaning(key: str) -> tuple[str, float] | None:
    """What an attribute such as `Capacity (Mbps)` holds, and the factor for its bare numbers."""
    word = re.sub(r"[\W_]", "", key.replace("%", "percent").casefold())
    for kind, spellings in SPELLINGS.items():
        for spelling in spellings:
            if word == spelling:
                return kind, 1.0
            if kind in (*METRICS, "distance") and word.startswith(spelling):
                if scale := factor(kind, word[len(spelling) :].removeprefix("in")):
                    return kind, scale
    return None


def scaled_quantity(kind: str, value: object, scale: float) -> float:
    """A value's own unit wins over its column's."""
    if scale != 1:
        try:
            number = float(value)  # type: ignore[arg-type]
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        if number >= 0:
            return quantity(kind, number * scale)
    return quantity(kind, value)


def check_links(count: int) -> None:
    if count > MOST_LINKS // 2:
        raise InputError(f"more than {MOST_LINKS // 2} links")


class Builder:
    def __init__(self) -> None:
        self.nodes: dict[str, int] = {}
        self.notes: list[str] = []
        self._links: list[tuple[str, int, int, dict[str, Any], bool]] = []
        self._unused: dict[str, None] = {}

    def node(self, name: str) -> int:
        if len(self.nodes) >= MOST_NODES and name not in self.nodes:
            raise InputError(f"more than {MOST_NODES} nodes")
        return self.nodes.setdefault(name, len(self.nodes))

    def declare(self, place: str, name: object) -> None:
        if name is None or str(name) in self.nodes:
            raise InputError(f"{place}: " + ("the node has no id" if name is None else f"node {name} is listed twice"))
        self.node(str(name))

    def declared(self, place: str, name: object) -> int:
        if str(name) not in self.nodes:
            raise InputError(f"{place}: unknown node {str(name)[:100]!r}")
        return self.nodes[str(name)]

    def link(self, place: str, tail: int, head: int, attributes: Mapping[str, object], two_way: bool) -> None:
        check_links(len(self._links) + 1)
        values: dict[str, Any] = {}
        try:
            for key, value in attributes.items():
                if (found := meaning(key)) is None:
                    self._unused[key] = None
                elif value is not None and value != "":
                    kind, read = found[0], _value(*found, value)
                    if values.setdefault(kind, read) != read and kind != "name":
                        raise InputError(f"{key} gives a second, different {kind}")
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
        self._links.append((place, tail, head, values, two_way))

    def build(self, labels: Iterable[object] = ()) -> Topology:
        """`labels` name the nodes if each has one of its own; their ids then stay as aliases."""
        if not self.nodes:
            raise InputError("there are no nodes or links in it")
        nodes = tuple(str(label) for label in labels if label is not None)
        if len(set(nodes)) != len(self.nodes):
            nodes = tuple(self.nodes)
        links = self._links
        rows = np.repeat(np.arange(len(links)), [1 + link[4] for link in links])
        back = np.diff(rows, prepend=-1) == 0
        tail, head = (np.array([link[end] for link in links], np.int64)[rows] for end in (1, 2))
        columns: dict[str, Any] = {
            kind: np.array([link[3].get(kind, math.nan) for link in links], float)[rows]
            for kind in (*METRICS, "distance", "up")
        }
        places = tuple(links[row][0] for row in rows.tolist())
        self._fill(columns, places)
        groups = defaultdict(list)
        for position, row in enumerate(rows.tolist()):
            for group in links[row][3].get("groups", ()):
                groups[group].append(position)
        names = self._names(nodes)
        if self._unused:
            self.notes.append(f"link attributes that are not used: {', '.join(list(self._unused)[:20])}")
        return Topology(
            nodes=nodes, links=tuple(names[row] for row in rows.tolist()),
            tail=np.where(back, head, tail), head=np.where(back, tail, head),
            **{kind: columns[kind] for kind in METRICS}, load=np.full(len(rows), math.nan), up=columns["up"] != 0,
            groups={group: tuple(members) for group, members in groups.items()},
            aliases={} if nodes == tuple(self.nodes) else dict(self.nodes), places=places, notes=tuple(self.notes),
        )  # fmt: skip

    def _fill(self, columns: dict[str, Any], places: tuple[str, ...]) -> None:
        missing = {kind: np.isnan(column) for kind, column in columns.items()}
        if missing["weight"].all() and not missing["cost"].all():
            self.notes.append("the links have a cost but no IGP weight, so loads are computed with weight 1")
        for kind, instead in (("weight", "1"), ("cost", "their IGP weight")):
            if missing[kind].any() and not missing[kind].all():
                first = places[missing[kind].argmax()]
                self.notes.append(f"links with no {kind} get {instead}; the first is at {first}")
        columns["weight"][missing["weight"]] = 1.0
        columns["cost"] = np.where(missing["cost"], columns["weight"], columns["cost"])
        columns["delay"] = np.where(missing["delay"], columns["distance"] * FIBRE_MS_PER_KM, columns["delay"])

    def _names(self, nodes: tuple[str, ...]) -> list[str]:
        """A name that stands for several links, as labels such as "10GE" do, is numbered."""
        seen, names = Counter[str](), []
        one_way: dict[tuple[str, int, int], str] = {}
        for _, tail, head, values, two_way in self._links:
            name = values.get("name") or f"{nodes[tail]}-{nodes[head]}"
            if not two_way and (name, head, tail) in one_way:
                names.append(one_way.pop((name, head, tail)))
                continue
            seen[name] += 1
            names.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
            if not two_way:
                one_way[name, tail, head] = names[-1]
        return names


def _value(kind: str, scale: float, value: object) -> object:
    if kind == "name":
        return str(value)
    if kind == "groups":
        words = map(str, value) if isinstance(value, list | tuple | set) else re.split(r"[,;|]", str(value))
        return tuple(dict.fromkeys(word.strip() for word in words if word.strip()))
    if kind == "up":
        if (state := _STATES.get(str(value).strip().lower())) is None:
            raise InputError(f"the state {str(value)[:60]!r} is neither up nor down")
        return state
    return scaled_quantity(kind, value, scale)
