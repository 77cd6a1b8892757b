"""JSON, CBOR and SenML by HTTP and by topic, through the gateway into rows; and tenants' queries."""

import asyncio
import tempfile
import time
from pathlib import Path

import cbor2
import msgspec

from netreeve.app.iot.gateway import Gateway
from netreeve.app.iot.settings import Settings
from netreeve.links import topics
from netreeve.links.device_http import FORMATS, Application
from netreeve.model.devices import PRESETS, Device, RefusedError
from netreeve.store.devices import Register
from netreeve.store.readings import Pool
from targets import NEXT

SERVICE = PRESETS["mqtt"]
FOLDER = Path(tempfile.mkdtemp())
register, loop = Register(FOLDER), asyncio.new_event_loop()
(credential,) = register.add([Device("bus-1", SERVICE.name, "mqtt")])
DEVICE, TENANT = credential.token, register.new_tenant_token(SERVICE.tenant).token


class DisklessGateway(Gateway):
    def submit(self, device, payload, form, done, may_refuse=True):
        super().submit(device, payload, form, done, may_refuse)
        jobs = self.queue.take()
        for row in self._rows(jobs):
            msgspec.json.decode(row[-1], type=msgspec.Raw)
        for job in jobs:
            job.meter.stored(job.device, job.samples, job.received, job.received)
            job.meter.tick(time.monotonic())
            job.done(True)


gateway = DisklessGateway(Settings(service=(SERVICE,)), register, Pool(FOLDER, 60, time.time()), print)


def seeds():
    reading = {"speed": 3.5, "time": "2026-01-02T03:04:05Z", "counter": 7, "battery": 80, "at": [[1, 2], {"a": None}]}
    pack = [
        {"bn": "a/", "bt": 1780000000, "bu": "m", "bv": 1, "bs": 2, "bver": 10, "n": "speed", "v": 3.5, "t": -1},
        {"n": "open", "vb": True, "ut": 5}, {"n": "counter", "v": 2**63}, {"n": "raw", "vd": "AAEC", "s": 1e300},
    ]  # fmt: skip
    tags = [cbor2.CBORTag(1, 1780000000.5), cbor2.CBORTag(2, b"\1" * 20), b"ab", float("nan"), cbor2.undefined]
    labelled = [{-2: "a/", -3: 1780000000, 0: "n", 2: cbor2.CBORTag(4, [-2, 315])}, {0: "d", 8: b"ab", 5: 2**70}]
    payloads = {
        "json": [msgspec.json.encode(reading), msgspec.json.encode([reading, {"time": 1780000000123}])],
        "cbor": [cbor2.dumps(reading), cbor2.dumps({"time": tags[0], 1.5: tags, b"k": {None: 1}})],
        "senml-json": [msgspec.json.encode(pack)],
        "senml-cbor": [cbor2.dumps(labelled), cbor2.dumps(pack)],
    }
    types = {form: name for name, form in FORMATS.items()}
    for form, bodies in payloads.items():
        for body in bodies:
            yield NEXT.join([b"\0netreeve/bus-1/readings/" + form.encode(), body])
            yield NEXT.join([b"\1" + types[form] + b"?have=1", body])
    for view in (b"readings", b"devices", b"services"):
        yield b"\2/" + view + b"?service=transport&device=bus-1&since=1&until=2e9&limit=5&before=1780000000.5_7"
        yield b"\2/" + view + b"?recent=true&after=a"


async def ask(method, path, query, token, content_type=b"", body=b""):
    async def receive():
        return {"type": "http.request", "body": body, "more_body": False}

    async def send(message):
        assert message.get("status", 200) < 500

    headers = [(b"authorization", f"Bearer {token}".encode()), (b"content-type", content_type)]
    scope = {"method": method, "path": path, "query_string": query, "headers": headers, "client": ("127.0.0.1", 1)}
    await Application(gateway)(scope, receive, send)


def run(data):
    head, _, body = data[1:].partition(NEXT)
    first, _, query = head.partition(b"?")
    way = data[0] % 3 if data else 0
    gateway.meters[SERVICE.name]._ticks.clear()
    if way == 1:
        loop.run_until_complete(ask("POST", "/readings", query, DEVICE, first, body))
    elif way == 2:
        loop.run_until_complete(ask("GET", first.decode("latin-1"), query, TENANT))
    else:
        try:
            sender, suffix = topics.sender_and_suffix(head.decode(errors="replace"))
            device = gateway.mqtt_device(sender)
            gateway.submit(device, body, topics.format_of(suffix, device), bool)
        except RefusedError as error:
            topics.error_body(error)
