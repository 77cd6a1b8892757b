"""Reroutes as Linux routes, and detours as a file of segment lists."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec

from netreeve.act.actuator import ActuatorError, Ending, Ledger, Outcome
from netreeve.act.kernel_routes import Hop, KernelRoutes, Route
from netreeve.model.changes import Change
from netreeve.model.changes.rerouting import Detour, Reroute
from netreeve.model.proposal import Lease

RECHECK, FORMAT = 5.0, 1


class Place(NamedTuple):
    protocol: int
    table: int
    namespace: str | None


class LinuxRoutes:
    """The ledger names each table that may hold routes of ours; their protocol id tells them from others."""

    name = "routes"
    ending: Ending = "never"

    def __init__(self, places: Mapping[str, Place], metric: int, ledger: Ledger) -> None:
        self._places, self._metric, self._ledger = places, metric, ledger
        self._synced: dict[Place, tuple[list[Route], float]] = {}

    def handles(self, change: Change) -> bool:
        return isinstance(change, Reroute) and change.node in self._places

    async def apply(self, leases: Sequence[Lease]) -> Outcome:
        noted = {msgspec.json.decode(key, type=Place) for key in self._ledger.read()}
        wanted: dict[Place, dict[str, list[Route]]] = {place: {} for place in noted}
        for proposal, _ in leases:
            if isinstance(change := proposal.change, Reroute):
                wanted.setdefault(self._places[change.node], {})[proposal.id] = [
                    Route(prefix, (Hop(gateway),), self._metric)
                    for prefix in change.prefixes
                    for gateway in change.gateways
                    if (":" in prefix) == (":" in gateway)
                ]
        in_force, problems = [], []
        for place, by_id in wanted.items():
            key, routes = msgspec.json.encode(place).decode(), [route for some in by_id.values() for route in some]
            if place not in noted:
                self._ledger.write(key, b"")
            try:
                failed = await self._sync(place, routes)
            except ActuatorError as error:
                problems.append(str(error))
                continue
            problems += [f"{prefix} in {place.namespace or 'this host'}: {why}" for prefix, why in failed.items()]
            in_force += [entry for entry, some in by_id.items() if not any(route.prefix in failed for route in some)]
            if not routes and not failed:
                self._ledger.erase(key)
        return Outcome(dict.fromkeys(in_force), "; ".join(problems[:3]) or None)

    async def _sync(self, place: Place, routes: list[Route]) -> dict[str, str]:
        last, when = self._synced.get(place, (None, 0.0))
        if routes == last and time.monotonic() < when + RECHECK:
            return {}
        self._synced.pop(place, None)
        if not (failed := await asyncio.to_thread(KernelRoutes(*place).sync, routes)):
            self._synced[place] = routes, time.monotonic()
        return failed

    async def close(self) -> None:
        return None


class SegmentFile:
    """For a script or controller that programs the routers. It must drop a policy at its `until`."""

    name = "segments"
    ending: Ending = "never"

    def __init__(
        self, path: Path, ledger: Ledger, replacing: Callable[[Path], AbstractContextManager[BinaryIO]]
    ) -> None:
        self._path, self._ledger, self._replacing = path, ledger, replacing
        self._written: list[Lease] | None = None

    def handles(self, change: Change) -> bool:
        return isinstance(change, Detour)

    async def apply(self, leases: Sequence[Lease]) -> Outcome:
        if list(leases) != self._written:
            for former in self._ledger.read().keys() - {str(self._path)}:
                self._write(Path(former), [])
                self._ledger.erase(former)
            self._ledger.write(str(self._path), b"")
            self._write(self._path, leases)
            self._written = list(leases)
        return Outcome(dict.fromkeys(lease.proposal.id for lease in leases))

    async def close(self) -> None:
        return None

    def _write(self, path: Path, leases: Sequence[Lease]) -> None:
        offset = time.time() - time.monotonic()
        policies = [{"id": p.id, **msgspec.structs.asdict(p.change), "until": until + offset} for p, until in leases]
        with self._replacing(path) as out:
            out.write(msgspec.json.encode({"format": FORMAT, "policies": policies}))
