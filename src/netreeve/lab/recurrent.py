"""A small LSTM, as a yardstick. It reads a row's features one after another, then has the perceptron's layers."""

import numpy as np
from scipy.special import expit

from netreeve.decide.learner import perceptron
from netreeve.model.kernel import Array

UNITS, DENSE, STEPS = 32, (32, 16, 8), 400


class Lstm:
    def __init__(self, values: Array, seed: int) -> None:
        self._random, self._scale = np.random.default_rng(seed), perceptron.Scale.of(values)
        gates = self._random.normal(0, 0.2, (UNITS + 2, 4 * UNITS)).astype(np.float32)  # state, input, bias
        gates[-1, UNITS : 2 * UNITS] += 2  # it starts out remembering
        self.parameters = [gates, *perceptron.new_layers([UNITS, *DENSE, 2], self._random)]

    def _read(self, values: Array) -> tuple[Array, list[tuple[Array, ...]]]:
        state = cell = np.zeros((len(values), UNITS), np.float32)
        trail: list[tuple[Array, ...]] = []
        for column in self._scale.apply(values).T:
            given = np.column_stack([state, column, np.ones_like(column)])
            raw = given @ self.parameters[0]
            (enter, keep, show), new = np.split(expit(raw[:, : 3 * UNITS]), 3, axis=1), np.tanh(raw[:, 3 * UNITS :])
            before, cell = cell, keep * cell + enter * new
            state = show * np.tanh(cell)
            trail.append((given, enter, keep, show, new, before, np.tanh(cell)))
        return state, trail

    def _gradients(self, values: Array, labels: Array) -> list[Array]:
        (gates, *dense), (state, trail) = self.parameters, self._read(values)
        gradients, error = perceptron.backward(dense, perceptron.forward(dense, state, self._random), labels)
        total, carried = np.zeros_like(gates), np.zeros_like(error)
        for given, enter, keep, show, new, before, shown in reversed(trail):
            carried = carried + error * show * (1 - shown**2)
            opened = carried * new * enter * (1 - enter), carried * before * keep * (1 - keep)
            raw = np.hstack([*opened, error * shown * show * (1 - show), carried * enter * (1 - new**2)])
            total += given.T @ raw
            error, carried = raw @ gates[:UNITS].T, carried * keep
        return [total, *gradients]

    def fit(self, values: Array, labels: Array) -> "Lstm":
        batches = self._random.integers(0, len(labels), (STEPS, perceptron.BATCH))
        perceptron.descend(self.parameters, lambda rows: self._gradients(values[rows], labels[rows]), batches)
        return self

    def score(self, values: Array) -> Array:
        return perceptron.forward(self.parameters[1:], self._read(values)[0])[-1][:, 1]
