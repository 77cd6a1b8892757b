"""Load or compile every kernel of the live path, by running a tiny flood through a throwaway twin."""

import struct

from netreeve.app.detection import Detection
from netreeve.model.flows import SECOND
from netreeve.model.protection import Protected
from netreeve.observe.flows.decoder import Decoder
from netreeve.observe.flows.dispatch import fact_key, lookup
from netreeve.observe.flows.wire import one_datagram

VICTIM, FLOWS = 0xC0000201, 1300


def warm_up() -> None:
    detection, decoder = Detection([Protected("192.0.2.0/24")]), Decoder(trust_all=True)
    record = struct.Struct("!3I2H4I2H4B2H2BH")
    records = b"".join(
        record.pack(i, VICTIM, 0, 0, 0, 9, 4212, 0, 0, 123, 80, 0, 0, 17, 0, 0, 0, 0, 0, 0) for i in range(FLOWS)
    )
    for second in (1, 12, 13):
        for flows, count in decoder.decode(
            one_datagram(struct.pack("!2H20x", 5, FLOWS) + records, second * SECOND, (0, 1))
        ):
            detection.step(flows, count)
    lookup(decoder.exporters.facts.array, fact_key(0, 0, 0))
    traffic = detection.engine.traffic
    detection.engine.advance(14 * SECOND)
    traffic.overview(0, traffic.tick)
    traffic.recent(None, 20, most=1)
    traffic.move_to(traffic.tick * 1000)
    Detection([Protected("192.0.2.0/24")]).engine.traffic.restore(traffic.snapshot())
