"""The IoT gateway: devices' messages by each protocol, and the queries."""

import json
import random
import socket
from functools import partial

from gateway import CONNECTIONS, coap_load, enrol, exchange, http_load, mqtt_load, mqtt_packet, values
from support.iot import Gateway, mosquitto
from support.machine import free_port, wait_for

from cases.bench import Job


def embedded_load(port, tokens, count):
    """Each device logs in to the gateway's own broker, and waits for each acknowledgement."""
    devices = {}
    for device, token in list(tokens.items())[:CONNECTIONS]:
        login = b"".join(len(text).to_bytes(2) + text.encode() for text in (device, device, token))
        devices[sock := socket.create_connection(("127.0.0.1", port))] = f"netreeve/{device}/readings".encode()
        sock.sendall(mqtt_packet(0x10, b"\0\x04MQTT\x04\xc2\0\0" + login))
        assert sock.recv(4) == b"\x20\x02\0\0"

    def publish(sock):
        return mqtt_packet(
            0x32, len(devices[sock]).to_bytes(2) + devices[sock] + b"\0\1" + json.dumps(values()).encode()
        )

    exchange(devices, publish, lambda sock: sock.recv(4) == b"\x40\x02\0\1", count)


def iot(bench):
    random.seed(bench.seed)
    devices, count, broker = bench.pick(40, 1000), bench.pick(100, 500), free_port()
    fleet, messages = Job(devices, "devices"), Job(count, "messages")
    with bench.running("gateway", Job(1, "gateway"), Gateway(bench.folder)) as gateway:
        bench.live("devices add", fleet, gateway, lambda: enrol(gateway, 0, devices), "API")
        for name, port, load in (
            ("HTTP", "http", http_load), ("CoAP", "coap", coap_load), ("MQTT, own broker", "mqtt", embedded_load)
        ):  # fmt: skip
            bench.live(name, messages, gateway, partial(load, gateway.ports[port], gateway.tokens, count))
    with mosquitto(bench.folder, broker), Gateway(bench.folder, broker) as gateway:

        def stored():
            return gateway.readings(limit=1)[0]["seq"]

        before, count = stored(), bench.pick(500, 5000)
        wait_for(lambda: gateway.publish("d0", b'{"probe": 1}') or stored() > before)
        bench.live(
            "MQTT, Mosquitto",
            Job(count, "messages"),
            gateway,
            partial(mqtt_load, broker, "netreeve", 1, count, stored, devices),
        )
        among = f"{stored():,}"
        for name, job, path, words in (
            ("services", Job(1, "summary", f"{devices:,} devices"), "", ["services"]),
            ("readings", Job(50, "readings", among), "/readings?limit=50", ["readings"]),
            ("readings --device", Job(3, "readings", among), "/readings?device=d7&limit=3", None),
            ("devices list", fleet, "/devices?limit=10000", ["devices", "list"]),
        ):
            bench.api(name, job, gateway, f"services{path}")
            if words:
                bench.command(name, job, *words, "--state", gateway.state)
