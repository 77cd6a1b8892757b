"""Training in a process of its own, so that it holds up nothing."""

import asyncio
import multiprocessing
import os
import signal
import threading
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import suppress

from netreeve.decide.learner.renewal import Renewal
from netreeve.decide.learner.watch import Homework, study


def _settle_in() -> None:
    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
        os._exit(0)

    os.environ["OMP_NUM_THREADS"] = "1"
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow_parent, daemon=True).start()


class Trainer:
    def __init__(self) -> None:
        self._pool: ProcessPoolExecutor | None = None

    async def study(self, homework: Homework) -> Renewal:
        self._pool = self._pool or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _settle_in)
        try:
            result = self._pool.submit(study, homework)
            for child in multiprocessing.active_children():  # from here, so that its seconds of imports also give way
                with suppress(OSError):
                    os.setpriority(os.PRIO_PROCESS, child.pid or -1, os.getpriority(os.PRIO_PROCESS, 0) + 10)
            return await asyncio.wrap_future(result)
        except BrokenExecutor:
            self.close()
            raise

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(wait=False, cancel_futures=True)
        self._pool = None
