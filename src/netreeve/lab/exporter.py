"""A made-up router: flows become export datagrams, and datagrams a capture."""

import struct
from collections.abc import Iterable, Iterator
from typing import Literal

import numpy as np

from netreeve.model import flows as f
from netreeve.model.kernel import Array
from netreeve.model.protocols import TCP, UDP

Protocol = Literal["ipfix", "netflow9", "sflow"]
Datagram = tuple[int, bytes]  # when it is sent, in microseconds
RECORDS, SAMPLES, HEADER_BYTES, REFRESH = 25, 7, 128, 20 * f.SECOND
Field = tuple[Array | int, int]


def _packed(count: int, fields: Iterable[Field]) -> Array:
    """Rows of bytes, from (values, width) in network order."""
    columns = (
        np.broadcast_to(values, count).astype(">i8").reshape(-1, 1).view(np.uint8)[:, 8 - width :]
        for values, width in fields
    )
    return np.hstack(list(columns))


def _addresses(flows: f.Flows, v6: bool) -> list[Field]:
    columns = (f.SRC_HIGH, f.SRC_LOW, f.DST_HIGH, f.DST_LOW) if v6 else (f.SRC_LOW, f.DST_LOW)
    return [(flows[column], 8 if v6 else 4) for column in columns]


def frames(flows: f.Flows, v6: bool) -> Array:
    """The first HEADER_BYTES of an Ethernet frame for each flow, all of one family."""
    length, proto, later = flows[f.BYTES] // flows[f.PACKETS], flows[f.PROTO], flows[f.MARKS] & f.FRAGMENT != 0
    ports = np.where((proto == TCP) | (proto == UDP), flows[f.SPORT] << 16 | flows[f.DPORT], flows[f.ICMP_TYPE] << 24)
    if v6:
        ip: list[Field] = [(0x86DD, 2), (6 << 28, 4), (length - 40, 2), (np.where(later, 44, proto), 1), (64, 1)]
        ports = np.where(later, proto << 24 | 1448, ports)
    else:
        ip = [(0x800, 2), (0x4500, 2), (length, 2), (1, 2), (185 * later, 2), (64, 1), (proto, 1), (0, 2)]
    transport: list[Field] = [(ports, 4), (length - (40 if v6 else 20), 2), (0, 6), (0x5000 | flows[f.TCP_FLAGS], 2)]
    start = _packed(flows.shape[1], [(2 << 40 | 2, 6), (2 << 40 | 1, 6), *ip, *_addresses(flows, v6), *transport])
    return np.pad(start, ((0, 0), (0, HEADER_BYTES - start.shape[1])))


class Exporter:
    def __init__(self, protocol: Protocol = "ipfix", domain: int = 1) -> None:
        self._protocol, self._domain = protocol, domain
        self._sequence, self._refreshed = 0, dict[int, int]()

    def export(self, flows: f.Flows) -> list[Datagram]:
        """Each datagram leaves when its last flow arrives. IPFIX and v9 take the first flow's sampling rate."""
        batches = []
        for v6 in (False, True):
            family = flows[:, (flows[f.DST_HIGH] != 0) == v6]
            if family.shape[1]:
                layout, rows = (
                    ([], self._samples(family, v6)) if self._protocol == "sflow" else self._records(family, v6)
                )
                size = SAMPLES if self._protocol == "sflow" else RECORDS
                times = np.maximum.reduceat(family[f.ARRIVAL], np.arange(0, len(rows), size)).tolist()
                batches += [(time, 256 + v6, layout, rows[i * size : (i + 1) * size]) for i, time in enumerate(times)]
        batches.sort(key=lambda batch: batch[0])
        return [datagram for batch in batches for datagram in self._datagrams(*batch, int(flows[f.SAMPLING, 0]))]

    def _samples(self, flows: f.Flows, v6: bool) -> Array:
        head: list[Field] = [
            (1, 4),
            (56 + HEADER_BYTES, 4),
            (0, 4),
            (flows[f.INPUT], 4),
            (flows[f.SAMPLING], 4),
            (0, 8),
        ]
        head += [(flows[f.INPUT], 4), (3 - flows[f.INPUT], 4), (1, 4), (1, 4), (16 + HEADER_BYTES, 4), (1, 4)]
        head += [(flows[f.BYTES] // flows[f.PACKETS] + 18, 4), (4, 4), (HEADER_BYTES, 4)]
        return np.hstack([_packed(flows.shape[1], head), frames(flows, v6)])

    def _records(self, flows: f.Flows, v6: bool) -> tuple[list[int], Array]:
        fields: dict[int, Field] = {
            4: (flows[f.PROTO], 1), 7: (flows[f.SPORT], 2), 11: (flows[f.DPORT], 2), 6: (flows[f.TCP_FLAGS], 1),
            32: (flows[f.ICMP_TYPE] << 8, 2), 88: (185 * (flows[f.MARKS] & f.FRAGMENT), 2), 2: (flows[f.PACKETS], 4),
            1: (flows[f.BYTES], 8), 10: (flows[f.INPUT], 4), 61: (flows[f.MARKS] & f.EGRESS != 0, 1),
            89: (np.where(flows[f.MARKS] & f.DROPPED, 0x81, 0x40), 1),
        }  # fmt: skip
        clock = {152: f.START, 153: f.END} if self._protocol == "ipfix" else {22: f.START, 21: f.END}
        fields |= {element: (flows[column] // 1000, 8 if element > 100 else 4) for element, column in clock.items()}
        layout = ([27, 16, 28, 16] if v6 else [8, 4, 12, 4]) + [
            n for key, (_, width) in fields.items() for n in (key, width)
        ]
        return layout, _packed(flows.shape[1], [*_addresses(flows, v6), *fields.values()])

    def _datagrams(self, time: int, template: int, layout: list[int], rows: Array, sampling: int) -> Iterator[Datagram]:
        if self._protocol == "sflow":
            self._sequence += 1
            header = struct.pack(
                "!7I", 5, 1, 0xC0000201, self._domain, self._sequence, time // 1000 % (1 << 32), len(rows)
            )
            yield time, header + rows.tobytes()
            return
        ipfix = self._protocol == "ipfix"
        if time - self._refreshed.get(template, -REFRESH) >= REFRESH:
            self._refreshed[template] = time
            sets = _set(2 * ipfix, struct.pack(f"!{len(layout) + 2}H", template, len(layout) // 2, *layout))
            sets += _set(1 + 2 * ipfix, struct.pack("!7H", 300, *((2, 1, 149) if ipfix else (4, 4, 1)), 4, 34, 4))
            yield self._message(time, sets + _set(300, struct.pack("!2I", self._domain, sampling)), 1 if ipfix else 3)
        yield self._message(time, _set(template, rows.tobytes()), len(rows))

    def _message(self, time: int, sets: bytes, records: int) -> Datagram:
        sequence, seconds = self._sequence % (1 << 32), time // f.SECOND
        self._sequence += records if self._protocol == "ipfix" else 1
        if self._protocol == "ipfix":
            return time, struct.pack("!2H3I", 10, 16 + len(sets), seconds, sequence, self._domain) + sets
        return time, struct.pack(
            "!2H4I", 9, records, seconds * 1000 % (1 << 32), seconds, sequence, self._domain
        ) + sets


def _set(identifier: int, body: bytes) -> bytes:
    body += bytes(-len(body) % 4)
    return struct.pack("!2H", identifier, 4 + len(body)) + body


def pcap(timed_frames: Iterable[Datagram]) -> bytes:
    records = (
        struct.pack("<4I", *divmod(time, f.SECOND), len(frame), len(frame)) + frame for time, frame in timed_frames
    )
    return struct.pack("<I2H4I", 0xA1B2C3D4, 2, 4, 0, 0, 1 << 18, 1) + b"".join(records)


def in_udp(datagrams: Iterable[Datagram], sender: int = 0xC0000201) -> Iterator[Datagram]:
    """Frames as a collector would capture them."""
    for time, payload in datagrams:
        ip = struct.pack("!4H2BH2I", 0x4500, len(payload) + 28, 0, 0, 64, UDP, 0, sender, 0xC0000202)
        yield (
            time,
            bytes.fromhex("0200000000020200000000010800")
            + ip
            + struct.pack("!4H", 50000, 2055, len(payload) + 8, 0)
            + payload,
        )
