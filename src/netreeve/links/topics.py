"""MQTT topics, for the operator's broker and the embedded one alike."""

from typing import Protocol, cast, get_args

import msgspec

from netreeve.model.devices import Device, Format, RefusedError

ROOT, TENANTS = "netreeve", "netreeve-tenants"
READINGS = f"{ROOT}/+/readings/#"
_FORMATS = frozenset(get_args(Format))


class Publisher(Protocol):
    session: int  # changes when retained messages may have been lost

    async def publish(self, topic: str, payload: bytes, retain: bool = False) -> None:
        """Returns once the broker has it. Raises ConnectionError."""


def settings_topic(device_id: str) -> str:
    return f"{ROOT}/{device_id}/settings"


def errors_topic(device_id: str) -> str:
    return f"{ROOT}/{device_id}/errors"


def error_body(error: RefusedError) -> bytes:
    return msgspec.json.encode({"cause": error.cause, "error": str(error)})


def sender_and_suffix(topic: str) -> tuple[str, str]:
    levels = topic.split("/", 3)
    if len(levels) < 3 or levels[0] != ROOT or levels[2] != "readings":
        raise RefusedError("unknown", f"publish to {ROOT}/DEVICE/readings")
    return levels[1], levels[3] if len(levels) > 3 else ""


def format_of(suffix: str, device: Device) -> Format:
    if suffix and suffix not in _FORMATS:
        raise RefusedError("format", f"a topic may end in {', '.join(get_args(Format))}")
    return cast(Format, suffix or device.format)
