"""Measures one arc from the hellos that its two ends exchange. Their clocks need not agree."""

from collections import deque
from math import inf, log, sqrt
from statistics import median

from netreeve.links.agents.messages import DEAD, Hello, LinkReport, Reading

BURST, PADDED_EVERY, PADDING = 4, 3, bytes(1000)  # every third burst ends in two long hellos
ROUND_BITS = 9800  # a burst's mean size over IPv4
HELLO_BITS, MOST_EXTRA, SETTLED_AFTER = 1150, 9, 100
PADDED_BITS = 8 * (len(PADDING) + 150)
DEAD_AFTER, REVIVE_AFTER = 3.5, 10  # rounds; so that TCP's second retransmission, at 0.6 s, has a new route
QUEUED_MS, BASE_SECONDS, FULL_LINGERS = 2.0, 300, 1.0
LOSS_MEMORY, LOSS_ALARM = 1000, 7.0  # hellos; the log of a likelihood ratio
DEAD_READING = Reading(DEAD, DEAD, DEAD)


class LossEstimate:
    """A long mean, which two CUSUM tests cut short when loss rises or falls."""

    def __init__(self) -> None:
        self._lost = self._count = 0.0
        self._tests = [[0.0, 0.0, 0.0], [0.0, 0.0, 0.0]]  # evidence, and the losses and hellos since it was nil

    @property
    def share(self) -> float:
        return min(self._lost / max(self._count, BURST), 0.99)

    @property
    def doubt(self) -> float:
        return sqrt(self.share * (1 - self.share) / max(self._count, BURST))

    @property
    def is_unsettled(self) -> bool:
        return self._tests[0][0] > 0 or (self._count < SETTLED_AFTER and self._lost > 0)

    def add(self, lost: int) -> None:
        """One hello came, after `lost` that did not."""
        usual, keep = max(self.share, 0.002), 1 - (lost + 1) / LOSS_MEMORY
        self._lost, self._count = self._lost * keep + lost, self._count * keep + lost + 1
        if not lost and not self._tests[0][0] and usual <= 0.002:
            return
        for test, other in zip(self._tests, (min(max(3 * usual, 0.1), (1 + usual) / 2), usual / 4), strict=True):
            evidence = test[0] + lost * log(other / usual) + log((1 - other) / (1 - usual))
            test[:] = (evidence, test[1] + lost, test[2] + lost + 1) if evidence > 0 else (0, 0, 0)
            if evidence > LOSS_ALARM:
                self._lost, self._count, self._tests = test[1], test[2], [[0, 0, 0], [0, 0, 0]]
                return


class LinkMeter:
    def __init__(self, arc: int, interval: float, first_number: int, most_bps: float = inf) -> None:
        self._arc, self._interval, self._most_bps = arc, interval, most_bps
        self._number, self._rounds = first_number, 0
        self._extra = 0
        self.load_bps = 0.0  # all that the interface sends
        self.report = LinkReport(arc, False, 0, 0, 0, DEAD_READING)
        self._last: Hello | None = None
        self._last_at = self._answered_at = self._full_at = self._base_since = -inf
        self._usable_from: float | None = None
        self._delays: deque[float] = deque(maxlen=4 * BURST)
        self._bases = [inf, inf]
        # These two are of the opposite arc.
        self._loss, self._capacities = LossEstimate(), deque[float](maxlen=6)

    def hurry(self, spare_bits: float) -> float:
        """Lengthen the next burst if the other end asks for it. Returns the bits that this takes."""
        asked = self._last is not None and self._last.wants_more and self.report.alive
        self._extra = min(max(int(spare_bits // HELLO_BITS), 0), MOST_EXTRA) * asked
        return self._extra * HELLO_BITS

    def burst(self, now: float) -> list[Hello]:
        self._rounds += 1
        echo, held = (self._last.sent_at, max(now - self._last_at, 0)) if self._last else (0.0, 0.0)
        seen = self._loss.share, self._loss.doubt, median(self._capacities) if self._capacities else 0.0
        count, first, unsettled = BURST + self._extra, self._number, self._loss.is_unsettled
        padded_from = count - 2 if self._rounds % PADDED_EVERY == 1 else count
        self._number += count
        return [
            Hello(self._arc, first + index, now, echo, held, *seen, PADDING * (index >= padded_from), unsettled)
            for index in range(count)
        ]

    def hear(self, hello: Hello, arrived: float) -> None:
        last = self._last
        missing = hello.number - last.number - 1 if last else 0
        if -DEAD_AFTER * BURST < missing < 0:
            return  # overtaken, and already counted as lost
        self._loss.add(missing if 0 < missing < DEAD_AFTER * BURST else 0)  # a longer gap is an outage or a restart
        if hello.padding and last and not missing:
            self._capacities.append(PADDED_BITS / max(arrived - self._last_at, 1e-7))
        if hello.echo and -1e-3 < (round_trip := arrived - hello.echo - hello.held) < 10:
            self._delays.append(max(round_trip, 0) * 500)
            if not last or hello.echo != last.echo:
                self._answered_at = arrived
        self._last, self._last_at = hello, arrived

    def update(self, now: float) -> None:
        """Once a round. A link that was dead must answer for a while before it counts again."""
        if now - self._answered_at > DEAD_AFTER * self._interval or not self._last:
            if self._usable_from is not None:
                self._usable_from = now + REVIVE_AFTER * self._interval
        elif now >= (self._usable_from or 0):
            self._usable_from = now
            self.report = self._measured(self._last, now)
            return
        self.report = LinkReport(self._arc, False, 0, 1, 0, DEAD_READING)

    def _measured(self, last: Hello, now: float) -> LinkReport:
        delay, loss = min(self._delays), min(last.loss, 0.99)  # the least, since a busy machine only ever adds delay
        if now - self._base_since > BASE_SECONDS:
            self._bases, self._base_since = [self._bases[1], inf], now
        self._bases[1] = min(self._bases[1], delay)
        capacity = max(min(last.capacity or 1e9, self._most_bps), self.load_bps, 1e4)
        if delay - min(self._bases) > QUEUED_MS or self.load_bps > 0.8 * capacity:
            self._full_at = now
        available = max(capacity - self.load_bps, capacity / 10)
        reading = Reading(
            delay, -1000 * log(1 - loss), 1e8 / available, 1000 * last.doubt / (1 - loss),
            capacity if now - self._full_at < FULL_LINGERS else 0,
        )  # fmt: skip
        return LinkReport(self._arc, True, delay, loss, available, reading)
