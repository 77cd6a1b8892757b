"""The two programs that tie ExaBGP's life to the controller's. ExaBGP keeps its routes for as long as it runs."""

import ctypes
import os
import select
import signal
import socket
import sys
import time
from pathlib import Path

PR_SET_PDEATHSIG = 1
SOCKET, CONFIGURATION = "bgp.sock", "exabgp.conf"


def speak(controller: int) -> None:
    """Become ExaBGP, to be killed by the kernel when the controller dies."""
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() == controller:
        os.execv(sys.executable, [sys.executable, "-m", "exabgp", "server", str(Path(CONFIGURATION).absolute())])


def relay() -> None:
    """Pass lines between ExaBGP and the controller, and kill ExaBGP if the controller goes or hangs."""
    speaker, patience = os.getppid(), float(os.environ["NETREEVE_PATIENCE"])
    os.chdir(os.environ["NETREEVE_BGP"])
    with socket.socket(socket.AF_UNIX) as controller:
        try:
            controller.connect(SOCKET)
            controller.settimeout(patience)
            _pass_lines(controller, patience)
        finally:
            if os.getppid() == speaker:
                os.kill(speaker, signal.SIGKILL)


def _pass_lines(controller: socket.socket, patience: float) -> None:
    deadline = time.monotonic() + patience
    while ready := select.select([controller.fileno(), 0], [], [], max(deadline - time.monotonic(), 0))[0]:
        if controller.fileno() in ready:
            if not (commands := controller.recv(65536)):
                return
            deadline = time.monotonic() + patience
            sys.stdout.buffer.write(commands.replace(b"\0", b""))  # a NUL is a heartbeat
            sys.stdout.buffer.flush()
        if 0 in ready:
            if not (answers := os.read(0, 65536)):
                return
            controller.sendall(answers)


if __name__ == "__main__":
    speak(int(sys.argv[1])) if sys.argv[1:] else relay()
