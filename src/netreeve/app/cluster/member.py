"""What every role has: a connection, a heartbeat, and a list of the others."""

import asyncio
import contextlib
import secrets
import socket
import string
import time
from collections import deque
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from nats.aio.msg import Msg

from netreeve.app.announcer import Announcer, Event
from netreeve.app.places import ENDPOINT_FILE, Role
from netreeve.app.sensing.health import IntakeStatus
from netreeve.app.sensing.partitions import Partitions
from netreeve.app.settings import Settings
from netreeve.links.nats.bus import Bus
from netreeve.model.clock import SteadyClock
from netreeve.model.errors import InputError
from netreeve.store.files import replacing

BEAT_EVERY, SILENT_AFTER, FORGET_AFTER, MOST_MEMBERS = 1.0, 3.0, 3600.0, 1024


def random_tag() -> str:
    return "".join(secrets.choice(string.ascii_lowercase) for _ in range(6))


class Beat(Struct):
    id: str
    role: Role
    place: str  # its host and state folder, which stay the same across restarts
    clock: Annotated[int, Meta(ge=0, lt=1 << 62)]
    checksum: int  # of the prefixes and their partitions
    alerts: dict[str, str]
    intakes: list[IntakeStatus] = []
    partitions: list[int] = []
    api: str | None = None  # of the controller that acts
    tapped: bool = False  # that controller wants a sample of all flows
    leaving: bool = False


@dataclass
class Other:
    beat: Beat
    heard: float = 0.0
    offsets: deque[int] = field(default_factory=lambda: deque(maxlen=10))

    @property
    def is_alive(self) -> bool:
        return time.monotonic() - self.heard < SILENT_AFTER


class Member:
    role: Role

    def __init__(self, settings: Settings, subscriber: Callable[[Event], None]) -> None:
        assert settings.cluster
        self.settings, self.id = settings, f"{socket.gethostname()}-{random_tag()}"
        self.partitions = Partitions(settings.protect, settings.cluster.partitions)
        self.announcer = Announcer(settings.notify.urls if self.role == "controller" else ())
        self.announcer.subscribers.append(subscriber)
        self.bus = Bus(settings.cluster, self.id, self.announcer.alert)
        self.others: dict[str, Other] = {}  # and this one
        self._address_left = ""
        self.now = SteadyClock()

    def alive(self, role: Role) -> list[Beat]:
        return [other.beat for other in self.others.values() if other.beat.role == role and other.is_alive]

    def offset(self, member: str) -> int:
        """What to add to its clock to get ours, by the quickest of its last heartbeats."""
        return min(self.others[member].offsets) if member in self.others else 0

    def acting_controller(self) -> Beat | None:
        return next((beat for beat in self.alive("controller") if beat.api and beat.id != self.id), None)

    def leave_address(self) -> None:
        """For a command that is given this state folder, and finds no API."""
        if active := self.acting_controller():
            where = f"the active one is at {active.place}, with its API at {active.api}"
        else:
            where = "none is active just now" if self.bus.is_connected else "it cannot reach NATS, and knows of none"
        if (text := f"a {'standby ' * (self.role == 'controller')}{self.role}; {where}") != self._address_left:
            with contextlib.suppress(OSError), replacing(self.settings.state_folder / ENDPOINT_FILE) as out:
                out.write(msgspec.json.encode({"url": None, "role": text}))
            self._address_left = text

    async def open(self) -> list[str]:
        """Get ready, and return where flows are listened for."""
        return []

    async def work(self) -> None:
        raise NotImplementedError

    async def close(self) -> None:
        return None

    async def describe(self, beat: Beat) -> None:
        """Fill in the role's own fields."""

    async def reload(self, settings: Settings) -> None:
        if (settings.cluster, settings.state) != (self.settings.cluster, self.settings.state):
            raise InputError("a change to `state` or [cluster] needs a restart")
        self.settings, self.partitions = settings, Partitions(settings.protect, self.partitions.count)

    async def run(self) -> None:
        """Until it is cancelled. The connection outlasts the work, which has leases to give back."""
        connection = asyncio.create_task(self.bus.run())
        try:
            async with self.bus.subscribed("members", self._hear):
                await first_of(self._keep_beating(), self.work(), _outcome(connection))
        finally:
            await self.beat(leaving=True)
            await asyncio.sleep(0.05)
            connection.cancel()
            await asyncio.wait([connection])

    async def _keep_beating(self) -> None:
        while True:
            self.leave_address()
            await asyncio.sleep(BEAT_EVERY if await self.beat() else 0.1)

    async def beat(self, leaving: bool = False) -> bool:
        place = f"{socket.gethostname()}:{self.settings.state_folder}"
        beat = Beat(self.id, self.role, place, 0, self.partitions.checksum, self.announcer.alerts, leaving=leaving)
        await self.describe(beat)
        beat.clock = self.now()
        return await self.bus.publish("members", msgspec.msgpack.encode(beat))

    async def _hear(self, message: Msg) -> None:
        beat, now = msgspec.msgpack.decode(message.data, type=Beat), time.monotonic()
        if beat.id not in self.others:
            self.others = {
                name: other for name, other in self.others.items()
                if other.beat.place != beat.place and now - other.heard < FORGET_AFTER
            }  # fmt: skip
        if beat.leaving:
            self.others.pop(beat.id, None)
        elif len(self.others) < MOST_MEMBERS or beat.id in self.others:
            other = self.others.setdefault(beat.id, Other(beat))
            other.beat, other.heard = beat, now
            other.offsets.append(self.now() - beat.clock)


async def _outcome(task: asyncio.Task[None]) -> None:
    """So that its fault ends the process, though an end of the process does not cancel it."""
    await asyncio.shield(task)


async def first_of(*jobs: Coroutine[Any, Any, None]) -> None:
    """Run them until one ends, then cancel the rest and wait for them."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    for task in done:
        task.result()
