"""Keeps each forward following the history, and remembers how far it has come."""

import asyncio
from collections.abc import Callable

from netreeve.act.forward import Deliver
from netreeve.app.iot.settings import Forward
from netreeve.store.readings import Pool

AT_ONCE, IDLE, LONGEST_WAIT = 500, 0.05, 30.0


async def follow(forward: Forward, deliver: Deliver, pool: Pool, alert: Callable[[str, str | None], None]) -> None:
    """A new forward starts with the next reading."""
    key, wait = f"forward:{forward.name}", 0.5
    if (seq := await pool.note(key)) is None:
        await pool.keep_note(key, seq := pool.last_seq)
    while True:
        await pool.beyond(seq)
        end, rows = await pool.after(seq, forward.tenant, AT_ONCE)
        try:
            await deliver(rows)
        except OSError as error:
            alert(f"services:{key}", f"cannot forward to {forward.name}, and will try again: {error}")
            await asyncio.sleep(wait)
            wait = min(2 * wait, LONGEST_WAIT)
            continue
        if rows:
            alert(f"services:{key}", None)
            await pool.keep_note(key, end)
        seq, wait = end, 0.5
        if seq == pool.last_seq:
            await asyncio.sleep(IDLE)  # lets a batch gather
