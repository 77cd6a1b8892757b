"""What the gateway offers each protocol's listener."""

import asyncio
import socket
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from netreeve.model.devices import Device, Format, RefusedError
from netreeve.model.errors import InputError

Done = Callable[[bool], None]  # told whether the message is on disk
RETRY_AFTER = 2  # seconds
NOT_STORED = "the gateway cannot store readings now"


class Door(Protocol):
    addresses: dict[str, str]  # by device: where its last message came from, as a listener saw it

    def device_with(self, token: bytes) -> Device | None: ...
    def tenant_with(self, token: bytes) -> str | None: ...
    def psk(self, device_id: str) -> str | None: ...
    def registered(self, device_id: str) -> Device | None: ...

    def mqtt_device(self, device_id: str) -> Device:
        """The device that a broker vouches for. Raises RefusedError."""

    def submit(self, device: Device, payload: bytes, form: Format, done: Done, may_refuse: bool = True) -> None:
        """Raises RefusedError. A caller that cannot be refused for lack of room must heed `full` instead."""

    def full(self) -> bool: ...
    async def room(self) -> None: ...
    def refused(self, sender: str, error: RefusedError) -> None: ...

    def settings(self, device: Device) -> Mapping[str, Any]:
        """It always has a `version`."""

    async def view(self, tenant: str, name: str, arguments: Mapping[str, str]) -> bytes:
        """A tenant's own `readings`, `devices` or `services`, as JSON. Raises InputError."""


async def stored(door: Door, device: Device, payload: bytes, form: Format, may_refuse: bool = True) -> None:
    """Returns once the message is on disk."""
    outcome: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
    door.submit(device, payload, form, lambda ok: None if outcome.done() else outcome.set_result(ok), may_refuse)
    if not await outcome:
        raise RefusedError("overloaded", NOT_STORED)


def address_text(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def bound(host: str, port: int, kind: socket.SocketKind, what: str) -> socket.socket:
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, kind)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, kind == socket.SOCK_STREAM)
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise InputError(f"cannot serve {what} on {address_text(host, port)}: {error.strerror}") from None
    return listener
