"""The flood engine as the controller sees it: the watches' news becomes proposals, and they answer for the effects."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from itertools import count
from typing import Concatenate, cast

from netreeve.app.part import Host, InForce, Part
from netreeve.app.sensing.health import FlowAlerts, FlowStatus, flow_status
from netreeve.app.sensing.interface import Arguments, Sensing, T
from netreeve.app.sensing.partitions import Partitions
from netreeve.app.sensing.watch import Update, Watch
from netreeve.app.settings import Settings
from netreeve.decide.ddos.escalation import ENGINE, Escalator, Ladder, Remedy
from netreeve.model.changes import Change
from netreeve.model.errors import InputError, UnreachableError
from netreeve.model.flows import SECOND
from netreeve.model.incident import Expected, Incident, Rule, Surge
from netreeve.model.prefixes import parse_prefix
from netreeve.model.proposal import Measurement, Proposal
from netreeve.supervise.effects import Effect, Sight
from netreeve.twin.samples import Samples

KEEP_FIGURES_EVERY = 15  # seconds, so that a crash does not take an open incident's peak with it
UNSEEN = Sight(True, 0.0, 0.0, {}, {}, 0.0)
Findings = Callable[[list[Incident], list[Surge], list[Rule]], None]


class Floods(Part):
    name = ENGINE

    def __init__(
        self, host: Host, sensing: Sensing, available: Callable[[Change], bool], on_findings: Findings
    ) -> None:
        self._host, self.sensing, self._available, self._on_findings = host, sensing, available, on_findings
        self._latest: dict[int, Update] = {}  # by partition, as are the next two
        self._ladders: dict[int, dict[tuple[str, str], Ladder]] = {}
        self._inbound_bps: dict[int, float] = {}
        self._wanted: dict[int, list[Proposal]] = {}
        self._effects: dict[str, Effect] = {}
        self._alerts: dict[str, str] = {}
        self.rates: deque[tuple[float, int, int]] = deque(maxlen=900)  # a time, and bits a second in and out

    async def start(self, inherits: bool) -> None:
        """`inherits` says that the collectors have been counting since before this controller acted."""
        await self.sensing.start(self._take)
        self._flow_alerts = FlowAlerts(self.sensing.now() / SECOND, inherits)

    def check_move(self, settings: Settings) -> None:
        before = self.sensing.partitions
        after = Partitions(settings.protect, before.count)
        for target in (front.target for update in self._latest.values() for front in update.fronts):
            if after.coverage.around(parse_prefix(target)) and after.of(target) != before.of(target):
                raise InputError(f"{target} is under attack, and would move to another partition; reload after it")

    async def reconfigure(self, settings: Settings) -> None:
        self.sensing.recorder.history.settings = settings.history
        await self.sensing.reconfigure(settings)

    async def ask_all(
        self,
        question: Callable[Concatenate[Watch, Arguments], T],
        /,
        *arguments: Arguments.args,
        **named: Arguments.kwargs,
    ) -> dict[int, T]:
        """The answers of the partitions that can be reached."""
        answers: dict[int, T] = {}

        async def ask(number: int) -> None:
            try:
                answers[number] = await self.sensing.ask(number, question, *arguments, **named)
            except UnreachableError:
                return

        await asyncio.gather(*map(ask, self.sensing.partitions.entries))
        return answers

    async def flow_status(self) -> FlowStatus:
        watches = await self.ask_all(Watch.status)
        self._inbound_bps = {number: watch.inbound_bps for number, watch in watches.items()}
        return flow_status(self.sensing.now() / SECOND, await self.sensing.intakes(), list(watches.values()))

    def open_incidents(self) -> list[Incident]:
        return [incident for update in self._latest.values() for incident in update.open]

    async def unsaved_history(self) -> Samples | None:
        await self.ask_all(Watch.send_history)
        return self.sensing.recorder.unsaved()

    def status(self) -> Mapping[str, object]:
        return self.sensing.status()

    async def run(self) -> None:
        for turn in count(1):
            await asyncio.sleep(1)
            settings = self._host.settings
            status = await self.flow_status()
            self.rates.append((round(status.at, 1), round(status.inbound_bps), round(status.outbound_bps)))
            alerts = self._flow_alerts.current(status, settings.flows.silence) if settings.protect else {}
            for key in self._alerts.keys() | alerts.keys():
                self._host.alert(f"flows:{key}", alerts.get(key))
            self._alerts = alerts
            if turn % KEEP_FIGURES_EVERY == 0 and (incidents := self.open_incidents()):
                self._host.keep(incidents)

    async def rehearse(self, proposal: Proposal) -> Expected | str:
        partition = self.sensing.partitions.of(proposal.subject)
        return await self.sensing.ask(partition, Watch.rehearse, cast(Remedy, proposal))

    async def measure(self, changes: Sequence[InForce]) -> Mapping[str, Measurement]:
        groups: dict[int, list[Remedy]] = {}
        for proposal in (change.entry.proposal for change in changes):
            groups.setdefault(self.sensing.partitions.of(proposal.subject), []).append(cast(Remedy, proposal))
        found = await asyncio.gather(*(self._sights(*group) for group in groups.items()))
        seen = {identifier: sight for sights in found for identifier, sight in sights.items()}
        now, known, measurements = time.monotonic(), self._effects, {}
        self._effects = {}
        for entry, counts in changes:
            sight = seen.get(entry.id, UNSEEN)
            effect = self._effects[entry.id] = known.get(entry.id) or Effect(
                entry.proposal.change, now, sight.replies, aimed=entry.proposal.incident is not None
            )
            counted = [dropped for dropped in counts.values() if dropped is not None]
            sight = sight._replace(dropped=sum(counted) if counted else None, all_count=len(counted) == len(counts) > 0)
            measurements[entry.id] = effect.measure(sight, now)
        return measurements

    async def _sights(self, partition: int, proposals: list[Remedy]) -> dict[str, Sight]:
        try:
            return dict(
                zip((p.id for p in proposals), await self.sensing.ask(partition, Watch.sights, proposals), strict=True)
            )
        except UnreachableError:
            return {}

    async def dismiss(self, incident: Incident) -> None:
        if any(incident.id == known.id for known in self.open_incidents()):
            await self.sensing.ask(self.sensing.partitions.of(incident.target), Watch.dismiss, incident.id)

    def _take(self, partition: int, update: Update) -> None:
        settings, before = self._host.settings, self._wanted.get(partition, [])
        self._latest[partition], self._inbound_bps[partition] = update, update.inbound_bps
        escalator = Escalator(settings.escalation, settings.uplink, self._available, self._host.next_id)
        known, ladders, wanted = self._ladders.get(partition, {}), {}, []
        incidents, load = {incident.id: incident for incident in update.open}, sum(self._inbound_bps.values())
        for front in update.fronts:
            ladder = ladders[front.incident, front.target] = known.get((front.incident, front.target)) or Ladder()
            wanted += escalator.proposals(front, incidents[front.incident], ladder, load, update.at)
        self._ladders[partition], self._wanted[partition] = ladders, wanted
        old = {proposal.id for proposal in before}
        new_rules = [rule for front in update.fronts for rule in front.rules if rule.id not in old]
        self._on_findings(update.changed, update.surges, new_rules)
        if [(p.id, p.by_fixed_limit) for p in wanted] != [(p.id, p.by_fixed_limit) for p in before]:
            self._host.propose(ENGINE, [proposal for proposals in self._wanted.values() for proposal in proposals])
