"""The beat of a poller."""

import asyncio
import time
from collections.abc import AsyncIterator


async def beats(interval: float) -> AsyncIterator[None]:
    """At once, and then every interval. A beat that was missed is not made up for."""
    while True:
        started = time.monotonic()
        yield
        await asyncio.sleep(interval - (time.monotonic() - started) % interval)
