"""The `[overlay]` table in the controller: it proposes the routes that agents may use, and passes on their sight."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from itertools import permutations
from math import inf
from pathlib import Path

import msgspec

from netreeve.app.agent.settings import Settings as Settings
from netreeve.app.agent.settings import Weights
from netreeve.app.fleet import SILENT_AFTER, Fleet
from netreeve.app.part import Host, InForce, Part
from netreeve.decide.overlay.candidates import candidates, falls_short
from netreeve.links.agents.keys import read_keys
from netreeve.links.agents.messages import Goal, Reading, route_cost
from netreeve.model.changes.overlay import Paths
from netreeve.model.errors import InputError
from netreeve.model.incident import Expected
from netreeve.model.prefixes import overlap, parse_prefix
from netreeve.model.proposal import Measurement, Proposal
from netreeve.twin.topology import LinkMeasurement

REVIEW_EVERY, HARM_AFTER, GOALS = 30.0, 60.0, "goals"


class Overlay(Part):
    name = "overlay"

    def __init__(self, settings: Settings, host: Host) -> None:
        self._settings, self._host = settings, host
        self.fleet = Fleet(settings, host.ledger("overlay:grants"), host.alert)
        self.layout, self.actuators = self.fleet.layout, [self.fleet]
        self._notes = host.ledger(self.name)
        self._ordered = msgspec.json.decode(self._notes.read().get(GOALS, b"{}"), type=dict[str, Weights])
        self._pass_goals()
        self._wishes: dict[tuple[int, int], Proposal] = {}
        self._review_at: dict[tuple[int, int], float] = {}
        self._worse_since: dict[str, float] = {}
        self._overruled: set[str] = set()  # floods for which the operator ended safe mode
        self._floods: set[str] = set()

    @property
    def goals(self) -> list[Goal]:
        return [self.fleet.goals.get(number, goal) for number, goal in enumerate(self.layout.goals)]

    def readings(self) -> dict[int, Reading]:
        heard = (known for known in self.fleet.agents if known.is_heard)
        return {arc: link.reading for known in heard for arc, link in known.links.items()}

    def set_goal(self, traffic_class: str, weights: Weights | None) -> None:
        """It outlasts restarts. None goes back to the settings."""
        if traffic_class not in (names := [kind.name for kind in self.layout.classes]):
            raise InputError(f"there is no class {traffic_class!r}; there are {', '.join(names)}")
        ordered = {name: kept for name, kept in {**self._ordered, traffic_class: weights}.items() if kept}
        self._notes.write(GOALS, msgspec.json.encode(ordered))
        self._ordered = ordered
        self._pass_goals()
        self._instruct()

    def set_safe_mode(self, seconds: float) -> None:
        now = time.monotonic()
        self.fleet.safe_until, self.fleet.clear_until = now + seconds, 0 if seconds else now + 3
        self._overruled = set() if seconds else set(self._floods)
        self._instruct()

    async def run(self) -> None:
        started = time.monotonic()
        while self.layout.controller:
            self.fleet.listen()
            self._host.alert("fault:overlay", None)
            self._watch_for_floods()
            self._instruct()
            self.feed_twin()
            if time.monotonic() - started > SILENT_AFTER:
                self._raise_alerts()
            if self._settings.steer == "approved":
                await self._propose(settled=time.monotonic() - started > SILENT_AFTER)
            await asyncio.sleep(1)

    def _pass_goals(self) -> None:
        classes = enumerate(self.layout.classes)
        self.fleet.goals = {n: self._ordered[kind.name].goal for n, kind in classes if kind.name in self._ordered}

    def _instruct(self) -> None:
        for node in range(len(self.layout.nodes)):
            self.fleet.instruct(node)

    def _watch_for_floods(self) -> None:
        self._floods = {
            incident.id
            for incident in self._host.floods.open_incidents()
            for target in (incident.target, *incident.other_targets)
            if incident.direction == "inbound"
            and any(overlap(parse_prefix(target), parse_prefix(address)) for address in self.layout.owners)
        }
        if self._floods - self._overruled:
            self.fleet.safe_until = max(self.fleet.safe_until, time.monotonic() + self._settings.safe_seconds)

    def feed_twin(self) -> None:
        if measure_links := getattr(self._host.parts.get("routing"), "measure_links", None):
            names, mesh, best = self.layout.names, self.layout.mesh, dict[tuple[str, str], LinkMeasurement]()
            links = [link for known in self.fleet.agents if known.is_heard for link in known.links.values()]
            # The twin's links have other names, so parallel ones all get the figures of the best.
            for link in sorted(links, key=lambda link: -link.reading.cost((1, 1, 0))):
                ends = names[mesh.tail[link.arc]], names[mesh.head[link.arc]]
                delay, loss = (link.delay_ms, link.loss) if link.alive else (None, None)
                best[ends] = LinkMeasurement(*ends, delay=delay, loss=loss, up=link.alive)
            measure_links(list(best.values()))

    def _raise_alerts(self) -> None:
        for name, known in zip(self.layout.names, self.fleet.agents, strict=True):
            safe = known.report.safe and f"in safe mode: {known.report.safe}"
            trouble = (known.report.problem or safe) if known.is_heard else "not heard from"
            self._host.alert(f"overlay:agent:{name}", f"overlay agent {name}: {trouble}" if trouble else None)

    async def _propose(self, settled: bool) -> None:
        layout, readings, now = self.layout, self.readings(), time.monotonic()
        entries = {e.proposal.key: e.proposal for e in self._host.entries() if self.fleet.handles(e.proposal.change)}
        open_ids = {entry.id for entry in self._host.entries()}
        if not settled and len(readings) < len(layout.mesh.head) and not entries:
            return
        for pair in permutations(layout.sites, 2):
            source, destination = (layout.names[node] for node in pair)
            key = f"overlay {source} {destination}"
            if pair not in self._wishes and key in entries:  # of the last run
                self._wishes[pair], self._review_at[pair] = entries[key], now + REVIEW_EVERY
            if now < self._review_at.get(pair, 0) or not self.fleet.agents[pair[0]].is_heard:
                continue
            await asyncio.sleep(0)
            self._review_at[pair], wish = now + REVIEW_EVERY, self._wishes.get(pair)
            routes = candidates(layout.mesh, *pair, readings, self.goals)
            if wish and wish.id in open_ids and isinstance(wish.change, Paths):
                if not falls_short(
                    self.fleet.routes_of(wish.change), routes, readings, self.goals, self._settings.margin
                ):
                    continue
            if (cost := min((route_cost(readings, route, self.goals[0]) for route in routes), default=inf)) == inf:
                self._review_at[pair] = now + 2
                continue
            self._wishes[pair] = Proposal(
                id=self._host.next_id("o"), engine=self.name, key=key, subject=key, lease=self._settings.lease,
                change=Paths(source, destination, tuple(map(layout.link_names, routes))),
                reason="the best measured routes, and spares that share few links", predicted={"cost": cost},
            )  # fmt: skip
        self._host.propose(self.name, list(self._wishes.values()))

    async def rehearse(self, proposal: Proposal) -> Expected | str:
        """An agent takes a route only after a probe has come back over it, so a live one does no harm."""
        if not isinstance(proposal.change, Paths):
            return "it is no change to the overlay"
        readings = self.readings()
        if all(route_cost(readings, route, self.goals[0]) == inf for route in self.fleet.routes_of(proposal.change)):
            return "none of its routes is measured as alive"
        return Expected(harm=0.0)

    async def measure(self, changes: Sequence[InForce]) -> Mapping[str, Measurement]:
        readings = self.readings()
        self._worse_since = {
            c.entry.id: self._worse_since[c.entry.id] for c in changes if c.entry.id in self._worse_since
        }
        return {
            entry.id: self._verdict(entry.id, entry.proposal.change, readings)
            for entry, _ in changes
            if isinstance(entry.proposal.change, Paths)
        }

    def _verdict(self, identifier: str, change: Paths, readings: dict[int, Reading]) -> Measurement:
        """Against the route of fewest hops, which stands for what the network would do alone."""
        mesh, source, destination = (
            self.layout.mesh,
            self.layout.node(change.source),
            self.layout.node(change.destination),
        )
        known, now = self.fleet.agents[source], time.monotonic()
        worse_since = self._worse_since.pop(identifier, now)
        if not known.is_heard:
            return Measurement("unknown", "unknown", f"{change.source} is not heard from")
        plain, pairs = mesh.cheapest(source, destination, [1] * len(mesh.head)), []
        for number, goal in enumerate(self.goals):
            route = flow.route if (flow := known.routes.get((number, destination))) else ()
            if (cost := route_cost(readings, route, goal)) == inf:
                return Measurement("unknown", "present", "no live route is in use")
            if not any(readings[arc].full_at for arc in route):  # a route is dearer for the very traffic on it
                pairs.append((cost, route_cost(readings, plain, goal)))
        if not pairs or known.report.safe:
            return Measurement("unknown", "present", "its route is congested, or kept by safe mode")
        cost, usual = max(pairs, key=lambda pair: pair[0] - 2 * pair[1])
        reason = f"its route costs {cost:.2f}, and that of fewest hops " + (
            f"{usual:.2f}" if usual < inf else "is dead"
        )
        if cost <= 2 * (usual + self._settings.margin):
            return Measurement("helped", "present", reason)
        self._worse_since[identifier] = worse_since
        return Measurement("harmed" if now - worse_since > HARM_AFTER else "unknown", "present", reason)

    def status(self) -> Mapping[str, object]:
        heard = [known for known in self.fleet.agents if known.is_heard]
        return {
            "agents": len(self.fleet.agents),
            "agents_heard": len(heard),
            "agents_in_safe_mode": sum(bool(known.report.safe) for known in heard),
            "dead_links": len({arc // 2 for known in heard for arc, link in known.links.items() if not link.alive}),
            "steered_flows": sum(bool(flow.route) for known in heard for flow in known.routes.values()),
            "refused_packets": self.fleet.wire.refused.total() + sum(known.report.refused for known in heard),
        }

    def warnings(self) -> list[str]:
        read_keys(Path(self._settings.key_file))
        sites, budget = len(self.layout.sites), self._host.settings.supervisor.budget(self.name).at_once
        pairs = sites * (sites - 1)
        checks = {
            "overlay has no `controller` address, so no agent will be heard": not self.layout.controller,
            'overlay has steer = "any": its agents steer without approval, in any mode': self._settings.steer == "any",
            "overlay has fewer than two nodes with prefixes, so there is nothing to steer": sites < 2,
            f"overlay has {pairs} pairs of sites; raise supervisor.budgets.overlay.at_once": pairs > budget,
        }
        return [warning for warning, applies in checks.items() if applies]


def build(settings: Settings, host: Host) -> Part:
    return Overlay(settings, host)
