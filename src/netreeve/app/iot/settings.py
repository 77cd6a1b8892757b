"""The `[services]` table."""

import re
import ssl
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct

from netreeve.app.places import host_and_port
from netreeve.model.devices import PRESETS, Name, Service
from netreeve.model.errors import InputError
from netreeve.model.paths import File


class MqttSettings(Struct, frozen=True, forbid_unknown_fields=True):
    broker: str = ""  # HOST:PORT of the operator's; without it, one is embedded
    listen: str = "127.0.0.1:1883"  # the embedded broker's
    client_id: Name = "netreeve"
    username: str | None = None
    password_file: File | None = None
    tls: bool = False
    ca_file: File | None = None
    adopt_into: Name | None = None  # the service that an unknown device joins, on the broker's word

    def __post_init__(self) -> None:
        if self.ca_file and not self.tls:
            raise InputError("`ca_file` needs tls = true")
        if self.adopt_into and not self.broker:
            raise InputError("`adopt_into` needs a `broker` of your own, which vouches for the devices")


class Forward(Struct, frozen=True, forbid_unknown_fields=True):
    name: Name
    tenant: Name
    webhook: Annotated[str, Meta(pattern=r"\Ahttps?://[^\s@]+\Z")] | None = None  # without it, to MQTT
    token_file: File | None = None


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    """An empty address turns its listener off."""

    http: str = "127.0.0.1:8480"
    coap: str = "127.0.0.1:5683"
    coaps: str = ""
    mqtt: MqttSettings = MqttSettings()
    tls_certificate: File | None = None
    tls_key: File | None = None
    allow_cleartext: bool = False
    service: Annotated[tuple[Service, ...], Meta(min_length=1, max_length=1000)] = tuple(PRESETS.values())
    forward: tuple[Forward, ...] = ()
    recent: Annotated[float, Meta(gt=0, le=86400)] = 60  # seconds in the running store
    keep_days: Annotated[float, Meta(gt=0)] = 30
    queue: Annotated[int, Meta(ge=1, le=1_000_000)] = 8192  # readings that may wait, in each class
    window: Annotated[float, Meta(ge=1, le=86400)] = 900  # seconds over which delay, loss and activity are measured
    period: Annotated[float, Meta(ge=1, le=86400)] = 60  # seconds between recommendations
    least_history: Annotated[int, Meta(ge=2, le=10_000)] = 60  # periods before the first
    method: Literal["q-learning", "value-iteration"] = "q-learning"

    def __post_init__(self) -> None:
        if bool(self.tls_certificate) != bool(self.tls_key):
            raise InputError("`tls_certificate` and `tls_key` go together")
        self._check_addresses()
        for kind, names in (("service", [s.name for s in self.service]), ("forward", [f.name for f in self.forward])):
            if twice := next((name for name in names if names.count(name) > 1), None):
                raise InputError(f"the {kind} '{twice}' is listed twice")
        for forward in self.forward:
            if forward.tenant not in {service.tenant for service in self.service}:
                raise InputError(f"no service has the tenant '{forward.tenant}'")
            if not (forward.webhook or self.mqtt.broker or self.mqtt.listen):
                raise InputError(f"the forward '{forward.name}' needs a webhook, since MQTT is off")
        if self.mqtt.adopt_into not in (None, *(service.name for service in self.service)):
            raise InputError(f"there is no service '{self.mqtt.adopt_into}'")

    def _check_addresses(self) -> None:
        mqtt = self.mqtt
        for address, protected in (
            (self.http, self.tls_key),
            (self.coap, False),
            (self.coaps, True),
            (mqtt.broker, mqtt.tls) if mqtt.broker else (mqtt.listen, self.tls_key),
        ):
            local = not address or re.fullmatch(r"localhost|127\.[\d.]+|::1", host_and_port(address)[0])
            if not (local or protected or self.allow_cleartext):
                raise InputError(
                    f"at '{address}', credentials would cross the network in clear: "
                    "use TLS or `coaps`, or set allow_cleartext = true if the network itself is encrypted"
                )
        if self.coaps and host_and_port(self.coaps)[0] in ("0.0.0.0", "::"):
            raise InputError(f"DTLS cannot listen on every address: name one in place of '{self.coaps}'")

    def server_tls(self) -> ssl.SSLContext | None:
        if not self.tls_certificate:
            return None
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(self.tls_certificate, self.tls_key)
        except OSError as error:
            raise InputError(f"services: cannot use {self.tls_certificate} and its key: {error.strerror}") from None
        return context


def secret(path: str | None) -> str | None:
    try:
        return Path(path).read_text("utf-8-sig", "replace").strip() if path else None
    except OSError as error:
        raise InputError(f"services: {path}: {error.strerror}") from None
