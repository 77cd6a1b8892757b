"""A thread that moves flows from a source to a sink, closes ticks on time, and answers questions between batches."""

import asyncio
import queue
import threading
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, Generic, Protocol, TypeVar

from netreeve.model.flows import SECOND, Flows
from netreeve.twin.ingest import TICK

BUSY_WAIT = 0.02
T = TypeVar("T")


class Source(Protocol):
    busy: bool  # so much arrives that it must be drained more often than once a tick

    def now(self) -> int:
        """The time up to which the next `drain` is complete."""

    def drain(self) -> Iterator[tuple[Flows, int]]: ...


class Sink(Protocol):
    def step(self, flows: Flows, count: int) -> None: ...
    def advance(self, now: int) -> None: ...


From = TypeVar("From", bound=Source)
To = TypeVar("To", bound=Sink)


class Stage(Generic[From, To]):
    def __init__(self, name: str, source: From, sink: To, on_error: Callable[[Exception], None]) -> None:
        """`on_error` runs on this thread, and must not wait."""
        self.source, self.sink, self._on_error = source, sink, on_error
        self._questions: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._due = 0

    def start(self) -> None:
        self._thread.start()

    async def stop(self) -> None:
        self._questions.put(None)
        if self._thread.is_alive():
            await asyncio.to_thread(self._thread.join)

    async def ask(self, question: Callable[[], T]) -> T:
        answer: Future[T] = Future()
        self._questions.put((question, answer))
        return await asyncio.wrap_future(answer)

    def wake(self) -> None:
        """Drain now. Any thread may call it."""
        self._due = 0
        self._questions.put((lambda: None, Future()))

    def _run(self) -> None:
        while True:
            try:
                asked = self._questions.get(timeout=max(self._due - self.source.now(), 0) / SECOND)
            except queue.Empty:
                self._catch_up()
                continue
            if asked is None:
                return
            if self.source.now() >= self._due:
                self._catch_up()  # a stream of questions must not starve detection
            question, answer = asked
            if answer.set_running_or_notify_cancel():
                try:
                    answer.set_result(question())
                except Exception as error:
                    answer.set_exception(error)

    def _catch_up(self) -> None:
        now = self.source.now()
        self._due = (now // TICK + 1) * TICK
        try:
            for flows, count in self.source.drain():
                self.sink.step(flows, count)
            self.sink.advance(now)
        except Exception as error:  # one bad tick must not end protection
            self._on_error(error)
        if self.source.busy:
            self._due = min(self._due, now + round(BUSY_WAIT * SECOND))


def on_loop(callback: Callable[[T], object]) -> Callable[[T], None]:
    """For a stage's thread to call. The callback then runs on this event loop."""
    loop = asyncio.get_running_loop()

    def call(value: T) -> None:
        loop.call_soon_threadsafe(callback, value)

    return call


def fault_alert(alert: Callable[[str, str | None], None]) -> Callable[[Exception], None]:
    def report(error: Exception) -> None:
        traceback.print_exception(error)
        alert("detection", f"a fault in detection: {error!r}; please report it")

    return on_loop(report)
