"""What an engine gives the running loop, and what it gets from it. All of it runs on the asyncio thread."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

from netreeve.act.actuator import Actuator, Ledger
from netreeve.act.notify import Tone
from netreeve.model.incident import Expected, Incident
from netreeve.model.proposal import Entry, Measurement, Proposal

if TYPE_CHECKING:
    from netreeve.app.floods import Floods
    from netreeve.app.settings import Settings


class InForce(NamedTuple):
    entry: Entry
    counts: Mapping[str, int | None]  # by actuator: packets dropped, if it counts them


class Host(Protocol):
    settings: "Settings"
    state: Path
    floods: "Floods"
    parts: dict[str, "Part"]

    def propose(self, engine: str, proposals: Sequence[Proposal]) -> None:
        """Replace an engine's whole wish list. Keep a proposal's id for as long as it is wanted."""

    def next_id(self, letter: str) -> str:
        """An id that is never given again, also after a restart. `i`, `r` and `m` are taken."""

    def entries(self) -> list[Entry]:
        """Every open change."""

    def ledger(self, owner: str) -> Ledger: ...
    def alert(self, key: str, message: str | None) -> None: ...
    def notify(self, title: str, body: str, tone: Tone) -> None: ...
    def emit(self, event: str, body: object) -> None: ...

    def keep(self, incidents: Sequence[Incident]) -> None:
        """Journal them as they are now, and tell nobody."""

    def report(self, incident: Incident) -> None:
        """Journal and announce an incident, or a change to one."""


class Part:
    """Override what applies. `name` is also the engine's name in `[modes]` and in its proposals."""

    name: str
    actuators: Sequence[Actuator] = ()

    async def run(self) -> None:
        """Observe and propose until cancelled. After an error it is called again."""

    async def rehearse(self, proposal: Proposal) -> Expected | str:
        """The effect on the twin as it is now, or why the change must not be made."""
        return proposal.expected

    async def measure(self, changes: Sequence[InForce]) -> Mapping[str, Measurement]:
        """Called every second with this engine's changes that are in force."""
        return {}

    async def dismiss(self, incident: Incident) -> None:
        """The operator says that this was no attack."""

    def status(self) -> Mapping[str, object]:
        """For `netreeve status`. Numbers also become Prometheus gauges."""
        return {}

    def warnings(self) -> list[str]:
        """For `netreeve check`."""
        return []
