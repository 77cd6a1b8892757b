"""From load to a recommendation, through the supervisor, to each kind of device, and back."""

import itertools
import json
import subprocess

from support.daemon import netreeve
from support.iot import Gateway, mosquitto, subscribed
from support.machine import background, free_port, require, wait_for

BEFORE = '[modes]\nservices = "%s"\n[supervisor]\nallow_lasting = ["devices"]'
# One choice, so that the load of a busy test machine cannot change the recommendation.
MORE = """period = 1
least_history = 2
[[services.service]]
name = "meters"
tenant = "city"
delay = 20
loss = 0.2
receivers = 3
limits = {report_interval = [300], batch_interval = [1], retries = [1], sleep = [0.03], classes = ["delay-sensitive"]}
"""
DEFAULT = {"version": "default"}


def start(gateway):
    require("mosquitto_pub", "coap-client-notls", "stdbuf")
    for device, protocol in (("h", "http"), ("c", "coap"), ("m", "mqtt")):
        gateway.add(device, "meters", protocol)
    wait_for(lambda: subscribed(gateway, "m"))
    counter = itertools.count()
    return lambda step=1: gateway.post("h", json.dumps({"counter": [next(counter) for _ in range(step)][-1]}))[1]


def test_settings_reach_each_device_and_a_miss_undoes_them(tmp_path):
    with Gateway(tmp_path, before=BEFORE % "approve", more=MORE) as gateway:
        send = start(gateway)
        url = f"coap://127.0.0.1:{gateway.ports['coap']}/settings?token={gateway.tokens['c']}"
        with background(
            ["stdbuf", "-o0", "coap-client-notls", "-s", 100, "-B", 100, "-w", url], stdout=subprocess.PIPE
        ) as observer:
            assert json.loads(observer.stdout.readline()) == DEFAULT
            (pending, *_) = wait_for(lambda: send() == DEFAULT and gateway.seen("change", state="pending"), 60, 0.2)
            assert send() == DEFAULT
            gateway.command("approve", pending["id"])
            settings = json.loads(observer.stdout.readline())
            assert (
                settings.items()
                >= {"class": "delay-sensitive", "batch_interval": 1, "acknowledge": True, "sleep": 0.03}.items()
            )
            assert send() == json.loads(gateway.coap("c", "readings", "-m", "post", "-e", "{}")) == settings
            wait_for(lambda: gateway.retained_settings("m") == settings)
            assert gateway.api("GET", "")["services"][0]["service_class"] == "delay-sensitive"
            wait_for(lambda: send() and gateway.seen("change", verdict="helped"), 30, 0.1)
            (undone,) = wait_for(lambda: send(3) and gateway.seen("change", state="ended"), 30, 0.2)
            assert "undone" in undone["note"] and "were lost" in undone["note"]
            assert json.loads(observer.stdout.readline()) == send() == DEFAULT
            wait_for(lambda: gateway.retained_settings("m") == DEFAULT)


def test_withdrawing_with_the_daemon_dead_reaches_the_broker(tmp_path):
    port = free_port()
    with mosquitto(tmp_path, port):
        with Gateway(tmp_path, port, BEFORE % "auto", MORE) as gateway:
            send = start(gateway)
            wait_for(lambda: send() != DEFAULT, 60, 0.2)
            wait_for(lambda: gateway.retained_settings("m") == send())
            gateway.process.kill()
        assert gateway.retained_settings("m") != DEFAULT
        netreeve("withdraw", "--all", "--state", gateway.state)
        assert gateway.retained_settings("m") == DEFAULT
