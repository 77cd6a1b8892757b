"""Peak memory of `run` while it protects a /8 and an IPv6 /29, under spoofed sources and under a scan."""

import json
import re
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from throughput import metric

from netreeve.lab.exporter import Exporter
from netreeve.lab.traffic import Stream, sample
from netreeve.model import flows as f

SYN = ((1, 40, 40, 2),)
CASES = {
    "10 million spoofed sources": (20, ["10.1.2.3", "3fff::1"]),
    "a scan of 2 million destinations": (4, ["10.0.0.0/8", "3fff::/29"]),
}

for name, (seconds, targets) in CASES.items():
    with tempfile.TemporaryDirectory() as state, socket.socket(type=socket.SOCK_DGRAM) as sender:
        command = f"-m netreeve run --json --protect 10.0.0.0/8 --protect 3fff::/29 --listen 0 --state {state}"
        with subprocess.Popen([sys.executable, *command.split()], stdout=subprocess.PIPE) as daemon:
            ready, exporter, random = json.loads(daemon.stdout.readline()), Exporter(), np.random.default_rng(0)
            sender.connect(("127.0.0.1", int(ready["listen"][0].split(":")[1])))
            for second in range(seconds):
                flows = sample(
                    [Stream(t, 6, 0, 443, 250_000, SYN, 10**9) for t in targets], time.time(), second, second + 1, 1
                )
                v6 = flows[f.DST_HIGH] != 0
                flows[f.SRC_LOW, ~v6] = flows[f.SRC_LOW, ~v6] >> 32 << 32 | random.integers(
                    11 << 24, 223 << 24, (~v6).sum()
                )
                flows[f.SRC_HIGH, v6] ^= 0x1FFE << 48
                flows[f.DST_HIGH, v6] += random.integers(1 << 35, size=v6.sum()) * ("/" in targets[1])
                for number, (_, payload) in enumerate(exporter.export(flows)):
                    sender.send(payload)
                    time.sleep(0.002 * (number % 64 == 0))  # or some would be shed, and take no memory
            time.sleep(1)
            taken = metric(ready["api"], "netreeve_flows_total", Path(state, "viewer.token").read_text().strip())
            daemon.terminate()  # saving what it has learned is part of the peak
            peak = 0
            while found := re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{daemon.pid}/status").read_text()):
                peak = int(found[1])
                time.sleep(0.005)
            events = [json.loads(line) for line in daemon.stdout]
    attacked = sorted({event["target"] for event in events if event["event"] == "incident"})
    print(f"{name}: {taken:,} records, peak {peak * 1024 / 1e6:.0f} MB, incidents at {attacked[:4]}")
