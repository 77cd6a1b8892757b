"""What a cluster's members send each other: heartbeats, batches on through detection, questions, and logs' parts."""

import asyncio
import contextlib
import tempfile
import zlib
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import msgspec

from netreeve.app.cluster import questions
from netreeve.app.cluster.detector import Detector
from netreeve.app.cluster.feed import Feed
from netreeve.app.cluster.member import Beat
from netreeve.app.sensing import batches
from netreeve.app.sensing.batches import Batch, ExporterKey, Packed
from netreeve.app.sensing.watch import QUESTIONS, Watch
from netreeve.app.settings import parse
from netreeve.decide.ddos.casebook import Casebook
from netreeve.links.nats.log import HEADER, Log
from netreeve.model.changes.mitigation import Filter
from netreeve.model.flows import SECOND
from netreeve.model.match import Match
from netreeve.model.proposal import MANUAL, Proposal
from targets import NEXT, steps
from targets._flows import FLOWS, PROTECTED, START, is_thorough

BEAT, BATCH, QUESTION, PART = range(4)
LASTS_FOR = 100
SETTINGS = parse('[cluster]\nservers = ["127.0.0.1:4222"]', Path(tempfile.mkdtemp()))  # it never connects
loop = asyncio.new_event_loop()


def seeds():
    beat = msgspec.msgpack.encode(Beat("one", "collector", "here", START * SECOND, 1, {"disk": "full"}))
    for flows in (FLOWS[:, :1], FLOWS, FLOWS.repeat(4, axis=1)):
        batch = batches.encode(Packed.of(Batch("one", {0: ExporterKey(0, 1, 2)}, flows)))
        yield NEXT.join([bytes([BEAT]) + beat, *[bytes([BATCH]) + batch] * 3])
    change = Filter(Match(dst="198.51.100.53/32", proto=(17,), sport=((53, 53),)))
    proposal = Proposal(id="m-1", engine=MANUAL, change=change, key="k", subject="198.51.100.53/32", reason="")
    for number, arguments in enumerate([(), (proposal,), ([proposal],), (5,), ("i-1",), ({"i-1": ["a"]},), ()]):
        yield bytes([QUESTION | number << 2]) + questions.plain(arguments)
    packed = zlib.compress(b"a record")
    parts = [(0, 1, 0, packed), (0, 2, 1, packed[:5]), (1, 2, 2, packed[5:]), (0, 2, 2, packed[:5])]
    for count in (1, 3, 4):
        yield NEXT.join(bytes([PART]) + HEADER.pack(1, *part[:3]) + part[3] for part in parts[:count])


class Stream(list):
    """Stands in for the bus."""

    name = "netreeve"

    async def read(self, _stream, _subject, first=None):
        position = len(self) if first is None else first
        return SimpleNamespace(seq=position, data=self[position - 1]) if 0 < position <= len(self) else None


class Member:
    """Many inputs go to one, since baselines and incidents take time. A replay has only the last of them."""

    def __init__(self, ticking):
        self._now, self._inputs, self._step = START * SECOND, 0, ticking * SECOND // 2

    async def take(self, data):
        if self._inputs % LASTS_FOR == 0:
            self._detector = Detector(SETTINGS, print)
            self._detector.now = lambda: self._now
            self._feed = Feed(self._detector, Counter())
            self._watch = Watch(PROTECTED, Casebook(), questions.plain, len)
        self._inputs += 1
        stream = Stream()
        for how, payload in steps(data):
            self._now += self._step
            with contextlib.suppress(ValueError):  # the bus turns it into an alert
                await self._take(how, payload, stream)
            for flows, count in self._feed.inbox.drain():
                self._watch.step(flows, count)
            self._watch.advance(self._feed.inbox.now())
        await Log(stream, "it").last()
        await Log(stream, "it").after(0)

    async def _take(self, how, payload, stream):
        if how & 3 == PART:
            stream.append(payload)
        elif how & 3 == QUESTION:
            name = QUESTIONS[(how >> 2) % len(QUESTIONS)].__name__
            question = questions.read_question(name, payload if how & 128 else zlib.compress(payload))
            questions.read_answer(name, questions.pack(question(self._watch)))
        else:
            await (self._feed.take if how & 3 == BATCH else self._detector._hear)(SimpleNamespace(data=payload))


quick, ticking = Member(False), Member(True)


def run(data):
    loop.run_until_complete(quick.take(data))
    if is_thorough(data):
        loop.run_until_complete(ticking.take(data))
