"""The city's routers, web server and devices. They obey the filters and settings that netreeve sends them."""

import asyncio
import contextlib
import itertools
import json
import random
import socket
import time
import urllib.error
import urllib.request
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np

from netreeve.app.places import host_and_port
from netreeve.lab.demo import plan
from netreeve.lab.exporter import Exporter
from netreeve.lab.traffic import Stream, as_packets, sample
from netreeve.model import flows as f
from netreeve.model.changes.mitigation import Filter
from netreeve.model.packets import matched

SAMPLING, STEP, VISITORS = 1000, 0.2, 60
ABUSER, ABUSE_PER_STEP = "192.0.2.66", 6


class City:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.floods: list[Stream] = []
        self.abused = False
        self.device_settings: dict[str, dict[str, object]] = {}  # as each device last received them
        self._filters: list[Filter] = []
        self._told = 0

    def _read_filters(self) -> None:
        with (self._folder / plan.FILTERS).open("rb") as told:
            told.seek(self._told)
            for line in (line for line in told if line.endswith(b"\n")):
                verb, _, text = line.partition(b" ")
                change = msgspec.convert(json.loads(text)["proposal"]["change"], Filter)
                self._filters = [other for other in self._filters if other != change] + [change] * (verb == b"apply")
                self._told += len(line)

    async def export_flows(self, collector: str) -> None:
        """The border router samples before it filters, and marks what it then drops."""
        exporter, start = Exporter(), time.time()
        with socket.socket(type=socket.SOCK_DGRAM) as sender:
            for step in itertools.count():
                await asyncio.sleep(start + (step + 1) * STEP - time.time())
                self._read_filters()
                flows = sample([*plan.NORMAL, *self.floods], start, step * STEP, (step + 1) * STEP, SAMPLING)
                packets = as_packets(flows)
                for change in (change for change in self._filters if change.action == "discard"):
                    flows[f.MARKS] |= np.where(matched(change.match, packets) > 0, f.DROPPED, 0)
                for _, payload in exporter.export(flows):
                    sender.sendto(payload, host_and_port(collector))

    async def serve_web(self) -> None:
        choose = random.Random(1)
        for step in itertools.count():
            pages = [
                (f"100.64.{choose.randrange(VISITORS)}.7", f"/news/{choose.randrange(40)}")
                for _ in range(1 if step else 40)
            ]
            lines = [(client, path, 200) for client, page in pages for path in (page, "/style.css", "/logo.png")]
            held = any(change.match.src == f"{ABUSER}/32" for change in self._filters)
            tries = self.abused * (step % 5 == 0 if held else ABUSE_PER_STEP)
            lines += [(ABUSER, f"/backup-{step}-{n}.sql", 404) for n in range(tries)]
            stamp = time.strftime("%d/%b/%Y:%H:%M:%S +0000", time.gmtime())
            with (self._folder / plan.ACCESS_LOG).open("a") as log:
                log.writelines(
                    f'{who} - - [{stamp}] "GET {path} HTTP/1.1" {status} 900 "-" "-"\n' for who, path, status in lines
                )
            await asyncio.sleep(STEP)

    async def report_readings(self, gateway: str, tokens: Sequence[tuple[str, str]]) -> None:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

        def post(token: str, counter: int) -> dict[str, object]:
            reading = json.dumps({"power": round(random.uniform(2, 4), 2), "counter": counter, "battery": 93}).encode()
            headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
            with opener.open(urllib.request.Request(f"{gateway}/readings", reading, headers), timeout=30) as answer:
                return dict(json.loads(answer.read() or "{}"))

        for counter in itertools.count():
            for name, token in tokens:
                with contextlib.suppress(urllib.error.HTTPError):  # the operator may have removed it
                    self.device_settings[name] = await asyncio.to_thread(post, token, counter)
            await asyncio.sleep(1)
