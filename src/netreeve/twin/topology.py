"""The network as named nodes and one-way links, in columns. A copy shares every column that it does not change."""

import difflib
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netreeve.model.errors import InputError

Column = NDArray[Any]
METRICS = ("capacity", "delay", "jitter", "loss", "cost", "weight")
MOST_NODES, MOST_LINKS = 1_000_000, 4_000_000


def _fold(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


class LinkMeasurement(NamedTuple):
    """What was seen from `source` to `target`. None leaves a value as it is."""

    source: str
    target: str
    delay: float | None = None  # ms, one way
    jitter: float | None = None  # ms
    loss: float | None = None  # 0 to 1
    load: float | None = None  # bit/s
    up: bool | None = None
    link: str | None = None  # picks one of parallel links


@dataclass(frozen=True, eq=False)
class Topology:
    """Each column has one value per one-way link, and NaN where it is unknown. Never write into a column."""

    nodes: tuple[str, ...]
    links: tuple[str, ...]  # the two directions of a two-way link may share a name
    tail: Column
    head: Column
    capacity: Column  # bit/s
    delay: Column  # ms
    jitter: Column  # ms
    loss: Column  # 0 to 1
    cost: Column
    weight: Column  # the IGP's
    load: Column  # measured, bit/s
    up: Column
    groups: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # shared risks
    resources: Mapping[str, Column] = field(default_factory=dict)  # further metrics that add up along a path
    aliases: Mapping[str, int] = field(default_factory=dict)  # the ids by which the file refers to its nodes
    places: tuple[str, ...] = ()  # where each link stands in its file
    notes: tuple[str, ...] = ()  # what the reader assumed or left out

    @cached_property
    def positions(self) -> dict[str, int]:
        return {**self.aliases, **{name: position for position, name in enumerate(self.nodes)}}

    @cached_property
    def _folded(self) -> dict[str, set[int]]:
        found = defaultdict(set)
        for name, position in self.positions.items():
            found[_fold(name)].add(position)
        return dict(found)

    def find(self, name: str) -> int | None:
        """Letter case and kinds of space matter only where two nodes differ in nothing else."""
        if name in self.positions:
            return self.positions[name]
        alike = self._folded.get(_fold(name), set())
        return next(iter(alike)) if len(alike) == 1 else None

    def node(self, name: str) -> int:
        if (position := self.find(name)) is None:
            close = difflib.get_close_matches(name[:100], self.nodes[:20_000], 1)
            raise InputError(f"unknown node {name[:100]!r}" + (f"; did you mean {close[0]!r}?" if close else ""))
        return position

    def between(self, source: int, target: int) -> list[int]:
        return [int(link) for link in np.flatnonzero((self.tail == source) & (self.head == target))]

    def ends(self, link: int) -> tuple[str, str]:
        return self.nodes[self.tail[link]], self.nodes[self.head[link]]

    def describe(self, link: int) -> str:
        return "{}{} ({} > {})".format(
            f"{self.places[link]}: link " if self.places else "link ", self.links[link], *self.ends(link)
        )

    @cached_property
    def circuits(self) -> list[tuple[int, ...]]:
        """Links that fail as one: each with its way back, found by name or else by order."""
        pairs: list[tuple[int, ...]] = []
        left, tail, head = list(range(len(self.links))), self.tail.tolist(), self.head.tolist()
        for names in (self.links, [""] * len(self.links)):
            waiting: dict[tuple[int, int, str], list[int]] = defaultdict(list)
            for link in left:
                if back := waiting.get((head[link], tail[link], names[link])):
                    pairs.append((back.pop(0), link))
                else:
                    waiting[tail[link], head[link], names[link]].append(link)
            left = sorted(link for links in waiting.values() for link in links)
        return sorted(pairs + [(link,) for link in left])

    def known(self, metric: str) -> Column:
        """A column with no gaps. Where some links state jitter or loss, the others have none."""
        column: Column = self.resources[metric] if metric in self.resources else getattr(self, metric)
        missing = np.isnan(column)
        if metric in ("jitter", "loss") and not missing.all():
            return np.where(missing, 0.0, column)
        if (missing & self.up).any():
            raise InputError(f"{self.describe(int((missing & self.up).argmax()))} has no {metric}")
        return np.where(missing, 1.0, column)

    def without(self, links: Iterable[int]) -> "Topology":
        up = self.up.copy()
        up[list(links)] = False
        return replace(self, up=up)

    def measured(self, measurements: Iterable[LinkMeasurement]) -> "Topology":
        """A copy with these values. A measurement of no known link, or an impossible one, is an InputError."""
        columns = {name: getattr(self, name).copy() for name in ("delay", "jitter", "loss", "load", "up")}
        for seen in measurements:
            links = self.between(self.node(seen.source), self.node(seen.target))
            if not (links := [link for link in links if seen.link in (None, self.links[link])]):
                raise InputError(f"there is no link {seen.link or ''}".rstrip() + f" {seen.source} > {seen.target}")
            for name, column in columns.items():
                if (value := getattr(seen, name)) is not None:
                    if not 0 <= value <= (1 if name == "loss" else 1e18):
                        raise InputError(f"{seen.source} > {seen.target}: {value} is no possible {name}")
                    column[links] = value / len(links) if name == "load" else value
        return replace(self, **columns)
