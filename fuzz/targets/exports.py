"""Sequences of NetFlow v5, v9, IPFIX and sFlow datagrams, on through detection."""

import msgspec

from netreeve.app.detection import Detection
from netreeve.lab.exporter import frames
from netreeve.model.flows import SECOND
from netreeve.observe.flows.decoder import Decoder
from netreeve.observe.flows.exporters import Exporter
from netreeve.observe.flows.wire import one_datagram
from targets import NEXT, steps
from targets._flows import FLOWS, PROTECTED, START, exchanges, interpreted, is_thorough

GAPS = 0, SECOND // 10, SECOND // 2, SECOND, SECOND, 3 * SECOND, 10 * SECOND, 130 * SECOND
LASTS_FOR = 100


def seeds():
    for datagrams in exchanges(frames(FLOWS, False)[0, :60].tobytes()):
        yield NEXT.join(b"\2" + datagram for datagram in datagrams)


class Collector:
    """Many inputs go to one, since baselines and incidents take time. A replay has only the last of them."""

    def __init__(self, ticking):
        self.decoder, self.now, self.inputs, self._ticking = Decoder(), START * SECOND, 0, ticking
        self.detection = None

    def batches(self, data):
        for how, payload in steps(data):
            self.now += GAPS[how & 7] * self._ticking
            if how & 8 and payload[:2] == b"\0\12":  # a mutation seldom keeps the length right
                payload = payload[:2] + len(payload).to_bytes(2) + payload[4:]
            yield from self.decoder.decode(one_datagram(payload, self.now, (0, 0xFFFF7F000001 + (how >> 7))))

    def detect(self, data):
        if self.inputs % LASTS_FOR == 0:
            exporters = self.decoder.exporters
            self.decoder, self.detection = Decoder(), Detection(PROTECTED)
            msgspec.json.encode(exporters.health())
            msgspec.json.decode(msgspec.json.encode(list(exporters.all.values())), type=list[Exporter])
        self.inputs += 1
        for flows, count in self.batches(data):
            self.detection.step(flows, count)
        msgspec.json.encode(self.detection.engine.take())


quick, ticking = Collector(False), Collector(True)  # following an incident costs a hundred times more than decoding


def run(data):
    quick.detect(data)
    if is_thorough(data):
        ticking.detect(data)
        with interpreted():
            list(Collector(True).batches(data))
