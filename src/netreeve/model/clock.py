"""The clock that flows are stamped by."""

import time


class SteadyClock:
    """Unix microseconds. It starts at the wall time, and never steps."""

    def __init__(self) -> None:
        self.origin = time.time_ns() // 1000 - time.monotonic_ns() // 1000

    def __call__(self) -> int:
        return self.origin + time.monotonic_ns() // 1000
