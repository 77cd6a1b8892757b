"""Messages per CPU-second beside Node-RED, and query latency.

    npm install --prefix /tmp/peer node-red@4
    python benchmarks/services/gateway.py --node-red /tmp/peer/node_modules/.bin/node-red http mqtt coap queries

Node-RED looks the device up, decodes, and appends a line to a file, which it does not sync. For MQTT it is also run
with no store at all. Each figure is the median of rounds that alternate between the two, after a warm-up.
"""

import argparse
import contextlib
import json
import os
import random
import selectors
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import aiocoap
import cbor2

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
from support.iot import Gateway, call, mosquitto, output
from support.machine import background, free_port, wait_for

DEVICES, CONNECTIONS, ROUNDS = 100, 32, 3
WRAP = """const device = global.get('devices')[%s]; if (!device) return null;
const now = Date.now() / 1000;
const reading = {tenant: 'city', service: 'wind', device, time: now, received: now, values: msg.payload};
"""


def values():
    return {name: round(100 * random.random(), 2) for name in ("power", "speed", "heading", "temperature", "battery")}


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def flows(folder, broker):
    def node(name, kind, to=None, **fields):
        return {"id": name, "type": kind, "z": "tab", "x": 0, "y": 0, "wires": [[to]] if to else [], **fields}

    def file(name, to):
        return node(
            name, "file", to, filename=str(folder / name), filenameType="str", appendNewline=True, overwriteFile="false"
        )

    def mqtt_in(root, to):
        return node(root, "mqtt in", to, topic=f"{root}/+/readings", qos="1", datatype="json", broker="broker")

    by_topic, store = WRAP % "msg.topic.split('/')[1]", "msg.payload = reading; return msg;"
    count = "global.set('count', (global.get('count') || 0) + 1);"
    return [
        {"id": "tab", "type": "tab"},
        {"id": "broker", "type": "mqtt-broker", "broker": "127.0.0.1", "port": broker, "protocolVersion": 4},
        node("post", "http in", "wrap", url="/readings", method="post"),
        node("wrap", "function", "http.jsonl", func=WRAP % "msg.req.headers.authorization.slice(7)" + store),
        file("http.jsonl", "reply"),
        node("reply", "http response"),
        mqtt_in("file", "wrap2"),
        node("wrap2", "function", "mqtt.jsonl", func=by_topic + store),
        file("mqtt.jsonl", "count"),
        node("count", "function", func=count),
        mqtt_in("nothing", "drop"),
        node("drop", "function", func=by_topic + count),
        node("ask", "http in", "tell", url="/count", method="get"),
        node("tell", "function", "reply", func="msg.payload = {count: global.get('count') || 0}; return msg;"),
    ]


@contextlib.contextmanager
def node_red(program, folder, broker, tokens):
    port, devices = free_port(), {key: device for device, token in tokens.items() for key in (device, token)}
    settings = {"uiHost": "127.0.0.1", "uiPort": port, "httpAdminRoot": False, "flowFile": "flows.json"}
    settings |= {"functionGlobalContext": {"devices": devices}, "telemetry": {"enabled": False}}
    (folder / "settings.js").write_text(f"module.exports = {json.dumps(settings)}")
    (folder / "flows.json").write_text(json.dumps(flows(folder, broker)))
    command = [program, "--no-telemetry", "-u", folder, "-s", folder / "settings.js"]
    with background(command, stdout=subprocess.DEVNULL) as process:
        wait_for(lambda: b"count" in output("curl", "-sf", "--noproxy", "*", f"http://127.0.0.1:{port}/count"), 60, 0.5)
        yield process, port


def exchange(sockets, next_request, is_good, count):
    """Each socket has one request open at a time. Returns how many were answered."""
    with selectors.DefaultSelector() as selector:
        for each in sockets:
            selector.register(each, selectors.EVENT_READ)
            each.send(next_request(each))
        answered = 0
        while selector.get_map():
            ready = selector.select(10)
            assert ready, "no answer"
            for key, _ in ready:
                assert is_good(key.fileobj)
                answered += 1
                if answered + len(sockets) <= count:
                    key.fileobj.send(next_request(key.fileobj))
                else:
                    selector.unregister(key.fileobj).fileobj.close()
    return answered


def http_load(port, tokens, count):
    head = "POST /readings HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\nAuthorization: Bearer"
    bodies = [(token, json.dumps(values())) for token in tokens.values()]
    requests = [f"{head} {token}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode() for token, body in bodies]

    def is_good(sock):
        reply = sock.recv(4096)
        while not reply.endswith(b"}"):
            reply += sock.recv(4096) or b"}"
        return reply.startswith(b"HTTP/1.1 200")

    sockets = [socket.create_connection(("127.0.0.1", port)) for _ in range(CONNECTIONS)]
    return exchange(sockets, lambda _: random.choice(requests), is_good, count)


def coap_load(port, tokens, count):
    messages, ids = [], iter(range(65536))
    for token in tokens.values():
        message = aiocoap.Message(
            code=aiocoap.POST, uri_path=["readings"], uri_query=[f"token={token}"], content_format=60
        )
        messages.append(message.opt.encode() + b"\xff" + cbor2.dumps(values()))
    sockets = [socket.socket(type=socket.SOCK_DGRAM) for _ in range(CONNECTIONS)]
    for each in sockets:
        each.connect(("127.0.0.1", port))

    def is_good(sock):
        while (reply := sock.recv(2048))[1] == 0:  # an empty acknowledgement; the answer follows
            pass
        if reply[0] >> 4 == 4:
            sock.send(b"\x60\0" + reply[2:4])
        return reply[1] == aiocoap.CHANGED

    return exchange(
        sockets, lambda _: b"\x42\x02" + next(ids).to_bytes(2) * 2 + random.choice(messages), is_good, count
    )


def mqtt_packet(kind, body):
    return bytes([kind, *([len(body)] if len(body) < 128 else [len(body) % 128 | 128, len(body) >> 7])]) + body


def mqtt_load(broker, root, qos, count, stored, devices=DEVICES):
    def packet(number):
        topic = f"{root}/d{number % devices}/readings".encode()
        body = len(topic).to_bytes(2) + topic + (number % 65535 + 1).to_bytes(2) * qos + json.dumps(values()).encode()
        return mqtt_packet(0x30 | qos << 1, body)

    burst, goal = b"".join(map(packet, range(count))), stored() + count
    with socket.create_connection(("127.0.0.1", broker)) as sock:
        sock.sendall(b"\x10\x0c\0\x04MQTT\x04\x02\0\0\0\0" + burst)
        wait_for(lambda: stored() >= goal, 120, 0.1)
    return count


def compare(title, contenders):
    rates = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, (process, load) in contenders.items():
            before = cpu_seconds(process)
            rates[name].append(load() / (cpu_seconds(process) - before))
    for name, found in rates.items():
        ratio = statistics.median(rates["netreeve"]) / statistics.median(found)
        spread = f"{min(found):,.0f} to {max(found):,.0f}"
        print(
            f"{title}, {name}: {statistics.median(found):,.0f} a CPU-second ({spread}); ours is {ratio:.2f}x",
            flush=True,
        )


def enrol(gateway, first, end):
    for start in range(first, end, 500):
        devices = [{"id": f"d{n}", "service": "wind", "protocol": "mqtt"} for n in range(start, min(start + 500, end))]
        gateway.tokens |= {each["id"]: each["token"] for each in gateway.api("POST", "/devices", devices)}


def queries(gateway, broker, stored):
    token = gateway.api("POST", "/tenants/city/token")["token"]
    for devices, each in ((150, 100), (100_000, 3)):
        enrol(gateway, len(gateway.tokens), devices)
        goal, body = stored() + devices * each, json.dumps(values()).encode()
        topics = (f"netreeve/d{n}/readings".encode() for n in random.sample(range(devices), devices))
        burst = b"".join(bytes([0x30, 2 + len(topic) + len(body), 0, len(topic)]) + topic + body for topic in topics)
        before = cpu_seconds(gateway.process)
        with socket.create_connection(("127.0.0.1", broker)) as sock:
            sock.sendall(b"\x10\x0c\0\x04MQTT\x04\x02\0\0\0\0" + burst * each)
            wait_for(lambda goal=goal: stored() >= goal, 120, 0.25)
        rate = devices * each / (cpu_seconds(gateway.process) - before)
        print(f"{devices} devices, {goal} readings: stored {rate:,.0f} a CPU-second")
        for query in (
            "readings?device=d%d&limit=3",
            "readings?service=wind&limit=100",
            "readings?recent=true&device=d%d&limit=3",
            "devices?limit=100",
            "services",
        ):
            times = []
            for _ in range(40):
                path, start = "/" + query.replace("%d", str(random.randrange(devices))), time.perf_counter()
                assert call(gateway.ports["http"], "GET", path, token)[0] == 200
                times.append(1000 * (time.perf_counter() - start))
            print(f"  {query}: least {min(times):.2f} ms, median {statistics.median(times):.2f} ms", flush=True)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--node-red")
    parser.add_argument("parts", nargs="+", choices=["http", "mqtt", "coap", "queries"])
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    options, broker = parser.parse_args(), free_port()
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(mosquitto(folder, broker))
        gateway = stack.enter_context(Gateway(folder, broker))
        enrol(gateway, 0, DEVICES)
        tokens, ours = dict(gateway.tokens), gateway.process

        def stored():
            return sum(reading["seq"] for reading in gateway.readings(limit=1))

        if {"http", "mqtt"} & {*options.parts}:
            peer, port = stack.enter_context(node_red(options.node_red, folder, broker, tokens))

        def counted():
            return call(port, "GET", "/count", "")[1]["count"]

        if "http" in options.parts:
            http_load(port, tokens, 50_000)
            compare("HTTP", {
                "netreeve": (ours, lambda: http_load(gateway.ports["http"], tokens, 10_000)),
                "Node-RED": (peer, lambda: http_load(port, tokens, 10_000)),
            })  # fmt: skip
        for qos in (0, 1) * ("mqtt" in options.parts):
            mqtt_load(broker, "file", qos, 20_000, counted)
            compare(f"MQTT QoS {qos}", {
                "netreeve": (ours, lambda qos=qos: mqtt_load(broker, "netreeve", qos, 20_000, stored)),
                "Node-RED": (peer, lambda qos=qos: mqtt_load(broker, "file", qos, 10_000, counted)),
                "Node-RED, storing nothing": (peer, lambda qos=qos: mqtt_load(broker, "nothing", qos, 20_000, counted)),
            })  # fmt: skip
        if "coap" in options.parts:
            compare("CoAP", {"netreeve": (ours, lambda: coap_load(gateway.ports["coap"], tokens, 5000))})
        if "queries" in options.parts:
            queries(gateway, broker, stored)


if __name__ == "__main__":
    main()
