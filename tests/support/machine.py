"""Programs, namespaces and waiting. What is missing skips a test, except in CI."""

import contextlib
import ctypes
import os
import secrets
import shutil
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import pytest

CLONE_NEWNET = 0x40000000


def lacking(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def require(*programs):
    for program in programs:
        if not shutil.which(program):
            lacking(f"the program {program}")


@cache
def _can_make_namespaces():
    return os.geteuid() == 0 and subprocess.run(["unshare", "-n", "true"], capture_output=True).returncode == 0


def require_namespaces():
    require("ip", "unshare")
    if not _can_make_namespaces():
        lacking("root, to make network namespaces")


def wait_for(condition, seconds=20, every=0.05):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still not true after {seconds} s"
        time.sleep(every)
    return result


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def background(command, **options):
    with subprocess.Popen([str(word) for word in command], **options) as process:
        try:
            yield process
        finally:
            process.kill()


class Sender(threading.Thread):
    """Runs for as long as a block does. Its `run` watches `self.over`."""

    over = False

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.over = True
        self.join()


class Namespace:
    def __init__(self):
        self.name = f"netreeve-{secrets.token_hex(4)}"
        self.prefix = ["ip", "netns", "exec", self.name]

    def __enter__(self):
        subprocess.run(["ip", "netns", "add", self.name], check=True)
        self.run("ip link set lo up")
        return self

    def __exit__(self, *_):
        subprocess.run(["ip", "netns", "delete", self.name], check=True)

    def run(self, command, text=None, check=True):
        words = command.split() if isinstance(command, str) else [str(word) for word in command]
        done = subprocess.run(self.prefix + words, input=text, capture_output=True, text=True, timeout=60)
        assert not (check and done.returncode), f"{words}: {done.stderr}{done.stdout}\n{text}"
        return done.stdout

    def start(self, command, **options):
        return background([*self.prefix, *command], **options)

    def link(self, name, address, other, other_name, other_address):
        self.run(f"ip link add {name} type veth peer name {other_name} netns {other.name}")
        for space, device, own in ((self, name, address), (other, other_name, other_address)):
            space.run(f"ip address add {own} dev {device}")
            space.run(f"ip link set {device} up")

    def socket(self, *arguments):
        """A socket that lives in this namespace."""

        def make():
            with Path("/run/netns", self.name).open() as handle:
                assert ctypes.CDLL(None).setns(handle.fileno(), CLONE_NEWNET) == 0
            return socket.socket(*arguments)

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(make).result()
