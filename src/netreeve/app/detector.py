"""The detection thread: it drains the receiver, closes ticks on time, and answers questions between batches."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from netreeve.app.detection import Detection
from netreeve.model.flows import SECOND, Flows
from netreeve.model.incident import Finding
from netreeve.observe.flows import wire
from netreeve.observe.flows.decoder import Decoder
from netreeve.observe.flows.receiver import Receiver
from netreeve.twin.ingest import TICK

BUSY_ROWS, BUSY_WAIT, STAMP_LAG = 1500, 0.02, 500
T = TypeVar("T")


class Detector:
    def __init__(
        self, receiver: Receiver, decoder: Decoder, detection: Detection,
        on_tick: Callable[[list[Finding]], None], on_error: Callable[[Exception], None],
    ) -> None:  # fmt: skip
        """The callbacks run on this thread, and must not wait."""
        self.receiver, self.decoder, self.detection = receiver, decoder, detection
        self.taps: list[Callable[[Flows, int], None]] = []  # also see each batch
        self._on_tick, self._on_error = on_tick, on_error
        self._questions: queue.SimpleQueue[tuple[Callable[[Detection], Any], Future[Any]] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="detector", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._questions.put(None)
        if self._thread.is_alive():
            self._thread.join()

    def ask(self, question: Callable[[Detection], T]) -> Future[T]:
        answer: Future[T] = Future()
        self._questions.put((question, answer))
        return answer

    def _run(self) -> None:
        busy = False
        while True:
            until_tick = (TICK - (self.receiver.now() - STAMP_LAG) % TICK) / SECOND
            try:
                asked = self._questions.get(timeout=min(until_tick, BUSY_WAIT) if busy else until_tick)
            except queue.Empty:
                try:
                    busy = self._catch_up() > BUSY_ROWS * (BUSY_WAIT * 10 if busy else 1)
                except Exception as error:  # one bad tick must not end protection
                    self._on_error(error)
                continue
            if asked is None:
                return
            question, answer = asked
            if answer.set_running_or_notify_cancel():
                try:
                    if self.receiver.now() - STAMP_LAG >= (self.detection.engine.traffic.tick + 1) * TICK:
                        self._catch_up()  # a stream of questions must not starve detection
                    answer.set_result(question(self.detection))
                except Exception as error:
                    answer.set_exception(error)

    def _catch_up(self) -> int:
        now, rows, engine = self.receiver.now() - STAMP_LAG, 0, self.detection.engine
        for datagrams in self.receiver.drain():
            rows += len(datagrams.table)
            for flows, count in self.decoder.decode(datagrams):
                self.detection.step(flows, count)
                for tap in self.taps:
                    tap(flows, count)
        engine.advance(now)
        self._on_tick(engine.take())
        return rows

    def discarded(self) -> dict[str, int]:
        self.decoder.expire(self.receiver.now())
        self.decoder.discards[[wire.QUEUE_FULL, wire.SOCKET_FULL]] = self.receiver.lost()
        return self.decoder.discarded()
