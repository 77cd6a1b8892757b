"""One partition on one detector: it goes on from where the last holder stopped, and leaves enough for the next."""

import asyncio
import contextlib
import io
from collections import Counter, deque
from collections.abc import Callable
from functools import partial
from pathlib import Path

import msgspec
from nats.aio.msg import Msg

from netreeve.app.cluster import questions
from netreeve.app.cluster.feed import Feed
from netreeve.app.cluster.member import Member, first_of, random_tag
from netreeve.app.sensing.batches import Batch
from netreeve.app.sensing.stage import fault_alert, on_loop
from netreeve.app.sensing.watch import Update, Watch, joined
from netreeve.decide.ddos.casebook import Casebook, Numbering
from netreeve.links.nats.bus import REPLAY_BATCHES, ConflictError
from netreeve.links.nats.log import Log
from netreeve.model.errors import UnreachableError
from netreeve.model.flows import ARRIVAL, SECOND
from netreeve.store.learned import Learned, read_baselines, write_baselines
from netreeve.twin.samples import Samples

UPDATES_KEPT, REPLAY_WITHIN, HAND_OVER_WITHIN, SAMPLES_AT_ONCE = 1000, 1.0, 3.0, 8192
SAVE_BASELINES, BYTES_PER_SECOND = (15, 600), 100_000  # the larger they are, the less often they are saved


class Holding:
    def __init__(self, member: Member, number: int, discarded: Counter[str]) -> None:
        self._member, self._number, self._bus = member, number, member.bus
        self._updates, self._baselines = Log(member.bus, f"findings.{number}"), Log(member.bus, f"baselines.{number}")
        self._feed = Feed(member, discarded)
        self._unsent: asyncio.Queue[Update] = asyncio.Queue(1)
        self._sent: deque[int] = deque([0], UPDATES_KEPT)  # where the latest updates start in their log
        self._samples: asyncio.Queue[Samples] = asyncio.Queue()
        self._leaving, self._saving = asyncio.Event(), asyncio.Lock()
        self.is_watching, self.attacked = False, list[str]()

    def leave(self) -> None:
        self._leaving.set()

    async def run(self) -> None:
        """Until it is asked to leave, or another detector has taken over."""
        with contextlib.suppress(ConflictError):
            last, saved = await asyncio.gather(self._shut_out_the_last(), self._baselines.last())
            watch = Watch(
                self._member.partitions.entries.get(self._number, []), Casebook(Numbering(tag=random_tag())),
                on_loop(self._note), on_loop(self._samples.put_nowait),
            )  # fmt: skip
            self._stage = self._feed.inbox.drained_into(watch, fault_alert(self._member.announcer.alert))
            await asyncio.to_thread(self._begin, watch, saved and saved.data)
            replay = await self._recent_batches()
            async with self._bus.subscribed(f"flows.{self._number}", self._feed.take):
                await asyncio.to_thread(self._replay, watch, last, replay)
                self._stage.start()
                try:
                    async with self._bus.subscribed(f"ask.{self._number}.*", self._answer):
                        self.is_watching, self.attacked = True, [front.target for front in last.fronts]
                        await first_of(
                            self._send_updates(), self._send_samples(), self._keep_saving(), self._hand_over()
                        )
                finally:
                    self.is_watching = False
                    await self._stage.stop()

    async def _shut_out_the_last(self) -> Update:
        while True:
            record = await self._updates.last()
            last = msgspec.msgpack.decode(record.data, type=Update) if record else Update(self._member.now() / SECOND)
            last.changed, last.surges, last.holder = [], [], self._member.id
            with contextlib.suppress(ConflictError):
                await self._updates.append(msgspec.msgpack.encode(last))
                return last

    def _begin(self, watch: Watch, saved: bytes | None) -> None:
        """A cluster's first baselines are those that one process left in the state folder."""
        learned = Learned(self._member.settings.state_folder, lambda _: None)
        place = Path(f"the baselines of partition {self._number}")
        watch.begin(read_baselines(io.BytesIO(saved), place) if saved else learned.load_baselines())

    async def _recent_batches(self) -> list[Callable[[], Batch]]:
        """So that nothing goes unseen between two holders. The live flows do not depend on this stream."""
        found, position, name = list[Callable[[], Batch]](), 0, self._bus.name
        with contextlib.suppress(UnreachableError, TimeoutError, ValueError):
            async with asyncio.timeout(REPLAY_WITHIN):
                while len(found) < 2 * REPLAY_BATCHES and (
                    message := await self._bus.read(f"{name}-flows", f"{name}.flows.{self._number}", position + 1)
                ):
                    position = message.seq or 0
                    found.append(self._feed.opener(message.data or b""))
        self._feed.rejoin()
        return found

    def _replay(self, watch: Watch, last: Update, batches: list[Callable[[], Batch]]) -> None:
        now = self._feed.inbox.now()
        watch.resume(last, min(int(batches[0]().flows[ARRIVAL, 0]), now) if batches else now, now)
        for unpack in batches:
            flows = self._feed.inbox.admit(unpack())
            watch.step(flows, flows.shape[1])

    def _note(self, update: Update) -> None:
        self._unsent.put_nowait(joined([self._unsent.get_nowait(), update]) if self._unsent.full() else update)
        self.attacked = [front.target for front in update.fronts]

    async def _send_updates(self) -> None:
        while True:
            update = await self._unsent.get()
            update.holder = self._member.id
            self._sent.append((await self._updates.append(questions.plain(update))).first)

    async def _send_samples(self) -> None:
        while True:
            samples = await self._samples.get()
            for first in range(0, len(samples), SAMPLES_AT_ONCE):
                await self._bus.publish("history", samples[first : first + SAMPLES_AT_ONCE].tobytes())

    async def _keep_saving(self) -> None:
        size = 0
        while True:
            await asyncio.sleep(min(max(size / BYTES_PER_SECOND, SAVE_BASELINES[0]), SAVE_BASELINES[1]))
            size = await self._save_baselines()
            await self._updates.forget_before(self._sent[0])

    async def _save_baselines(self) -> int:
        async with self._saving:
            out = io.BytesIO()
            await asyncio.to_thread(write_baselines, out, await self._stage.ask(self._stage.sink.baselines))
            await self._baselines.forget_before((await self._baselines.append(out.getvalue())).first)
            return out.tell()

    async def _hand_over(self) -> None:
        await self._leaving.wait()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(HAND_OVER_WITHIN):
                await self._stage.ask(self._stage.sink.send_history)
                await self._save_baselines()
                await asyncio.sleep(0.3)  # for the last update

    async def reload(self) -> None:
        if self.is_watching:
            protected = self._member.partitions.entries.get(self._number, [])
            await self._stage.ask(partial(self._stage.sink.protect, protected))

    async def _answer(self, message: Msg) -> None:
        question = questions.read_question(message.subject.rpartition(".")[2], message.data)
        await message.respond(questions.pack(await self._stage.ask(partial(question, self._stage.sink))))
