"""What was acknowledged outlives the daemon and the broker."""

import contextlib
import http.client
import itertools
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.iot import Gateway, mosquitto, subscribed
from support.machine import background, free_port, require, wait_for

LINES = 4000


def numbers(gateway, device):
    return {reading["values"].get("n") for reading in gateway.readings(device=device, limit=10_000)}


def post_until_dead(gateway, device, acknowledged):
    with contextlib.suppress(OSError, http.client.HTTPException):
        for number in range(9000):
            if gateway.post(device, json.dumps({"n": number}))[0] == 200:
                acknowledged.add(number)


def coap_until_dead(gateway, acknowledged):
    for number in itertools.takewhile(lambda _: gateway.process.poll() is None, itertools.count()):
        if b"version" in gateway.coap("c", "readings", "-B", 1, "-m", "post", "-e", json.dumps({"n": number})):
            acknowledged.add(number)


@pytest.mark.parametrize("own_broker", [True, False], ids=["mosquitto", "embedded"])
def test_a_kill_under_load_loses_nothing(tmp_path, stack, own_broker):
    require("mosquitto_pub", "coap-client-notls", "stdbuf")
    port = free_port() if own_broker else None
    broker = own_broker and stack.enter_context(mosquitto(tmp_path, port))
    gateway, acknowledged = Gateway(tmp_path, port, more="queue = 16"), {name: set() for name in ("h1", "h2", "c")}
    lines, log = tmp_path / "lines", tmp_path / "log"
    lines.write_text("".join(f'{{"n": {number + 1}}}\n' for number in range(LINES)))
    with gateway, ThreadPoolExecutor() as threads, lines.open() as source, log.open("w") as sink:
        for device, protocol in (("h1", "http"), ("h2", "http"), ("c", "coap"), ("m", "mqtt")):
            gateway.add(device, "wind", protocol)
        wait_for(lambda: subscribed(gateway, "m"))
        work = [threads.submit(post_until_dead, gateway, name, acknowledged[name]) for name in ("h1", "h2")]
        work.append(threads.submit(coap_until_dead, gateway, acknowledged["c"]))
        try:
            wait_for(lambda: all(acknowledged.values()))
            command = ["stdbuf", "-oL", *gateway.mqtt("mosquitto_pub", "m", "-d", "-l", "-t", "netreeve/m/readings")]
            with background(command, stdin=source, stdout=sink, stderr=subprocess.DEVNULL) as publisher:
                wait_for(lambda: len(gateway.readings(device="m", limit=200)) == 200, every=0.005)
                gateway.process.kill()
                if own_broker:
                    publisher.wait(30)
        finally:
            gateway.process.kill()
        [each.result() for each in work]
    # mosquitto_pub numbers its messages from 1, as the lines are.
    acknowledged["m"] = {
        int(line.split("Mid: ")[1].split(",")[0]) for line in log.read_text().splitlines() if "PUBACK" in line
    }
    assert len(acknowledged["m"]) >= (LINES if own_broker else 100)
    with gateway:
        wait_for(lambda: all(sent <= numbers(gateway, device) for device, sent in acknowledged.items()), 60, 0.3)
        if own_broker:
            broker.kill()
            gateway.wait("alert", key="services:broker", cleared=False)
            assert gateway.post("h1", b"{}")[0] == 200
            with mosquitto(tmp_path, port):
                gateway.wait("alert", key="services:broker", cleared=True)
                gateway.publish("h1", b'{"n": "forged"}')
                gateway.publish("m", b"[" * 70_000)
                gateway.publish("m", b'{"n": "after"}')
                wait_for(lambda: "after" in numbers(gateway, "m"))
                assert gateway.api("GET", "")["refused"] == {"unknown": 1, "too-large": 1}
