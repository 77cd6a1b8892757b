"""One router's learner. It judges each sample, and says when it wants to be trained again."""

from collections import deque
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from netreeve.decide.learner.counter_features import DERIVED, Samples, Usual, baseline_set, features, port_leads
from netreeve.decide.learner.health import Condition, Health, widened
from netreeve.decide.learner.model import Model, Reason
from netreeve.decide.learner.renewal import Lesson, Renewal, renew
from netreeve.decide.learner.training import PAPER_ROWS, Plan
from netreeve.model.examples import Examples, joined
from netreeve.model.kernel import Array
from netreeve.model.sensors import NODE, Readings, Sensors
from netreeve.model.units import packets
from netreeve.twin.counters import IN_PACKETS, OUT_PACKETS, Frame, RouterCounters

WARM_UP, WINDOW, CALM, BETWEEN_TRAININGS, MOST_ANSWERS = 18, 60, 3, 30, 200  # in samples
SWELL, LEAST_LOSS, LOSS_REMEMBERED, LONGEST_FLOOD = 0.03, 0.08, 6 * 3600.0, 6 * 3600.0
DRAWS = 3
DRIFT = np.log([1.5, 1.2, 2.0])  # in packets, their size and their noise


class Verdict(Struct, frozen=True):
    at: float
    flood: bool
    score: float
    interface: str  # the one that rose most
    excess_pps: int
    model: str
    reasons: list[Reason]

    def __str__(self) -> str:
        because = ", ".join(map(str, self.reasons))
        return f"{packets(self.excess_pps)} above usual; score {self.score:.2f} by {self.model}, from {because}"


class Homework(NamedTuple):
    """A snapshot for a worker process."""

    quiet: Samples
    sensors: tuple[str, ...]
    answers: Examples
    recent: Examples | None
    model: Model | None
    plan: Plan


def study(work: Homework) -> Renewal:
    """One unlucky draw must not leave a model running that the operator has contradicted."""
    model, answers = work.model, work.answers
    contradicted = model is not None and ((model.score(answers) > model.card.threshold) != answers.labels).any()
    for draw in range(DRAWS if contradicted else 1):
        if (renewal := _study_once(work, work.plan._replace(seed=work.plan.seed + 1000 * draw))).better:
            break
    return renewal


def _study_once(work: Homework, plan: Plan) -> Renewal:
    """The baseline set is made anew, so the old model has seen none of its rows."""
    rows = joined([baseline_set(work.quiet, work.sensors, work.answers, plan.seed), work.answers])
    rows = rows.only([name for name, varies in zip(rows.names, np.ptp(rows.values, axis=0) > 0, strict=True) if varies])
    return renew(Lesson(work.model, rows, rows[:0], work.recent, plan))


class Watch:
    def __init__(self, sensors: Sensors, interval: float, plan: Plan, min_pps: float = 1000) -> None:
        self.counters, self._health = RouterCounters(sensors, interval), Health(sensors, interval)
        self._names, self._plan, self._min_pps = sensors.names, plan, min_pps
        self.model: Model | None = None
        self.previous: Model | None = None
        self.answers = Examples.of((*DERIVED, *sensors.names), np.zeros((0, len(DERIVED) + len(sensors.names))))
        self.frame: Frame | None = None
        self.usual: Usual | None = None
        self.conditions: dict[Condition, str] = {}
        self.flood: tuple[Verdict, Examples] | None = None  # as it was first seen
        self.last_flood: Examples | None = None  # until the operator has spoken of it
        self.doubtful: tuple[Verdict, Examples] | None = None  # the last sample, if it is worth a question
        self.samples = self.trainings = self._calm = self._trained_at = 0
        self._quiet = self._pair = Samples(np.zeros((0, len(sensors.names)), np.float32), np.zeros((0, 0), np.float32))
        self._recent: deque[Array] = deque(maxlen=PAPER_ROWS if plan.method == "paper" else 0)
        self._profile: Array | None = None  # of the traffic at the last training
        self._was_told = self._was_full = False
        self._loss: tuple[float, Usual] | None = None  # when, and what was usual before

    def restore(self, model: Model | None, previous: Model | None, answers: Examples) -> None:
        """Sensors may have been added or removed since."""
        self.model, self.previous, self.answers = model, previous, answers.only(self.answers.names)
        np.nan_to_num(self.answers.values, copy=False)

    @property
    def received(self) -> float:
        """Packets a second: the higher of the last two samples."""
        return float(self._pair.totals[:, IN_PACKETS].max(initial=0))

    def step(self, readings: Readings, stand_in: Model | None = None) -> bool:
        """Whether the readings made a sample. `stand_in` is another router's model, for as long as it has none."""
        if (frame := self.counters.update(readings)) is None:
            return False
        self.frame, self.samples, self.doubtful = frame, self.samples + 1, None
        rates = np.nan_to_num(frame.rates).astype(np.float32)
        counted = frame.ports | [place.startswith(NODE) for place in frame.places]
        sample = Samples(rates[counted].sum(axis=0)[None], (rates[:, IN_PACKETS] * frame.ports)[None])
        self._pair, self._quiet = _extended(self._pair, sample, 2), _extended(self._quiet, _first(sample, 0), WINDOW)
        if len(self._quiet.totals) >= WARM_UP:
            self.usual = Usual.of(self._quiet)
            self._judge(frame, self.usual, self.model or stand_in)
        if not self.flood:
            self._quiet = _extended(self._quiet, sample, WINDOW)
        self.conditions = self._health.step(frame, self.usual, bool(self.flood))
        if self.flood:
            self.conditions[Condition("flood", self.flood[0].interface)] = str(self.flood[0])
        if self._loss and self.usual and self.usual.packets < self._loss[1].packets * (1 - LEAST_LOSS):
            was, now = packets(self._loss[1].packets), packets(self.received)
            self.conditions[Condition("traffic-loss", "")] = f"it receives {now}, down from {was}"
        return True

    def _judge(self, frame: Frame, usual: Usual, model: Model | None) -> None:
        row = features(usual, Samples(*(part[:, None] for part in self._pair)), self._names)
        self._recent.append(row.values[0])
        gains = np.maximum(self._pair.ports - usual.ports, port_leads(usual, self._pair.ports)).min(axis=0).clip(min=0)
        explained = not self.flood and self._follow_level(frame.at, usual, row)
        enough = gains.sum() >= max(self._min_pps, SWELL * usual.packets)
        score = float(model.score(row)[0]) if model and enough and not explained else 0.0
        flagged = model is not None and score > model.card.threshold
        if model and not self.flood and score > model.card.threshold / 2:
            place, kind = frame.places[int(gains.argmax())], model.card.kind
            self.doubtful = (
                Verdict(frame.at, flagged, score, place, round(float(gains.sum())), kind, model.reasons(row)),
                row,
            )
            if flagged:  # its first sample has been taken for quiet
                self.last_flood = row
                self.flood, self._quiet = self.doubtful, _first(self._quiet, max(len(self._quiet.totals) - 1, WARM_UP))
        self._calm = 0 if flagged else self._calm + 1
        if self.flood and frame.at - self.flood[0].at > LONGEST_FLOOD:
            self._take_as_usual()
        elif self._calm >= CALM:
            self.flood = None

    def _follow_level(self, now: float, usual: Usual, row: Examples) -> bool:
        """Follows a reroute, a loss of traffic, and its return. Says whether one of them explains this sample."""
        received, spread = self._pair.totals[:, IN_PACKETS], float(usual.spreads[IN_PACKETS])
        rise, shift, falls = row.only(("rise", "size-shift", "port-falls")).values[0]
        margin = max(4 * spread, self._min_pps)
        lower = received.max() < usual.packets - margin
        rerouted = falls * usual.packets > margin and received.max() < usual.packets * (1 + SWELL) and shift < SWELL
        if explained := bool(lower or rerouted):
            self._loss = self._loss or (now, usual)
        elif self._loss:
            # What returns stays below the former level, is like what left in its ports or its size, and is sent on.
            since, before = self._loss
            former = np.maximum(widened(before.ports, len(usual.ports)), usual.ports)
            beyond = (self._pair.ports.min(axis=0) - former).clip(min=0).sum() / usual.packets
            alike = shift < rise * (0.6 if beyond < rise / 4 else 0.1)
            lost, gained = before.totals - usual.totals, self._pair.totals.min(axis=0) - usual.totals
            sent_on = np.clip(lost[OUT_PACKETS] / max(lost[IN_PACKETS], margin), 0, 1) * gained[IN_PACKETS]
            alike &= gained[OUT_PACKETS] >= sent_on / 2 - usual.spreads[OUT_PACKETS]
            explained = rise > SWELL and alike and received.min() < before.packets * (1 + SWELL) + 2 * spread
            if now - since > LOSS_REMEMBERED or usual.packets > before.packets - margin / 2:
                self._loss = None
        if explained:
            self._take_as_usual()
        return explained

    def _take_as_usual(self) -> None:
        """Move the quiet samples to the present level, and keep their noise."""
        usual = Usual.of(self._quiet)
        parts = zip(self._quiet, (usual.totals, usual.ports), self._pair, strict=True)
        self._quiet, self.flood = Samples(*((part - old + new[-1]).clip(min=0) for part, old, new in parts)), None

    def tell(self, row: Examples, attack: bool) -> None:
        """The operator's word on a sample. If it is the flood that is going on, and no attack, that ends it."""
        self.answers, self._was_told = joined([self.answers, row.labelled(int(attack))])[-MOST_ANSWERS:], True
        self.last_flood = None if self.last_flood is row else self.last_flood
        if self.flood and self.flood[1] is row and not attack:
            self.conditions.pop(Condition("flood", self.flood[0].interface), None)
            self._take_as_usual()

    def _present_profile(self, usual: Usual) -> Array:
        level = max(usual.packets, self._min_pps)
        return np.log([level, usual.size, usual.spreads[IN_PACKETS] / level + 0.005])

    def why_train(self) -> str | None:
        if not self.usual:
            return None
        if self._was_told:
            return "feedback"
        if self._profile is None:
            return "start"
        if self.flood or self.samples - self._trained_at < BETWEEN_TRAININGS:
            return None
        if not self._was_full and len(self._quiet.totals) == WINDOW:
            return "more samples"
        return "drift" if (np.abs(self._present_profile(self.usual) - self._profile) > DRIFT).any() else None

    def homework(self) -> Homework:
        self._profile, self._trained_at = self._present_profile(Usual.of(self._quiet)), self.samples
        self._was_told, self._was_full, self.trainings = False, len(self._quiet.totals) == WINDOW, self.trainings + 1
        recent = Examples.of(self.answers.names, np.array(self._recent)) if self._recent else None
        plan = self._plan._replace(seed=self._plan.seed + self.samples + self.trainings)
        return Homework(self._quiet, self._names, self.answers, recent, self.model, plan)

    def adopt(self, renewal: Renewal) -> None:
        if renewal.better:
            self.previous, self.model = self.model, renewal.model


def _first(samples: Samples, count: int) -> Samples:
    return Samples(*(part[:count] for part in samples))


def _extended(samples: Samples, more: Samples, most: int) -> Samples:
    pairs = zip(samples, more, strict=True)
    return Samples(*(np.concatenate([widened(old, new.shape[1]), new])[-most:] for old, new in pairs))
