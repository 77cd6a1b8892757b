"""The city's overlay agents, as one process. They are the real ones, but steer no kernel.

Each line on standard input makes the direct link lossy, or sound again. Its end stops them.
"""

import random
import sys
import threading
from pathlib import Path

from netreeve.app.agent.kernel import Kernel
from netreeve.app.agent.runner import Agent
from netreeve.app.agent.settings import Layout
from netreeve.decide.overlay.core import Core
from netreeve.lab.demo.plan import SITES

LOSS, DIRECT_LINK = 0.25, 0


class NoKernel(Kernel):
    def __init__(self, layout: Layout, core: Core, port: int) -> None:
        """The real one needs an extra."""
        self._core, self._job, self.written, self.problem = core, None, 0, ""

    def follow(self, now: float) -> None:
        self.written = self._core.pins.version

    def look(self, now: float) -> None:
        """Loopback has no load worth counting."""

    def drops_steered_traffic(self) -> str:
        return ""

    def close(self) -> None:
        """Nothing was written."""


class CityAgent(Agent):
    new_kernel = NoKernel

    def __init__(self, config: Path, name: str, lossy: threading.Event) -> None:
        (state := config.parent / name).mkdir()
        super().__init__(config, name, state, lambda event: None)
        self._lossy = lossy

    def _send_on(self, arc: int, datagram: bytes) -> None:
        if not (arc // 2 == DIRECT_LINK and self._lossy.is_set() and random.random() < LOSS):
            super()._send_on(arc, datagram)


def main(config: Path) -> None:
    lossy = threading.Event()
    for name in SITES:
        threading.Thread(target=CityAgent(config, name, lossy).run, daemon=True).start()
    for _ in sys.stdin:
        lossy.clear() if lossy.is_set() else lossy.set()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
