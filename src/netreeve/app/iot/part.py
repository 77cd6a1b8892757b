"""The gateway as a part of the daemon."""

import asyncio
import contextlib
import sqlite3
import ssl
import time
from collections.abc import Coroutine, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from netreeve.act.forward import to_mqtt, to_webhook
from netreeve.act.tuning import Tuner
from netreeve.app.iot.advisor import ENGINE, Advisor
from netreeve.app.iot.forwarding import follow
from netreeve.app.iot.gateway import Gateway
from netreeve.app.iot.settings import Settings, secret
from netreeve.app.iot.views import ClassView
from netreeve.app.part import Host, InForce, Part
from netreeve.app.places import host_and_port
from netreeve.links import coap, device_http, mqtt
from netreeve.links.topics import Publisher
from netreeve.model.changes.tuning import Tune
from netreeve.model.devices import CLASSES, Device
from netreeve.model.errors import InputError
from netreeve.model.incident import Expected
from netreeve.model.proposal import Measurement, Proposal
from netreeve.store.devices import Credential, Register
from netreeve.store.readings import Pool
from netreeve.twin.quality import density, missed

if TYPE_CHECKING:
    from netreeve.app.clients.part import Clients

REVIEW_EVERY, PRUNE_EVERY = 10, 600  # seconds


class Services(Part):
    name = ENGINE

    def __init__(self, settings: Settings, host: Host) -> None:
        self._settings, self._host = settings, host
        self._gateway: Gateway | None = None
        self._advisor: Advisor | None = None
        self._site: coap.Site | None = None
        self._link: mqtt.Link | None = None
        self._publisher: Publisher | None = None
        self._running = False
        self._own_connection = contextlib.AsyncExitStack()
        self._mqtt_ids: dict[str, tuple[int, list[str]]] = {}
        self.listening: dict[str, str] = {}
        self.classes = [ClassView(name, 0, 0, None) for name in CLASSES]
        self._tuner = Tuner(host.ledger(ENGINE), self._mqtt_devices, self._reach, self._tuned, self._hang_up)
        self.actuators = [self._tuner]

    @property
    def gateway(self) -> Gateway:
        if not self._gateway:
            raise InputError("the gateway is not running; `netreeve status` says why")
        return self._gateway

    async def run(self) -> None:
        settings, state = self._settings, self._host.state
        async with contextlib.AsyncExitStack() as stack:
            stack.callback(self._stopped)
            register = stack.enter_context(contextlib.closing(Register(state)))
            pool = stack.enter_context(contextlib.closing(Pool(state, settings.recent, time.time())))
            self._running, self._gateway = True, Gateway(settings, register, pool, self._host.alert)
            self._advisor = Advisor(settings, self._host, self._gateway)
            self._tuned()
            await self._listen(stack, self._gateway)
            self._host.alert(f"fault:{ENGINE}", None)
            self._host.emit("gateway", self.listening)
            try:
                async with asyncio.TaskGroup() as tasks:
                    for work in self._work(self._gateway, self._advisor):
                        tasks.create_task(work)
            except ExceptionGroup as errors:
                raise errors.exceptions[0] from None

    def _stopped(self) -> None:
        self._gateway = self._advisor = self._site = self._publisher = self._link = None
        self._running, self.listening, self._mqtt_ids = False, {}, {}

    async def _listen(self, stack: contextlib.AsyncExitStack, gateway: Gateway) -> None:
        settings, tls, self._site = self._settings, self._settings.server_tls(), coap.Site(gateway)
        listeners = {}
        if settings.http:
            listeners["http"] = device_http.serving(gateway, *host_and_port(settings.http), tls)
        for name, address in (("coap", settings.coap), ("coaps", settings.coaps)):
            if address:
                listeners[name] = coap.serving(self._site, *host_and_port(address), name == "coaps")
        if settings.mqtt.broker:
            self._publisher = self._link = mqtt.Link(self._login())
        elif settings.mqtt.listen:
            from netreeve.links import broker

            self._publisher = embedded = broker.Embedded(gateway)
            listeners["mqtt"] = broker.serving(embedded, gateway, *host_and_port(settings.mqtt.listen), tls)
        self.listening = {name: await stack.enter_async_context(each) for name, each in listeners.items()}

    def _work(self, gateway: Gateway, advisor: Advisor) -> list[Coroutine[Any, Any, None]]:
        alert, work = self._host.alert, []
        for forward in self._settings.forward:
            if forward.webhook:
                work.append(
                    follow(forward, to_webhook(forward.webhook, secret(forward.token_file)), gateway.pool, alert)
                )
            elif self._publisher:
                work.append(follow(forward, to_mqtt(self._publisher, forward.tenant), gateway.pool, alert))
        if self._link:
            work.append(self._link.run(gateway, lambda problem: alert("services:broker", problem)))
        return [*work, gateway.store(), advisor.run(), self._tick(gateway), self._tidy(gateway)]

    def _login(self) -> mqtt.Login:
        given = self._settings.mqtt
        try:
            tls = ssl.create_default_context(cafile=given.ca_file) if given.tls else None
        except OSError as error:
            raise InputError(f"services: {given.ca_file}: {error.strerror}") from None
        return mqtt.Login(
            *host_and_port(given.broker), given.client_id, given.username, secret(given.password_file), tls
        )

    async def _tick(self, gateway: Gateway) -> None:
        while True:
            await asyncio.sleep(1)
            now, messages, active = time.monotonic(), dict[str, int](), dict.fromkeys(CLASSES, 0)
            for meter in gateway.meters.values():
                messages |= meter.tick(now)
                active[meter.service_class] += len(meter.active)
            waiting = gateway.queue.most_waiting()
            self.classes = [ClassView(c, active[c], waiting[c], density(active[c], waiting[c])) for c in CLASSES]
            if messages and (guard := self._host.parts.get("clients")):
                cast("Clients", guard).count_messages(gateway.by_address(messages))

    async def _tidy(self, gateway: Gateway) -> None:
        refused, pruned_at, alert = 0, -float(PRUNE_EVERY), self._host.alert
        while True:
            await self._tuner.remind()
            if time.monotonic() - pruned_at >= PRUNE_EVERY:
                pruned_at = time.monotonic()
                with contextlib.suppress(sqlite3.Error):  # the next write raises the alert
                    await gateway.pool.prune(time.time() - self._settings.keep_days * 86400)
            await asyncio.sleep(REVIEW_EVERY)
            total = gateway.refusals.total()
            alert("services:refused", f"a message was refused, {gateway.last_refusal}" if total > refused else None)
            refused = total
            for name, meter in gateway.meters.items():
                miss = missed(meter.quality(), meter.service)
                if meter.total and not meter.active:
                    miss = f"no device has been heard for {self._settings.window:g} s"
                alert(f"services:target:{name}", miss and f"{name}: {miss}")

    # What the actuator calls.

    def _mqtt_devices(self, service: str) -> list[str]:
        if not self._gateway:
            return []
        register = self._gateway.register
        if self._mqtt_ids.get(service, (-1,))[0] != register.revision:
            ids = [device.id for device in register.by_service[service].values() if device.protocol == "mqtt"]
            self._mqtt_ids[service] = register.revision, ids
        return self._mqtt_ids[service][1]

    async def _reach(self) -> Publisher | None:
        """At a stop, or with the daemon down, the operator's broker is reached on a connection of its own."""
        if not self._running and self._settings.mqtt.broker:
            await self._hang_up()
            link = mqtt.Link(self._login())
            await link.connect_to_publish(self._own_connection)
            return link
        return self._publisher

    async def _hang_up(self) -> None:
        await self._own_connection.aclose()

    def _tuned(self) -> None:
        if self._gateway:
            self._gateway.tune(self._tuner.in_force, self._tuner.documents)
        if self._site:
            self._site.settings_changed()

    # What the supervisor and the API call.

    async def rehearse(self, proposal: Proposal) -> Expected | str:
        if self._advisor and isinstance(proposal.change, Tune):
            return self._advisor.rehearse(proposal.change)
        return "the gateway is not running"

    async def measure(self, changes: Sequence[InForce]) -> Mapping[str, Measurement]:
        return self._advisor.measure(changes) if self._advisor else {}

    def enrol(self, devices: Sequence[Device], new_tokens: bool) -> list[Credential]:
        services = self.gateway.meters
        for device in (device for device in devices if device.service not in services):
            raise InputError(f"{device.id}: there is no service {device.service!r}; there are {', '.join(services)}")
        return self.gateway.register.add(devices, new_tokens)

    def tenant_token(self, tenant: str) -> Credential:
        if tenant not in {service.tenant for service in self._settings.service}:
            raise InputError(f"no service has the tenant {tenant!r}")
        return self.gateway.register.new_tenant_token(tenant)

    def status(self) -> Mapping[str, object]:
        if not (gateway := self._gateway):
            return {"running": 0}
        return {
            **self.listening,
            "devices": len(gateway.register.devices),
            "active": sum(view.active for view in self.classes),
            "stored": gateway.stored,
            "waiting": sum(gateway.queue.weights.values()),
            **{f"refused_{cause.replace('-', '_')}": count for cause, count in gateway.refusals.items()},
        }

    def warnings(self) -> list[str]:
        settings = self._settings
        settings.server_tls()
        for forward in settings.forward:
            secret(forward.token_file)
        if not settings.mqtt.broker:
            return []
        self._login()
        return ["services: the broker must let a device publish only under netreeve/ITS-ID/; see docs/services.md"]
