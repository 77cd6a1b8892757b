"""One machine's intakes, each on a stage of its own, and the templates that they keep across restarts."""

import asyncio
import socket
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Generic

import msgspec

from netreeve.app.places import host_and_port
from netreeve.app.sensing.health import IntakeStatus
from netreeve.app.sensing.intake import Intake
from netreeve.app.sensing.stage import Stage, To
from netreeve.app.settings import Settings
from netreeve.app.warm_up import warm_up
from netreeve.observe.flows import receiver
from netreeve.observe.flows.exporters import Exporter, ExporterSetting
from netreeve.store.learned import Learned

SAVE_TEMPLATES = 5  # seconds


class Collectors(Generic[To]):
    def __init__(self, learned: Learned, on_error: Callable[[Exception], None]) -> None:
        self._learned, self._on_error = learned, on_error
        self.intakes: list[Intake] = []
        self.stages: list[Stage[Intake, To]] = []
        self._saved = b"[]"

    async def open(self, settings: Settings) -> None:
        """Datagrams are queued from the moment that the sockets open, while the other kernels compile."""
        await asyncio.to_thread(receiver.Receiver.compile)
        cores, host = settings.flows.cores, zlib.crc32(socket.gethostname().encode())
        ports = [receiver.listen_shared(*host_and_port(address), cores) for address in settings.flows.listen]
        mirrors = [receiver.mirror(interface) for interface in settings.flows.mirror]
        for core in range(cores):
            self.intakes.append(Intake([port[core] for port in ports] + mirrors[core::cores], settings.exporter, host))
            self.intakes[-1].receiver.start()
        await asyncio.to_thread(warm_up)
        saved = self._learned.load_templates(Exporter)
        for intake in self.intakes:
            intake.decoder.restore(saved, intake.now())

    def start(self, sink_for: Callable[[Intake], To]) -> None:
        self.stages = [Stage("collector", intake, sink_for(intake), self._on_error) for intake in self.intakes]
        for stage in self.stages:
            stage.start()

    async def stop(self) -> None:
        for stage in self.stages:
            await stage.stop()
        for intake in self.intakes:
            intake.receiver.stop()

    def addresses(self) -> list[str]:
        return list(dict.fromkeys(address for intake in self.intakes for address in intake.receiver.addresses()))

    async def statuses(self) -> list[IntakeStatus]:
        return [await stage.ask(stage.source.status) for stage in self.stages]

    async def configure(self, exporters: Sequence[ExporterSetting]) -> None:
        for stage in self.stages:
            await stage.ask(partial(stage.source.decoder.configure, exporters))

    async def save_templates(self) -> None:
        """Of an exporter that several decoders know, those of the one that heard it last."""
        copies = [copy for stage in self.stages for copy in await stage.ask(partial(_exporters, stage.source))]
        latest = {key: encoded for _, key, encoded in sorted(copies)}
        if (encoded := b"[%b]" % b",".join(latest[key] for key in sorted(latest))) != self._saved:
            await asyncio.to_thread(self._learned.save_templates, encoded)
            self._saved = encoded


def _exporters(intake: Intake) -> list[tuple[int, tuple[int, ...], bytes]]:
    known = intake.decoder.exporters
    heard = known.stats["last_seen"] * (known.stats["datagrams"] > 0)
    return [(int(heard[i]), intake.key_of(i), msgspec.json.encode(exporter)) for i, exporter in known.all.items()]
