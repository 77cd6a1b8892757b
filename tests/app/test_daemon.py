import json
import signal
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx
import polars as pl
import pytest
from support.daemon import Running, netreeve
from support.flows import START

from netreeve.lab.exporter import Exporter, in_udp, pcap
from netreeve.lab.traffic import Stream, dns_amplification, resolver, sample, syn_flood

HOST = "198.51.100.7"
PROTECT = '[[protect]]\nprefix = "198.51.100.0/24"\n'
NTP = [Stream(HOST, 17, 123, 0, 50_000, ((1, 468, 468, 0),))]


def test_run_and_analyze_decide_alike_on_the_same_datagrams(tmp_path):
    streams = [resolver(HOST, 5000), dns_amplification(HOST, 200_000, 1), syn_flood("198.51.100.9", 200_000, 2)]
    with Running(tmp_path, PROTECT) as daemon:
        (tmp_path / "sent.pcap").write_bytes(pcap(in_udp(daemon.play(streams, 4))))
        live = daemon.command("incidents")["incidents"][::-1]
    replayed = json.loads(netreeve("analyze", tmp_path / "sent.pcap", "--protect", "198.51.100.0/24", "--json").stdout)[
        "incidents"
    ]
    assert len(live) == 2
    for ours, theirs in zip(live, replayed, strict=True):
        assert (ours["target"], set(ours["vectors"])) == (theirs["target"], set(theirs["vectors"]))
        assert ours["detected_at"] == pytest.approx(theirs["detected_at"], abs=0.25)
        assert len(ours["rules"]) == len(theirs["rules"])
    assert [rule["match"] for rule in live[1]["rules"]] == [rule["match"] for rule in replayed[1]["rules"]]
    assert [event["state"] for event in daemon.seen("rule", id="r-1")] == ["proposed", "ended"]


def test_templates_numbers_and_history_survive_a_restart(tmp_path):
    with Running(tmp_path, PROTECT) as daemon:
        daemon.play(NTP, 1.5, "ipfix")
        daemon.wait("incident", id="i-1")
    stored = pl.read_parquet(tmp_path / "state/history-1/minutes/*.parquet")
    assert stored["packets"].sum() == pytest.approx(75_000, rel=0.3)
    with Running(tmp_path, PROTECT) as daemon, daemon.flow_socket() as sock:
        for _, payload in Exporter().export(sample(NTP, START, 0, 1, 500))[1:]:
            sock.send(payload)
        assert daemon.wait("incident")["id"] == "i-2"
        assert [i["ended_at"] is None for i in daemon.command("incidents")["incidents"]] == [True, False]


def test_silence_and_discards_are_alerts(tmp_path):
    with (
        Running(tmp_path, PROTECT + '[flows]\nlisten = ["127.0.0.1:0"]\nsilence = 1') as daemon,
        daemon.flow_socket() as sock,
    ):
        daemon.wait("alert", key="flows:silent", cleared=False)
        sock.send(b"this is no flow export at all")
        daemon.wait("alert", key="flows:unknown_version")
        daemon.play([resolver(HOST, 9000)], 1.5)
        daemon.wait("alert", key="flows:silent", cleared=True)


def test_a_refused_sender_is_named_with_the_fix(tmp_path, namespace):
    host = namespace()
    host.run("ip address add 192.0.2.77/32 dev lo")
    with Running(tmp_path, PROTECT, host) as daemon, host.socket(2, 2) as sock:
        sock.bind(("192.0.2.77", 0))
        for _, payload in Exporter("sflow").export(sample(NTP, START, 0, 1, 500)):
            sock.sendto(payload, ("127.0.0.1", int(daemon.ready["listen"][0].split(":")[1])))
        assert "--exporter 192.0.2.77" in daemon.wait("alert", key="flows:refused:192.0.2.77")["message"]
        assert not daemon.seen("incident")


def test_a_reload_applies_good_settings_and_keeps_the_old_over_bad_ones(tmp_path):
    with Running(tmp_path, PROTECT.replace("100.0", "101.0")) as daemon:
        daemon.config.write_text(PROTECT)
        daemon.process.send_signal(signal.SIGHUP)
        daemon.wait("reloaded")
        daemon.config.write_text(PROTECT + "flor_pps = 1\n")
        assert "line 3: protect[1].flor_pps: unknown key" in daemon.command("reload", status=1)
        daemon.play(NTP, 1)
        assert daemon.wait("incident")["target"] == f"{HOST}/32"


def test_people_hear_of_an_incident_once(tmp_path, stack):
    messages = []

    class Webhook(BaseHTTPRequestHandler):
        def do_POST(self):
            messages.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    server = stack.enter_context(HTTPServer(("127.0.0.1", 0), Webhook))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    stack.callback(server.shutdown)
    with Running(tmp_path, PROTECT + f'[notify]\nurls = ["json://127.0.0.1:{server.server_port}/s3cret"]') as daemon:
        daemon.play([*NTP, syn_flood(HOST, 100_000, 1)], 4)
        assert len(daemon.seen("incident")) > 1
        assert daemon.command("dismiss", "i-1")["withdrawn"]
        daemon.wait("rule", id="r-1", state="ended")
        time.sleep(1.5)
    assert [message["title"] for message in messages] == [
        f"Flood i-1 against {HOST}/32{end}" for end in ("", " is over")
    ]
    assert "s3cret" not in str(daemon.events)


def test_an_imported_script_gets_fastnetmons_arguments_for_a_blackhole_alone(tmp_path):
    script = tmp_path / "notify.sh"
    script.write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/calls\n')
    script.chmod(0o700)
    hook = f'[[hook]]\nname = "old"\nstyle = "fastnetmon"\ncommand = ["{script}"]\n[supervisor]\nallow_lasting = ["hook:old"]\n'
    settings = PROTECT + 'blackhole = true\n[[uplink]]\nname = "a"\ncapacity_bps = 1e8\n' + hook
    with Running(tmp_path, settings) as daemon:
        daemon.play(NTP, 2)
        daemon.wait("change", state="proposed")
        assert "no actuator" in daemon.command("block", HOST, "--proto", "udp", "--rate", "10M", status=1)
        assert "single hosts" in daemon.command("block", "198.51.100.0/24", "--blackhole", status=1)
        assert not (tmp_path / "calls").exists()
        daemon.config.write_text(settings + '[modes]\nddos = "auto"')
        daemon.command("reload")
        daemon.wait("change", state="active")
    ban, unban = (line.split() for line in (tmp_path / "calls").read_text().splitlines())
    assert (ban[:2], ban[3], unban[3], int(ban[2]) > 1000) == ([HOST, "incoming"], "ban", "unban", True)


def test_the_api_answers_nobody_without_a_credential(tmp_path):
    users = '[[api.user]]\nname = "watcher"\ntoken = "a-token-of-enough-length-1"\n'
    with (
        Running(tmp_path, PROTECT + users) as daemon,
        httpx.Client(base_url=daemon.ready["api"], trust_env=False) as client,
    ):
        token = (daemon.state / "operator.token").read_text().strip()
        operator, viewer = ({"Authorization": f"Bearer {t}"} for t in (token, "a-token-of-enough-length-1"))
        paths = client.get("/openapi.json", headers=operator).json()["paths"]
        calls = [(method, path) for path, methods in paths.items() for method in methods]
        assert len(calls) > 12
        for method, path in [
            *calls,
            ("get", "/openapi.json"),
            ("get", "/nowhere"),
            ("get", "/health/../api/status"),
            ("post", "/health"),
        ]:
            if (method, path) not in (("get", "/health"), ("post", "/api/sign-in")):
                for headers in (
                    {},
                    {"Authorization": "Bearer"},
                    {"Authorization": f"Bearer {token[:-1]}"},
                    {"Cookie": f"netreeve_session={token}"},
                ):
                    assert client.request(method, path, headers=headers).status_code == 401
                if method != "get" and not path.endswith(("/sign-out", "/whatif", "/route", "/balance")):
                    assert client.request(method, path, headers=viewer).status_code == 403
        assert client.get("/health").json() == {"ok": True}
        assert "netreeve_flows_total 0.0" in client.get("/metrics", headers=viewer).text
        assert client.post("/api/changes", headers=operator, content=b"[" * 70_000).status_code == 413
        assert client.post("/api/changes", headers=operator, content=b'{"change": 1}').status_code == 400
        assert client.post("/api/sign-in", json={"token": "wrong"}).status_code == 401
        assert client.post("/api/sign-in", json={"token": token}).json()["role"] == "operator"
        assert client.post("/api/withdraw-all", headers={"Origin": "https://example.net"}).status_code == 403
        assert client.get("/api/status").json()["paused"] is False
        client.post("/api/sign-out")
        assert client.get("/api/status").status_code == 401
        assert "another netreeve" in netreeve("run", "--protect", HOST, "--state", daemon.state, status=1).stderr


def test_no_kernel_is_left_to_compile_once_the_sockets_are_read():
    code = """
import gc, sys, numba
from netreeve.app.warm_up import warm_up
from netreeve.lab.example import NETWORK, START, STREAMS
from netreeve.lab.exporter import Exporter
from netreeve.lab.traffic import sample
from netreeve.model.protection import Protected
from netreeve.observe.flows.decoder import Decoder
from support.flows import decoded, replay
def loaded():
    return {(k.__name__, len(k.signatures)) for k in gc.get_objects() if isinstance(k, numba.core.dispatcher.Dispatcher)}
warm_up()
before = loaded()
flows = decoded(Decoder(), Exporter().export(sample(STREAMS, START + 300, 190, 230, 500)))
assert replay(flows, [Protected(NETWORK)])[1]
print(loaded() - before)
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.stdout == "set()\n", done.stderr
