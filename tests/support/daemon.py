"""The real command, as a child process."""

import json
import os
import socket
import subprocess
import sys
import threading
import time

import httpx

from netreeve.lab.exporter import Exporter
from netreeve.lab.traffic import sample
from netreeve.model.flows import SECOND
from support.machine import wait_for

NETREEVE = [sys.executable, "-m", "netreeve"]


def netreeve(*arguments, inside=None, status=0):
    command = [*(inside.prefix if inside else []), *NETREEVE, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


class Running:
    """`netreeve run --json` with these settings. Flows go to a free port unless the settings have [flows]."""

    def __init__(self, folder, settings, inside=None, arguments=(), programs=None):
        self.config, self.state, self.inside = folder / "netreeve.toml", folder / "state", inside
        self.config.write_text(settings)
        listen = [] if "[flows]" in settings else ["--listen", "127.0.0.1:0"]
        self._command = [
            *NETREEVE,
            "run",
            "--json",
            "--config",
            self.config,
            "--state",
            self.state,
            *listen,
            *arguments,
        ]
        self.events = []
        self._environment = os.environ | ({"PATH": f"{programs}:{os.environ['PATH']}"} if programs else {})

    def __enter__(self):
        command = [*(self.inside.prefix if self.inside else []), *self._command]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, env=self._environment)
        self.ready = json.loads(self.process.stdout.readline())
        assert self.ready["event"] == "ready"
        self._reader = threading.Thread(target=lambda: [self.events.append(json.loads(x)) for x in self.process.stdout])
        self._reader.start()
        return self

    def __exit__(self, *_):
        self.process.terminate()
        try:
            self.process.wait(60)
        finally:
            self.process.kill()
            self._reader.join()
            self.process.stdout.close()

    def seen(self, event, **fields):
        return [e for e in self.events if e["event"] == event and fields.items() <= e.items()]

    def wait(self, event, seconds=30, **fields):
        return wait_for(lambda: self.seen(event, **fields), seconds, 0.01)[0]

    def command(self, *arguments, status=0):
        done = netreeve(*arguments, "--state", self.state, "--json", inside=self.inside, status=status)
        return done.stderr if status else json.loads(done.stdout)

    def get(self, path):
        token = (self.state / "viewer.token").read_text().strip()
        reply = httpx.get(f"{self.ready['api']}/api/{path}", headers={"Authorization": f"Bearer {token}"}, timeout=60)
        return reply.raise_for_status().json()

    def flow_socket(self):
        sock = (self.inside.socket if self.inside else socket.socket)(socket.AF_INET, socket.SOCK_DGRAM)
        sock.connect(("127.0.0.1", int(self.ready["listen"][0].rpartition(":")[2])))
        return sock

    def play(self, streams, seconds, protocol="sflow", sampling=500):
        """Export made-up traffic in real time, and return the datagrams with the times that they left."""
        start, sent = time.time(), []
        with self.flow_socket() as sock:
            for due, payload in Exporter(protocol).export(sample(streams, start, 0, seconds, sampling)):
                time.sleep(max(due / SECOND - time.time(), 0))
                sock.send(payload)
                sent.append((round(time.time() * SECOND), payload))
        return sent
