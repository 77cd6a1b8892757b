"""The running loop, with a real nginx and nftables in namespaces."""

import asyncio
import contextlib
import itertools
import json
import socket
import struct
import threading
import time

import pytest
from support.daemon import Running, netreeve
from support.machine import free_port, require, wait_for

from netreeve.app.daemon import Daemon
from netreeve.app.settings import parse
from netreeve.store.journal import Journal

SERVER, GOOD, BAD, PROXY = "192.0.2.1", "192.0.2.2", "192.0.2.3", "192.0.2.4"
NGINX = """
daemon off; user root; pid {0}/nginx.pid; error_log {0}/error.log crit;
events {{}}
http {{
    log_format main '$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent "$http_referer" "$http_user_agent" "$http_x_forwarded_for"';
    access_log {0}/access.log main;
    client_body_temp_path {0}; proxy_temp_path {0}; fastcgi_temp_path {0}; uwsgi_temp_path {0}; scgi_temp_path {0};
    include {0}/limits*.conf;
    server {{ listen 80; root {0}; }}
}}
"""


class Site:
    def __init__(self, folder, namespace, stack):
        require("nginx", "nft")
        self.folder, self.server, self.outside, self._stack = folder, namespace(), namespace(), stack
        self.server.link("wan", f"{SERVER}/24", self.outside, "out", f"{GOOD}/24")
        for address in (BAD, PROXY):
            self.outside.run(f"ip address add {address}/24 dev out")
        (folder / "page").write_text("hello")
        (folder / "nginx.conf").write_text(NGINX.format(folder))
        self.command = ["nginx", "-e", f"{folder}/error.log", "-c", f"{folder}/nginx.conf"]
        process = stack.enter_context(self.server.start(self.command))
        stack.callback(process.wait, 20)
        stack.callback(process.terminate)  # killed, it would leave its worker behind
        wait_for(lambda: self.get(GOOD) == 200)

    def get(self, source, forwarded="-"):
        with self.outside.socket() as sock:
            try:
                sock.settimeout(2)
                sock.bind((source, 0))
                sock.connect((SERVER, 80))
                sock.sendall(f"GET /page HTTP/1.0\r\nX-Forwarded-For: {forwarded}\r\n\r\n".encode())
                return int(sock.recv(4096)[9:12] or 0)
            except OSError:
                return 0

    def client(self, rate, *who):
        """Returns its growing list of (time, status), and what stops it."""
        answers, stop, start = [], threading.Event(), time.time()

        def send():
            while not stop.wait(start + len(answers) / rate - time.time()) and time.time() < start + 100:
                answers.append((time.time(), self.get(*who)))

        thread = threading.Thread(target=send)
        thread.start()
        self._stack.callback(thread.join)
        self._stack.callback(stop.set)
        return answers, stop

    def guard(self, settings, nginx=True):
        text = f'[modes]\nclients = "auto"\n[clients]\nlogs = ["{self.folder}/*s.log"]\n{settings}\n'
        if nginx:
            reload = json.dumps([*self.command, "-s", "reload"])
            text += f'[clients.nginx]\ninclude = "{self.folder}/limits.conf"\nreload = {reload}\n[supervisor]\nallow_lasting = ["nginx"]\n'
        daemon = self._stack.enter_context(Running(self.folder, text, self.server))
        wait_for(lambda: daemon.command("status")["engines"]["clients"]["tracked"], 120, 1)
        return daemon


@pytest.fixture
def site(tmp_path, namespace, stack):
    return Site(tmp_path, namespace, stack)


def test_load_settles_behind_a_proxy_and_a_dead_daemons_limits_are_withdrawn(site):
    daemon = site.guard(f'proxies = ["{PROXY}"]\nload = {{ low = 30, high = 50 }}')
    good, _ = site.client(1, PROXY, "198.51.100.1")
    direct, _ = site.client(1, GOOD, "203.0.113.9")  # it claims the flooder's address, and is not believed
    (bad, stop), start = site.client(120, PROXY, "198.51.100.1, 203.0.113.9"), time.time()
    time.sleep(18)
    served = [at - start for at, status in good + direct + bad if status == 200]
    loads = [sum(second <= at < second + 1 for at in served) for second in range(17)]
    print("load by second:", loads)
    assert max(loads) > 50 and 30 <= sum(loads[12:]) / 5 <= 50
    assert {status for _, status in good + direct} == {200} and {status for _, status in bad} == {200, 429}
    stop.set()
    wait_for(lambda: "rate=60r/m" in (site.folder / "limits.conf").read_text())  # the cap is lifted; the verdict stays
    daemon.process.kill()
    daemon.process.wait()
    netreeve("withdraw", "--all", "--state", daemon.state, inside=site.server)
    wait_for(lambda: all(site.get(PROXY, "203.0.113.9") == 200 for _ in range(20)))


def test_nftables_blocks_a_persistent_client_and_a_refused_device(site):
    register = site.folder / "devices.csv"
    mac = json.loads(site.outside.run("ip -j link show out"))[0]["address"]
    register.write_text(f"mac,address,interface\n{mac},{GOOD},wan\n02:00:00:00:00:01,{PROXY},wan\n")
    assert site.get(PROXY) == 200
    (site.folder / "others.log").write_text(
        "".join(f'198.51.{i}.1 - - [{time.time():.0f}] "GET /" 200 1\n' for i in range(25))
    )
    daemon = site.guard(
        f'block_after = 3\nrate = 50\nidentity = {{ register = "{register}", changed = "refuse" }}\n[[protect]]\nprefix = "{SERVER}"\n[nftables]\nenabled = true',
        nginx=False,
    )
    bad, _ = site.client(40, BAD)
    daemon.wait("client", client=BAD, verdict="block")
    wait_for(lambda: bad[-1][1] == 0)
    assert [e["verdict"] for e in daemon.seen("client", client=BAD)] == ["throttle", "block"]
    assert daemon.seen("identity", address=PROXY, finding="changed")
    assert (site.get(GOOD), site.get(PROXY)) == (200, 0)


def test_servers_share_their_findings(tmp_path, stack):
    first, second, port = tmp_path / "first", tmp_path / "second", free_port()
    first.mkdir(), second.mkdir()
    (first / "log").write_text(f'203.0.113.9 - - [{time.time():.0f}] "GET / HTTP/1.0" 200 1\n' * 100)
    (second / "token").write_text("t" * 30)
    api = f'[api]\nlisten = "127.0.0.1:{port}"\n[[api.user]]\nname = "peer"\ntoken = "{"t" * 30}"'
    stack.enter_context(Running(first, f'[clients]\nlogs = ["{first}/log"]\n{api}')).wait("client", 120)
    peer = f'[[clients.peer]]\nurl = "http://127.0.0.1:{port}"\ntoken_file = "{second}/token"'
    found = stack.enter_context(Running(second, peer)).wait("client", 120)
    assert (found["client"], found["source"]) == ("203.0.113.9", "peer")


def test_the_daemon_spares_a_likely_proxy_and_says_so(tmp_path, stack):
    line = f'10.0.0.5 - - [{time.time():.0f}] "GET / HTTP/1.0" 200 1 "-" "curl" "203.0.113.9"\n'
    (tmp_path / "log").write_text(line * 50)
    daemon = stack.enter_context(Running(tmp_path, f'[clients]\nlogs = ["{tmp_path}/log"]'))
    assert daemon.wait("client", 120)["spared"] == "it seems to be a proxy"
    wait_for(lambda: "name it in clients.proxies" in str(daemon.command("status")))
    assert daemon.command("status")["engines"]["clients"]["throttled"] == 0


def test_logs_that_are_not_followed_raise_an_alert(tmp_path, stack):
    for number in range(501):
        (tmp_path / f"{number}.access").touch()
    daemon = stack.enter_context(Running(tmp_path, '[clients]\nlogs = ["*.access"]'))
    wait_for(lambda: "only 500 of the 501 logs" in str(daemon.command("status")), 120, 1)


def test_messages_and_flows_lead_to_filters_and_overload_to_a_cap_on_routers(tmp_path):
    async def scenario(journal):
        text = f'state = "{tmp_path}"\n[flows]\nlisten = ["127.0.0.1:{port}"]\n[[protect]]\nprefix = "{SERVER}"\n[clients]\ninterval = 0.2\nflows = true\nload = {{ low = 90, high = 110, routers = 4 }}'
        daemon = Daemon(parse(text, tmp_path), journal)
        await daemon.start()
        try:
            record = struct.pack(
                "!4s4s8x4I2HxBBx8x", *map(socket.inet_aton, (PROXY, SERVER)), 5, 500, 0, 0, 999, 443, 27, 6
            )
            with socket.socket(type=socket.SOCK_DGRAM) as sock:
                async with asyncio.timeout(120):
                    for sequence in itertools.count(0, 30):
                        header = struct.pack("!2H4I2xH", 5, 30, 0, int(time.time()), 0, sequence, 100)
                        sock.sendto(header + record * 30, ("127.0.0.1", port))
                        daemon.parts["clients"].count_messages({GOOD: 0, BAD: 500})
                        await asyncio.sleep(0.1)
                        if len(daemon.entries()) == 3:
                            return {e.proposal.change.match.src: e.proposal.change for e in daemon.entries()}
        finally:
            await daemon.stop()

    port = free_port()
    with contextlib.closing(Journal(tmp_path)) as journal:
        changes = asyncio.run(scenario(journal))
    assert {src: (change.match.dst, change.match.dport, change.rate_bps) for src, change in changes.items()} == {
        f"{BAD}/32": (f"{SERVER}/32", None, 12_000),
        f"{PROXY}/32": (f"{SERVER}/32", ((80, 80), (443, 443)), 12_000),
        None: (f"{SERVER}/32", ((80, 80), (443, 443)), 25 * 12_000),
    }
