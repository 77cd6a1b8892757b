"""Sockets to decoded flows: one receiving thread and one decoder."""

import socket
from collections.abc import Iterator, Sequence

from netreeve.app.sensing.batches import ExporterKey
from netreeve.app.sensing.health import IntakeStatus
from netreeve.model.flows import Flows
from netreeve.observe.flows import wire
from netreeve.observe.flows.decoder import Decoder
from netreeve.observe.flows.exporters import ExporterSetting
from netreeve.observe.flows.receiver import Receiver

BUSY_DATAGRAMS, STAMP_LAG = 1500, 500  # in one tick; microseconds


class Intake:
    def __init__(self, sockets: Sequence[socket.socket], exporters: Sequence[ExporterSetting], host: int = 0) -> None:
        """`host` tells this machine's mirror ports from another's."""
        self.receiver, self.decoder = Receiver(sockets), Decoder(exporters)
        self.busy, self._flows, self._host = False, 0, host

    def now(self) -> int:
        return self.receiver.now() - STAMP_LAG

    def drain(self) -> Iterator[tuple[Flows, int]]:
        arrived = 0
        for datagrams in self.receiver.drain():
            arrived += len(datagrams.table)
            for flows, count in self.decoder.decode(datagrams):
                self._flows += count
                yield flows, count
        self.busy = arrived > BUSY_DATAGRAMS / (5 if self.busy else 1)

    def key_of(self, index: int) -> ExporterKey:
        """Who is behind a value of the EXPORTER column."""
        if known := self.decoder.exporters.all.get(index):
            return ExporterKey(*known.sender, known.version << 32 | known.domain)
        return ExporterKey(self._host, index, -1)

    def status(self) -> IntakeStatus:
        decoder, lost = self.decoder, self.receiver.lost()
        decoder.expire(self.receiver.now())
        decoder.discards[[wire.QUEUE_FULL, wire.SOCKET_FULL]] = lost.queue_full, lost.socket_full
        discarded = decoder.discarded() | ({"shed": lost.shed} if lost.shed else {})
        return IntakeStatus(
            self._flows, discarded, dict(decoder.refused), decoder.exporters.health(), self.receiver.addresses()
        )
