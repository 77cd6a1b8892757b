"""An operator's script, told of each change and of its end."""

import time
from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from netreeve.act.actuator import ActuatorError, Ending, Ledger, Outcome, run
from netreeve.model.changes import Change
from netreeve.model.changes.mitigation import Blackhole
from netreeve.model.match import Match
from netreeve.model.prefixes import parse_prefix
from netreeve.model.proposal import Lease, Proposal

RETRY_AFTER = 10.0


class HookSettings(Struct, frozen=True, forbid_unknown_fields=True):
    name: Annotated[str, Meta(pattern=r"\A[\w-]{1,40}\Z")]
    command: Annotated[tuple[str, ...], Meta(min_length=1)]
    kinds: tuple[Literal["filter", "divert", "blackhole"], ...] = ("blackhole",)
    style: Literal["json", "fastnetmon"] = "json"
    timeout: Annotated[float, Meta(gt=0, le=600)] = 10


class Note(Struct):
    """How to undo one change, and whether the script is known to have made it."""

    arguments: list[str]
    text: str
    made: bool = False


@lru_cache(maxsize=16384)  # every change in force is named at each pass
def _key(change: Change) -> str:
    return str(change)


class Hook:
    ending: Ending = "never"

    def __init__(self, settings: HookSettings, ledger: Ledger, exempt: Sequence[Match]) -> None:
        self.name, self._settings, self._ledger, self.exempt = f"hook:{settings.name}", settings, ledger, exempt
        self._notes = {key: msgspec.json.decode(raw, type=Note) for key, raw in ledger.read().items()}
        self._failed: dict[str, tuple[float, str]] = {}

    def handles(self, change: Change) -> bool:
        if self._settings.style == "fastnetmon":  # such scripts ban a whole address, whatever they are told
            return isinstance(change, Blackhole) and parse_prefix(change.prefix).num_addresses == 1
        return change.kind in self._settings.kinds

    async def apply(self, leases: Sequence[Lease]) -> Outcome:
        """The script hears of a change once, even when a later proposal continues it."""
        wanted = {_key(lease.proposal.change): lease.proposal for lease in leases}
        self._failed = {key: fault for key, fault in self._failed.items() if key in wanted or key in self._notes}
        for key in [key for key in self._notes if key not in wanted]:
            if await self._call(key, self._notes[key]):
                del self._notes[key]
                self._ledger.erase(key)
        for key, proposal in wanted.items():
            if key not in self._notes or not self._notes[key].made:
                inverse = self._note(proposal, "withdraw")
                self._keep(key, inverse)
                if await self._call(key, self._note(proposal, "apply")):
                    self._keep(key, Note(inverse.arguments, inverse.text, made=True))
        made = (lease.proposal for lease in leases if self._notes[_key(lease.proposal.change)].made)
        return Outcome(dict.fromkeys(p.id for p in made), next((fault[1] for fault in self._failed.values()), None))

    def _keep(self, key: str, note: Note) -> None:
        if self._notes.get(key) != note:
            self._ledger.write(key, msgspec.json.encode(note))
            self._notes[key] = note

    def _note(self, proposal: Proposal, verb: str) -> Note:
        if isinstance(proposal.change, Blackhole) and self._settings.style == "fastnetmon":
            address, pps = parse_prefix(proposal.change.prefix).network_address, round(proposal.predicted.get("pps", 0))
            return Note(
                [str(address), "incoming", str(pps), "ban" if verb == "apply" else "unban"], proposal.reason + "\n"
            )
        return Note([verb], msgspec.json.encode({"proposal": proposal, "exempt": self.exempt}).decode() + "\n")

    async def _call(self, key: str, note: Note) -> bool:
        if time.monotonic() < self._failed.get(key, (0, ""))[0]:
            return False
        try:
            await run([*self._settings.command, *note.arguments], note.text, self._settings.timeout)
        except ActuatorError as error:
            self._failed[key] = time.monotonic() + RETRY_AFTER, str(error)
            return False
        self._failed.pop(key, None)
        return True

    async def close(self) -> None:
        return None
