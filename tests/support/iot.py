"""A running gateway, a real broker, and the clients that devices use."""

import contextlib
import http.client
import json
import os
import shutil
import socket
import subprocess
from urllib.parse import urlencode

from support.daemon import Running
from support.machine import background, require, wait_for

os.environ["PATH"] += ":/usr/sbin"


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def mosquitto(folder, port):
    require("mosquitto")
    config = folder / "mosquitto.conf"
    config.write_text(
        f"listener {port} 127.0.0.1\nallow_anonymous true\nmax_queued_messages 0\nmax_inflight_messages 500\nset_tcp_nodelay true\n"
    )
    with background([shutil.which("mosquitto"), "-c", config], stderr=subprocess.DEVNULL) as process:
        wait_for(lambda: accepts(port))
        yield process


def call(port, method, path, token, body=None, content_type="application/json"):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request(method, path, body, {"Authorization": f"Bearer {token}", "Content-Type": content_type})
        response = connection.getresponse()
        return response.status, json.loads(response.read() or "null")


def output(*command, text=b""):
    done = subprocess.run([str(word) for word in command], input=text, capture_output=True, timeout=30)
    return done.stdout + done.stderr


class Gateway(Running):
    """With `broker`, the port of one of the test's own; else the embedded one. `more` goes on in [services]."""

    def __init__(self, folder, broker=None, before="", more=""):
        mqtt = f'mqtt.broker = "127.0.0.1:{broker}"' if broker else 'mqtt.listen = "127.0.0.1:0"'
        super().__init__(folder, f'{before}\n[services]\nhttp = "127.0.0.1:0"\ncoap = "127.0.0.1:0"\n{mqtt}\n{more}')
        self.ports, self.tokens = {"mqtt": broker}, {}

    def __enter__(self):
        self.events.clear()
        super().__enter__()
        listening = self.wait("gateway")
        self.ports |= {name: int(url.rpartition(":")[2]) for name, url in listening.items() if name != "event"}
        return self

    def api(self, method, path, body=None):
        port, token = int(self.ready["api"].rpartition(":")[2]), (self.state / "operator.token").read_text().strip()
        status, reply = call(port, method, f"/api/services{path}", token, body and json.dumps(body))
        assert status == 200, reply
        return reply

    def add(self, device, service, protocol, **more):
        (credential,) = self.api("POST", "/devices", [{"id": device, "service": service, "protocol": protocol, **more}])
        self.tokens[device] = credential["token"]
        return credential

    def readings(self, **query):
        return self.api("GET", f"/readings?{urlencode(query)}")["readings"]

    def post(self, device, body, content_type="application/json", path="/readings"):
        return call(self.ports["http"], "POST", path, self.tokens.get(device, device), body, content_type)

    def coap(self, device, path, *options, text=b""):
        url = f"coap://127.0.0.1:{self.ports['coap']}/{path}?token={self.tokens.get(device, device)}"
        return output("coap-client-notls", "-B", 20, *options, url, text=text)

    def mqtt(self, program, device, *options):
        login = ["-u", device, "-P", self.tokens.get(device, "none")]
        return [program, "-h", "127.0.0.1", "-p", str(self.ports["mqtt"]), "-q", "1", *login, *map(str, options)]

    def publish(self, device, payload, topic=None):
        return output(
            *self.mqtt("mosquitto_pub", device, "-t", topic or f"netreeve/{device}/readings", "-s"), text=payload
        )

    def retained_settings(self, device):
        text = output(*self.mqtt("mosquitto_sub", device, "-t", f"netreeve/{device}/settings", "-C", 1, "-W", 2))
        return json.loads(text) if text.startswith(b"{") else None


def subscribed(gateway, device):
    """Whether the gateway hears the broker yet."""
    gateway.publish(device, b'{"probe": 1}')
    return gateway.readings(device=device)
