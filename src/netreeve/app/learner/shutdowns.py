"""Proposals to rest an interface, their rehearsal on the counters, and their measurement."""

import time
from collections.abc import Mapping

from netreeve.app.part import Host, InForce
from netreeve.decide.learner.watch import Watch
from netreeve.model.changes.interfaces import Shutdown
from netreeve.model.incident import Expected
from netreeve.model.proposal import Measurement, Proposal
from netreeve.model.units import share

ENGINE, MOST_CARRIED, MOST_LOST, SETTLES_IN = "learner", 0.5, 0.1, 3


class Shutdowns:
    def __init__(self, host: Host, watches: Mapping[str, Watch]) -> None:
        self._host, self._watches = host, watches
        self._wanted: list[Proposal] = []
        self._before: dict[str, tuple[int, float]] = {}  # by proposal: the router's samples and usual packets then

    def propose(self, change: Shutdown, seconds: float, reason: str) -> str:
        still_open = {entry.id for entry in self._host.entries()}
        self._wanted = [proposal for proposal in self._wanted if proposal.id in still_open]
        self._before = {name: before for name, before in self._before.items() if name in still_open}
        if same := next((proposal for proposal in self._wanted if proposal.change == change), None):
            return same.id
        place = f"{change.router} {change.interface}"
        proposal = Proposal(
            id=self._host.next_id("n"), engine=ENGINE, change=change, key=f"interface {place}", subject=place,
            reason=reason, duration=seconds,
        )  # fmt: skip
        self._wanted.append(proposal)
        self._host.propose(ENGINE, self._wanted)
        return proposal.id

    def drop(self, change: Shutdown, reason: str) -> None:
        """The reason is gone. What is in force runs its time, since a port that is down cannot flap."""
        running = {entry.id for entry in self._host.entries() if entry.running}
        self._wanted = [p for p in self._wanted if (p.change, p.reason) != (change, reason) or p.id in running]
        self._host.propose(ENGINE, self._wanted)

    def rehearse(self, proposal: Proposal) -> Expected | str:
        """The harm is the worst case: that nothing which enters by the interface finds another way."""
        change = proposal.change
        if not isinstance(change, Shutdown) or not (watch := self._watches.get(change.router)) or not watch.usual:
            return Expected()
        carried = dict(
            zip(watch.frame.places if watch.frame else (), watch.usual.ports / watch.usual.packets, strict=False)
        )
        if change.interface not in carried:
            return f"{change.router} reports no interface {change.interface}"
        if (harm := float(carried[change.interface])) > MOST_CARRIED:
            return f"it carries {share(harm)} of the router's packets"
        self._before[proposal.id] = watch.samples, watch.usual.packets
        return Expected(harm=harm, worst_hit=change.router)

    def measure(self, change: InForce) -> Measurement:
        entry = change.entry
        watch = self._watches.get(getattr(entry.proposal.change, "router", ""))
        if not watch or entry.id not in self._before:
            return Measurement("unknown", "present", "there are no counters from before it")
        samples, before = self._before[entry.id]
        settled = time.time() - (entry.applied_at or 0) > SETTLES_IN * watch.counters.interval
        if watch.samples < samples + SETTLES_IN or not settled or entry.verdict == "helped":
            return Measurement("unknown", "present", "too few samples have come since")
        if (lost := 1 - watch.received / before) > MOST_LOST:
            return Measurement("harmed", "present", f"the router lost {share(lost)} of its packets")
        return Measurement("helped", "present", "the router keeps its traffic without the interface")
