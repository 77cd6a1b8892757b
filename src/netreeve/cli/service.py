"""The daemon as a process: signals, the API, and its events on standard output."""

import asyncio
import contextlib
import queue
import signal
import sys
import threading
import time
from collections.abc import Awaitable, Callable

import msgspec

from netreeve.app.announcer import Event
from netreeve.app.check import require_work
from netreeve.app.daemon import running
from netreeve.app.heap import settle_heap
from netreeve.app.operations import Operations
from netreeve.app.places import Role
from netreeve.app.settings import Overrides
from netreeve.cli.output import clean
from netreeve.cli.report import event_text
from netreeve.model.errors import InputError
from netreeve.model.extras import require
from netreeve.model.units import moment
from netreeve.web.server import serving

BACKLOG = 10_000


class Printer:
    """Prints on a thread of its own, so that a stalled reader stalls nothing else. "ready" comes first."""

    def __init__(self, as_json: bool) -> None:
        self._as_json, self._dropped = as_json, 0
        self._events: queue.Queue[Event | None] = queue.Queue()
        self._thread = threading.Thread(target=self._print_all, name="printer", daemon=True)

    def put(self, event: Event) -> None:
        if self._events.qsize() >= BACKLOG:
            self._dropped += 1
            return
        if self._dropped:
            message = f"{self._dropped} events were not printed, because nobody read them; see the journal"
            self._events.put({"event": "alert", "key": "output", "message": message, "cleared": False})
        self._dropped = 0
        self._events.put(event)

    def start(self, ready: Event) -> None:
        self._print(ready)
        self._thread.start()

    def finish(self) -> None:
        self._events.put(None)
        if self._thread.is_alive():
            self._thread.join(2)

    def _print_all(self) -> None:
        while (event := self._events.get()) is not None:
            self._print(event)

    def _print(self, event: Event) -> None:
        line = (
            msgspec.json.encode(event)
            if self._as_json
            else f"{moment(time.time())}  {clean(event_text(event))}".encode()
        )
        with contextlib.suppress(OSError), open(sys.stdout.fileno(), "wb", closefd=False) as out:
            out.write(line + b"\n")


async def serve(overrides: Overrides, role: Role | None, as_json: bool) -> None:
    settings, printer = overrides.settings(), Printer(as_json)
    require_work(settings)
    if settings.cluster and not role:
        raise InputError("the settings have a [cluster] table, so pass --role collector, detector or controller")
    if role and not settings.cluster:
        raise InputError("--role needs a [cluster] table in the settings, which names the NATS servers")
    loop, signals = asyncio.get_running_loop(), asyncio.Queue[int]()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, signals.put_nowait, number)

    async def attend(ready: Event, reload: Callable[[], Awaitable[object]]) -> None:
        settle_heap()
        printer.start({"event": "ready", **ready, "state": str(settings.state_folder)})
        while await signals.get() == signal.SIGHUP:
            with contextlib.suppress(InputError):  # it has become an alert
                await reload()

    try:
        if role:
            require("nats", "cluster")
            from netreeve.app.cluster.roles import take_part

            await take_part(role, overrides.settings, printer.put, serving, attend)
            return
        async with running(settings, printer.put) as daemon:
            operations = Operations(daemon, overrides.settings if overrides.config else None)
            async with serving(operations) as url:
                await attend({"listen": daemon.floods.sensing.addresses(), "api": url}, operations.reload)
    finally:
        printer.finish()
