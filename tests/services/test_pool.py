"""The queue, the pool and the gateway between them, without a daemon."""

import asyncio
import contextlib
import json
import sqlite3
import time
from random import Random
from types import SimpleNamespace

import aiocoap
import pytest
from support.iot import call

from netreeve.app.iot.gateway import Gateway
from netreeve.app.iot.settings import Settings
from netreeve.app.iot.views import Selection, Views
from netreeve.decide.services.queue import BATCH, ClassQueue
from netreeve.links import coap, device_http
from netreeve.links.devices import stored
from netreeve.model.devices import CLASSES, Device, RefusedError
from netreeve.model.errors import InputError
from netreeve.observe.devices.lists import read_devices
from netreeve.store.devices import Register
from netreeve.store.readings import Pool, Query

WIND, BUS = Device("w", "wind", "http"), Device("b", "transport", "mqtt", address="192.0.2.7")
CITY = {"wind": "city", "transport": "city"}


@contextlib.contextmanager
def gateway_in(folder, **settings):
    with contextlib.closing(Register(folder)) as register, contextlib.closing(Pool(folder, 60, time.time())) as pool:
        alerts = {}
        gateway = Gateway(Settings(**settings), register, pool, alerts.__setitem__)
        yield gateway, register.add([WIND, BUS])[0].token, alerts


def test_the_sensitive_go_first_and_the_tolerant_keep_a_quarter():
    queue = ClassQueue(10 * BATCH)
    for name in reversed(CLASSES):
        for number in range(BATCH):
            queue.put(name, SimpleNamespace(device=f"{name}{number % 10}", weight=1, order=(name, number)))
    sensitive, tolerant = ([(name, number) for number in range(BATCH)] for name in CLASSES)
    assert [item.order for item in queue.take()] == sensitive[:768] + tolerant[:256]
    assert [item.order for item in queue.take()] == sensitive[768:] + tolerant[256:]
    assert not queue and queue.most_waiting() == dict.fromkeys(CLASSES, 10)


def test_overload_is_pushed_back_and_spares_other_devices(tmp_path):
    async def scenario():
        with gateway_in(tmp_path, queue=8) as (gateway, token, _):
            for _ in range(2):
                gateway.submit(WIND, b"1", "json", lambda _: None)
            gateway.submit(Device("other", "wind", "http"), b"1", "json", lambda _: None)
            async with (
                device_http.serving(gateway, "127.0.0.1", 0, None) as url,
                coap.serving(coap.Site(gateway), "127.0.0.1", 0, False) as coap_url,
            ):
                post = (call, int(url.rpartition(":")[2]), "POST", "/readings", token, b"1")
                assert (await asyncio.to_thread(*post))[0] == 503
                client = await aiocoap.Context.create_client_context(transports=["simple6"])
                request = aiocoap.Message(code=aiocoap.POST, uri=f"{coap_url}/readings?token={token}", payload=b"1")
                reply = await client.request(request).response
                await client.shutdown()
                assert (reply.code, reply.opt.max_age) == (aiocoap.SERVICE_UNAVAILABLE, 2)
                storing = asyncio.create_task(gateway.store())
                assert (await asyncio.to_thread(*post))[0] == 200
                storing.cancel()
            gateway.addresses["b"] = "127.0.0.1"
            assert gateway.by_address({"w": 5, "b": 2}) == {"127.0.0.1": 5}
            del gateway.addresses["b"]
            assert gateway.by_address({"w": 5, "b": 2}) == {"127.0.0.1": 5, "192.0.2.7": 2}

    asyncio.run(scenario())


def test_a_full_disk_acknowledges_nothing(tmp_path):
    async def scenario():
        with gateway_in(tmp_path) as (gateway, _, alerts):
            storing = asyncio.create_task(gateway.store())
            gateway.pool._writing.execute("PRAGMA max_page_count = 1")
            with pytest.raises(RefusedError, match="cannot store"):
                await stored(gateway, WIND, json.dumps("x" * 50_000).encode(), "json")
            assert "full" in alerts["services:pool"]
            await stored(gateway, WIND, b"2", "json")
            assert [json.loads(body)["values"] for body in gateway.pool.select(Query(CITY)).bodies] == [{"value": 2}]
            storing.cancel()

    asyncio.run(scenario())


def test_pages_times_pruning_and_reopening(tmp_path):
    rows = [
        (n, "city", ["wind", "transport"][n % 2], f"d{n % 3}", float(n // 4), 1000.0 + n, b"%d" % n)
        for n in range(1, 201)
    ]

    def numbers(found):
        return [int(body) for body in found.bodies]

    async def scenario():
        with contextlib.closing(Pool(tmp_path, 10, 0)) as pool:
            await pool.append(rows)
            seen, page = [], pool.select(Query(CITY, limit=7))
            while page.next:
                seen, page = seen + numbers(page), pool.select(Query(CITY, limit=7, before=page.next))
            assert seen + numbers(page) == list(range(200, 0, -1))
            assert numbers(pool.select(Query(CITY, "d0", since=2, until=5))) == [18, 15, 12, 9]
            assert pool.select(Query({"wind": "its next owner"})).bodies == []
        with contextlib.closing(Pool(tmp_path, 10, 1205)) as pool:
            assert numbers(pool.recent(Query(CITY))) == list(range(200, 194, -1))
            pool.expire(1207)
            assert [numbers(pool.recent(Query(CITY, d))) for d in ("d0", "d2", "d9")] == [[198], [200, 197], []]
            await pool.prune(1198)
            assert numbers(pool.select(Query(CITY))) == [200, 199, 198]
            await pool.prune(9999)
        with contextlib.closing(Pool(tmp_path, 10, 0)) as pool:
            assert pool.last_seq == 200

    asyncio.run(scenario())
    with contextlib.closing(sqlite3.connect(tmp_path / "readings.sqlite")) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(InputError, match="newer netreeve"):
        Pool(tmp_path, 10, 0)


def test_a_battery_of_2_400_is_ambiguous(tmp_path):
    (table := tmp_path / "devices.csv").write_text("id;service;protocol;battery_mah\na;wind;http;2.400\n")
    with pytest.raises(InputError, match=r"line 2.*ambiguous"):
        read_devices(table, ["wind"])


@pytest.mark.parametrize("exposed", [{"http": "0.0.0.0:80"}, {"coap": "[::]:5683"}])
def test_credentials_do_not_cross_the_network_in_clear_by_accident(exposed):
    with pytest.raises(InputError, match="in clear"):
        Settings(**exposed)
    assert Settings(**exposed, allow_cleartext=True)


@pytest.mark.parametrize(
    ("row", "cause"), [("a,wind,lora", "'lora' is not one of coap"), (",wind,http", "value for `id`")]
)
def test_a_refused_device_is_told_what_would_do(tmp_path, row, cause):
    (table := tmp_path / "devices.csv").write_text(f"id,service,protocol\n{row}\n")
    with pytest.raises(InputError, match=cause):
        read_devices(table, ["wind"])


def test_pages_of_devices_follow_every_change_and_keep_tenants_apart(tmp_path):
    tenants, random = {"wind": "north", "solar": "north", "transport": "south"}, Random(1)
    meters = {
        name: SimpleNamespace(service=SimpleNamespace(tenant=tenant), silent_for=lambda *_: None, batteries={})
        for name, tenant in tenants.items()
    }
    with contextlib.closing(Register(tmp_path)) as register:
        views = Views(register, None, meters)
        for _ in range(60):
            register.add([Device(f"d{random.randrange(30)}", random.choice([*tenants, "former"]), "http")])
            if random.random() < 0.2:
                register.remove(random.choice(list(register.devices)))
            for tenant in (None, "north", "south"):
                own = sorted(d.id for d in register.devices.values() if tenant in (None, tenants.get(d.service, "")))
                listed = [""]
                while page := views.devices(Selection(after=listed[-1], limit=4), tenant):
                    listed += [view.device.id for view in page]
                assert listed[1:] == own
                assert len(views.devices(Selection(device="d7"), tenant)) == ("d7" in own)
