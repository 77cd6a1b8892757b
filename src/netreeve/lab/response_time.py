"""How fast the real gateway answers one query, beside the same gateway with a pool that keeps payloads as they came."""

import asyncio
import contextlib
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import cbor2
import msgspec
import numpy as np

from netreeve.app.iot.gateway import Gateway
from netreeve.app.iot.settings import Settings
from netreeve.links import device_http
from netreeve.links.devices import stored
from netreeve.model.devices import PRESETS, Device, Format, Reading, Transport
from netreeve.model.kernel import Array
from netreeve.observe.devices.payloads import decode
from netreeve.store.devices import Register
from netreeve.store.readings import Found, Pool, Query

FORMATS: dict[Transport, Format] = {"coap": "cbor", "http": "json", "mqtt": "json"}
READINGS_EACH = 5
_unpack = msgspec.msgpack.Decoder(tuple[Reading, Format, bytes]).decode


class AsItCame(Pool):
    """It must convert at each query, with the same decoder."""

    def select(self, query: Query) -> Found:
        found, bodies = super().select(query), []
        for reading, form, payload in map(_unpack, found.bodies):
            reading.values = decode(payload, form, reading.received)[0].values
            bodies.append(msgspec.json.encode(reading))
        return Found(bodies, found.next)


def payload_of(device: Device, rng: np.random.Generator) -> bytes:
    values = dict(
        zip(
            ("power", "speed", "heading", "temperature", "battery"),
            (100 * rng.random(5)).round(2).tolist(),
            strict=True,
        )
    )
    return cbor2.dumps(values) if device.format == "cbor" else msgspec.json.encode(values)


async def _ask(streams: tuple[asyncio.StreamReader, asyncio.StreamWriter], token: str | None) -> tuple[float, bytes]:
    (reader, writer), start = streams, time.perf_counter()
    writer.write(f"GET /readings HTTP/1.1\r\nHost: gateway\r\nAuthorization: Bearer {token}\r\n\r\n".encode())
    head = await reader.readuntil(b"\r\n\r\n")
    body = await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
    return time.perf_counter() - start, body


async def response_times(protocols: Sequence[Transport], count: int, repeats: int, seed: int) -> Array:
    """Seconds for every device's last readings over HTTP, by repeat: converted on arrival, and kept as they came."""
    rng, turns = np.random.default_rng(seed), [protocols[number % len(protocols)] for number in range(count)]
    devices = [Device(f"d{number}", PRESETS[p].name, p, FORMATS[p]) for number, p in enumerate(turns)]
    async with contextlib.AsyncExitStack() as stack:
        folders = [Path(stack.enter_context(tempfile.TemporaryDirectory())) for _ in range(2)]
        register = stack.enter_context(contextlib.closing(Register(folders[0])))
        pools = [
            stack.enter_context(contextlib.closing(kind(f, 60, 0)))
            for kind, f in zip((Pool, AsItCame), folders, strict=True)
        ]
        gateways = [Gateway(Settings(), register, pool, lambda *_: None) for pool in pools]
        register.add(devices)
        stack.callback(asyncio.create_task(gateways[0].store()).cancel)
        for _ in range(READINGS_EACH):
            payloads = {device.id: payload_of(device, rng) for device in devices}
            await asyncio.gather(*(stored(gateways[0], d, payloads[d.id], d.format) for d in devices))
            await _copy_as_it_came(pools, register, payloads)
        token, connections = register.new_tenant_token("city").token, []
        for gateway in gateways:
            url = await stack.enter_async_context(device_http.serving(gateway, "127.0.0.1", 0, None))
            connections.append(await asyncio.open_connection("127.0.0.1", int(url.rpartition(":")[2])))
            stack.callback(connections[-1][1].close)
        answers = [[await _ask(connection, token) for connection in connections] for _ in range(repeats + 2)]
    (_, ours), (_, theirs) = answers[0]
    if ours != theirs or len(msgspec.json.decode(ours)["readings"]) != count * READINGS_EACH:
        raise AssertionError("the two gateways do not give the same whole answer")
    return np.array([[seconds for seconds, _ in pair] for pair in answers[2:]])


async def _copy_as_it_came(pools: Sequence[Pool], register: Register, payloads: dict[str, bytes]) -> None:
    rows = []
    for _, device, body in (await pools[0].after(pools[1].last_seq, "city", len(payloads)))[1]:
        r = msgspec.structs.replace(msgspec.json.decode(body, type=Reading), values={})
        packed = msgspec.msgpack.encode((r, register.devices[device].format, payloads[device]))
        rows.append((r.seq, r.tenant, r.service, r.device, r.time, r.received, packed))
    await pools[1].append(rows)
