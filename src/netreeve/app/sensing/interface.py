"""What the controller needs from the collectors and detectors, wherever they run."""

from collections.abc import Callable, Mapping
from typing import Concatenate, ParamSpec, Protocol, TypeVar

from netreeve.app.sensing.batches import ExporterKey
from netreeve.app.sensing.health import IntakeStatus
from netreeve.app.sensing.partitions import Partitions
from netreeve.app.sensing.recorder import Recorder
from netreeve.app.sensing.taps import Tap
from netreeve.app.sensing.watch import Update, Watch
from netreeve.app.settings import Settings

T = TypeVar("T")
Arguments = ParamSpec("Arguments")


class Sensing(Protocol):
    partitions: Partitions
    recorder: Recorder
    taps: list[Tap]

    async def start(self, on_update: Callable[[int, Update], None]) -> None:
        """`on_update` gets a partition's number and news, on the asyncio thread."""

    async def run(self) -> None: ...
    async def stop(self) -> None: ...
    async def reconfigure(self, settings: Settings) -> None: ...

    async def ask(
        self, partition: int, question: Callable[Concatenate[Watch, Arguments], T], /,
        *arguments: Arguments.args, **named: Arguments.kwargs,
    ) -> T:  # fmt: skip
        """One of `watch.QUESTIONS`. Raises UnreachableError if no detector answers."""

    async def intakes(self) -> list[IntakeStatus]: ...

    async def among_taps(self, work: Callable[[], T]) -> T:
        """Run a quick function on the taps' thread, between two batches."""

    def key_of(self, exporter: int) -> ExporterKey:
        """Who is behind a value of the EXPORTER column that a tap sees."""

    def now(self) -> int: ...
    def addresses(self) -> list[str]: ...
    def status(self) -> Mapping[str, object]: ...
