"""The paper's dense clusters of neurons: their activation and learning, the key clusters, and the management."""

from collections.abc import Sequence
from math import sqrt
from typing import NamedTuple

from netreeve.links.agents.messages import Goal

# Fitted to the paper's tables, which pin down only the rate of outside spikes.
CELLS, ONWARD, FIRING, OUTSIDE = 50, 0.9, 1e-5, 0.135
KEY_LENGTH, KEYS_PASS = 10, 0.999
METRIC_CODES = (0.1, 0.5, 0.9)  # delay, loss, bandwidth


def _terms(inhibition: float) -> tuple[float, float]:
    total = OUTSIDE + inhibition
    linear = CELLS * (FIRING + total) + (CELLS - 1) * (OUTSIDE * ONWARD - FIRING * (1 - ONWARD))
    return ONWARD * (CELLS - 1) * total, linear


def activation(inhibition: float) -> float:
    square, linear = _terms(inhibition)
    return 2 * CELLS * OUTSIDE / (linear + sqrt(linear**2 - 4 * square * CELLS * OUTSIDE))


def slope(inhibition: float) -> float:
    (square, linear), state = _terms(inhibition), activation(inhibition)
    return -state * (CELLS - ONWARD * (CELLS - 1) * state) / (linear - 2 * square * state)


def inhibition_for(state: float) -> float:
    inside = FIRING * state * (CELLS - 1) / (CELLS - ONWARD * (CELLS - 1) * state)
    return (OUTSIDE + inside * (1 - ONWARD)) / state - FIRING - OUTSIDE - inside * ONWARD


class Clusters:
    """Input cells that each inhibit every cluster."""

    def __init__(self, inputs: int, outputs: int) -> None:
        self.weights = [[0.05] * inputs for _ in range(outputs)]

    def output(self, inputs: Sequence[float]) -> list[float]:
        return [activation(_dot(row, inputs)) for row in self.weights]

    def error(self, inputs: Sequence[float], targets: Sequence[float]) -> float:
        return sum((got - wanted) ** 2 for got, wanted in zip(self.output(inputs), targets, strict=True))

    def descend(self, inputs: Sequence[float], targets: Sequence[float], rate: float = 0.03, most: int = 1000) -> int:
        """Gradient descent to a squared error of 1e-9. Returns the steps taken."""
        for step in range(most):
            if self.error(inputs, targets) < 1e-9:
                return step
            for row, target in zip(self.weights, targets, strict=True):
                inhibition = _dot(row, inputs)
                push = rate * (activation(inhibition) - target) * slope(inhibition)
                row[:] = [max(0.0, weight - push * cell) for weight, cell in zip(row, inputs, strict=True)]
        return most

    def solve(self, inputs: Sequence[float], targets: Sequence[float]) -> None:
        """One pattern has an exact answer. On keys, whose slopes differ a hundredfold, descent seldom gets there."""
        self.weights = [[inhibition_for(target) / sum(inputs)] * len(inputs) for target in targets]


def _dot(weights: Sequence[float], inputs: Sequence[float]) -> float:
    return sum(weight * cell for weight, cell in zip(weights, inputs, strict=True))


class KeyClusters:
    """Each echoes one key (user, packet, node) of ten digits from 1 to 9. This is no authentication."""

    def __init__(self, keys: bytes) -> None:
        self._clusters = [Clusters(KEY_LENGTH, KEY_LENGTH) for _ in range(3)]
        for clusters, key in zip(self._clusters, _split(keys), strict=True):
            clusters.solve(key, key)

    def errors(self, keys: bytes) -> list[float]:
        return [clusters.error(key, key) for clusters, key in zip(self._clusters, _split(keys), strict=True)]


def _split(keys: bytes) -> list[list[float]]:
    return [[digit / 10 for digit in keys[at : at + KEY_LENGTH]] for at in range(0, 3 * KEY_LENGTH, KEY_LENGTH)]


def cyber_management(errors: Sequence[float]) -> float:
    """The keys pass if this is at least KEYS_PASS."""
    return activation(0.1 * sum(errors) / len(errors))


class Decision(NamedTuple):
    qos: list[float]  # the QoS management cluster's output for each metric
    ceo: float
    metric: int | None  # whose remembered route to take; None for the learned route


def manage(goal: Goal, remembered: Sequence[float], attacked: bool) -> Decision:
    """The QoS and CEO management clusters. `remembered` is the first output of each QoS cluster."""
    qos = [activation(weight * level) for weight, level in zip(goal, remembered, strict=True)]
    ceo = activation(METRIC_CODES[qos.index(min(qos))] * (0.9999 if attacked else 0))
    meanings: dict[float, int | None] = {0: None, **{code: metric for metric, code in enumerate(METRIC_CODES)}}
    return Decision(qos, ceo, meanings[min(meanings, key=lambda code: abs(activation(code) - ceo))])
