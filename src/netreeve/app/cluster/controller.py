"""The controller: it keeps a copy of the journal and the history, and acts only while it holds the lease."""

import asyncio
import contextlib
import sqlite3
import time
from collections.abc import AsyncIterator, Callable

import numpy as np
from nats.aio.msg import Msg

from netreeve.act.actuator import ActuatorError
from netreeve.app.announcer import Event
from netreeve.app.check import check
from netreeve.app.cluster.member import Beat, Member, first_of
from netreeve.app.cluster.remote import Remote
from netreeve.app.cluster.replica import Replica
from netreeve.app.daemon import Daemon, started
from netreeve.app.operations import Operations
from netreeve.app.part import Host
from netreeve.app.seat import Seat
from netreeve.app.sensing.recorder import Recorder
from netreeve.app.settings import Settings
from netreeve.links.nats.lease import LOOK_EVERY, Lease
from netreeve.model.errors import InputError, UnreachableError
from netreeve.model.flows import SECOND
from netreeve.store.files import saving
from netreeve.store.history import History
from netreeve.twin.samples import SAMPLE

LEADERLESS_AFTER, PAUSE_AFTER_FAULT = 20.0, 5.0
Serving = Callable[[Operations], contextlib.AbstractAsyncContextManager[str]]


class Controller(Member, Seat):
    role = "controller"
    is_shared = True

    def __init__(
        self, settings: Settings, subscriber: Callable[[Event], None], serving: Serving, read: Callable[[], Settings]
    ) -> None:
        super().__init__(settings, subscriber)
        self._subscriber, self._serving, self._read_settings = subscriber, serving, read
        self._lease, self._recorder = (
            Lease(self.bus, "controller"),
            Recorder(History(settings.state_folder, settings.history)),
        )
        self._replica = Replica(self.bus, settings.state_folder, self.announcer.alert)
        self._operations: Operations | None = None
        self._api: str | None = None

    async def open(self) -> list[str]:
        await check(self.settings)  # a standby must not learn at the takeover that it cannot run
        return []

    def sensing(self, host: Host) -> Remote:
        return Remote(self, host, self._recorder)

    @contextlib.asynccontextmanager
    async def permit(self) -> AsyncIterator[None]:
        """Only under the lease, and once the other controllers can read of the change in the journal."""
        while not (self._lease.is_valid and self._replica.flushed.is_set()):
            await (asyncio.sleep(0.05) if self._replica.flushed.is_set() else self._replica.flushed.wait())
        try:
            async with self._lease.guard():
                yield
        except TimeoutError:
            raise ActuatorError("it was stopped, since this controller's lease lapsed") from None

    async def work(self) -> None:
        async with self.bus.subscribed("history", self._record):
            await first_of(self._keep_history(), self._take_turns())

    async def _take_turns(self) -> None:
        while True:
            try:
                await self._take_a_turn()
            except (InputError, OSError, sqlite3.Error) as error:  # such as a full disk; another may do better
                self.announcer.alert("cluster:turn", f"this controller cannot act: {error}")
                await asyncio.sleep(PAUSE_AFTER_FAULT)

    async def _take_a_turn(self) -> None:
        try:
            await first_of(self._replica.follow(), self._wait_for_lease())
            await first_of(self._lease.keep(), self._act())
        finally:
            self._replica.demote()
            await self._lease.release()

    async def _wait_for_lease(self) -> None:
        led_at = time.monotonic()
        while await self._lease.free_for() < 0 or not await self._lease.take():
            led_at = time.monotonic() if self.acting_controller() else led_at
            leaderless = time.monotonic() - led_at > LEADERLESS_AFTER
            self.announcer.alert(
                "cluster:leader", "no controller is acting: floods go unanswered" if leaderless else None
            )
            await asyncio.sleep(LOOK_EVERY)
        self.announcer.alert("cluster:leader", None)

    async def _act(self) -> None:
        await self._replica.promote()
        await first_of(self._replica.lead(), self._run_daemon())

    async def _run_daemon(self) -> None:
        async with started(Daemon(self.settings, self._replica.journal, self), self._pass_on) as daemon:
            daemon.commit()
            live = {incident.id for incident in daemon.floods.open_incidents()}
            stale = [i for i in daemon.journal.incidents(10_000, only_open=True) if i.id not in live]
            daemon.cut_short(stale, "no detector was following it when this controller took over")
            self._operations = Operations(daemon, self._read_settings)
            try:
                async with self._serving(self._operations) as self._api:
                    self.announcer.alert("cluster:turn", None)
                    self.announcer.emit("role", {"active": True, "api": self._api})
                    await asyncio.Event().wait()
            finally:
                self._operations = self._api = None
                self.announcer.emit("role", {"active": False, "api": None})

    async def _record(self, message: Msg) -> None:
        self._recorder.add(np.frombuffer(message.data, SAMPLE))

    async def _keep_history(self) -> None:
        while True:
            await asyncio.sleep(5)
            if self._recorder.is_due:
                await self._save_history()

    async def _save_history(self) -> None:
        with saving(self.settings.state_folder, self.announcer.alert):
            await self._recorder.save(self.now() / SECOND)

    def leave_address(self) -> None:
        if self._operations:
            self._address_left = ""  # the API's own is there
        else:
            super().leave_address()

    def _pass_on(self, event: Event) -> None:
        if event["event"] != "stopping":  # it is only the API that stops
            self._subscriber(event)

    def check_in_charge(self) -> None:
        if not self._lease.is_valid:
            raise UnreachableError("this controller has lost touch with the cluster, and takes no orders; try again")

    async def describe(self, beat: Beat) -> None:
        if self._operations and self._lease.is_valid:
            beat.api, beat.tapped = self._api, bool(self._operations.daemon.floods.sensing.taps)

    async def reload(self, settings: Settings) -> None:
        if self._operations:
            await self._operations.reload()
        else:
            await check(settings)
            await super().reload(settings)
            self._recorder.history.settings, self.announcer.notifier.urls = settings.history, settings.notify.urls

    async def close(self) -> None:
        await self._save_history()
        self._replica.journal.close()
