"""The `[overlay]` table, which the controller and every agent share, and the numbers that it gives to things."""

import zlib
from collections.abc import Iterable
from functools import partial
from ipaddress import ip_address
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct, field

from netreeve.act.steering import MOST_GATES
from netreeve.app.settings_text import SettingError, at, convert
from netreeve.decide.overlay.core import Tuning
from netreeve.decide.overlay.estimates import Estimates
from netreeve.decide.overlay.learner import Learner
from netreeve.decide.overlay.mesh import Mesh
from netreeve.decide.overlay.router import DEFAULT_KEYS
from netreeve.links.agents.messages import MOST_NODES, Goal, Route
from netreeve.model.errors import InputError
from netreeve.model.paths import File
from netreeve.model.prefixes import overlap, parse_prefix
from netreeve.model.toml_files import tables_of, text_of

MOST_CLASSES = 8
Name = Annotated[str, Meta(pattern=r"\A[\w.-]{1,64}\Z")]
Weight = Annotated[float, Meta(ge=0, le=1e6)]
Digits = Annotated[str, Meta(pattern=r"\A[1-9]{10}\Z")]


class Weights(Struct, frozen=True, forbid_unknown_fields=True):
    delay: Weight = 0
    loss: Weight = 0
    bandwidth: Weight = 0

    def __post_init__(self) -> None:
        if not self.delay + self.loss + self.bandwidth:
            raise InputError("a goal needs a weight above 0 for delay, loss or bandwidth")

    @property
    def goal(self) -> Goal:
        total = self.delay + self.loss + self.bandwidth
        return self.delay / total, self.loss / total, self.bandwidth / total


class TrafficClass(Struct, frozen=True, forbid_unknown_fields=True):
    name: Name
    goal: Weights = Weights(1, 1, 1)
    dscp: tuple[Annotated[int, Meta(ge=0, le=63)], ...] = ()  # none takes all other traffic


class Node(Struct, frozen=True, forbid_unknown_fields=True):
    name: Name
    prefixes: tuple[str, ...] = ()  # none makes it a mere relay
    address: str | None = None  # where the controller reaches it; by default on its first link


class Link(Struct, frozen=True, forbid_unknown_fields=True):
    nodes: tuple[str, str]
    addresses: tuple[str, str]
    other_addresses: tuple[str, str] | None = None  # of the other IP version, to steer that too
    name: Name | None = None
    mbps: Annotated[float, Meta(ge=0.01, le=1e7)] | None = None

    @property
    def label(self) -> str:
        return self.name or "-".join(self.nodes)


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    key_file: Annotated[File, Meta(min_length=1)]
    node: Annotated[tuple[Node, ...], Meta(min_length=2, max_length=MOST_NODES)]
    link: tuple[Link, ...]
    classes: Annotated[tuple[TrafficClass, ...], Meta(min_length=1, max_length=MOST_CLASSES)] = field(
        default=(TrafficClass("default"),), name="class"
    )
    controller: str | None = None
    port: Annotated[int, Meta(ge=1, le=65534)] = 7447  # the controller has the next
    steer: Literal["approved", "any"] = "approved"
    learner: Literal["estimates", "rnn"] = "estimates"
    budget_kbps: Annotated[float, Meta(ge=16, le=100_000)] = 256
    margin: Annotated[float, Meta(ge=0, le=1000)] = 2.0
    lease: Annotated[float, Meta(ge=2, le=30 * 86400)] = 86400
    safe_seconds: Annotated[float, Meta(ge=1, le=86400)] = 300
    cluster_keys: tuple[Digits, Digits, Digits] | None = None  # user, packet, node

    def __post_init__(self) -> None:
        Layout(self)

    def tuning(self) -> Tuning:
        keys = bytes(map(int, "".join(self.cluster_keys))) if self.cluster_keys else DEFAULT_KEYS
        learner = _reinforcement if self.learner == "rnn" else partial(Estimates, resolution=max(self.margin, 0.01))
        return Tuning(learner, self.steer == "approved", self.budget_kbps * 1000, self.margin, self.safe_seconds, keys)


def _reinforcement(mesh: Mesh, node: int) -> Learner:
    from netreeve.decide.overlay.rnn import Reinforcement  # numpy would add a third to every agent's memory

    return Reinforcement(mesh, node)


class Layout:
    """Things are numbered in the order of their names, so the order in the file does not matter."""

    def __init__(self, settings: Settings) -> None:
        self.nodes = sorted(settings.node, key=lambda node: node.name)
        self.links = sorted(settings.link, key=lambda link: link.label)
        self.classes = sorted(settings.classes, key=lambda kind: kind.name)
        self.names = [node.name for node in self.nodes]
        _check_repeats(settings)
        self._numbers = {name: number for number, name in enumerate(self.names)}
        self._link_numbers = {link.label: number for number, link in enumerate(self.links)}
        self._check_values(settings)
        self.mesh = Mesh(len(self.nodes), [(self.node(k.nodes[0]), self.node(k.nodes[1])) for k in self.links])
        self.local = [_address(address) for link in self.links for address in link.addresses]  # by arc, at its tail
        self.prefixes = [[str(parse_prefix(prefix)) for prefix in node.prefixes] for node in self.nodes]
        self.sites = [number for number, prefixes in enumerate(self.prefixes) if prefixes]
        self.controller = _address(settings.controller) if settings.controller else None
        self._check(settings)
        on_first_link = {n: a for k in reversed(settings.link) for n, a in zip(k.nodes, k.addresses, strict=True)}
        self.addresses = [_address(node.address or on_first_link[node.name]) for node in self.nodes]
        self.owners: dict[str, int] = {}
        for node, address in [*zip(self.mesh.tail, self.local, strict=True), *enumerate(self.addresses)]:
            if self.owners.setdefault(address, node) != node:
                raise SettingError(f"{address} is given to two nodes", *_last_place(settings, address))
            if self.controller and address == self.addresses[node] and (":" in address) != (":" in self.controller):
                cause = f"node {self.names[node]} needs an `address` of the controller's IP version"
                raise SettingError(cause, "node", settings.node.index(self.nodes[node]))
        shared = self.names, self.prefixes, self.mesh.tail, self.local, [(c.name, c.dscp) for c in self.classes]
        self.checksum = zlib.crc32(msgspec.json.encode(shared))

    @property
    def goals(self) -> list[Goal]:
        return [kind.goal.goal for kind in self.classes]

    def node(self, name: str) -> int:
        if name not in self._numbers:
            raise InputError(f"there is no node {name!r}; there are {', '.join(self.names[:20])}")
        return self._numbers[name]

    def gateways(self, arc: int) -> list[str]:
        link = self.links[arc // 2]
        return [_address(pair[1 - arc % 2]) for pair in (link.addresses, link.other_addresses) if pair]

    def link_names(self, route: Route) -> tuple[str, ...]:
        return tuple(self.links[arc // 2].label for arc in route)

    def node_names(self, route: Route) -> list[str]:
        return [self.names[node] for node in self.mesh.nodes(route)]

    def route(self, source: str, destination: str, links: Iterable[str]) -> Route:
        here, route = self.node(source), []
        for name in links:
            if name not in self._link_numbers:
                raise InputError(f"there is no link {name!r}")
            arc = 2 * self._link_numbers[name]
            route.append(arc + (self.mesh.tail[arc] != here))
            here = self.mesh.head[route[-1]]
        if not route or not self.mesh.is_route(tuple(route), self.node(source), self.node(destination)):
            raise InputError(f"these links are no route from {source} to {destination}")
        return tuple(route)

    def _check_values(self, settings: Settings) -> None:
        with at("controller"):
            _addresses([settings.controller])
        for index, node in enumerate(settings.node):
            with at("node", index, "address"):
                _addresses([node.address])
            with at("node", index, "prefixes"):
                for prefix in node.prefixes:
                    parse_prefix(prefix)
        for index, link in enumerate(settings.link):
            with at("link", index, "nodes"):
                for name in link.nodes:
                    self.node(name)
            for key in ("addresses", "other_addresses"):
                with at("link", index, key):
                    for address in getattr(link, key) or ():
                        _address(address)

    def _check(self, settings: Settings) -> None:
        for node, gates in zip(self.nodes, self.mesh.gates, strict=True):
            if not 1 <= len(gates) <= MOST_GATES:
                cause = f"node {node.name} has {len(gates)} links, and needs 1 to {MOST_GATES}"
                raise SettingError(cause, "node", settings.node.index(node))
        owned = [(parse_prefix(text), index) for index, node in enumerate(settings.node) for text in node.prefixes]
        for (a, first), (b, second) in pairwise(sorted(owned, key=lambda entry: (entry[0].version, entry))):
            if overlap(a, b):
                raise SettingError(f"the prefixes {a} and {b} overlap", "node", max(first, second), "prefixes")
        versions = {prefix.version for prefix, _ in owned}
        for number, link in enumerate(self.links):
            there, back = ([ip_address(via).version for via in self.gateways(2 * number + end)] for end in (0, 1))
            if link.nodes[0] == link.nodes[1] or there != back or len(set(there)) < len(there):
                cause = "needs two nodes, and pairs of addresses of one IP version each"
            elif lacking := versions - set(there):
                cause = f"needs `other_addresses` to carry IPv{min(lacking)} prefixes"
            else:
                continue
            raise SettingError(f"link {link.label} {cause}", "link", settings.link.index(link))


def _check_repeats(settings: Settings) -> None:
    codes: list[tuple[int, object]] = [(i, code) for i, kind in enumerate(settings.classes) for code in kind.dscp]
    for table, key, what, values in (
        ("node", "name", "node {} is listed twice", enumerate(node.name for node in settings.node)),
        ("link", "nodes", "two links are called {}; give each a `name`", enumerate(k.label for k in settings.link)),
        ("class", "name", "class {} is listed twice", enumerate(kind.name for kind in settings.classes)),
        ("class", "dscp", "two classes take DSCP {}", codes),
        ("class", "dscp", "only one class may go without `dscp`",
         [(index, None) for index, kind in enumerate(settings.classes) if not kind.dscp]),
    ):  # fmt: skip
        seen = set[object]()
        for index, value in values:
            if value in seen:
                raise SettingError(what.format(value), table, index, key)
            seen.add(value)


def _last_place(settings: Settings, address: str) -> tuple[str, int, str]:
    places = [("link", i, "addresses") for i, link in enumerate(settings.link) if address in _addresses(link.addresses)]
    places += [("node", i, "address") for i, node in enumerate(settings.node) if address in _addresses([node.address])]
    return places[-1]


def _addresses(texts: Iterable[str | None]) -> list[str]:
    return [_address(text) for text in texts if text]


def _address(text: str) -> str:
    try:
        address = ip_address(text.strip())
    except ValueError:
        raise InputError(f"{text!r} is not an IP address") from None
    if address.is_unspecified or address.is_multicast or (address.version == 6 and address.is_link_local):
        raise InputError(f"{text!r} is not a routable address of one machine")
    return str(address)


def load(path: Path) -> Settings:
    """The file may be the controller's own: other tables are ignored."""
    with text_of(path) as text:
        if "overlay" not in (tables := tables_of(text)):
            raise InputError("it has no [overlay] table")
        return convert(tables["overlay"], Settings, text, ["overlay"], path.absolute().parent)
