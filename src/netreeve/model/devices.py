"""IoT devices, the services that they belong to, and what they send."""

from ipaddress import ip_address
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from netreeve.model.errors import InputError

NAME = r"[A-Za-z0-9][A-Za-z0-9_.:-]{0,63}"  # safe as a level of an MQTT topic and as a segment of a path
Name = Annotated[str, Meta(pattern=rf"\A{NAME}\Z")]
Transport = Literal["mqtt", "coap", "http"]
Format = Literal["json", "cbor", "senml-json", "senml-cbor"]
DeviceClass = Literal["C0", "C1", "C2"]  # RFC 7228, section 3
ServiceClass = Literal["delay-sensitive", "delay-tolerant"]
Cause = Literal["unknown", "malformed", "too-large", "format", "overloaded"]
CLASSES: tuple[ServiceClass, ...] = ("delay-sensitive", "delay-tolerant")
MOST_DEVICES = 1_000_000
MAX_PAYLOAD = 64 << 10

Interval = Annotated[float, Meta(ge=0, le=86400)]
Period = Annotated[float, Meta(ge=0.015, le=86400)]
Few = Meta(min_length=1, max_length=16)


class RefusedError(InputError):
    """A message that the gateway does not take. Each protocol has its own answer to each cause."""

    def __init__(self, cause: Cause, message: str) -> None:
        super().__init__(message)
        self.cause = cause


class Device(Struct, frozen=True, forbid_unknown_fields=True):
    id: Name
    service: Name
    protocol: Transport
    format: Format = "json"  # of a message that does not name its own
    device_class: DeviceClass = "C1"
    battery_mah: Annotated[float, Meta(gt=0, le=1e7)] = 2400
    address: str | None = None  # for the client guard, where a broker hides it

    def __post_init__(self) -> None:
        if self.address is not None:
            ip_address(self.address)


class Sample(Struct, gc=False):
    """What a payload says about one moment."""

    values: dict[str, Any]
    time: float | None = None
    meta: dict[str, Any] | None = None


class Reading(Struct, omit_defaults=True, gc=False):
    seq: int
    tenant: str
    service: str
    device: str
    time: float  # the device's, if it gave one
    received: float
    values: dict[str, Any]
    meta: dict[str, Any] | None = None


class Setting(Struct, frozen=True):
    """A service class, and what it means on a device. Times are seconds."""

    service_class: ServiceClass
    report_interval: float  # the longest silence
    batch_interval: float  # the shortest time between two frames of new readings
    retries: int  # 0 asks for no acknowledgement
    sleep: float  # between two wakings of the radio

    def __str__(self) -> str:
        return (
            f"{self.service_class}, report every {self.report_interval:g} s, batch for {self.batch_interval:g} s, "
            f"{f'acknowledged with {self.retries} retries' if self.retries else 'unacknowledged'}, "
            f"sleep {self.sleep:g} s"
        )


class Limits(Struct, frozen=True, forbid_unknown_fields=True):
    """The values that the recommender may choose from."""

    classes: Annotated[tuple[ServiceClass, ...], Few] = CLASSES
    report_interval: Annotated[tuple[Period, ...], Few] = (60, 300)
    batch_interval: Annotated[tuple[Interval, ...], Few] = (0, 0.06, 0.135, 0.27, 1, 5, 30)
    retries: Annotated[tuple[Annotated[int, Meta(ge=0, le=7)], ...], Few] = (0, 1, 2, 3)
    sleep: Annotated[tuple[Period, ...], Few] = (0.015, 0.03, 0.045, 0.06, 0.075, 0.09, 0.135, 0.18, 0.27, 1, 5, 30)


class Service(Struct, frozen=True, forbid_unknown_fields=True):
    name: Name
    tenant: Name
    delay: Annotated[float, Meta(gt=0, le=86400)]  # seconds, for 95% of the readings
    loss: Annotated[float, Meta(ge=0, lt=1)]
    service_class: ServiceClass | None = None  # until the recommender's is in force
    link_loss: Annotated[float, Meta(ge=0, lt=1)] = 0.02  # of a frame that meets no other
    receivers: Annotated[int, Meta(ge=1, le=1_000_000)] = 1  # access points or channels that share the devices
    limits: Limits = Limits()

    @property
    def first_class(self) -> ServiceClass:
        return self.service_class or ("delay-sensitive" if self.delay <= 0.1 else "delay-tolerant")


PRESETS: dict[Transport, Service] = {
    "coap": Service("wind", "city", delay=0.3, loss=0.1),
    "http": Service("solar", "city", delay=0.3, loss=0.1),
    "mqtt": Service("transport", "city", delay=0.1, loss=0.05),
}
