"""The running loop. It joins the engines, the supervisor, the journal and the actuators, and writes before it acts."""

import asyncio
import contextlib
import sqlite3
import time
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial

import msgspec

from netreeve.act.actuator import Actuator, Ledger
from netreeve.act.nftables import Nftables
from netreeve.act.notify import Tone
from netreeve.app import parts
from netreeve.app.announcer import Announcer, Event, with_states
from netreeve.app.enforcement import Worker, build_actuators, may_act, unenforceable
from netreeve.app.floods import Floods
from netreeve.app.part import InForce, Part
from netreeve.app.seat import Seat
from netreeve.app.settings import Settings
from netreeve.decide.ddos.casebook import Numbering
from netreeve.model.changes import Change
from netreeve.model.errors import InputError, UnreachableError
from netreeve.model.incident import Expected, Incident, Rule, Surge
from netreeve.model.proposal import MANUAL, Entry, Proposal
from netreeve.store.files import owning
from netreeve.store.journal import Journal
from netreeve.supervise.safety import Safety
from netreeve.supervise.supervisor import SET_ASIDE, Now, Rules, Step, Supervisor

MOST_UNWRITTEN, RESTART_PART_AFTER, PART_TIMEOUT = 20_000, 5.0, 10.0
PAUSED, ACTUATORS = "paused", "actuators"


def now() -> Now:
    return Now(time.monotonic(), time.time())


def last_actuators(journal: Journal) -> Settings:
    kept = msgspec.json.decode(journal.notes("journal").read().get(ACTUATORS, b"{}"), type=Settings)
    tables = {name: msgspec.convert(table, parts.module(name).Settings) for name, table in kept.parts.items()}
    return msgspec.structs.replace(kept, parts=tables)


class Daemon:
    """Construct it inside `running`, or on a running event loop with a journal of your own."""

    def __init__(self, settings: Settings, journal: Journal, seat: Seat | None = None) -> None:
        self.seat = seat or Seat()
        self.settings, self.state, self.journal = settings, settings.state_folder, journal
        self.started_at = time.time()
        self.announcer = Announcer(settings.notify.urls)
        self._numbering = Numbering(journal.issued())
        self._wake = asyncio.Event()
        self._unwritten: list[Step] = []
        self._findings: list[Incident | Surge] = []
        self._tasks: list[asyncio.Task[None]] = []
        self.floods = Floods(
            self, self.seat.sensing(self), lambda change: not self.refusal(change), self._take_findings
        )
        self.parts: dict[str, Part] = {self.floods.name: self.floods}
        for name, table in settings.parts.items():
            self.parts[name] = parts.module(name).build(table, self)
        self.sources = build_actuators(settings, self.ledger)
        self.workers = {a.name: self.new_worker(a) for a in [*self.sources, *self.part_actuators()]}
        self.supervisor = Supervisor(self.rules())

    def part_actuators(self) -> list[Actuator]:
        return [actuator for part in self.parts.values() for actuator in part.actuators]

    def new_worker(self, actuator: Actuator) -> Worker:
        return Worker(actuator, self._wake.set, self.alert, self.seat.permit)

    def rules(self) -> Rules:
        settings, actuators = self.settings, [worker.actuator for worker in self.workers.values()]
        cannot = partial(unenforceable, actuators, settings.supervisor.allow_lasting)
        return Rules(
            settings.supervisor,
            settings.modes,
            Safety(settings.protect, settings.management, settings.bgp_speakers),
            cannot,
        )

    def refusal(self, change: Change) -> str | None:
        return self.supervisor.refusal(change)

    # What the parts call: see `part.Host`.

    def propose(self, engine: str, proposals: Sequence[Proposal]) -> None:
        self.supervisor.want(engine, proposals, now())
        self._wake.set()

    def next_id(self, letter: str) -> str:
        return self._numbering(letter)

    def entries(self) -> list[Entry]:
        return [tracked.entry for tracked in self.supervisor.open.values()]

    def ledger(self, owner: str) -> Ledger:
        return self.journal.notes(owner)

    def alert(self, key: str, message: str | None) -> None:
        self.announcer.alert(key, message)

    def notify(self, title: str, body: str, tone: Tone) -> None:
        self.announcer.notifier.send(title, body, tone)

    def emit(self, event: str, body: object) -> None:
        self.announcer.emit(event, body)

    def keep(self, incidents: Sequence[Incident]) -> None:
        self._findings += incidents
        self._wake.set()

    def report(self, incident: Incident) -> None:
        self._findings.append(incident)
        self.announcer.incident(
            with_states(incident, [e for e in self.entries() if e.proposal.incident == incident.id])
        )
        self._wake.set()

    def part_for(self, proposal: Proposal) -> Part | None:
        return self.floods if proposal.engine == MANUAL else self.parts.get(proposal.engine)

    def _take_findings(self, incidents: list[Incident], surges: list[Surge], rules: list[Rule]) -> None:
        self.announcer.issued_at |= {rule.id: rule.since for rule in rules}
        for incident in incidents:
            self.report(incident)
        for surge in surges:
            self._findings.append(surge)
            self.emit("surge", surge)
            self._wake.set()

    async def reconcile(self) -> None:
        """Take over what the last run left in the journal, and make the outside match it."""
        if not self.seat.is_shared:  # a journal that other machines write must not name programs to run here
            await self._clear_former_actuators()
        self.note_actuators()
        self.supervisor.paused = PAUSED in self.ledger("journal").read()
        for entry in self.journal.open_entries():
            self.supervisor.restore(entry, now())
        self.supervisor.recheck(now())
        for entry in self.journal.ended_since(time.time() - SET_ASIDE):
            self.supervisor.remember(entry, now())
        if not self.seat.is_shared:
            self.cut_short(self.journal.incidents(10_000, only_open=True), "netreeve restarted before its end")
        self.commit()

    def cut_short(self, incidents: Sequence[Incident], why: str) -> None:
        self.keep([msgspec.structs.replace(i, ended_at=time.time(), evidence=[*i.evidence, why]) for i in incidents])

    def note_actuators(self) -> None:
        """Keep what it takes to withdraw their changes. BGP's go with the daemon, so its passwords are not kept."""
        settings = self.settings
        tables = {name: table for name, table in settings.parts.items() if self.parts[name].actuators}
        kept = Settings(nftables=settings.nftables, hook=settings.hook, parts=tables)
        with contextlib.suppress(sqlite3.Error):
            self.ledger("journal").write(ACTUATORS, b"{}" if self.seat.is_shared else msgspec.json.encode(kept))

    async def _clear_former_actuators(self) -> None:
        """Undo the changes of actuators that the last run had and this one has not."""
        former = build_actuators(last_actuators(self.journal), self.ledger)
        names = {actuator.name for actuator in self.sources if not isinstance(actuator, Nftables)}
        for actuator in (
            a for a, source in former.items() if source not in self.sources.values() and a.name not in names
        ):
            if problem := await self.new_worker(actuator).retire():
                self.alert(
                    f"left:{actuator.name}", f"{actuator.name} is gone from the settings, but left changes: {problem}"
                )

    async def start(self) -> None:
        await self.reconcile()
        await self.floods.start(self.seat.is_shared)
        self._tasks = [asyncio.create_task(self._keep_running(name, work)) for name, work in self._work()]

    def _work(self) -> list[tuple[str, Callable[[], Awaitable[None]]]]:
        return [
            ("supervisor", self._supervise),
            ("measuring", self._measure),
            ("sensing", self.floods.sensing.run),
            *((n, p.run) for n, p in self.parts.items()),
        ]

    async def stop(self) -> list[str]:
        """Withdraw everything, unless another controller is to take over. Returns what could not be."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        problems = []
        if self._tasks and not self.seat.is_shared:
            self.cut_short(self.floods.open_incidents(), "netreeve stopped before its end")
            self.supervisor.stop(now())
            self.commit()
            problems = await self.retire_workers()
        else:  # also after a failed start, the changes are left to their leases
            await asyncio.gather(*(worker.abandon() for worker in self.workers.values()))
        await self.floods.sensing.stop()
        return problems

    async def retire_workers(self) -> list[str]:
        problems = await asyncio.gather(*(worker.retire() for worker in self.workers.values()))
        return [f"{name}: {problem}" for name, problem in zip(self.workers, problems, strict=True) if problem]

    def commit(self) -> None:
        """Journal what the supervisor decided, and only then let the actuators see it. Withdrawals never wait."""
        steps, alerts = self.supervisor.take()
        self._unwritten += steps
        try:
            if self._unwritten or self._findings:
                self.journal.record(self._unwritten, self._findings, dict(self._numbering.issued))
                self._unwritten, self._findings = [], []
                self.alert("journal", None)
        except sqlite3.Error as error:
            self.alert("journal", f"cannot write the journal ({error}): no new change is made until it can")
            self._trim_backlog()
        leases = self.supervisor.leases()
        if unrecorded := {step.entry.id for step in self._unwritten if step.entry.note == "being applied"}:
            leases = [lease for lease in leases if lease.proposal.id not in unrecorded]
        for worker in self.workers.values():
            worker.follow(leases, may_act(worker.actuator, self.settings.supervisor.allow_lasting))
        for step in steps:
            self.announcer.entry(step.entry)
        for alert in alerts:
            self.alert(alert.key, alert.message)

    def _trim_backlog(self) -> None:
        del self._findings[:-MOST_UNWRITTEN]
        if len(self._unwritten) > MOST_UNWRITTEN:
            self._unwritten = list({step.entry.id: step for step in self._unwritten}.values())[-MOST_UNWRITTEN:]

    def settle(self) -> None:
        self.supervisor.enforced({name: worker.outcome.in_force.keys() for name, worker in self.workers.items()}, now())
        self.supervisor.step(now())
        self.commit()

    def wake(self) -> None:
        self._wake.set()

    async def _supervise(self) -> None:
        while True:
            self._wake.clear()
            waiting = self.supervisor.to_rehearse()
            outcomes = await asyncio.gather(*(self.rehearse(proposal) for proposal in waiting))
            for proposal, outcome in zip(waiting, outcomes, strict=True):
                if outcome is not None:
                    self.supervisor.rehearsed(proposal.id, outcome, now())
            self.settle()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(0.5 if self.supervisor.open or self._unwritten or self._findings else None):
                    await self._wake.wait()

    async def rehearse(self, proposal: Proposal) -> Expected | str | None:
        """None if its detector cannot be reached just now."""
        part = self.part_for(proposal)
        try:
            return await asyncio.wait_for(part.rehearse(proposal), PART_TIMEOUT) if part else "its engine is off"
        except UnreachableError:
            return None
        except Exception as error:  # what cannot be rehearsed is not done
            return f"the rehearsal failed ({error!r})"

    async def _measure(self) -> None:
        while True:
            await asyncio.sleep(1)
            changes: dict[Part, list[InForce]] = {}
            for entry in self.entries():
                if entry.running and (part := self.part_for(entry.proposal)):
                    outcomes = {name: worker.outcome.in_force for name, worker in self.workers.items()}
                    counts = {name: held[entry.id] for name, held in outcomes.items() if entry.id in held}
                    changes.setdefault(part, []).extend([InForce(entry, counts)] * bool(counts or entry.verdict))
            for part, listed in changes.items():
                for entry_id, measurement in (await part.measure(listed) if listed else {}).items():
                    self.supervisor.measured(entry_id, measurement, now())

    async def _keep_running(self, name: str, work: Callable[[], Awaitable[None]]) -> None:
        while True:
            try:
                return await work()
            except Exception as error:
                if not isinstance(error, InputError):
                    traceback.print_exception(error)
                self.alert(
                    f"fault:{name}",
                    f"{name} failed and is restarted: {error if isinstance(error, InputError) else repr(error)}",
                )
                await asyncio.sleep(RESTART_PART_AFTER)


@contextlib.asynccontextmanager
async def started(daemon: Daemon, subscriber: Callable[[Event], None] | None) -> AsyncIterator[Daemon]:
    daemon.announcer.subscribers += [subscriber] if subscriber else []
    try:
        await daemon.start()
        yield daemon
    finally:
        for problem in await daemon.stop():
            daemon.alert(f"left:{problem}", f"changes may be left in place by {problem}; run `netreeve withdraw --all`")


@contextlib.asynccontextmanager
async def running(settings: Settings, subscriber: Callable[[Event], None] | None = None) -> AsyncIterator[Daemon]:
    with owning(settings.state_folder), contextlib.closing(Journal(settings.state_folder)) as journal:
        async with started(Daemon(settings, journal), subscriber) as daemon:
            yield daemon
