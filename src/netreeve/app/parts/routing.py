"""Keeps the twin's topology and demands current, and asks for reroutes when a link is congested."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from netreeve.act.rerouting import LinuxRoutes, Place, SegmentFile
from netreeve.app.part import Host, InForce, Part
from netreeve.app.rerouting.senses import FlowDemands, LinkCounters, link_to
from netreeve.app.rerouting.settings import Settings
from netreeve.decide.routing import relief
from netreeve.model.changes.rerouting import Detour, Reroute, Steer
from netreeve.model.errors import InputError
from netreeve.model.incident import Expected
from netreeve.model.prefixes import parse_prefix
from netreeve.model.proposal import Measurement, Proposal
from netreeve.model.units import bits
from netreeve.observe.topologies import read_topology
from netreeve.observe.topologies.demands import read_demands
from netreeve.store.files import replacing
from netreeve.twin.demands import Demands
from netreeve.twin.loads import Igp
from netreeve.twin.steering import Steering
from netreeve.twin.topology import LinkMeasurement, Topology

__all__ = ["Routing", "Settings", "build"]

SAMPLES, FRESH = 3, 120.0  # link readings in a mean, and the seconds for which one counts
UNPLACED = 0.05


class Routing(Part):
    name = "routing"

    def __init__(self, settings: Settings, host: Host) -> None:
        self._settings, self._host = settings, host
        self.topology: Topology | None = None
        self.demands: Demands | None = None
        self.plan: relief.Plan | None = None
        self.planned_on: Topology | None = None  # the topology that `demands` and `plan` refer to
        self._wanted: dict[Steer, Proposal] = {}
        self._flows: FlowDemands | None = None
        self._filed: tuple[tuple[str, ...], Demands] | None = None
        self._counters, self._sure = LinkCounters(settings), False
        self._readings: dict[str, deque[tuple[float, float]]] = {}
        self._began: dict[str, tuple[float, dict[str, float]]] = {}
        self._last_change = 0.0
        if settings.segments_file:
            self.actuators = [SegmentFile(Path(settings.segments_file).absolute(), host.ledger("segments"), replacing)]
        else:
            places = {r.node: Place(settings.protocol, r.table, r.namespace) for r in settings.router if r.next_hops}
            self.actuators = [LinuxRoutes(places, settings.metric, host.ledger("routes"))]
        with contextlib.suppress(InputError):  # `run` and `warnings` report it, and withdrawing needs no topology
            self._load()

    def _load(self) -> None:
        if self.topology is None and self._settings.topology:
            self.topology = read_topology(self._settings.topology)

    def replace_topology(self, topology: Topology) -> None:
        self.topology = topology

    def measure_links(self, measurements: Iterable[LinkMeasurement]) -> None:
        """Measurements between nodes that the topology does not join are left out."""
        if topology := self.topology:
            joined = set(map(topology.ends, range(len(topology.links))))
            known = [seen for seen in measurements if seen[:2] in joined]
            self.topology = topology.measured(known)
            loads = self.topology.load / topology.capacity
            for seen in (seen for seen in known if seen.load is not None):
                for link in topology.between(topology.node(seen.source), topology.node(seen.target)):
                    if seen.link in (None, topology.links[link]) and np.isfinite(loads[link]):
                        readings = self._readings.setdefault(_label(topology, link), deque(maxlen=SAMPLES))
                        readings.append((time.monotonic(), float(loads[link])))

    def _measured(self, since: float, fewest: int = 1) -> dict[str, float]:
        recent = {link: [level for at, level in readings if at > since] for link, readings in self._readings.items()}
        return {link: float(np.mean(levels)) for link, levels in recent.items() if len(levels) >= fewest}

    async def run(self) -> None:
        settings = self._settings
        if self._flows is None and any(router.exporters for router in settings.router):
            self._flows = await asyncio.to_thread(FlowDemands, settings, self._host)
            self._flows.attach()
        self._load()
        planner = relief.by_segments(self._detour) if settings.segments_file else self._next_hop_planner
        engine = relief.Relief(planner, settings.threshold, settings.hold, settings.max_changes, settings.filter_wait)
        self._wanted = {p.change: p for p in self._open() if isinstance(p.change, Steer)}
        while True:
            if self.topology and (self._flows or settings.demands):
                await self._step(engine)
                self._host.alert(f"fault:{self.name}", None)
            await asyncio.sleep(settings.interval)

    def _open(self, running: bool = False) -> list[Proposal]:
        entries = (entry for entry in self._host.entries() if entry.running or not running)
        return [entry.proposal for entry in entries if entry.proposal.engine == self.name]

    async def _step(self, engine: relief.Relief) -> None:
        assert self.topology
        seen, problems = await asyncio.to_thread(self._counters.read, self.topology)
        self.measure_links(seen)
        now, flows, routers = time.monotonic(), self._flows, self._settings.router
        if flows:
            rates = await flows.refresh(now)
            if rates[:-1, :-1].sum() < (1 - UNPLACED) * rates.sum():
                problems.append("some traffic has an exporter or a destination that no [[routing.router]] lists")
        self._host.alert("routing:sight", "; ".join(problems[:3]) or None)
        self._sure = not flows or flows.window.is_complete(now)
        topology, open_ids = _both_ways_down(self.topology), {proposal.id for proposal in self._open()}
        held = [change for change, proposal in self._wanted.items() if proposal.id in open_ids]
        flooded = [topology.node(routers[index].node) for index in (flows.flooded if flows else ())]

        def decide() -> tuple[Demands, relief.Plan, float]:
            twin = Steering(topology, self._demands_on(topology))
            lost = float(twin.igp.rates[twin.igp.spread(twin.igp.weight)[1]].sum())
            return twin.demands, engine.step(twin, held, flooded, self._sure, now), lost

        self.demands, self.plan, lost = await asyncio.to_thread(decide)
        self.planned_on = topology
        self._host.alert("routing:cut-off", "some demands have no way through the network" if lost else None)
        self._propose(topology, self.plan, held)

    def _demands_on(self, topology: Topology) -> Demands:
        """One row a pair."""
        count, pairs, rates = len(topology.nodes), [np.empty(0, int)], [np.empty(0)]
        if self._settings.demands:
            if self._filed is None or self._filed[0] != topology.nodes:
                self._filed = topology.nodes, read_demands(self._settings.demands, topology)
            pairs.append(self._filed[1].source * count + self._filed[1].target)
            rates.append(self._filed[1].rate)
        if self._flows:
            nodes = np.array([topology.node(router.node) for router in self._settings.router])
            live = Demands.of_matrix(self._flows.rates[:-1, :-1])
            pairs.append(nodes[live.source] * count + nodes[live.target])
            rates.append(live.rate)
        unique, rows = np.unique(np.concatenate(pairs), return_inverse=True)
        return Demands(unique // count, unique % count, np.bincount(rows, np.concatenate(rates), len(unique)))

    def _propose(self, topology: Topology, plan: relief.Plan, held: Sequence[Steer]) -> None:
        wanted = {change: self._wanted[change] for change in plan.changes if change in held}
        hot = int(plan.before.argmax()) if len(plan.before) else 0
        for change in (change for change in plan.changes if change not in held):
            before, after, link = float(plan.before[hot]), float(plan.after[hot]), _label(topology, hot)
            down = sorted({topology.links[link] for link in (~topology.up).nonzero()[0].tolist()})
            cause = f" with {', '.join(down[:3])} down" * bool(down)
            wanted[change] = Proposal(
                id=self._host.next_id("t"), engine=self.name, change=change, subject=link,
                key=f"routing {change.node} {change.target}", duration=self._settings.duration,
                reason=f"{link} is offered {before:.0%} of {bits(topology.capacity[hot])}{cause}; {after:.0%} after",
                predicted={"before": before, "after": after, "peak": float(plan.after.max())},
            )  # fmt: skip
        self._wanted = wanted
        self._host.propose(self.name, list(wanted.values()))
        self._host.alert(
            "routing:congested", (plan.note and f"{_label(topology, hot)} is congested: {plan.note}") or None
        )

    def _next_hop_planner(self, twin: Steering, held: Sequence[Steer], goal: float, most: int) -> list[Steer]:
        topology, routers = twin.topology, self._settings.router

        @cache
        def options(target: str) -> list[Reroute]:
            prefixes, found = self._prefixes(topology, target), []
            for router, name in ((r, key) for r in routers for key in r.next_hops if prefixes):
                link, gateways = link_to(topology, router, name), router.gateways(name)
                if {":" in prefix for prefix in prefixes} <= {":" in gateway for gateway in gateways}:
                    via = topology.ends(link)[1]
                    found.append(Reroute(router.node, target, via, topology.links[link], gateways, prefixes))
            return found

        return relief.by_next_hops(options)(twin, held, goal, most)

    def _prefixes(self, topology: Topology, name: str) -> tuple[str, ...]:
        routers = (router for router in self._settings.router if topology.find(router.node) == topology.find(name))
        return tuple(str(parse_prefix(prefix)) for router in routers for prefix in router.prefixes)

    def _detour(self, source: str, via: str, target: str) -> Detour:
        assert self.topology
        ids = {self.topology.find(router.node): router.segment for router in self._settings.router}
        segments = tuple(ids.get(self.topology.find(name)) or name for name in (via, target))
        return Detour(source, target, via, segments, self._prefixes(self.topology, target))

    async def rehearse(self, proposal: Proposal) -> Expected | str:
        topology, demands, change = self.topology, self.demands, proposal.change
        if not (topology and demands and self.planned_on and isinstance(change, Steer)):
            return "the twin has no topology or no demands yet"
        if topology.nodes != self.planned_on.nodes:
            return "the topology has just changed"
        running = [p.change for p in self._open(running=True) if isinstance(p.change, Steer) and p.change != change]
        twin = Steering(_both_ways_down(topology), demands)
        try:
            return await asyncio.to_thread(relief.rehearse, twin, change, running, list(self._wanted))
        except InputError as error:
            return str(error)

    async def measure(self, changes: Sequence[InForce]) -> Mapping[str, Measurement]:
        now, found = time.monotonic(), {}
        began = {entry.id: self._began.get(entry.id) or (now, self._measured(now - FRESH)) for entry, _ in changes}
        self._last_change = now if began.keys() != self._began.keys() else self._last_change
        self._began, waiting = began, len(self._open()) > len(changes)
        seen = self._measured(self._last_change + self._settings.interval, SAMPLES)
        for entry, _ in changes:
            proposal, before = entry.proposal, began[entry.id][1]
            if self.plan and all(proposal.id != wanted.id for wanted in self._wanted.values()):
                found[entry.id] = Measurement("unknown", "gone", "the twin no longer needs it, or it could now loop")
            elif not self._sure and not (self._flows and self._flows.rates.any()):
                found[entry.id] = Measurement("unknown", "unknown", "no flows arrive")
            elif entry.verdict == "helped" or waiting:  # a part of a plan cannot be judged by the whole plan's promise
                found[entry.id] = Measurement(entry.verdict or "unknown", "present", "other reroutes are waiting")
            else:
                promised = proposal.predicted["after"]
                found[entry.id] = relief.verdict(before, seen, proposal.subject, promised, self._settings.threshold)
        return found

    def status(self) -> Mapping[str, object]:
        if not self.topology:
            return {"nodes": 0}
        peak = {"peak_utilisation": float(self.plan.before.max(initial=0))} if self.plan else {}
        sizes = {"nodes": len(self.topology.nodes), "links": len(self.topology.links)}
        return sizes | {"links_down": int((~self.topology.up).sum()), "reroutes": len(self._wanted)} | peak

    def warnings(self) -> list[str]:
        settings = self._settings
        try:
            self._load()
            if topology := self.topology:
                for router in settings.router:
                    topology.node(router.node)
                    for name in router.next_hops:
                        link_to(topology, router, name)
                Igp(topology, self._demands_on(topology)).loads()
        except InputError as error:
            return [f"routing cannot run: {error}"]
        blind = not settings.demands and not any(router.exporters for router in settings.router)
        notes = [f"{settings.topology}: {note}" for note in self.topology.notes] if self.topology else []
        return notes + ["routing has no demands: name a file, or give its routers exporters"] * blind


def _label(topology: Topology, link: int) -> str:
    return "{} ({} > {})".format(topology.links[link], *topology.ends(link))


def _both_ways_down(topology: Topology) -> Topology:
    """An IGP uses no link whose way back is down."""
    if topology.up.all():
        return topology
    return topology.without(link for pair in topology.circuits if not topology.up[list(pair)].all() for link in pair)


def build(settings: Settings, host: Host) -> Part:
    return Routing(settings, host)
