"""CoAP for devices: block-wise uploads, settings that can be observed, and DTLS with pre-shared keys."""

import asyncio
import contextlib
import logging
import socket
from collections import OrderedDict
from collections.abc import AsyncIterator
from typing import Any

import aiocoap
import cbor2
import msgspec
from aiocoap.numbers.codes import Code
from aiocoap.util import hostportsplit

from netreeve.links.devices import RETRY_AFTER, Door, address_text, bound, stored
from netreeve.model.devices import MAX_PAYLOAD, Cause, Device, Format, RefusedError

JSON, CBOR, MOST_UPLOADS, LOGGER = 50, 60, 1024, "netreeve.coap"
MOST_REMEMBERED = 50_000
FORMATS: dict[int | None, Format | None] = {
    JSON: "json", CBOR: "cbor", 110: "senml-json", 112: "senml-cbor", None: None, 0: None, 42: None,
}  # fmt: skip
CODES: dict[Cause, Any] = {
    "unknown": Code.UNAUTHORIZED,
    "malformed": Code.BAD_REQUEST,
    "too-large": Code.REQUEST_ENTITY_TOO_LARGE,
    "format": Code.UNSUPPORTED_CONTENT_FORMAT,
    "overloaded": Code.SERVICE_UNAVAILABLE,
}


class Site:
    """aiocoap's own resources would gather blocks of any size from anyone, before asking who sends them."""

    def __init__(self, door: Door) -> None:
        self._door = door
        self._uploads: OrderedDict[str, bytearray] = OrderedDict()  # one a device
        self._observers: dict[str, asyncio.Event] = {}  # one a device

    def settings_changed(self) -> None:
        for changed in self._observers.values():
            changed.set()

    def find_dtls_psk(self, identity: bytes) -> tuple[bytes, tuple[str, str]]:
        device_id = identity.decode("latin-1")
        if not (psk := self._door.psk(device_id)):
            raise KeyError(identity)
        return psk.encode(), (device_id, psk)

    async def render_to_pipe(self, pipe: Any) -> None:
        request = pipe.request
        try:
            device, wanted = self._sender(request), (request.code, tuple(request.opt.uri_path))
            if wanted == (Code.POST, ("readings",)):
                response = await self._take(device, request)
            elif wanted != (Code.GET, ("settings",)):
                response = aiocoap.Message(code=Code.NOT_FOUND, payload=b"POST /readings or GET /settings")
            else:
                if request.opt.observe == 0:
                    await self._notify(device, pipe)
                response = self._settings(self._sender(request), request, Code.CONTENT)
        except RefusedError as error:
            self._door.refused(f"CoAP from {request.remote.hostinfo}", error)
            response = aiocoap.Message(code=CODES[error.cause], payload=str(error).encode())
            response.opt.size1 = MAX_PAYLOAD if error.cause == "too-large" else None
            response.opt.max_age = RETRY_AFTER if error.cause == "overloaded" else None
        response.opt.no_response = request.opt.no_response
        pipe.add_response(response, is_last=True)

    def _sender(self, request: Any) -> Device:
        device = None
        for device_id, psk in filter(None, request.remote.authenticated_claims):
            device = self._door.registered(device_id) if self._door.psk(device_id) == psk else None
        if device := device or self._door.device_with(_argument(request, "token").encode()):
            return device
        raise RefusedError("unknown", "add ?token=TOKEN")  # short, so that a forged sender amplifies nothing

    async def _take(self, device: Device, request: Any) -> Any:
        if request.opt.content_format not in FORMATS:
            raise RefusedError("format", "the content formats are 50, 60, 110 and 112")
        self._door.addresses[device.id] = hostportsplit(request.remote.hostinfo)[0]
        payload, block = request.payload, request.opt.block1
        if block:
            upload = self._uploads.pop(device.id, bytearray())
            if block.start > len(upload) or (0 < block.start < len(upload) - block.size):
                return aiocoap.Message(code=Code.REQUEST_ENTITY_INCOMPLETE)
            upload[block.start :] = payload
            if max(len(upload), request.opt.size1 or 0) > MAX_PAYLOAD:
                raise RefusedError("too-large", f"a payload may have {MAX_PAYLOAD} bytes")
            if block.more:
                self._uploads[device.id] = upload
                if len(self._uploads) > MOST_UPLOADS:
                    self._uploads.popitem(last=False)
                return aiocoap.Message(code=Code.CONTINUE, block1=block)
            payload = bytes(upload)
        await stored(self._door, device, payload, FORMATS[request.opt.content_format] or device.format)
        response = self._settings(device, request, Code.CHANGED)
        response.opt.block1 = block
        return response

    def _settings(self, device: Device, request: Any, code: Any) -> Any:
        settings = self._door.settings(device)
        if code == Code.CHANGED and _argument(request, "have") == settings["version"]:
            return aiocoap.Message(code=code)
        if request.opt.accept == CBOR or (request.opt.accept != JSON and device.format.endswith("cbor")):
            return aiocoap.Message(code=code, content_format=CBOR, payload=cbor2.dumps(settings))
        return aiocoap.Message(code=code, content_format=JSON, payload=msgspec.json.encode(settings))

    async def _notify(self, device: Device, pipe: Any) -> None:
        """Until the device observes anew, or aiocoap cancels it because the device has lost interest."""
        if earlier := self._observers.get(device.id):
            earlier.set()
        changed = self._observers[device.id] = asyncio.Event()
        told, number = None, 0
        try:
            while self._observers.get(device.id) is changed:
                response = self._settings(self._sender(pipe.request), pipe.request, Code.CONTENT)
                if response.payload != told:
                    told, response.opt.observe, number = response.payload, number, (number + 1) % 2**24
                    pipe.add_response(response, is_last=False)
                await changed.wait()
                changed.clear()
        finally:
            if self._observers.get(device.id) is changed:
                del self._observers[device.id]


def _argument(request: Any, name: str) -> str:
    return next((str(part[len(name) + 1 :]) for part in request.opt.uri_query if part.startswith(f"{name}=")), "")


def _bound_memory(manager: Any) -> None:
    """aiocoap keeps every exchange for four minutes, to spot repeats. Past a limit, new ones go unremembered."""
    is_repeat, recent = manager._deduplicate_message, manager._recent_messages

    def bounded(message: Any) -> bool:
        return (len(recent) < MOST_REMEMBERED or (message.remote, message.mid) in recent) and bool(is_repeat(message))

    manager._deduplicate_message = bounded


@contextlib.asynccontextmanager
async def serving(site: Site, host: str, port: int, secure: bool) -> AsyncIterator[str]:
    # aiocoap binds with SO_REUSEPORT, and would share a port that is in use without a word.
    with bound(host, port, socket.SOCK_DGRAM, "CoAP") as probe:
        port = probe.getsockname()[1]
    logging.getLogger(LOGGER).setLevel(logging.CRITICAL)  # its messages quote requests, and so tokens
    context = await aiocoap.Context.create_server_context(
        site,
        (host, port - secure),  # it adds one for DTLS
        transports=["tinydtls_server" if secure else "udp6"],
        server_credentials=site,
        loggername=LOGGER,
    )
    _bound_memory(context.request_interfaces[0].token_interface)
    try:
        yield f"coap{'s' * secure}://{address_text(host, port)}"
    finally:
        await context.shutdown()
