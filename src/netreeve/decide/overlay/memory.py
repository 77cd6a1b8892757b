"""The paper's long-term memory: for each metric, QoS clusters that hold its best value and the two best gates."""

from collections.abc import Sequence
from typing import NamedTuple

from netreeve.decide.overlay.clusters import Clusters, Decision, manage
from netreeve.links.agents.messages import Goal, Reading, Route

INPUTS = (0.5, 0.5, 0.5)
AGEING = 600.0  # seconds in which a record that is not matched comes to count double


class Record(NamedTuple):
    value: float
    route: Route
    at: float


class LongTermMemory:
    """Of one source, for one destination."""

    def __init__(self, gates: Sequence[int]) -> None:
        self._gates = gates
        self.records: list[list[Record]] = [[], [], []]  # by metric: the best, and the best by another gate
        self._clusters = [Clusters(3, 3) for _ in range(3)]

    def observe(self, route: Route, readings: Sequence[Reading], now: float) -> None:
        delay = loss = bandwidth = 0.0
        for reading in readings:
            delay, loss, bandwidth = delay + reading.delay, loss + reading.loss, bandwidth + reading.bandwidth
        for records, value in zip(self.records, (delay, loss, bandwidth), strict=True):
            if not records or _beats(value, records[0], now):
                records[:] = [Record(value, route, now), *(r for r in records if r.route[0] != route[0])][:2]
            elif route[0] != records[0].route[0] and (len(records) < 2 or _beats(value, records[1], now)):
                records[1:] = [Record(value, route, now)]

    def recall(self, goal: Goal, attacked: bool) -> tuple[Decision, list[Route]]:
        """The management clusters' decision and, under attack, the remembered routes, the best first."""
        # The paper's scales, widened where they would leave the range of a cluster's output.
        scale = max(1000, *(records[0].value / 0.45 for records in self.records))
        gate_scale = max(100, len(self._gates) / 0.45)
        outputs = []
        for clusters, records in zip(self._clusters, self.records, strict=True):
            gates = [0.5 + self._gates.index(record.route[0]) / gate_scale for record in (records[0], records[-1])]
            clusters.descend(INPUTS, [0.5 + records[0].value / scale, *gates])  # no steps, unless a record changed
            outputs.append(clusters.output(INPUTS))
        decision = manage(goal, [output[0] for output in outputs], attacked)
        if decision.metric is None:
            return decision, []
        recalled = [round((output - 0.5) * gate_scale) for output in outputs[decision.metric][1:]]
        by_gate = {self._gates.index(record.route[0]): record.route for record in self.records[decision.metric]}
        return decision, [by_gate[gate] for gate in dict.fromkeys(recalled) if gate in by_gate]


def _beats(value: float, record: Record, now: float) -> bool:
    return value <= record.value + max(record.value, 1) * (now - record.at) / AGEING
