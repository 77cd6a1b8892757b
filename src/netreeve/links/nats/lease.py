"""A key that one member holds by renewing it. No two clocks are compared.

The holder counts its time from before it sent a renewal, and a rival from after it first saw that renewal.
So the holder has stopped before a rival starts.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

from netreeve.links.nats.bus import Bus, ConflictError
from netreeve.model.errors import UnreachableError

LASTS, MARGIN, RENEW_EVERY, LOOK_EVERY = 4.0, 0.5, 0.8, 0.25
GIVE_UP_AFTER = 20.0  # longer than NATS takes to elect a leader
AFTER_OUTAGE = 1.5  # the holder's turn, once NATS answers again


class Lease:
    def __init__(self, bus: Bus, key: str) -> None:
        self._bus, self._mine = bus, bus.member.encode()
        self._place = f"KV_{bus.name}-leases", f"$KV.{bus.name}-leases.{key}"
        self._revision, self._free_at, self._valid_until = -1, float("inf"), 0.0
        self._guards: set[asyncio.Timeout] = set()
        self.holder = ""

    @property
    def is_valid(self) -> bool:
        return time.monotonic() < self._valid_until

    async def free_for(self) -> float:
        """Seconds since it could be taken; negative while it is held, or that is unknown."""
        try:
            await self._look()
        except UnreachableError:
            self._free_at = max(self._free_at, time.monotonic() + AFTER_OUTAGE)
        return time.monotonic() - self._free_at

    async def _look(self) -> None:
        found = await self._bus.read(*self._place)
        revision, self.holder = (found.seq or 0, (found.data or b"").decode(errors="replace")) if found else (0, "")
        if revision != self._revision:
            self._revision, self._free_at = revision, time.monotonic() + LASTS * bool(self.holder)

    async def take(self) -> bool:
        """Only once it is free."""
        with contextlib.suppress(ConflictError, UnreachableError):
            await self._renew()
        return self.is_valid

    async def _renew(self) -> None:
        sent = time.monotonic()
        self._revision = await self._bus.write(self._place[1], self._mine, self._revision)
        self._valid_until, self._free_at = sent + LASTS - MARGIN, time.monotonic() + LASTS
        for guard in (guard for guard in self._guards if not guard.expired()):
            guard.reschedule(self._valid_until)

    async def keep(self) -> None:
        """Returns once another member has it, or may long have had it. It can lapse and come back before that."""
        try:
            while time.monotonic() < self._valid_until + GIVE_UP_AFTER:
                await asyncio.sleep(RENEW_EVERY if self._valid_until - time.monotonic() > LASTS - 1 else 0.1)
                with contextlib.suppress(UnreachableError):
                    try:
                        await self._renew()
                    except ConflictError:  # perhaps with a renewal of ours whose answer was lost
                        await self._look()
                        if self.holder != self._bus.member:
                            return
        finally:
            self._valid_until = 0.0

    async def release(self) -> None:
        """Once nothing is done under it any more."""
        self._valid_until = 0.0
        with contextlib.suppress(ConflictError, UnreachableError):
            await self._look()
            if self.holder == self._bus.member:
                await self._bus.write(self._place[1], b"", self._revision)

    @contextlib.asynccontextmanager
    async def guard(self) -> AsyncIterator[None]:
        """Raises TimeoutError in the block at the moment that the lease lapses."""
        async with asyncio.timeout_at(self._valid_until) as guard:
            self._guards.add(guard)
            try:
                yield
            finally:
                self._guards.remove(guard)
