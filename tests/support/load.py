"""Everyday flows in bulk, a sender that is faster than any collector here, and a process's use of CPU and memory."""

import ctypes
import itertools
import re
import socket
import time
from pathlib import Path

import numpy as np

from netreeve.lab.exporter import RECORDS, Exporter
from netreeve.model import flows as f
from netreeve.model.prefixes import V4_MAPPED
from support.machine import Sender

NETWORK, SOURCES, HOSTS, PACE = "198.18.0.0/20", 1_000_000, 4096, 100_000
UDP_SEGMENT, AT_ONCE = 103, 32


def traffic(count, single_packets):
    """Web and QUIC downloads from a million distinct sources."""
    random, flows = np.random.default_rng(1), f.new_flows(count)
    flows[f.ARRIVAL] = flows[f.END] = int(time.time() * f.SECOND) + np.arange(count) * (f.SECOND // PACE)
    flows[f.PACKETS] = 1 if single_packets else random.geometric(0.3, count)
    flows[f.START] = flows[f.END] - random.exponential(400_000, count).astype(int) * (flows[f.PACKETS] - 1)
    flows[f.SRC_LOW] = V4_MAPPED | (11 << 24) + np.arange(count) % SOURCES * 1009
    flows[f.DST_LOW] = V4_MAPPED | 0xC6120000 + random.integers(HOSTS, size=count)
    flows[f.PROTO] = random.choice([6, 17], count, p=[0.8, 0.2])
    flows[f.SPORT], flows[f.DPORT] = 443, random.integers(1024, 65536, count)
    flows[f.TCP_FLAGS] = random.choice([16, 24, 27], count) * (flows[f.PROTO] == 6)
    flows[f.BYTES], flows[f.SAMPLING], flows[f.INPUT] = flows[f.PACKETS] * random.integers(100, 1500, count), 1, 1
    return flows


def answered(flows):
    """Every second flow becomes the acknowledgements of the one before: unanswered, the traffic would be a flood."""
    there, back = flows[:, 0::2], flows[:, 1::2]
    back[:] = there
    for one, other in ((f.SRC_LOW, f.DST_LOW), (f.SPORT, f.DPORT)):
        back[one], back[other] = there[other], there[one]
    back[f.BYTES] = back[f.PACKETS] * 80
    return flows


def cpu_seconds(pid):
    clock = ctypes.c_int()
    ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock))
    return time.clock_gettime(clock.value)


def megabytes(pid):
    return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


class Blaster(Sender):
    """Sends IPFIX at `self.rate` records a second. The kernel cuts each write into datagrams, which is cheap."""

    def __init__(self, sock, records=SOURCES, domain=1):
        super().__init__()
        datagrams = [payload for _, payload in Exporter("ipfix", domain).export(answered(traffic(records, False)))]
        self._socket, self._template, size = sock, datagrams[0], len(datagrams[len(datagrams) // 2])
        data = [payload for payload in datagrams if len(payload) == size]
        self._writes = [b"".join(data[at : at + AT_ONCE]) for at in range(0, len(data) - AT_ONCE, AT_ONCE)]
        self._size, self.rate, self.sent = size, 0, 0

    def run(self):
        self._socket.send(self._template)
        self._socket.setsockopt(socket.IPPROTO_UDP, UDP_SEGMENT, self._size)
        writes, due = itertools.cycle(self._writes), 0
        while not self.over:
            now = time.perf_counter()
            if not (rate := self.rate) or now < due:
                time.sleep(0.001)
                continue
            self._socket.send(next(writes))
            self.sent, due = self.sent + AT_ONCE * RECORDS, max(due, now - 0.02) + AT_ONCE * RECORDS / rate
