"""Between the listeners and the pool: who may send, what waits, and what is stored before it is acknowledged."""

import asyncio
import re
import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import msgspec
from msgspec import Struct

from netreeve.act.tuning import OWN_DEFAULTS
from netreeve.app.iot.settings import Settings
from netreeve.app.iot.views import Views
from netreeve.decide.services.queue import ClassQueue
from netreeve.links.devices import Done
from netreeve.model.devices import NAME, Device, Format, Reading, RefusedError, Sample, Setting
from netreeve.model.errors import InputError
from netreeve.observe.devices.payloads import decode
from netreeve.store.devices import Register
from netreeve.store.readings import Pool, Row
from netreeve.twin.quality import Meter

BYTES_A_READING = 1024  # a long payload takes the room of several
_encode = msgspec.json.Encoder().encode


class Job(Struct, gc=False):
    device: str
    weight: int
    meter: Meter
    samples: list[Sample]
    received: float
    done: Done


class Gateway:
    """The `Door` of links.devices."""

    def __init__(
        self, settings: Settings, register: Register, pool: Pool, alert: Callable[[str, str | None], None]
    ) -> None:
        self.register, self.pool, self._alert = register, pool, alert
        self.meters = {service.name: Meter(service, settings.window) for service in settings.service}
        self.queue: ClassQueue[Job] = ClassQueue(settings.queue)
        self.views = Views(register, pool, self.meters)
        self.stored, self.refusals, self.last_refusal = 0, Counter[str](), ""
        self.addresses: dict[str, str] = {}
        self._documents: Mapping[str, Mapping[str, Any]] = {}
        self._adopt_into = settings.mqtt.adopt_into
        self._work, self._roomy = asyncio.Event(), asyncio.Event()
        self.device_with, self.tenant_with, self.psk = register.device_with, register.tenant_with, register.psk
        self.registered, self.full, self.view = register.devices.get, self.queue.full, self.views.for_tenant

    def tune(self, in_force: Mapping[str, Setting], documents: Mapping[str, Mapping[str, Any]]) -> None:
        self._documents, self.views.in_force = documents, in_force
        for name, meter in self.meters.items():
            meter.service_class = in_force[name].service_class if name in in_force else meter.service.first_class

    def settings(self, device: Device) -> Mapping[str, Any]:
        return self._documents.get(device.service, OWN_DEFAULTS)

    def mqtt_device(self, device_id: str) -> Device:
        device = self.registered(device_id)
        if device is None and self._adopt_into and re.fullmatch(NAME, device_id):
            try:
                self.register.add([device := Device(device_id, self._adopt_into, "mqtt")])
            except InputError as error:
                raise RefusedError("unknown", str(error)) from None
        if device is None or device.protocol != "mqtt":  # or the broker's users could speak for one with a token
            raise RefusedError("unknown", "no such MQTT device; register it with `netreeve devices add`")
        return device

    def submit(self, device: Device, payload: bytes, form: Format, done: Done, may_refuse: bool = True) -> None:
        if (meter := self.meters.get(device.service)) is None:
            raise RefusedError("unknown", f"the service {device.service} is no longer in the settings")
        name, messages, now = device.id, meter.messages, time.time()
        messages[name] = messages.get(name, 0) + 1
        if may_refuse and not self.queue.has_room(meter.service_class, name):
            raise RefusedError("overloaded", "too many readings wait to be stored")
        samples = decode(payload, form, now)
        weight = len(samples) + len(payload) // BYTES_A_READING or 1
        self.queue.put(meter.service_class, Job(name, weight, meter, samples, now, done))
        self._work.set()

    async def room(self) -> None:
        while self.full():
            self._roomy.clear()
            await self._roomy.wait()

    def refused(self, sender: str, error: RefusedError) -> None:
        self.refusals[error.cause] += 1
        self.last_refusal = f"{sender}: {error}"

    def by_address(self, messages: Mapping[str, int]) -> dict[str, int]:
        """Each address gets the count of its busiest device, so that a router is not blamed for having many."""
        counts: dict[str, int] = {}
        for device_id, count in messages.items():
            if (device := self.registered(device_id)) and (address := self.addresses.get(device_id, device.address)):
                counts[address] = max(count, counts.get(address, 0))
        return counts

    async def store(self) -> None:
        """One commit takes all that gathered during the last, so a busy gateway waits for the disk less often."""
        while True:
            await self._work.wait()
            jobs = self.queue.take()
            if not self.queue:
                self._work.clear()
            self._roomy.set()
            rows = self._rows(jobs)
            try:
                await self.pool.append(rows)
            except sqlite3.Error as error:
                self._alert("services:pool", f"cannot store readings ({error}): none is acknowledged until it can")
                for job in jobs:
                    job.done(False)
                continue
            self._alert("services:pool", None)
            self.stored += len(rows)
            now = time.time()
            for job in jobs:
                job.meter.stored(job.device, job.samples, job.received, now)
                job.done(True)

    def _rows(self, jobs: list[Job]) -> list[Row]:
        rows, seq = [], self.pool.last_seq
        for job in jobs:
            service, device, received = job.meter.service, job.device, job.received
            for sample in job.samples:
                seq += 1
                at = received if sample.time is None else sample.time
                reading = Reading(seq, service.tenant, service.name, device, at, received, sample.values, sample.meta)
                rows.append((seq, service.tenant, service.name, device, at, received, _encode(reading)))
        return rows
