"""The API's limits, and what its schema says."""

import asyncio
import json
import re
import socket

import httpx
import msgspec
import pytest
from support.daemon import Running
from support.machine import wait_for

from netreeve.app.settings import User
from netreeve.links import device_http, http
from netreeve.web import schemas
from netreeve.web.access import MOST_SESSIONS, Access
from netreeve.web.server import application


def test_the_schema_has_each_kind_of_change_each_refusal_and_portable_patterns():
    document = application(None, None).openapi()
    known = document["components"]["schemas"]
    kinds = [known[each["$ref"].rpartition("/")[2]]["properties"]["kind"]["enum"] for each in known["Change"]["oneOf"]]
    assert all([kind] in kinds for kind in ("filter", "blackhole", "tune", "paths"))
    assert all("401" in call["responses"] for methods in document["paths"].values() for call in methods.values())
    assert "503" in document["paths"]["/health"]["get"]["responses"]
    assert not re.search(r"\\\\[AZ]", json.dumps(document))
    assert re.search(known["Device"]["properties"]["id"]["pattern"], "bus-1")


def test_two_types_cannot_share_a_name_in_the_schema():
    application(None, None)
    with pytest.raises(TypeError, match="called Health"):
        schemas.content(msgspec.defstruct("Health", [("other", int)]))


def test_past_each_limit_the_api_refuses_and_goes_on(tmp_path, stack):
    daemon = stack.enter_context(Running(tmp_path, '[[protect]]\nprefix = "198.51.100.0/24"\n'))
    token = {"Authorization": f"Bearer {(daemon.state / 'operator.token').read_text().strip()}"}
    client = stack.enter_context(httpx.Client(base_url=daemon.ready["api"], headers=token, trust_env=False))
    address = "127.0.0.1", client.base_url.port
    assert client.options("/api/changes").headers["allow"].replace(" HEAD,", "") == "GET, POST"
    assert client.post("/api/changes", content=b'{"change": {"a":' + b"[" * 60_000).status_code == 400
    assert client.post("/api/sign-in", content=iter([b" " * 4096] * 17)).status_code == 413
    assert client.get("/health", headers={"X": "x" * 15_000}).status_code == 200
    assert client.get("/health", headers={"X": "x" * 17_000}).status_code == 400
    assert client.get("/health?" + "x" * 17_000).status_code == 400
    with socket.create_connection(address, 20) as endless:
        endless.sendall(b"GET /health HTTP/1.1\r\nX: " + b"x" * 17_000)
        assert endless.recv(12) == b"HTTP/1.1 400"
    idle = [stack.enter_context(socket.create_connection(address, 20)) for _ in range(256)]
    wait_for(lambda: client.get("/health").status_code == 503)
    for connection in idle:
        connection.close()
    wait_for(lambda: client.get("/health").status_code == 200)


def test_the_oldest_session_makes_room():
    access = Access(list)
    first, *_ = (access.open_session(User("a", "t" * 24)) for _ in range(MOST_SESSIONS + 1))
    assert (len(access._sessions), first in access._sessions) == (MOST_SESSIONS, False)


WHOLE = b"GET / HTTP/1.1\r\nHost: a\r\n\r\n"


@pytest.mark.parametrize(
    ("sent", "stays"),
    [
        (b"", False), (b"GET / HT", False), (b"POST / HTTP/1.1\r\nContent-Length: 9\r\n\r\n1", False),
        (WHOLE + b"GET / HT", False), (WHOLE, True),
    ],
)  # fmt: skip
def test_a_request_must_arrive_in_time_but_its_answer_may_take_long(monkeypatch, sent, stays):
    monkeypatch.setattr(http, "REQUEST_SECONDS", 0.2)

    async def slow(scope, receive, send):
        await asyncio.sleep(0.6)
        await send({"type": "http.response.start", "status": 204})
        await send({"type": "http.response.body"})

    async def answer():
        async with device_http.serving(None, "127.0.0.1", 0, None) as url:
            reader, writer = await asyncio.open_connection("127.0.0.1", int(url.rpartition(":")[2]))
            writer.write(sent)
            try:
                return await asyncio.wait_for(reader.read(12), 20)
            except ConnectionResetError:
                return b""
            finally:
                writer.close()

    monkeypatch.setattr(device_http, "Application", lambda _: slow)
    assert asyncio.run(answer()) == b"HTTP/1.1 204" * stays
