"""Loads under failures, growth and floods. Nothing here changes the topology that it is given."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from netreeve.model.errors import InputError
from netreeve.model.kernel import Array
from netreeve.model.routing import CutOff, Flood, FloodedLink, Impact, Kind, LinkLoad, Loads
from netreeve.twin.demands import Demands
from netreeve.twin.loads import Igp
from netreeve.twin.paths.shortest import INF
from netreeve.twin.topology import Topology


class Failure(NamedTuple):
    kind: Kind
    name: str
    links: Sequence[int]


def failure(topology: Topology, text: str) -> Failure:
    """`A-B` (all links between them), `A>B` (one way), or a name, perhaps after `link:`, `node:` or `group:`."""
    kind, colon, rest = text.partition(":")
    kinds, name = (
        ((kind,), rest) if colon and kind in ("link", "node", "group") else (("pair", "link", "node", "group"), text)
    )
    found: list[Failure] = []
    for at in (at for at, letter in enumerate(name) if letter in "->" and "pair" in kinds):
        a, b = topology.find(name[:at].removesuffix("-")), topology.find(name[at + 1 :])
        if a is not None and b is not None:
            if links := topology.between(a, b) + topology.between(b, a) * (name[at] == "-"):
                found.append(Failure("link", name, links))
    if "link" in kinds:
        links = [link for pair in topology.circuits if name in [topology.links[i] for i in pair] for link in pair]
        if links and not any(set(links) <= set(other.links) for other in found):
            found.append(Failure("link", name, links))
    if "node" in kinds and (node := topology.find(name)) is not None:
        found.append(_node_failure(topology, node))
    if "group" in kinds and name in topology.groups:
        found.append(_group_failure(topology, name))
    if not found:
        raise InputError(f"{text!r} is no link, node or shared-risk group, nor two linked nodes as in A-B")
    if len({frozenset(each.links) for each in found}) > 1:
        raise InputError(f"{text!r} can be read in several ways; put link:, node: or group: before a name")
    return found[0]


def _node_failure(topology: Topology, node: int) -> Failure:
    links = np.flatnonzero((topology.tail == node) | (topology.head == node))
    return Failure("node", topology.nodes[node], links.tolist())


def _group_failure(topology: Topology, name: str) -> Failure:
    members = set(topology.groups[name])
    return Failure("group", name, [link for pair in topology.circuits if members.intersection(pair) for link in pair])


def failed(topology: Topology, names: Iterable[str]) -> Topology:
    return topology.without(link for name in names for link in failure(topology, name).links)


def single_failures(topology: Topology, kinds: Sequence[str] = ("link", "node", "group")) -> list[Failure]:
    return [
        *(Failure("link", topology.links[pair[0]], pair) for pair in topology.circuits if "link" in kinds),
        *(_node_failure(topology, node) for node in range(len(topology.nodes)) if "node" in kinds),
        *(_group_failure(topology, name) for name in topology.groups if "group" in kinds),
    ]


def listed(topology: Topology, loads: Array, capacity: Array) -> list[LinkLoad]:
    columns = zip(topology.links, loads.tolist(), capacity.tolist(), topology.up.tolist(), strict=True)
    return [
        LinkLoad(name, *topology.ends(link), load, most, load / most, up)
        for link, (name, load, most, up) in enumerate(columns)
    ]


def loads(topology: Topology, demands: Demands) -> Loads:
    igp, nodes = Igp(topology, demands), topology.nodes
    load, unreached = igp.spread(igp.weight)
    lost = [
        CutOff(row, nodes[demands.source[row]], nodes[demands.target[row]], float(demands.rate[row]))
        for row in sorted(igp.rows[unreached].tolist())
    ]
    peak = float((load / igp.capacity).max(initial=0))
    return Loads(peak, 1 / peak if peak else None, listed(topology, load, igp.capacity), lost)


def sweep(topology: Topology, demands: Demands, failures: Sequence[Failure]) -> list[Impact]:
    """Worst first: by traffic cut off, then by peak. Only targets that used a failed link are routed anew."""
    igp, impacts = Igp(topology, demands), []
    by_target, lost_before = igp.spread(igp.weight, by_target=True)
    crossing, base = (by_target > 0).T.copy(), by_target.sum(axis=0)
    sources, targets = demands.source[igp.rows], demands.target[igp.rows]
    for kind, name, links in failures:
        weight, links = igp.weight.copy(), list(links)
        weight[links] = INF
        affected = crossing[links].any(axis=0)
        load, lost = igp.spread(weight, np.flatnonzero(affected))
        load += ~affected @ by_target if affected.any() else base
        utilisation, own = load / igp.capacity, 0.0
        lost |= lost_before
        if kind == "node":
            ends = (sources == topology.positions[name]) | (targets == topology.positions[name])
            own, lost = float(igp.rates[ends].sum()), lost & ~ends
        peak = float(utilisation.max(initial=0))
        busiest = "{} > {}".format(*topology.ends(int(utilisation.argmax()))) if peak else None
        overloaded = int(np.count_nonzero(utilisation > 1))
        impacts.append(Impact(kind, name, peak, busiest, overloaded, float(igp.rates[lost].sum()), own))
    return sorted(impacts, key=lambda impact: (-impact.cut_off, -impact.peak_utilisation))


def flood(topology: Topology, demands: Demands, attack: Demands, stopped: float, filter_at: Sequence[int]) -> Flood:
    """The filter stops a share of the flood at the given nodes, or, if there are none, wherever it enters."""
    usual, flooding = Igp(topology, demands), Igp(topology, attack)
    base, added = usual.spread(usual.weight)[0], flooding.loads()
    left = added * (1 - stopped)
    if filter_at:
        left = np.zeros_like(added)
        for target, load in zip(flooding.targets, flooding.spread(flooding.weight, by_target=True)[0], strict=True):
            left += _past_filters(topology, load, flooding.graph.distances(flooding.weight, target), filter_at)
        left = added * (1 - stopped) + left * stopped
    levels = np.array([base, base + added, base + left]) / usual.capacity
    links = [
        FloodedLink(topology.links[i], *topology.ends(i), *levels[:, i].tolist(), float(added[i] - left[i]))  # type: ignore[call-arg]
        for i in sorted(added.nonzero()[0].tolist(), key=lambda link: -levels[1, link])
    ]
    return Flood(float(levels[1].max(initial=0)), float(levels[2].max(initial=0)), links)


def _past_filters(topology: Topology, load: Array, distance: Array, filter_at: Sequence[int]) -> Array:
    """The part of one target's load that has met no filter yet."""
    left, used = load.copy(), load.nonzero()[0]
    for node in sorted(set(topology.tail[used].tolist()), key=lambda node: -distance[node]):
        leaving, arriving = used[topology.tail[used] == node], used[topology.head[used] == node]
        dropped = (load[arriving] - left[arriving]).sum() / load[leaving].sum()
        left[leaving] *= 0.0 if node in filter_at else max(1 - dropped, 0.0)
    return left
