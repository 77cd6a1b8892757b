"""One daemon with the embedded broker, and the clients that people really use."""

import getpass
import importlib.util
import json
import re
import shutil
import socket
import subprocess
import textwrap
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import cbor2
import pytest
from support.iot import Gateway, accepts, call, output
from support.machine import background, free_port, require, wait_for

HAS_DTLS = importlib.util.find_spec("DTLSSocket") is not None
SETTINGS = """
service = [{name = "wind", tenant = "north", delay = 0.3, loss = 0.1}, {name = "buses", tenant = "south", delay = 0.1, loss = 0.05}]
forward = [{name = "hook", tenant = "south", webhook = "http://127.0.0.1:%d/in"}, {name = "bus", tenant = "south"}]
"""


class Webhook(BaseHTTPRequestHandler):
    def do_POST(self):
        readings = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["readings"]
        self.server.calls += 1
        self.server.readings += readings * (self.server.calls > 1)
        self.send_response(204 if self.server.calls > 1 else 500)
        self.end_headers()

    def log_message(self, *_):
        pass


def check_same_reading(gateway):
    values = {"power": 12.5, "ok": True, "note": "ø", "count": 2**40}
    gateway.add("m", "wind", "mqtt"), gateway.add("c", "wind", "coap", format="cbor"), gateway.add("h", "wind", "http")
    assert gateway.publish("m", json.dumps(values).encode()) == b""
    assert cbor2.loads(gateway.coap("c", "readings", "-m", "post", "-f", "-", text=cbor2.dumps(values))) == {
        "version": "default"
    }
    url, header = f"http://127.0.0.1:{gateway.ports['http']}/readings", f"Authorization: Bearer {gateway.tokens['h']}"
    assert (
        output("curl", "-sS", "--noproxy", "*", "-H", header, "-d", json.dumps(values), url) == b'{"version":"default"}'
    )
    pack = [{"n": name, {bool: "vb", str: "vs"}.get(type(value), "v"): value} for name, value in values.items()]
    assert gateway.publish("m", json.dumps(pack).encode(), "netreeve/m/readings/senml-json") == b""
    found = gateway.command("readings", "--service", "wind", "--since", "5m")["readings"]
    assert [(reading["device"], reading["values"]) for reading in found] == [(name, values) for name in "mhcm"]
    assert gateway.readings(recent=True) == found


def check_bad_payloads(gateway):
    before = len(gateway.readings())
    long, deep = json.dumps({"text": "x" * 70_000}).encode(), b"[" * 500 + b"]" * 500
    assert [gateway.post("h", body)[0] for body in (long, deep, b"{", iter([long]))] == [413, 400, 400, 413]
    assert gateway.post("h", b"<a/>", "text/xml")[0] == 415
    with socket.create_connection(("127.0.0.1", gateway.ports["http"]), 20) as endless:
        endless.sendall(b"POST /readings HTTP/1.1\r\nX: " + b"x" * 20_000)
        assert endless.recv(12) == b"HTTP/1.1 400"
    for body, kind, code in ((long, 50, b"4.13"), (deep, 50, b"4.00"), (b"\xff", 60, b"4.00"), (b"1", 41, b"4.15")):
        (file := gateway.state.parent / "payload").write_bytes(body)  # coap-client cuts standard input short
        assert code in gateway.coap("c", "readings", "-m", "post", "-t", kind, "-b", 1024, "-f", file)
    with background(
        gateway.mqtt("mosquitto_sub", "m", "-t", "netreeve/m/errors", "-C", 1), stdout=subprocess.PIPE
    ) as errors:
        wait_for(lambda: gateway.publish("m", deep) or errors.poll() is not None)
        assert json.loads(errors.stdout.read())["cause"] == "malformed"
    assert b"Error" in gateway.publish("m", long * 3)
    assert b"protocol version" in output(*gateway.mqtt("mosquitto_pub", "m", "-V", 5, "-t", "t", "-n")).lower()
    assert len(gateway.readings()) == before
    blocks = {"text": "y" * 5000}
    gateway.coap("c", "readings", "-m", "post", "-t", 50, "-b", 256, "-f", "-", text=json.dumps(blocks).encode())
    assert gateway.readings(limit=1)[0]["values"] == blocks


def check_strangers(gateway):
    before = len(gateway.readings())
    assert gateway.post("stranger", b"{}")[0] == 401
    assert b"4.01" in gateway.coap("stranger", "readings", "-m", "post", "-e", "{}")
    assert b"not authorised" in gateway.publish("stranger", b"{}")
    assert b"Error" in gateway.publish("m", b"{}", "netreeve/h/readings")
    assert b"denied" in output(*gateway.mqtt("mosquitto_sub", "m", "-t", "#", "-W", 5))
    assert call(gateway.ports["http"], "GET", "/readings", gateway.tokens["h"])[0] == 403
    gateway.add("gone", "wind", "http")
    gateway.api("DELETE", "/devices/gone")
    assert gateway.post("gone", b"{}")[0] == 401
    assert len(gateway.readings()) == before


def check_tenants_and_forwarding(gateway, webhook):
    gateway.add("bus", "buses", "http")
    token = gateway.tokens["south"] = gateway.command("devices", "tenant-token", "south")["token"]
    listen = gateway.mqtt("mosquitto_sub", "south", "-t", "netreeve-tenants/south/#", "-C", 1)
    namesake = gateway.add("south", "wind", "mqtt")["token"]
    for topic in ("netreeve-tenants/south/#", "#", "+/south/#"):
        assert b"denied" in output(*gateway.mqtt("mosquitto_sub", "south", "-P", namesake, "-t", topic, "-W", 2))
    gateway.api("DELETE", "/devices/south")
    gateway.tokens["south"] = token
    with background(listen, stdout=subprocess.PIPE) as forwarded:
        wait_for(lambda: gateway.post("bus", b'{"battery": 80}') and forwarded.poll() is not None)
        assert json.loads(forwarded.stdout.read())["device"] == "bus"

    def get(path):
        return call(gateway.ports["http"], "GET", path, token)

    own = gateway.readings(device="bus")
    assert get("/readings")[1]["readings"] == get("/readings?recent=true")[1]["readings"] == own
    assert get("/readings?device=h")[1]["readings"] == get("/readings?device=h&recent=true")[1]["readings"] == []
    assert get("/readings?service=wind")[0] == get("/readings?limit=0")[0] == get("/readings?before=x")[0] == 400
    assert [(view["device"]["id"], view["battery"]) for view in get("/devices")[1]] == [("bus", 80)]
    assert [view["name"] for view in get("/services")[1]] == ["buses"]
    wait_for(lambda: webhook.readings == own[::-1])  # though its first answer was an error


def check_dtls(gateway):
    psk = gateway.add("secure", "wind", "coap")["psk"]
    url = f"coaps://127.0.0.1:{gateway.ports['coaps']}/readings"
    for key, seconds in (("x" * 16, 1), (psk, 20)):
        output("coap-client-openssl", "-B", seconds, "-u", "secure", "-k", key, "-m", "post", "-e", '{"a":1}', url)
    assert [reading["values"] for reading in gateway.readings(device="secure")] == [{"a": 1}]


def test_the_gateway_with_real_clients(tmp_path, stack):
    """One daemon serves all the checks, since starting it costs more than they do."""
    require("curl", "coap-client-notls", "mosquitto_pub")
    webhook = stack.enter_context(HTTPServer(("127.0.0.1", 0), Webhook))
    webhook.calls, webhook.readings = 0, []
    threading.Thread(target=webhook.serve_forever).start()
    stack.callback(webhook.shutdown)
    with Gateway(tmp_path, more=SETTINGS % webhook.server_port) as gateway:
        check_same_reading(gateway)
        check_bad_payloads(gateway)
        check_strangers(gateway)
        check_tenants_and_forwarding(gateway, webhook)
        table = tmp_path / "devices.csv"
        table.write_text(
            "Fleet\n\nID;Service;Protocol;Class;Battery mAh\nh;Wind;HTTP;class 2;1200,5\nnew;buses;CoAP;;\n"
        )
        assert [bool(c["token"]) for c in gateway.command("devices", "import", table)["devices"]] == [False, True]
        listed = {view["device"]["id"]: view["device"] for view in gateway.command("devices", "list")["devices"]}
        assert (listed["h"]["device_class"], listed["h"]["battery_mah"]) == ("C2", 1200.5)
        assert gateway.post("h", b"{}", path="/readings?have=default") == (204, None)
        assert {c["name"]: c["active"] for c in gateway.command("services")["classes"]} == {
            "delay-sensitive": 1,
            "delay-tolerant": 3,
        }
    assert gateway.process.returncode == 0


@pytest.mark.skipif(not HAS_DTLS, reason="needs the dtls extra")
def test_dtls(tmp_path):
    require("coap-client-openssl")
    with Gateway(tmp_path, more='coaps = "127.0.0.1:0"') as gateway:
        check_dtls(gateway)


def test_the_manuals_mosquitto_settings_confine_each_login(tmp_path):
    require("mosquitto", "mosquitto_passwd", "mosquitto_pub")
    manual, port = (Path(__file__).parents[2] / "docs/services.md").read_text(), free_port()
    blocks = re.findall(r"(?:^    .*\n)+", manual.partition("For mosquitto:")[2], re.MULTILINE)
    settings, acl = (textwrap.dedent(block).replace("/etc/mosquitto", str(tmp_path)) for block in blocks[:2])
    (tmp_path / "acl").write_text(acl)
    (config := tmp_path / "conf").write_text(f"listener {port} 127.0.0.1\nuser {getpass.getuser()}\n{settings}")
    (tmp_path / "passwords").touch(0o600)
    for login in ("bus", "city", "tenant@city", "gateway@netreeve"):
        output("mosquitto_passwd", "-b", tmp_path / "passwords", login, "secret")
    sign_in = ["-h", "127.0.0.1", "-p", port, "-P", "secret", "-u"]
    publish = ["mosquitto_pub", "-h", "127.0.0.1", "-p", port, "-V", 5, "-q", 1, "-u", "bus", "-P", "secret", "-n"]
    with background([shutil.which("mosquitto"), "-c", config], stderr=subprocess.DEVNULL, cwd=tmp_path):
        wait_for(lambda: accepts(port))
        assert output(*publish, "-t", "netreeve/bus/readings") == b""
        assert b"Not authorized" in output(*publish, "-t", "netreeve/other/readings")
        output("mosquitto_pub", *sign_in, "gateway@netreeve", "-q", 1, "-r", "-t", "netreeve-tenants/city/a", "-m", "x")
        listen = "-t", "netreeve-tenants/city/#", "-C", 1, "-W", 1
        assert output("mosquitto_sub", *sign_in, "tenant@city", *listen) == b"x\n"
        assert output("mosquitto_sub", *sign_in, "city", *listen) == b"Timed out\n"  # a device of that name
