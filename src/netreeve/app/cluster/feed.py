"""Batches from NATS into an inbox: on our own clock, and by sampling when the detector cannot keep up."""

import random
from collections import Counter
from collections.abc import Callable

import numpy as np
from nats.aio.msg import Msg

from netreeve.app.cluster.member import MOST_MEMBERS, Member
from netreeve.app.sensing import batches
from netreeve.app.sensing.batches import Batch
from netreeve.app.sensing.inbox import Inbox
from netreeve.model import flows as f
from netreeve.model.shedding import sampling_for

LAG = 40_000  # microseconds


class Feed:
    def __init__(self, member: Member, discarded: Counter[str]) -> None:
        self._member, self._discarded, self.inbox = member, discarded, Inbox(member.now, LAG)
        self._numbers: dict[str, int] = {}

    def opener(self, data: bytes, rate: int = 1) -> Callable[[], Batch]:
        packed = batches.decode(data)
        offset = self._member.offset(packed.collector)
        if len(self._numbers) > MOST_MEMBERS:
            self._numbers.clear()
        self._discarded["lost_in_transit"] += max(packed.number - self._numbers.get(packed.collector, packed.number), 0)
        self._numbers[packed.collector] = packed.number + 1

        def unpack() -> Batch:
            batch = packed.unpacked()
            batch.flows[f.ARRIVAL] += offset
            if rate > 1:
                batch.flows[f.SAMPLING] = np.maximum(batch.flows[f.SAMPLING], 1) * rate
            return batch

        return unpack

    def rejoin(self) -> None:
        """What is missing between the replay and now was not lost on its way."""
        self._numbers.clear()

    async def take(self, message: Msg) -> None:
        rate = sampling_for(1 - self.inbox.fill)
        unpack = self.opener(message.data, rate)
        if rate > 1 and random.randrange(rate):
            self._discarded["shed"] += 1
        elif not self.inbox.put(unpack):
            self._discarded["queue_full"] += 1
