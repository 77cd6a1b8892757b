"""Measures a command, a Python call, or work that a running daemon does."""

import contextlib
import http.client
import json
import multiprocessing
import re
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import numpy as np
from throughput import cpu_seconds

from netreeve.model.cache import cache_root

SIZES = "small", "usual", "tenfold"
# A child starts with its parent's peak memory, so a small process stands between.
LAUNCHER = """import os, resource, sys, time
resource.setrlimit(resource.RLIMIT_CPU, (90, 90))
start, quiet = time.perf_counter(), [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
_, status, used = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet), 0)
print(time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss / 1000)
sys.exit(f"it ended with {os.waitstatus_to_exitcode(status)}; the limit is 90 CPU-seconds" if status else 0)"""


class Job(NamedTuple):
    """What a cost may be proportional to. `among` names what grows around a job that stays the same."""

    amount: int
    unit: str
    among: str = ""


class Cost(NamedTuple):
    wall: float
    cpu: float
    megabytes: float

    def __str__(self):
        scale, unit, digits = (1000, "ms", 1) if max(self.wall, self.cpu) < 0.1 else (1, "s", 2)
        return f"{self.wall * scale:.{digits}f} / {self.cpu * scale:.{digits}f} {unit} / {self.megabytes:.0f} MB"


def _family(pid):
    children = (word for file in Path(f"/proc/{pid}/task").glob("*/children") for word in _read(file).split())
    return [pid, *(each for child in children for each in _family(int(child)))]


def _read(file):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # a thread or a worker has just ended
        return file.read_text()
    return ""


def _cpu(pids):
    return sum(map(cpu_seconds, pids))


def _peak(pids):
    statuses = "".join(_read(Path(f"/proc/{pid}/status")) for pid in pids)
    return sum(map(int, re.findall(r"VmHWM:\s+(\d+)", statuses))) / 1000


def _kernels():
    return sum(1 for _ in cache_root().rglob("*.nbc"))


def _least(measure, seconds, at_most):
    """The cheapest of as many runs as fit in `seconds`. If the first compiled a kernel, it does not count."""
    compiled, first = _kernels(), measure()
    costs = [first if _kernels() == compiled else measure()]
    while len(costs) < at_most and sum(cost.wall for cost in costs) < seconds:
        costs.append(measure())
    return min(costs, key=lambda cost: cost.cpu)


def _call_in_child(prepare, arguments):
    work = prepare(*arguments)
    work()  # it loads the kernels

    def once():
        wall, cpu = time.perf_counter(), time.process_time()
        work()
        return Cost(time.perf_counter() - wall, time.process_time() - cpu, _peak(["self"]))

    return _least(once, 0.7, 5)


class Bench:
    def __init__(self, folder, size, seed, words, rows):
        self.folder, self.size, self.seed, self._words, self._rows = folder, size, seed, words, rows
        self.random = np.random.default_rng(seed)

    def pick(self, small, usual, tenfold=None):
        return (small, usual, tenfold or 10 * usual)[SIZES.index(self.size)]

    def write(self, name, content):
        path = self.folder / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def _note(self, name, interface, job, measure):
        if wanted := any(word in f"{name} {interface}" for word in self._words):
            cost = measure()
            self._rows.setdefault((name, interface), {})[self.size] = job, cost
            print(f"        {name}, {interface}: {cost}", file=sys.stderr, flush=True)
        return wanted

    def command(self, name, job, *words, makes=None):
        """`makes` is a file that the command will not overwrite."""

        def once():
            if makes:
                makes.unlink(missing_ok=True)
            command = [sys.executable, "-S", "-c", LAUNCHER, sys.executable, "-m", "netreeve", *map(str, words)]
            done = subprocess.run(command, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
            return Cost(*map(float, done.stdout.split()))

        return self._note(name, "command", job, lambda: _least(once, 0.6, 3))

    def python(self, name, job, prepare, *arguments):
        """In a new process, `prepare(*arguments)` imports and reads, and returns the call to time."""

        def measure():
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                return pool.submit(_call_in_child, prepare, arguments).result()

        self._note(name, "Python", job, measure)

    def _served(self, daemon, work, times=1):
        pids = _family(daemon.process.pid)
        wall, cpu = time.perf_counter(), _cpu(pids)
        for _ in range(times):
            work()
        return Cost((time.perf_counter() - wall) / times, (_cpu(pids) - cpu) / times, _peak(pids))

    def live(self, name, job, daemon, work, interface="live"):
        """The daemon's cost while `work` feeds it, once. Later rows may need what it leaves, so it always runs."""
        cost = self._served(daemon, work)
        self._note(name, interface, job, lambda: cost)

    def api(self, name, job, daemon, path, body=None):
        """The daemon's cost for one call."""

        def measure():
            once = partial(self._served, daemon, partial(fetch, daemon, path, body))
            cost = _least(once, 1.0, 5)
            return cost if cost.wall > 0.02 else once(20)

        self._note(name, "API", job, measure)

    @contextlib.contextmanager
    def running(self, name, job, daemon):
        """Starts a daemon, and notes its cost until it is ready."""
        if self.size == "small":  # it may compile
            with daemon:
                pass
        start = time.perf_counter()
        with daemon:
            pids = _family(daemon.process.pid)
            cost = Cost(time.perf_counter() - start, _cpu(pids), _peak(pids))
            self._note(f"run, until ready: {name}", "command", job, lambda: cost)
            yield daemon


def fetch(daemon, path, body=None):
    """As the operator, on a new connection. With a body it is a POST."""
    token = (daemon.state / "operator.token").read_text().strip()
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    method, text = ("GET", None) if body is None else ("POST", json.dumps(body).encode())
    address = urlsplit(daemon.ready["api"]).netloc
    with contextlib.closing(http.client.HTTPConnection(address, timeout=120)) as connection:
        connection.request(method, path if path.startswith("/") else f"/api/{path}", text, headers)
        reply = connection.getresponse()
        content = reply.read()
    assert reply.status == 200, f"{path}: {content}"
    return content


def ask(daemon, path):
    return json.loads(fetch(daemon, path))
