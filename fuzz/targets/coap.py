"""Sequences of CoAP requests, with their options and blocks, through the gateway into rows."""

import asyncio
from types import SimpleNamespace

import aiocoap
import cbor2
from aiocoap.error import UnparsableMessage

from netreeve.links.coap import Site
from targets import NEXT, steps
from targets.devices import DEVICE, SERVICE, gateway, loop

SENDER = SimpleNamespace(hostinfo="127.0.0.1:5683", authenticated_claims=())


def request(code, path, payload=b"", **options):
    message = aiocoap.Message(code=code, uri_path=[path], payload=payload, **options)
    message.mtype, message.mid = aiocoap.CON, 1
    return b"\1" + message.encode()


def seeds():
    reading = b'{"speed": 3.5, "counter": 7, "battery": 80.0}'
    yield request(aiocoap.POST, "readings", reading, content_format=50, uri_query=["have=1"], no_response=2)
    yield request(aiocoap.POST, "readings", cbor2.dumps([{0: "speed", 2: 3}]), content_format=112, accept=60)
    yield request(aiocoap.GET, "settings", observe=0, accept=50)
    yield NEXT.join(
        request(aiocoap.POST, "readings", reading[16 * n :][:16], block1=(n, n < 2, 0), size1=len(reading))
        for n in (0, 1, 1, 2)
    )


async def answer(site, message):
    responses = []
    pipe = SimpleNamespace(request=message, add_response=lambda response, is_last: responses.append(response))
    rendering = asyncio.ensure_future(site.render_to_pipe(pipe))
    while not responses and not rendering.done():
        await asyncio.sleep(0)
    if rendering.done():
        rendering.result()
    rendering.cancel()  # an observation goes on for ever
    await asyncio.wait([rendering])
    for response in responses:
        response.mtype, response.mid = aiocoap.ACK, 1
        response.encode()


def run(data):
    site = Site(gateway)
    gateway.meters[SERVICE.name]._ticks.clear()
    for how, datagram in steps(data):
        try:
            message = aiocoap.Message.decode(datagram, SENDER)
        except (UnparsableMessage, UnicodeDecodeError):  # aiocoap's own refusals
            continue
        if how & 1:  # a mutation would never find the token
            message.opt.uri_query = [*message.opt.uri_query, f"token={DEVICE}"]
        loop.run_until_complete(answer(site, message))
