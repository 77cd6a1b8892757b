"""HTTP for devices and tenants. It is bare ASGI, since a framework would cost more than the work itself."""

import asyncio
import contextlib
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any
from urllib.parse import parse_qsl

import msgspec
import uvicorn
from uvicorn.server import ServerState

from netreeve.links.devices import RETRY_AFTER, Door, address_text, bound, stored
from netreeve.links.http import REQUEST_SECONDS, LimitedHttp
from netreeve.model.devices import MAX_PAYLOAD, Cause, Device, Format, RefusedError
from netreeve.model.errors import InputError

Receive = Callable[[], Awaitable[Mapping[str, Any]]]
Headers = list[tuple[bytes, bytes]]
MOST_CONNECTIONS = 10_000
STATUS: dict[Cause, int] = {"unknown": 401, "malformed": 400, "too-large": 413, "format": 415, "overloaded": 503}
EXTRA: dict[int, Headers] = {
    401: [(b"www-authenticate", b"Bearer")],
    503: [(b"retry-after", b"%d" % RETRY_AFTER)],
}
FORMATS: dict[bytes, Format | None] = {
    b"application/json": "json", b"application/cbor": "cbor",
    b"application/senml+json": "senml-json", b"application/senml+cbor": "senml-cbor",
    # What clients send when nobody chose: the register says what the device speaks.
    b"": None, b"application/x-www-form-urlencoded": None, b"application/octet-stream": None, b"text/plain": None,
}  # fmt: skip
VIEWS = ("/readings", "/devices", "/services")
TOO_LARGE = f"a payload may have {MAX_PAYLOAD} bytes"


class Application:
    def __init__(self, door: Door) -> None:
        self._door = door

    async def __call__(self, scope: Any, receive: Receive, send: Callable[[Any], Awaitable[None]]) -> None:
        try:
            status, body = await self._answer(scope, receive)
        except RefusedError as error:
            self._door.refused(f"HTTP from {scope['client'][0] if scope['client'] else 'a closed connection'}", error)
            status, body = STATUS[error.cause], _problem(str(error))
        except InputError as error:
            status, body = 400, _problem(str(error))
        headers = (
            [] if status == 204 else [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        )
        await send({"type": "http.response.start", "status": status, "headers": headers + EXTRA.get(status, [])})
        await send({"type": "http.response.body", "body": body})

    async def _answer(self, scope: Any, receive: Receive) -> tuple[int, bytes]:
        headers, method, path = dict(scope["headers"]), scope["method"], scope["path"]
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        token = token.strip() if scheme.lower() == b"bearer" else b""
        if device := self._door.device_with(token):
            if (method, path) == ("POST", "/readings"):
                if scope["client"]:
                    self._door.addresses[device.id] = scope["client"][0]
                form = _format(headers.get(b"content-type", b""), device)
                await stored(self._door, device, await _body(headers, receive), form)
            elif (method, path) != ("GET", "/settings"):
                return 403, _problem("a device may POST /readings and GET /settings")
            settings = self._door.settings(device)
            if scope["query_string"] and _arguments(scope).get("have") == settings["version"]:
                return 204, b""
            return 200, msgspec.json.encode(settings)
        if not (tenant := self._door.tenant_with(token)):
            raise RefusedError("unknown", "send Authorization: Bearer TOKEN, with a token from `netreeve devices add`")
        if method != "GET" or path not in VIEWS:
            return 403, _problem(f"a tenant may GET {', '.join(VIEWS)}")
        return 200, await self._door.view(tenant, path[1:], _arguments(scope))


def _problem(message: str) -> bytes:
    return msgspec.json.encode({"error": message})


def _arguments(scope: Any) -> dict[str, str]:
    return dict(parse_qsl(scope["query_string"].decode("latin-1")))


def _format(content_type: bytes, device: Device) -> Format:
    try:
        return FORMATS[content_type.partition(b";")[0].strip().lower()] or device.format
    except KeyError:
        raise RefusedError("format", "send application/json, /cbor, /senml+json or /senml+cbor") from None


async def _body(headers: Mapping[bytes, bytes], receive: Receive) -> bytes:
    if int(headers.get(b"content-length", b"").strip().lstrip(b"0") or 0) > MAX_PAYLOAD:
        raise RefusedError("too-large", TOO_LARGE)
    body = b""
    while (message := await receive())["type"] == "http.request":
        body += message["body"]
        if len(body) > MAX_PAYLOAD:
            raise RefusedError("too-large", TOO_LARGE)
        if not message["more_body"]:
            return bytes(body)
    raise InputError("the connection closed before the body ended")


@contextlib.asynccontextmanager
async def serving(door: Door, host: str, port: int, tls: ssl.SSLContext | None) -> AsyncIterator[str]:
    config = uvicorn.Config(
        Application(door), interface="asgi3", lifespan="off", ws="none", log_level="error", access_log=False,
        server_header=False, date_header=False, proxy_headers=False, limit_concurrency=MOST_CONNECTIONS,
        timeout_keep_alive=REQUEST_SECONDS,
    )  # fmt: skip
    config.load()
    state, listener = ServerState(), bound(host, port, socket.SOCK_STREAM, "devices' HTTP")
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: LimitedHttp(config, state, {}), sock=listener, ssl=tls, backlog=2048)
    try:
        yield f"http{'s' * bool(tls)}://{address_text(host, listener.getsockname()[1])}"
    finally:
        server.close()
        for connection in list(state.connections):
            connection.transport.abort()
