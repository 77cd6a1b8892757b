"""Shuts interfaces down over NETCONF (ietf-interfaces), with confirmed commit, and brings them back."""

import time
from collections.abc import Mapping, Sequence
from xml.sax.saxutils import escape

from netreeve.act.actuator import Ending, Ledger, Outcome
from netreeve.links.netconf import connected
from netreeve.model.changes import Change
from netreeve.model.changes.interfaces import Shutdown
from netreeve.model.errors import InputError
from netreeve.model.proposal import Lease
from netreeve.model.routers import Router, RouterError

BASE, RETRY_AFTER = "urn:ietf:params:xml:ns:netconf:base:1.0", 10.0
BEGUN, MADE = b"begun", b"made"  # a note in the ledger means that the interface was enabled before


def _interface(name: str, inner: str = "") -> str:
    entry = f"<interface><name>{escape(name)}</name>{inner}</interface>"
    return f'<interfaces xmlns="urn:ietf:params:xml:ns:yang:ietf-interfaces">{entry}</interfaces>'


def _edit(name: str, enabled: bool) -> str:
    leaf = f'<enabled xmlns:nc="{BASE}" nc:operation="merge">{str(enabled).lower()}</enabled>'
    return f'<config xmlns="{BASE}">{_interface(name, leaf)}</config>'


class Interfaces:
    name = "netconf"
    ending: Ending = "never"

    def __init__(self, routers: Mapping[str, Router], ledger: Ledger) -> None:
        self._routers, self._ledger, self._notes = routers, ledger, ledger.read()
        self._failed: dict[str, tuple[float, str]] = {}

    def handles(self, change: Change) -> bool:
        return (
            isinstance(change, Shutdown) and change.router in self._routers and self._routers[change.router].configure
        )

    async def apply(self, leases: Sequence[Lease]) -> Outcome:
        changes = {lease.proposal.id: lease.proposal.change for lease in leases}
        keys = {name: f"{c.router} {c.interface}" for name, c in changes.items() if isinstance(c, Shutdown)}
        wanted = set(keys.values())
        due = sorted(self._notes.keys() - wanted) + sorted(key for key in wanted if self._notes.get(key) != MADE)
        self._failed = {key: fault for key, fault in self._failed.items() if key in due}
        for key in (key for key in due if time.monotonic() >= self._failed.get(key, (0, ""))[0]):
            try:
                await self._set(key, enabled=key not in wanted)
                self._failed.pop(key, None)
            except (RouterError, InputError) as error:
                self._failed[key] = time.monotonic() + RETRY_AFTER, f"{key}: {error}"
        made = dict.fromkeys(name for name, key in keys.items() if self._notes.get(key) == MADE)
        return Outcome(made, next((fault for _, fault in self._failed.values()), None))

    async def _set(self, key: str, enabled: bool) -> None:
        router, _, name = key.partition(" ")
        if router not in self._routers:
            raise RouterError("it was shut down, and the router is gone from the settings")
        async with connected(self._routers[router]) as session:
            entry = (await session.running(_interface(name))).find("{*}interfaces/{*}interface")
            if not enabled and entry is None:
                raise RouterError("the router has no such interface")
            if not enabled and key not in self._notes and entry.findtext("{*}enabled", "").strip() == "false":
                raise RouterError("somebody else has shut it down")
            self._note(key, BEGUN)
            if entry is not None:
                await session.commit_confirmed(_edit(name, enabled))
        if enabled:
            self._ledger.erase(key)
            del self._notes[key]
        else:
            self._note(key, MADE)

    def _note(self, key: str, state: bytes) -> None:
        self._ledger.write(key, state)
        self._notes[key] = state

    async def close(self) -> None:
        return None
