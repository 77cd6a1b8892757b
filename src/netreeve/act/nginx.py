"""Client limits in an nginx include file."""

import asyncio
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct

from netreeve.act.actuator import ActuatorError, Ending, Ledger, Outcome, run
from netreeve.act.render.nginx import HEADER, render
from netreeve.model.changes import Change
from netreeve.model.changes.clients import ClientLimit
from netreeve.model.paths import File
from netreeve.model.prefixes import Prefix
from netreeve.model.proposal import Lease

TIMEOUT, RELOAD_EVERY, RETRY_AFTER, NOTE = 30.0, 1.0, 5.0, "limits"


class NginxSettings(Struct, frozen=True, forbid_unknown_fields=True):
    include: Annotated[File, Meta(min_length=1)]
    reload: Annotated[tuple[str, ...], Meta(min_length=1)] = ("nginx", "-s", "reload")
    status: Literal[0, 429, 503] = 429  # 0 if nginx.conf has its own `limit_req_status` in `http`

    def why_unwritable(self) -> str | None:
        folder = Path(self.include).parent
        if os.access(folder, os.W_OK | os.X_OK):
            return None
        return f"this user cannot write in {folder}, so nginx cannot be given limits"


class Nginx:
    name = "nginx"
    ending: Ending = "never"

    def __init__(self, settings: NginxSettings, proxies: Sequence[Prefix], ledger: Ledger) -> None:
        self._settings, self._proxies, self._ledger = settings, proxies, ledger
        self._path, self._empty = Path(settings.include), render([], proxies, settings.status)
        self._loaded: str | None = None
        self._next_reload = 0.0

    def handles(self, change: Change) -> bool:
        return isinstance(change, ClientLimit)

    async def apply(self, leases: Sequence[Lease]) -> Outcome:
        limits = [lease.proposal.change for lease in leases if isinstance(lease.proposal.change, ClientLimit)]
        text, noted = render(limits, self._proxies, self._settings.status), NOTE in self._ledger.read()
        present = self._path.read_text(errors="replace") if self._path.exists() else ""
        if present and not present.startswith(HEADER):
            raise ActuatorError(f"{self._path} was not written by netreeve; name a file of its own")
        if not noted and (problem := self._settings.why_unwritable()):
            return Outcome({}, problem if limits else None)  # with no note, since nothing can be left behind
        if not limits and not noted:  # nginx holds nothing of ours, and need not even be running
            if present != text:
                self._put(text)
        elif not text == present == self._loaded:
            await asyncio.sleep(self._next_reload - time.monotonic())  # each reload starts new workers
            self._ledger.write(NOTE, self._empty.encode())
            await self._load(text)
            if not limits:
                self._ledger.erase(NOTE)
        return Outcome(dict.fromkeys(lease.proposal.id for lease in leases))

    async def _load(self, text: str) -> None:
        self._loaded, self._next_reload = None, time.monotonic() + RETRY_AFTER
        self._put(text)
        try:
            await run(self._settings.reload, "", TIMEOUT)
        except ActuatorError:
            self._put(self._empty)  # what nginx refused must not be there at its next start
            raise
        self._loaded, self._next_reload = text, time.monotonic() + RELOAD_EVERY

    def _put(self, text: str) -> None:
        partial = self._path.with_name(f".{self._path.name}.partial")  # which `include *` does not match
        partial.write_text(text)
        partial.replace(self._path)

    async def close(self) -> None:
        return None
