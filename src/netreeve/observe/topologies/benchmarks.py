"""The formats of research collections: REPETITA, Abilene, and the OR-Library's constrained shortest paths."""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from netreeve.model.errors import InputError
from netreeve.twin.building import Builder, check_links
from netreeve.twin.demands import Demands
from netreeve.twin.topology import MOST_NODES, Topology

MOST_RESOURCES = 1000
Rows = list[tuple[int, list[str]]]


class Network(NamedTuple):
    """A topology, and what else its file holds."""

    topology: Topology
    limits: Mapping[str, float] | None = None  # a query from the first node to the last
    demands: Demands | None = None


def rows_of(text: str) -> Rows:
    numbered = enumerate(map(str.split, text.split("\n")), 1)
    return [(number, words) for number, words in numbered if words and words[0][0] != "#"]


def section(rows: Rows, title: str, columns: str) -> Rows:
    """The rows under `TITLE count` and its header."""
    line, words = rows[0] if rows else (0, [""])
    if not re.fullmatch(title + r"( \d{1,9})?", " ".join(words).upper()):
        raise InputError(f"line {line}: expected `{title} count`" if rows else f"it ends before {title}")
    body, width = rows[2:], len(columns.split())
    if len(rows) < 2 or (title != "NODES" and " ".join(rows[1][1]).lower() != columns):
        raise InputError(f"line {line + 1}: expected the header `{columns}`")
    for number, cells in body:
        if len(cells) != width:
            raise InputError(f"line {number}: expected {width} values ({columns}), found {len(cells)}")
    if words[1:] and len(body) != int(words[1]):
        raise InputError(f"line {line}: it announces {words[1]} {title.lower()}, but {len(body)} follow")
    return body


def repetita(text: str) -> Topology:
    """Its bandwidths are in kbit/s, and its delays in microseconds."""
    rows, builder = rows_of(text), Builder()
    split = next((i for i, (_, words) in enumerate(rows) if words[0].upper() == "EDGES" and len(words) <= 2), len(rows))
    nodes = section(rows[:split], "NODES", "label x y")
    for position in range(len(nodes)):
        builder.node(str(position))
    for line, (name, tail, head, weight, rate, delay) in section(
        rows[split:], "EDGES", "label src dest weight bw delay"
    ):
        place, values = f"line {line}", {"name": name, "weight": weight, "bw_kbps": rate, "delay_us": delay}
        builder.link(place, builder.declared(place, tail), builder.declared(place, head), values, two_way=False)
    return builder.build(words[0] for _, words in nodes)


def numbered_links(text: str) -> Topology:
    """The list that goes with the Abilene traffic matrices: counts, a header, and `index from to weight kbit/s`."""
    (_, counts), *rows = rows_of(text)
    stated, builder = re.fullmatch(r"Node_num: (\d{1,6}) Edge_num: (\d{1,9})", " ".join(counts)), Builder()
    if not stated or int(stated[2]) != len(rows) - 1:
        raise InputError(f"line 1: expected `Node_num: N Edge_num: {len(rows) - 1}`")
    for position in range(int(stated[1])):
        builder.node(str(position))
    for line, cells in rows[1:]:
        if len(cells) != 5:
            raise InputError(f"line {line}: expected 5 values, found {len(cells)}")
        tail, head = (builder.declared(f"line {line}", end) for end in cells[1:3])
        builder.link(f"line {line}", tail, head, {"weight": cells[3], "capacity_kbps": cells[4]}, two_way=False)
    return builder.build()


def or_library(text: str) -> Network:
    """Counts, lower and upper limits, what each node uses, then `from to cost resources...` for each arc."""
    check_links(int(min(float(stated[1]), 1e18)) if (stated := re.match(r"\s*\d+\s+(\d+)", text)) else 0)
    words = text.split()

    def refuse(index: int, cause: str) -> InputError:
        lines = [number for number, line in enumerate(text.split("\n"), 1) for _ in line.split()]
        return InputError(f"line {lines[index]}: {words[index][:60]!r} {cause}")

    try:
        values = np.array(words, float)
    except ValueError:
        values = np.array([number_or_nan(word) for word in words])
    if (wrong := ~((values >= 0) & (values <= 1e18))).any():
        raise refuse(int(wrong.argmax()), "is negative" if values[wrong.argmax()] < 0 else "is not a usable number")
    nodes, links, kinds = (int(value) for value in values[:3])
    first = 3 + (2 + nodes) * kinds
    if nodes > MOST_NODES or kinds > MOST_RESOURCES:
        raise InputError(f"line 1: more than {MOST_NODES} nodes, or more than {MOST_RESOURCES} resources")
    if not nodes or len(values) != first + links * (3 + kinds):
        raise InputError(
            f"line 1: {nodes} nodes, {links} arcs and {kinds} resources do not fit its {len(values)} numbers"
        )
    lower, upper = values[3 : 3 + 2 * kinds].reshape(2, kinds)
    at_nodes, arcs = values[3 + 2 * kinds : first].reshape(nodes, kinds), values[first:].reshape(links, 3 + kinds)
    if (lower > at_nodes[0]).any():
        raise refuse(3 + int((lower > at_nodes[0]).argmax()), "is a lower limit; only upper limits are supported")
    if len(unknown := np.argwhere((arcs[:, :2] < 1) | (arcs[:, :2] > nodes) | (arcs[:, :2] % 1 != 0))):
        raise refuse(first + int(unknown[0, 0] * (3 + kinds) + unknown[0, 1]), "is an unknown node")
    tail, head = (arcs[:, end].astype(np.int64) - 1 for end in (0, 1))
    names, blank = [f"resource{kind + 1}" for kind in range(kinds)], np.full(links, math.nan)
    topology = Topology(
        tuple(map(str, range(1, nodes + 1))), tuple(f"arc{link + 1}" for link in range(links)), tail, head,
        capacity=blank, delay=blank, jitter=blank, loss=blank, load=blank, cost=arcs[:, 2].copy(),
        weight=np.ones(links), up=np.ones(links, bool),
        resources=dict(zip(names, (arcs[:, 3:] + at_nodes[head]).T.copy(), strict=True)),
    )  # fmt: skip
    return Network(topology, dict(zip(names, (upper - at_nodes[0]).tolist(), strict=True)))


def number_or_nan(word: str) -> float:
    try:
        return float(word)
    except ValueError:
        return math.nan
