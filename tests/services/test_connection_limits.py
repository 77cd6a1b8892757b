"""The listeners, with their limits made small."""

import asyncio
import contextlib
from unittest.mock import AsyncMock, Mock

from netreeve.links import broker, device_http


async def connect(stack, url):
    reader, writer = await asyncio.open_connection("127.0.0.1", int(url.rpartition(":")[2]))
    stack.callback(writer.close)
    return reader, writer


async def answer(reader):
    with contextlib.suppress(ConnectionResetError):
        return await asyncio.wait_for(reader.read(12), 20)
    return b""


def test_the_broker_hangs_up_on_one_client_too_many_and_on_one_that_never_signs_in(monkeypatch):
    monkeypatch.setattr(broker, "MOST_CONNECTIONS", 1)
    monkeypatch.setattr(broker, "CONNECT_SECONDS", 2)
    door = Mock(room=AsyncMock())

    async def check():
        async with contextlib.AsyncExitStack() as stack:
            url = await stack.enter_async_context(broker.serving(broker.Embedded(door), door, "127.0.0.1", 0, None))
            (first, _), (second, _) = await connect(stack, url), await connect(stack, url)
            assert (await answer(second), first.at_eof()) == (b"", False)
            assert await answer(first) == b""

    asyncio.run(check())
    assert door.refused.call_args.args[1].cause == "overloaded"


def test_http_answers_one_client_too_many_with_503(monkeypatch):
    monkeypatch.setattr(device_http, "MOST_CONNECTIONS", 2)

    async def check():
        async with contextlib.AsyncExitStack() as stack:
            url = await stack.enter_async_context(device_http.serving(Mock(), "127.0.0.1", 0, None))
            *_, (reader, writer) = [await connect(stack, url) for _ in range(3)]
            writer.write(b"GET /settings HTTP/1.1\r\n\r\n")
            return await answer(reader)

    assert asyncio.run(check()) == b"HTTP/1.1 503"
