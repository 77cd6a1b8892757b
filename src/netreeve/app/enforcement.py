"""Builds the actuators, and keeps each following the plan on a task of its own, so that none holds up another."""

import asyncio
import contextlib
import sqlite3
import time
from collections.abc import Callable, Sequence
from itertools import compress

from msgspec import Struct

from netreeve.act.actuator import Actuator, ActuatorError, Ledger, Outcome
from netreeve.act.bgp.actuator import Bgp
from netreeve.act.hook import Hook
from netreeve.act.nftables import Nftables
from netreeve.app.settings import Settings
from netreeve.model.changes import Change
from netreeve.model.exemptions import exempt_pairs
from netreeve.model.proposal import Lease

Mitigator = Nftables | Bgp | Hook
GRACE = 10.0  # seconds that a problem lasts before it is an alert, unless changes wait on it


class ActuatorStatus(Struct):
    name: str
    ending: str
    in_force: int
    problem: str | None


def build_actuators(settings: Settings, ledger: Callable[[str], Ledger]) -> dict[Mitigator, object]:
    """Each with the settings that it was built from, so that a reload replaces only those that changed."""
    exempt, built = exempt_pairs(settings.protect, settings.management), dict[Mitigator, object]()
    if settings.nftables.enabled:
        built[Nftables(settings.nftables, exempt)] = settings.nftables
    if settings.bgp and settings.bgp.peer:
        folder, lease = settings.state_folder / "bgp", settings.supervisor.lease
        built[Bgp(settings.bgp, exempt, folder, lease, graceful=bool(settings.cluster))] = settings.bgp
    for hook in settings.hook:
        built[Hook(hook, ledger(f"hook:{hook.name}"), exempt)] = hook
    return built


def unenforceable(actuators: Sequence[Actuator], allow_lasting: Sequence[str], change: Change) -> str | None:
    able = [actuator for actuator in actuators if actuator.handles(change)]
    if any(may_act(actuator, allow_lasting) for actuator in able):
        return None
    if able:
        return (
            f'{able[0].name} could not end it if netreeve died; to accept that, add "{able[0].name}" to allow_lasting'
        )
    if actuators:
        return f"no actuator can make this {change.kind} and spare exempt traffic"
    return "no actuator is set up, such as [nftables] with enabled = true"


def may_act(actuator: Actuator, allow_lasting: Sequence[str]) -> bool:
    return actuator.ending != "never" or actuator.name in allow_lasting


class Worker:
    def __init__(
        self, actuator: Actuator, on_change: Callable[[], None], alert: Callable[[str, str | None], None],
        permit: Callable[[], contextlib.AbstractAsyncContextManager[None]] = contextlib.nullcontext,
    ) -> None:  # fmt: skip
        self.actuator, self._on_change, self._alert, self._permit = actuator, on_change, alert, permit
        self.outcome = Outcome({})
        self._offered: Sequence[Lease] | None = None
        self._handled: dict[str, bool] = {}  # by id, since it can take as long to tell as to make the change
        self._leases: list[Lease] = []
        self._wake, self._idle = asyncio.Event(), asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._failing_since: float | None = None

    def follow(self, leases: Sequence[Lease], allowed: bool = True) -> None:
        if (offered := leases if allowed else []) == self._offered:
            return
        known, handles = self._handled, self.actuator.handles
        self._handled = {p.id: known[p.id] if p.id in known else handles(p.change) for p, _ in offered}
        mine = list(compress(offered, self._handled.values()))
        if mine != self._leases or self._offered is None:
            self._leases = mine
            self._poke()
        self._offered = offered

    def reconsider(self) -> None:
        """After a reload, the actuator may handle other changes, or have to make them in another way."""
        self._offered, self._handled = None, {}

    def _poke(self) -> None:
        self._idle.clear()
        self._wake.set()
        self._task = self._task or asyncio.create_task(self._run())

    async def settled(self, timeout: float) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._idle.wait(), timeout)

    async def retire(self, timeout: float = 30) -> str | None:
        """Withdraw everything and close. Returns the problem, if something may be left."""
        self._leases = []
        self._poke()
        await self.settled(timeout)
        problem = self.outcome.problem if self._idle.is_set() else "it did not finish withdrawing"
        await self.abandon()
        return problem if self.actuator.ending != "watchdog" else None

    async def abandon(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])
        await self.actuator.close()
        self._alert(f"actuator:{self.actuator.name}", None)

    def status(self) -> ActuatorStatus:
        return ActuatorStatus(
            self.actuator.name, self.actuator.ending, len(self.outcome.in_force), self.outcome.problem
        )

    async def _run(self) -> None:
        while True:
            before = self.outcome
            try:
                async with self._permit():
                    self._wake.clear()
                    now = time.monotonic()
                    self.outcome = await self.actuator.apply([x for x in self._leases if x.until > now])
            except (ActuatorError, OSError, sqlite3.Error) as error:
                self.outcome = Outcome({}, str(error))
            except Exception as error:  # a fault in one actuator must not end its renewals
                self.outcome = Outcome({}, f"a fault: {error!r}")
            self._report()
            if self.outcome.in_force.keys() != before.in_force.keys():
                self._on_change()
            if not self._wake.is_set():
                self._idle.set()
            with contextlib.suppress(TimeoutError):
                busy = self._leases or self.outcome.problem or self.actuator.ending == "watchdog"
                async with asyncio.timeout(1 if busy else None):
                    await self._wake.wait()

    def _report(self) -> None:
        problem, now = self.outcome.problem, time.monotonic()
        self._failing_since = (self._failing_since or now) if problem else None
        if not self._failing_since or self._leases or now - self._failing_since > GRACE:
            self._alert(f"actuator:{self.actuator.name}", problem and f"{self.actuator.name}: {problem}")
