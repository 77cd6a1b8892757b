"""One service's agent in the live loop: it keeps the load's history, recommends a setting, and judges it."""

import math
from collections import deque
from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np

from netreeve.decide.services.problem import REMEMBERED, level, pose, value_iteration
from netreeve.decide.services.qlearning import Training, q_learning
from netreeve.model.devices import Service, Setting
from netreeve.model.kernel import Array
from netreeve.model.proposal import Measurement
from netreeve.twin.quality import LEAST_EVIDENCE, Quality, missed
from netreeve.twin.radio import Fleet, forecast

Method = Literal["q-learning", "value-iteration"]
RELEARN_AFTER, FLEET_DRIFT, BANNED_FOR, SILENT_REPORTS = 60, 0.1, 86400.0, 3


class Lesson(NamedTuple):
    """A snapshot, which may be learned on another thread."""

    service: Service
    fleet: Fleet
    history: Array
    banned: frozenset[Setting]

    def learn(self, method: Method) -> list[Setting]:
        """The setting for each level of load; empty if none can meet the targets."""
        if not (problem := pose(*self)):
            return []
        table = value_iteration(problem) if method == "value-iteration" else q_learning(problem, Training()).table
        return [problem.settings[action] for action in table.argmax(axis=1)]


class Prediction(NamedTuple):
    microamperes: float
    loss: float
    late: float
    met: bool


class Recommender:
    def __init__(self, service: Service, least_history: int, history: Iterable[float] = ()) -> None:
        self.service, self._least_history = service, least_history
        self.history = deque(history, REMEMBERED)
        self.fleet = Fleet(0)
        self._banned: dict[Setting, float] = {}
        self._lesson: Lesson | None = None
        self._policy: list[Setting] = []
        self._periods_since_lesson = 0

    def step(self, readings_a_second: float, fleet: Fleet, now: float) -> Lesson | None:
        """Take in a period, and return what to learn if the policy is out of date. Silence teaches nothing."""
        self._banned = {setting: until for setting, until in self._banned.items() if until > now}
        if not fleet.devices:
            return None
        self.fleet = fleet
        self.history.append(readings_a_second / fleet.devices)
        self._periods_since_lesson += 1
        last = self._lesson
        fresh = (
            last is not None
            and self._periods_since_lesson < RELEARN_AFTER
            and last.banned == self._banned.keys()
            and last.fleet.weakest == fleet.weakest
            and abs(math.log(fleet.devices / last.fleet.devices)) < FLEET_DRIFT
        )
        if fresh or len(self.history) < self._least_history:
            return None
        return Lesson(self.service, fleet, np.array(self.history), frozenset(self._banned))

    def learned(self, lesson: Lesson, policy: list[Setting]) -> None:
        self._lesson, self._policy, self._periods_since_lesson = lesson, policy, 0

    def ban(self, setting: Setting, now: float) -> None:
        self._banned[setting] = now + BANNED_FOR

    def recommendation(self) -> Setting | str:
        """Or why there is none."""
        if not self._lesson:
            return f"it has seen {len(self.history)} of the {self._least_history} periods that it needs"
        setting = self._policy[int(level(self.history[-1]))] if self._policy else None
        if setting is None or not self.predict(setting).met:
            return "no setting within the limits meets the targets at this load"
        return "its best setting missed a target lately" if setting in self._banned else setting

    def predict(self, setting: Setting) -> Prediction:
        """At the latest load."""
        rate = np.array([self.history[-1] if self.history else 0])
        return Prediction(*(column.item() for column in forecast(self.service, self.fleet, [setting], rate)))


def judge(service: Service, setting: Setting, since_change: Quality, silent_for: float) -> Measurement:
    if silent_for > SILENT_REPORTS * setting.report_interval:
        return Measurement("harmed", "unknown", f"no device has reported for {silent_for:.0f} s")
    if miss := missed(since_change, service):
        return Measurement("harmed", "present", miss)
    if since_change.readings < LEAST_EVIDENCE or not since_change.met:
        return Measurement("unknown", "present", f"{since_change.readings} readings are too few to tell")
    reason = f"both targets hold: loss {since_change.loss:.1%}, delay {since_change.delay_p95:.3f} s"
    return Measurement("helped", "present", reason)
