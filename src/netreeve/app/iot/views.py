"""What the operator, or one tenant, may see of readings, devices and services."""

import math
import time
from collections.abc import Mapping
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from netreeve.model.devices import Device, ServiceClass, Setting
from netreeve.model.errors import InputError
from netreeve.store.devices import Register
from netreeve.store.readings import MOST_ROWS, Found, Pool, Query
from netreeve.twin.quality import Meter, Quality


class Selection(Struct, forbid_unknown_fields=True):
    service: str | None = None
    device: str | None = None
    since: float = -math.inf
    until: float = math.inf
    limit: Annotated[int, Meta(ge=1, le=MOST_ROWS)] = 1000
    before: str | None = None  # the `next` of a page of readings
    after: str = ""  # the last id of a page of devices
    recent: bool = False  # from the running store


class Advice(Struct):
    setting: Setting | None = None
    why_none: str | None = None
    lifetime_years: float | None = None  # simulated: the smallest battery, full, at the latest load


class ServiceView(Struct):
    name: str
    tenant: str
    service_class: ServiceClass
    delay_target: float
    loss_target: float
    devices: int
    active: int
    measured: Quality
    in_force: Setting | None
    recommended: Advice


class ClassView(Struct):
    name: ServiceClass
    active: int
    waiting: int  # the most devices at once in its queue, in the last second
    density: float | None


class DeviceView(Struct):
    device: Device
    active: bool
    silent_for: float | None
    battery: float | None  # percent, as last reported


class Views:
    def __init__(self, register: Register, pool: Pool, meters: Mapping[str, Meter]) -> None:
        self._register, self._pool, self._meters = register, pool, meters
        self.in_force: Mapping[str, Setting] = {}
        self.advice = {name: Advice(why_none="no period has ended yet") for name in meters}

    async def for_tenant(self, tenant: str, name: str, arguments: Mapping[str, str]) -> bytes:
        try:
            selection = msgspec.convert(arguments, Selection, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(str(error)) from None
        if name == "readings":
            return (await self.readings(selection, tenant)).json()
        return msgspec.json.encode((self.devices if name == "devices" else self.services)(selection, tenant))

    def _visible(self, selection: Selection, tenant: str | None) -> dict[str, str]:
        """Another tenant's service gets the same answer as one that does not exist."""
        own = {name: m.service.tenant for name, m in self._meters.items() if tenant in (None, m.service.tenant)}
        if selection.service is None:
            return own
        if selection.service not in own:
            raise InputError(f"there is no service {selection.service[:64]!r}; there are {', '.join(own)}")
        return {selection.service: own[selection.service]}

    async def readings(self, selection: Selection, tenant: str | None = None) -> Found:
        services = self._visible(selection, tenant)
        query = Query(services, selection.device, selection.since, selection.until, selection.limit, selection.before)
        if not selection.recent:
            return await self._pool.history(query)
        if selection.before or (selection.since, selection.until) != (-math.inf, math.inf):
            raise InputError("recent does not go with since, until or before")
        self._pool.expire(time.time())
        return self._pool.recent(query)

    def devices(self, selection: Selection, tenant: str | None = None) -> list[DeviceView]:
        everything = tenant is None and selection.service is None  # with those whose service has left the settings
        visible, known, now = self._visible(selection, tenant), self._register.devices, time.monotonic()
        if selection.device:
            one = known.get(selection.device)
            ids = [one.id] if one and (everything or one.service in visible) and one.id > selection.after else []
        else:
            services: list[str | None] = [None] if everything else [*visible]
            ids = sorted(i for name in services for i in self._register.page(name, selection.after, selection.limit))
        views = []
        for device in map(known.__getitem__, ids[: selection.limit]):
            meter = self._meters.get(device.service)
            silence = meter.silent_for(device.id, now) if meter else None
            battery = meter.batteries.get(device.id) if meter else None
            views.append(DeviceView(device, silence is not None, silence, battery))
        return views

    def services(self, selection: Selection, tenant: str | None = None) -> list[ServiceView]:
        return [
            ServiceView(
                name, meter.service.tenant, meter.service_class, meter.service.delay, meter.service.loss,
                len(self._register.by_service[name]), meter.active_count(), meter.quality(), self.in_force.get(name),
                self.advice[name],
            )
            for name in self._visible(selection, tenant)
            if (meter := self._meters[name])
        ]  # fmt: skip
