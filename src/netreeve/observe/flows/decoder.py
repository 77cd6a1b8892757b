"""Datagrams in, flow batches out. Data takes the compiled path; templates and options are handled here."""

import struct
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from netreeve.model.flows import BATCH, SECOND, Flows, new_flows
from netreeve.model.prefixes import address_of
from netreeve.observe.flows import dispatch as d
from netreeve.observe.flows import wire as w
from netreeve.observe.flows.exporters import Exporter, Exporters, ExporterSetting
from netreeve.observe.flows.templates import read_options, read_templates

HOLD_FOR, HOLD_BYTES, HOLD_SETS = 120 * SECOND, 16 << 20, 20_000
MAX_REFUSED_NAMED = 64


class Held(NamedTuple):
    """A data set that came before its template, behind its datagram's header."""

    time: int
    payload: bytes
    header: int


class Decoder:
    def __init__(self, settings: Sequence[ExporterSetting] = (), trust_all: bool = False) -> None:
        self.exporters = Exporters(settings)
        self.discards = np.zeros(len(w.DISCARDS), np.int64)
        self.refused: dict[str, int] = {}
        self.options_records = 0
        self._trust_all = trust_all
        self._flows, self._row = new_flows(BATCH), 0
        self._held: dict[tuple[int, int], deque[Held]] = {}
        self._held_bytes = self._held_sets = self._expired_at = 0

    def discarded(self) -> dict[str, int]:
        return {reason: int(count) for reason, count in zip(w.DISCARDS, self.discards, strict=True) if count}

    def configure(self, settings: Sequence[ExporterSetting]) -> None:
        self.exporters.configure(settings)
        self.refused.clear()
        for index, exporter in list(self.exporters.all.items()):
            if not self._trusted(exporter.sender):
                self.exporters.forget(index)

    def restore(self, saved: Sequence[Exporter], now: int) -> None:
        for exporter in saved:
            if self._trusted(exporter.sender):
                self.exporters.add(exporter, now)

    def decode(self, datagrams: w.Datagrams) -> Iterator[tuple[Flows, int]]:
        """Yield (buffer, number of flows in it). The buffer is reused, so it is valid until the next step."""
        yield from self._run(datagrams, d.ALL_SETS)
        yield from self._flush()
        if self._held and len(datagrams.table):
            self.expire(int(datagrams.table[-1, w.TIME]))

    def expire(self, now: int) -> None:
        """Give up on held data whose template has not come."""
        if abs(now - self._expired_at) < SECOND:
            return
        self._expired_at = now
        for key, waiting in list(self._held.items()):
            while waiting and waiting[0].time < now - HOLD_FOR:
                self._release(waiting.popleft())
                self.discards[w.NO_TEMPLATE] += 1
            if not waiting:
                del self._held[key]

    def _flush(self) -> Iterator[tuple[Flows, int]]:
        count, self._row = self._row, 0
        if count:
            yield self._flows, count

    def _run(self, datagrams: w.Datagrams, only: int) -> Iterator[tuple[Flows, int]]:
        known, position = self.exporters, 0
        while True:
            position, self._row, why, detail = d.decode(
                datagrams.data, datagrams.table, position, only, known.known.array, known.stats, known.facts.array,
                known.plans, self._flows, self._row, self.discards,
            )  # fmt: skip
            if why == d.DONE:
                return
            if why == d.FULL:
                yield from self._flush()
                if detail > self._flows.shape[1]:
                    self._flows = new_flows(detail)
                continue
            at, size, time, high, low, *_ = datagrams.table[position].tolist()
            if why == d.CONTROL:
                yield from self._control(detail, datagrams.data[at : at + size].tobytes(), time)
                position += 1
            elif not self._admit(Exporter((high, low), detail >> 32, detail & 0xFFFFFFFF), time):
                position += 1

    def _trusted(self, sender: tuple[int, int]) -> bool:
        return self._trust_all or address_of(*sender).is_loopback or self.exporters.setting_for(sender) is not None

    def _admit(self, exporter: Exporter, now: int) -> bool:
        if not self._trusted(exporter.sender):
            self.discards[w.REFUSED_SENDER] += 1
            name = str(address_of(*exporter.sender))
            if name in self.refused or len(self.refused) < MAX_REFUSED_NAMED:
                self.refused[name] = self.refused.get(name, 0) + 1
            return False
        added = self.exporters.add(exporter, now)
        self.discards[w.TOO_MANY_EXPORTERS] += not added
        return added

    def _control(self, source: int, payload: bytes, time: int) -> Iterator[tuple[Flows, int]]:
        """Walk a datagram that has templates, options, unknown sets or a fault."""
        exporter = self.exporters.all[source]
        ipfix = exporter.version == d.IPFIX
        at = header = 16 if ipfix else 20
        end = int.from_bytes(payload[2:4]) if ipfix else len(payload)
        whole = w.one_datagram(payload, time, exporter.sender)
        yield from self._run(whole, d.NO_SETS)
        learned = []
        while at + 4 <= end and any(payload[at : at + 4]):
            set_id, size = struct.unpack_from("!HH", payload, at)
            if size < 4 or at + size > end:
                self.discards[w.BAD_SET_LENGTH if size < 4 else w.CUT_SHORT] += 1
                break
            if set_id in ((2, 3) if ipfix else (0, 1)):
                learned += self._learn(source, payload[at + 4 : at + size], set_id)
            elif set_id in exporter.templates:
                yield from self._data_set(source, whole, at)
            elif set_id >= 256:
                self._hold((source, set_id), Held(time, payload[:header] + payload[at : at + size], header))
            else:
                self.discards[w.BAD_RECORD] += 1
            at += size
        # Options go first, since they hold the sampling rates.
        ready = [exporter.templates[t] for t in learned if (source, t) in self._held and t in exporter.templates]
        for template in sorted(ready, key=lambda template: not template.options):
            for held in self._held.pop((source, template.id), ()):
                self._release(held)
                yield from self._replay(source, held, time)

    def _replay(self, source: int, held: Held, now: int) -> Iterator[tuple[Flows, int]]:
        """Held flows keep the time when they arrived, so that the wait does not look like a burst."""
        if now - held.time > HOLD_FOR:
            self.discards[w.NO_TEMPLATE] += 1
            return
        datagram = w.one_datagram(held.payload, held.time, self.exporters.all[source].sender)
        if held.header == 16:
            datagram.data[2:4] = divmod(len(held.payload), 256)
        yield from self._data_set(source, datagram, held.header)

    def _data_set(self, source: int, datagram: w.Datagrams, at: int) -> Iterator[tuple[Flows, int]]:
        set_id, size = struct.unpack_from("!HH", datagram.data.data, at)
        template = self.exporters.all[source].templates[set_id]
        if not template.options:
            yield from self._run(datagram, at)
            return
        try:
            for record in read_options(datagram.data[at + 4 : at + size].tobytes(), template):
                self.exporters.learn_options(source, record)
                self.options_records += 1
        except IndexError:
            self.discards[w.BAD_RECORD] += 1

    def _learn(self, source: int, body: bytes, set_id: int) -> list[int]:
        learned = []
        try:
            for template in read_templates(body, set_id):
                self.discards[w.TOO_MANY_TEMPLATES] += not self.exporters.learn_template(source, template)
                learned.append(template.id)
        except (ValueError, struct.error):
            self.discards[w.BAD_TEMPLATE] += 1
        return learned

    def _hold(self, key: tuple[int, int], held: Held) -> None:
        if self._held_bytes + len(held.payload) > HOLD_BYTES or self._held_sets >= HOLD_SETS:
            self.discards[w.NO_TEMPLATE] += 1
            return
        self._held.setdefault(key, deque()).append(held)
        self._held_bytes += len(held.payload)
        self._held_sets += 1

    def _release(self, held: Held) -> None:
        self._held_bytes -= len(held.payload)
        self._held_sets -= 1
