"""Filters in a table of our own. The kernel ends each at its lease, with or without us."""

import json
import re
import shutil
import time
from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta, Struct

from netreeve.act.actuator import ActuatorError, Ending, Outcome, run
from netreeve.act.render.nftables import TABLE, Named, removal, ruleset
from netreeve.model.changes import Change
from netreeve.model.changes.mitigation import Filter
from netreeve.model.match import Match
from netreeve.model.proposal import Lease

TIMEOUT = 20.0


class NftablesSettings(Struct, frozen=True, forbid_unknown_fields=True):
    enabled: bool = False
    table: Annotated[str, Meta(pattern=r"\Anetreeve\w{0,32}\Z")] = TABLE  # the table is deleted, so it must be ours


def nft_program() -> str:
    return shutil.which("nft") or "/usr/sbin/nft"


class Nftables:
    name = "nftables"
    ending: Ending = "native"

    def __init__(self, settings: NftablesSettings, exempt: Sequence[Match]) -> None:
        self._table, self.exempt = settings.table, exempt
        self._loaded: tuple[Sequence[Lease], Sequence[Match]] | None = None

    def handles(self, change: Change) -> bool:
        return isinstance(change, Filter)

    async def apply(self, leases: Sequence[Lease]) -> Outcome:
        names = {lease.proposal.id: "c_" + re.sub(r"\W", "_", lease.proposal.id, flags=re.ASCII) for lease in leases}
        counters = await self._counters() if leases and (self._loaded is None or self._loaded[0]) else {}
        # Somebody's `flush ruleset` shows as missing counters.
        if (leases, self.exempt) != self._loaded or counters.keys() != set(names.values()):
            self._loaded, now = None, time.monotonic()
            rules = [
                Named(names[proposal.id], proposal.change, until - now, counters.get(names[proposal.id], 0))
                for proposal, until in leases
                if isinstance(proposal.change, Filter)
            ]
            script = ruleset(rules, self.exempt, self._table) if rules else removal(self._table)
            await run([nft_program(), "-f", "-"], script, TIMEOUT)
            self._loaded = list(leases), self.exempt
        return Outcome({identifier: counters.get(name, 0) for identifier, name in names.items()})

    async def _counters(self) -> dict[str, int]:
        try:
            listing = await run([nft_program(), "-j", "list", "counters", "table", "inet", self._table], "", TIMEOUT)
        except ActuatorError:
            return {}  # no table; any other cause shows when it is loaded
        return {c["name"]: c["packets"] for item in json.loads(listing)["nftables"] if (c := item.get("counter"))}

    async def close(self) -> None:
        return None
