"""Runs the daemon's control half again and again, each life a fork that is killed while it orders and withdraws.

Forking spares each life the imports. The parent's lines: "start" begins a life, which answers "reconciled";
then a number of seconds until it is killed, answered with the ports whose orders were confirmed.
"""

import asyncio
import contextlib
import os
import random
import signal
import sys
import time
from pathlib import Path

from netreeve.app.daemon import Daemon
from netreeve.app.operations import Operations, Order
from netreeve.app.settings import Overrides
from netreeve.model.changes.mitigation import Filter
from netreeve.model.match import Match
from netreeve.store.files import owning
from netreeve.store.journal import Journal


async def live(settings, number, go, report):
    with owning(settings.state_folder):
        daemon = Daemon(settings, Journal(settings.state_folder))
        await daemon.reconcile()
        operations, choose = Operations(daemon), random.Random(number)

        async def no_twin(proposal):
            return proposal.expected

        daemon.rehearse = no_twin
        await operations.resume()
        print("reconciled", flush=True)
        os.read(go, 1)
        for port in range(1000 + number * 1000, 2000 + number * 1000):
            await operations.block(
                Order(Filter(Match(dst="198.51.100.7/32", proto=(17,), sport=((port, port),)))), "test"
            )
            os.write(report, f"{port} ".encode())
            if len(daemon.entries()) > 3:
                await operations.withdraw(choose.choice(daemon.entries()).id, "test")


def main(folder):
    settings = Overrides(folder / "netreeve.toml", state=folder / "state").settings()
    for number, _ in enumerate(sys.stdin):
        (go, give), (hear, report) = os.pipe(), os.pipe()
        if not (child := os.fork()):
            try:
                asyncio.run(live(settings, number, go, report))
            finally:
                sys.excepthook(*sys.exc_info())
                os._exit(1)
        os.close(report)
        with contextlib.suppress(ValueError):
            seconds = float(sys.stdin.readline())
            os.write(give, b"!")
            time.sleep(seconds)
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        time.sleep(0.1)  # for a script or an nft that it had just started
        print(os.read(hear, 65536).decode(), flush=True)


main(Path(sys.argv[1]))
