"""The delay and loss that a service really has, and which of its devices are active."""

import math
from collections import OrderedDict, deque
from typing import NamedTuple

from msgspec import Struct

from netreeve.model.devices import Sample, Service

LATE_SHARE = 0.05  # a delay target is for 95% of the readings
LONGEST_GAP, KEPT_DELAYS, LEAST_EVIDENCE, SURE = 1000, 64, 20, 2.33


class Tick(NamedTuple):
    at: float
    arrived: int
    lost: int
    late: int
    delays: list[float]  # evenly spaced among those that arrived


class Quality(Struct):
    readings: int
    lost: int
    loss: float | None
    late: float | None  # the share over the delay target
    delay_p95: float | None
    met: bool | None  # None without readings


class Meter:
    def __init__(self, service: Service, window: float) -> None:
        self.service, self._window = service, window
        self.service_class = service.first_class
        self.total = 0  # readings sent, as far as can be told
        self.messages: dict[str, int] = {}  # by device, since the last tick
        self.batteries: dict[str, float] = {}
        self.active: OrderedDict[str, float] = OrderedDict()  # when each was last heard, oldest first
        self.last_heard = self.ticked_at = -math.inf
        self._counters: dict[str, int] = {}
        self._delays: list[float] = []
        self._lost = 0
        self._ticks: deque[Tick] = deque()

    def stored(self, device: str, samples: list[Sample], received: float, now: float) -> None:
        for sample in samples:
            self._delays.append(now - (sample.time or received))
            values = sample.values
            if type(counter := values.get("counter")) is int:
                self._count(device, counter)
            if "battery" in values and type(level := values["battery"]) in (int, float) and 0 <= level <= 100:
                self.batteries[device] = level

    def _count(self, device: str, counter: int) -> None:
        step = counter - self._counters.get(device, counter)
        if -8 <= step < 0 < counter:  # overtaken, and so already counted as lost; further back is a restart
            self._lost -= 1
            return
        self._counters[device] = counter
        if 1 < step <= LONGEST_GAP:
            self._lost += step - 1

    def tick(self, now: float) -> dict[str, int]:
        """Close a period. Returns each device's messages in it."""
        delays, messages = sorted(self._delays), self.messages
        if delays:
            kept = min(len(delays), KEPT_DELAYS)
            late = sum(delay > self.service.delay for delay in delays)
            spaced = [delays[(2 * i + 1) * len(delays) // (2 * kept)] for i in range(kept)]
            self._ticks.append(Tick(now, len(delays), self._lost, late, spaced))
            self.total += max(len(delays) + self._lost, 0)
            self.last_heard = now
        self._delays, self._lost, self.messages, self.ticked_at = [], 0, {}, now
        for device in messages:
            self.active[device] = now
            self.active.move_to_end(device)
        while self.active and next(iter(self.active.values())) < now - self._window:
            self.active.popitem(last=False)
        while self._ticks and self._ticks[0].at < now - self._window:
            self._ticks.popleft()
        return messages

    def silent_for(self, device: str, now: float) -> float | None:
        """None unless it is active. The period that is still open counts, here and in `active_count`."""
        heard = now if device in self.messages else self.active.get(device)
        return None if heard is None else now - heard

    def active_count(self) -> int:
        return len(self.active) + sum(device not in self.active for device in self.messages)

    def quality(self, since: float = -math.inf) -> Quality:
        ticks = [tick for tick in self._ticks if tick.at > since]
        arrived, lost = sum(tick.arrived for tick in ticks), max(sum(tick.lost for tick in ticks), 0)
        if not arrived:
            return Quality(0, 0, None, None, None, None)
        loss, late = lost / (arrived + lost), sum(tick.late for tick in ticks) / arrived
        met = loss <= self.service.loss and late <= LATE_SHARE
        return Quality(arrived, lost, loss, late, _p95(ticks, arrived), met)


def _p95(ticks: list[Tick], arrived: int) -> float:
    weighted = sorted(((d, tick.arrived / len(tick.delays)) for tick in ticks for d in tick.delays), reverse=True)
    above = 0.0
    for delay, weight in weighted:
        above += weight
        if above > LATE_SHARE * arrived:
            return max(delay, 0)  # a device's clock may run ahead
    return 0


def missed(quality: Quality, service: Service) -> str | None:
    """The target that is missed by more than chance explains (one-sided, 99%), if any."""
    for what, found, target, count in (
        ("were lost", quality.loss, service.loss, quality.readings + quality.lost),
        (f"took over {service.delay:g} s", quality.late, LATE_SHARE, quality.readings),
    ):
        if found and count >= LEAST_EVIDENCE and found > target + SURE * math.sqrt(target * (1 - target) / count):
            return f"{found:.1%} of the readings {what}, and the target is {target:.1%}"
    return None


def density(active: int, waiting: int) -> float | None:
    """The paper's equation 1: a class's active devices over those that wait in its queue."""
    return active / waiting if waiting else None
