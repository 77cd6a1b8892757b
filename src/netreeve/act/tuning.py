"""Gives devices their settings: in replies over HTTP and CoAP, and as retained messages over MQTT."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from netreeve.act.actuator import Ending, Ledger, Outcome
from netreeve.links.topics import Publisher, settings_topic
from netreeve.model.changes import Change
from netreeve.model.changes.tuning import Tune
from netreeve.model.devices import Setting
from netreeve.model.proposal import Lease

NAME, AT_ONCE = "devices", 200
OWN_DEFAULTS: Mapping[str, Any] = {"version": "default"}  # the inverse of every setting


class Note(Struct):
    """The MQTT devices of a service that was tuned. It stays after the undoing, for a broker that forgets."""

    devices: list[str]
    undone: bool = False


def document(setting: Setting) -> Mapping[str, Any]:
    """The version depends on the values alone, so it holds across restarts."""
    fields = {
        "class": setting.service_class,
        "report_interval": float(setting.report_interval),
        "batch_interval": float(setting.batch_interval),
        "acknowledge": setting.retries > 0,
        "retries": setting.retries,
        "sleep": float(setting.sleep),
    }
    return {"version": hashlib.sha256(msgspec.json.encode(fields)).hexdigest()[:8], **fields}


class Tuner:
    name = NAME
    ending: Ending = "never"

    def __init__(
        self,
        ledger: Ledger,
        mqtt_devices: Callable[[str], list[str]],
        publisher: Callable[[], Awaitable[Publisher | None]],
        on_change: Callable[[], None],
        on_close: Callable[[], Awaitable[None]],
    ) -> None:
        self._ledger, self._mqtt_devices, self._publisher = ledger, mqtt_devices, publisher
        self._on_change, self._on_close = on_change, on_close
        self._notes = {key: msgspec.json.decode(raw, type=Note) for key, raw in ledger.read().items()}
        self.in_force: dict[str, Setting] = {}
        self.documents: dict[str, Mapping[str, Any]] = {}
        self._told: dict[str, bytes] = {}
        self._session: tuple[Publisher, int] | None = None
        self._settled: object = None  # what the last complete `apply` saw
        self._lock = asyncio.Lock()

    def handles(self, change: Change) -> bool:
        return isinstance(change, Tune)

    async def apply(self, leases: Sequence[Lease]) -> Outcome:
        changes = [change for lease in leases if isinstance(change := lease.proposal.change, Tune)]
        in_force = dict.fromkeys(lease.proposal.id for lease in leases)
        async with self._lock:
            wanted = {change.service: change.setting for change in changes}
            try:
                publisher = await self._publisher() if wanted else None
            except ConnectionError:
                publisher = None
            # Lists that are still the same objects compare at once, however many devices they hold.
            state = wanted, [self._mqtt_devices(name) for name in wanted], publisher, publisher and publisher.session
            if state == self._settled:
                return Outcome(in_force)
            self._settled = None
            for service in wanted:
                known = self._notes[service].devices if service in self._notes else []
                self._keep(service, Note(list(dict.fromkeys([*known, *self._mqtt_devices(service)]))))
            if wanted != self.in_force:
                self.in_force, self.documents = wanted, {name: document(value) for name, value in wanted.items()}
                self._on_change()
            problem = await self._tell([name for name, note in self._notes.items() if not note.undone])
            self._settled = None if problem else state
        return Outcome(in_force, problem)

    async def remind(self) -> None:
        """After a broker's restart, a device that slept through an undoing must still learn of it."""
        async with self._lock:
            if any(note.undone for note in self._notes.values()):
                await self._tell(list(self._notes))

    async def _tell(self, services: list[str]) -> str | None:
        due = {device: msgspec.json.encode(OWN_DEFAULTS) for name in services for device in self._notes[name].devices}
        for name, settings in self.documents.items():
            due |= dict.fromkeys(self._mqtt_devices(name), msgspec.json.encode(settings))
        try:
            if due and (publisher := await self._publisher()):
                if (publisher, publisher.session) != self._session:
                    self._told, self._session = {}, (publisher, publisher.session)
                changed = [pair for pair in due.items() if self._told.get(pair[0]) != pair[1]]
                for start in range(0, len(changed), AT_ONCE):
                    some = changed[start : start + AT_ONCE]
                    for device, _ in some:  # in doubt until the broker answers
                        self._told.pop(device, None)
                    await asyncio.gather(*(publisher.publish(settings_topic(d), body, True) for d, body in some))
                    self._told.update(some)
        except ConnectionError as error:
            return str(error)
        for name in (name for name in services if name not in self.in_force):
            self._keep(name, Note(self._notes[name].devices, undone=True))
        return None

    def _keep(self, service: str, note: Note) -> None:
        if self._notes.get(service) != note:
            self._ledger.write(service, msgspec.json.encode(note))
            self._notes[service] = note

    async def close(self) -> None:
        await self._on_close()
