"""What an operator can ask and order. The HTTP API, and through it the commands and the console, call only these."""

import asyncio
import contextlib
import sqlite3
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import replace

from netreeve.act.actuator import ActuatorError
from netreeve.app.announcer import with_states
from netreeve.app.daemon import PAUSED, Daemon, last_actuators, now
from netreeve.app.enforcement import ActuatorStatus, build_actuators
from netreeve.app.part import Part
from netreeve.app.sensing.health import FlowStatus
from netreeve.app.settings import Settings
from netreeve.model.changes.mitigation import Blackhole, Divert, Filter
from netreeve.model.errors import InputError, UnreachableError
from netreeve.model.incident import Expected, Incident
from netreeve.model.prefixes import parse_prefix
from netreeve.model.proposal import MANUAL, Entry, Mode, Proposal
from netreeve.store.files import owning
from netreeve.store.journal import CLUSTER, FILE, Journal, Story

CONFIRM_WITHIN = 5.0
NEED_RESTART: dict[str, Callable[[Settings], object]] = {
    "state": lambda settings: settings.state,
    "flows.listen": lambda settings: settings.flows.listen,
    "flows.mirror": lambda settings: settings.flows.mirror,
    "flows.cores": lambda settings: settings.flows.cores,
    "[cluster]": lambda settings: settings.cluster,
    "api.listen and its certificate": lambda settings: replace(settings.api, user=()),
    "the tables of the other engines": lambda settings: settings.parts,
}


class Order(Struct, forbid_unknown_fields=True):
    change: Filter | Blackhole | Divert
    seconds: Annotated[float, Meta(ge=1, le=7 * 86400)] = 3600
    reason: Annotated[str, Meta(max_length=500)] = ""


class OpenChange(Struct):
    id: str
    text: str
    entry: Entry

    @classmethod
    def of(cls, entry: Entry) -> "OpenChange":
        return cls(entry.id, str(entry.proposal.change), entry)


class Status(Struct):
    started_at: float
    modes: dict[str, Mode]
    paused: bool
    alerts: dict[str, str]
    flows: FlowStatus
    incidents: list[Incident]
    changes: list[OpenChange]
    actuators: list[ActuatorStatus]
    engines: dict[str, Mapping[str, Any]]


class Operations:
    def __init__(self, daemon: Daemon, read_settings: Callable[[], Settings] | None = None) -> None:
        self.daemon, self._read_settings = daemon, read_settings
        self._reloading = asyncio.Lock()

    async def status(self) -> Status:
        daemon = self.daemon
        return Status(
            daemon.started_at, {name: daemon.settings.modes.get(name, "observe") for name in daemon.parts},
            daemon.supervisor.paused, dict(daemon.announcer.alerts), await daemon.floods.flow_status(),
            await self.incidents(1000, only_open=True),
            [OpenChange.of(entry) for entry in daemon.entries()],
            [worker.status() for worker in daemon.workers.values()],
            {name: status for name, part in daemon.parts.items() if (status := part.status())},
        )  # fmt: skip

    def part(self, name: str, title: str) -> Part:
        if name not in self.daemon.parts:
            raise InputError(f"{title} is off: add a [{name}] table to the settings")
        return self.daemon.parts[name]

    async def incidents(
        self, most: int, skip: int = 0, only_open: bool = False, identifier: str | None = None
    ) -> list[Incident]:
        """Newest first. Open ones have their present figures."""
        journal, live = self.daemon.journal, {i.id: i for i in self.daemon.floods.open_incidents()}
        stored = journal.incidents(most, skip, only_open, identifier)
        if not skip and not identifier:  # with a full disk, an open incident may not be in the journal
            known = {incident.id for incident in stored}
            stored = [
                i for i in live.values() if i.id not in known and not journal.incidents(1, identifier=i.id)
            ] + stored
        return [with_states(live.get(incident.id, incident), journal.entries_of(incident.id)) for incident in stored]

    async def incident(self, identifier: str) -> Incident:
        if found := await self.incidents(1, identifier=identifier):
            return found[0]
        raise InputError(f"there is no incident {identifier!r}")

    def story(self, entry_id: str) -> Story:
        if found := self.daemon.journal.stories(1, entry_id):
            return found[0]
        raise InputError(f"there is no change {entry_id!r}")

    async def _carried_out(self) -> None:
        """Give the actuators a moment, so that the answer says what is really in force."""
        self.daemon.settle()
        self.daemon.wake()
        try:
            async with asyncio.timeout(CONFIRM_WITHIN), self.daemon.seat.permit():
                pass
        except (TimeoutError, ActuatorError):
            raise UnreachableError(
                "this controller has lost touch with the cluster, so the order may come late or never; check `status`"
            ) from None
        await asyncio.gather(*(worker.settled(CONFIRM_WITHIN) for worker in self.daemon.workers.values()))
        self.daemon.settle()

    async def approve(self, entry_id: str, who: str) -> Entry:
        self.daemon.seat.check_in_charge()
        supervisor = self.daemon.supervisor
        entry = supervisor.pending(entry_id).entry
        try:
            if (outcome := await self.daemon.rehearse(entry.proposal)) is None:
                raise InputError(f"{entry_id} cannot be rehearsed while no detector watches it; try again shortly")
            supervisor.approve(entry_id, who, outcome, now())
        finally:
            await self._carried_out()
        return entry

    async def withdraw(self, entry_id: str, who: str) -> list[str]:
        self.daemon.seat.check_in_charge()
        self.daemon.supervisor.withdraw(entry_id, who, now())
        await self._carried_out()
        return [entry_id]

    async def withdraw_all(self, who: str) -> list[str]:
        self.daemon.seat.check_in_charge()
        withdrawn = _withdraw_all(self.daemon, who)
        await self._carried_out()
        return withdrawn

    async def resume(self) -> None:
        self.daemon.seat.check_in_charge()
        self.daemon.ledger("journal").erase(PAUSED)
        self.daemon.supervisor.paused = False
        await self._carried_out()

    async def block(self, order: Order, who: str) -> Entry:
        daemon, change = self.daemon, order.change
        daemon.seat.check_in_charge()
        if refusal := daemon.refusal(change):
            raise InputError(f"refused: {refusal}")
        ends = (change.match.dst, change.match.src) if isinstance(change, Filter) else (change.prefix,)
        coverage = daemon.floods.sensing.partitions.coverage
        subject = next(end for end in ends if end and coverage.around(parse_prefix(end)))
        proposal = Proposal(
            id=daemon.next_id("m"), engine=MANUAL, change=change, key=f"{MANUAL} {change!r}", subject=subject,
            reason=order.reason or f"ordered by {who}", duration=order.seconds, priority=time.time(),
        )  # fmt: skip
        outcome = await daemon.rehearse(proposal)
        daemon.supervisor.order(
            replace(proposal, expected=outcome if isinstance(outcome, Expected) else Expected()), who, now()
        )
        entry = daemon.supervisor.open[proposal.id].entry
        await self._carried_out()
        return entry

    async def dismiss(self, identifier: str, who: str) -> list[str]:
        """It was no attack: its changes go, and every engine may learn from it."""
        incident, daemon = await self.incident(identifier), self.daemon
        daemon.seat.check_in_charge()
        withdrawn = [entry.id for entry in daemon.entries() if entry.proposal.incident == identifier]
        for entry_id in withdrawn:
            daemon.supervisor.withdraw(entry_id, who, now())
        for part in daemon.parts.values():
            await part.dismiss(incident)
        await self._carried_out()
        return withdrawn

    async def reload(self) -> list[str]:
        """Apply the settings file anew; if it is bad, nothing changes. Returns what must wait for a restart."""
        daemon = self.daemon
        async with self._reloading:
            try:
                if self._read_settings is None:
                    raise InputError("netreeve was started without a settings file")
                new = self._read_settings()
                waiting = [name for name, value in NEED_RESTART.items() if value(new) != value(daemon.settings)]
                old = daemon.settings
                flows, api = replace(old.flows, silence=new.flows.silence), replace(old.api, user=new.api.user)
                await self._adopt(
                    replace(new, state=old.state, parts=old.parts, flows=flows, api=api, cluster=old.cluster)
                )
            except InputError as error:
                daemon.alert("reload", f"the settings were not reloaded: {error}")
                raise
            daemon.alert("reload", f"changes to {', '.join(waiting)} wait for a restart" if waiting else None)
            daemon.emit("reloaded", {"needs_restart": waiting})
            return waiting

    async def _adopt(self, new: Settings) -> None:
        daemon = self.daemon
        daemon.floods.check_move(new)
        built = build_actuators(new, daemon.ledger)
        running = {(actuator.name, source): actuator for actuator, source in daemon.sources.items()}
        stale = running.keys() - {(actuator.name, source) for actuator, source in built.items()}
        await asyncio.gather(*(daemon.workers.pop(name).retire() for name, _ in stale))
        daemon.sources = {}
        for actuator, source in build_actuators(new, daemon.ledger).items():  # anew, since retiring changed the ledgers
            kept = running.get((actuator.name, source), actuator)
            kept.exempt, daemon.sources[kept] = actuator.exempt, source
            daemon.workers.setdefault(kept.name, daemon.new_worker(kept))
        daemon.settings, daemon.announcer.notifier.urls = new, new.notify.urls
        daemon.supervisor.rules = daemon.rules()
        daemon.supervisor.recheck(now())
        daemon.note_actuators()
        for worker in daemon.workers.values():
            worker.reconsider()
        daemon.settle()
        await daemon.floods.reconfigure(new)
        await self._carried_out()


def _withdraw_all(daemon: Daemon, who: str) -> list[str]:
    with contextlib.suppress(sqlite3.Error):  # a full disk must not stand in the way
        daemon.ledger("journal").write(PAUSED, who.encode())
    return daemon.supervisor.withdraw_all(who, now())


async def withdraw_all_while_down(state: Path, who: str) -> list[str]:
    """It uses the actuators of the last run, whatever the settings file says by now."""
    if not (state / FILE).exists():
        raise InputError(f"there is no journal in {state}; see --state")
    with owning(state), contextlib.closing(Journal(state)) as journal:
        if CLUSTER in journal.notes("journal").read():
            raise InputError(
                "this is a cluster's journal, and another controller may be acting: give the order to that one. "
                "While none runs, routes and nftables rules end with their leases"
            )
        daemon = Daemon(replace(last_actuators(journal), state=str(state)), journal)
        left = [entry.id for entry in journal.open_entries() if entry.running]
        for entry in journal.open_entries():
            daemon.supervisor.restore(entry, now())
        _withdraw_all(daemon, who)
        daemon.commit()
        if problems := await daemon.retire_workers():
            raise InputError("; ".join(problems))
        return left
