"""The paper's perceptron: ReLU layers with dropout and a softmax output, trained with Adam."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from netreeve.model.kernel import Array

HIDDEN, DROPOUT, BATCH, STEPS, RATE = (64, 32, 16), 0.1, 128, 600, 0.01
Gradients = Callable[[Array], list[Array]]


def squeezed(values: Array) -> Array:
    """Counts span many orders of magnitude, and durations lie far below 1."""
    return np.asarray(np.arcsinh(values) + np.arcsinh(values * 1e4) / 4, np.float32)


class Scale(NamedTuple):
    centre: Array
    spread: Array

    @classmethod
    def of(cls, values: Array) -> "Scale":
        spread = (inputs := squeezed(values)).std(axis=0)
        return cls(inputs.mean(axis=0), np.where(spread > 1e-4, spread, np.float32(1)))

    def apply(self, values: Array) -> Array:
        """An unknown value becomes the mean."""
        return np.asarray(np.nan_to_num((squeezed(values) - self.centre) / self.spread).clip(-8, 8))


def softmax(logits: Array) -> Array:
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=1, keepdims=True))


def new_layers(widths: Sequence[int], random: np.random.Generator) -> list[Array]:
    """The last row of each matrix is its bias."""
    shapes = pairwise(widths)
    return [np.vstack([random.normal(0, (2 / a) ** 0.5, (a, b)), np.zeros(b)]).astype(np.float32) for a, b in shapes]


def forward(layers: Sequence[Array], inputs: Array, dropping: np.random.Generator | None = None) -> list[Array]:
    """Each layer's input, and lastly the two classes' probabilities."""
    seen = [inputs]
    for layer in layers[:-1]:
        active = np.maximum(seen[-1] @ layer[:-1] + layer[-1], 0)
        if dropping:
            active *= (dropping.random(active.shape, np.float32) >= DROPOUT) / np.float32(1 - DROPOUT)
        seen.append(active)
    return [*seen, softmax(seen[-1] @ layers[-1][:-1] + layers[-1][-1])]


def backward(layers: Sequence[Array], seen: list[Array], labels: Array) -> tuple[list[Array], Array]:
    """The gradients of the cross-entropy of a pass with dropout: for the layers, and for the input."""
    error, gradients = (seen[-1] - np.eye(2, dtype=np.float32)[labels]) / len(labels), list[Array]()
    for depth in reversed(range(len(layers))):
        gradients.insert(0, np.vstack([seen[depth].T @ error, error.sum(axis=0)]))
        error = error @ layers[depth][:-1].T
        if depth:
            error *= (seen[depth] > 0) / np.float32(1 - DROPOUT)
    return gradients, error


def descend(parameters: list[Array], gradients: Gradients, batches: Array, rate: float = RATE) -> None:
    """Adam, with a rate that falls to nothing. `batches` holds the rows of each step."""
    means, squares = ([np.zeros_like(p) for p in parameters] for _ in range(2))
    for step, rows in enumerate(batches, 1):
        size = rate * (1 - (step - 1) / len(batches)) * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step)
        for parameter, gradient, mean, square in zip(parameters, gradients(rows), means, squares, strict=True):
            mean += 0.1 * (gradient - mean) + 1e-20  # the least term keeps idle units clear of slow subnormals
            square += 0.001 * (gradient * gradient - square)
            parameter -= size * mean / (np.sqrt(square) + 1e-7)


class Perceptron(NamedTuple):
    scale: Scale
    layers: list[Array]

    def score(self, values: Array) -> Array:
        blocks = (values[first : first + 4096] for first in range(0, max(len(values), 1), 4096))
        return np.concatenate([forward(self.layers, self.scale.apply(block))[-1][:, 1] for block in blocks])

    def work(self, values: Array) -> float:
        """The multiplications by other than zero that a row takes."""
        seen = forward(self.layers, self.scale.apply(values[:256]))
        return float(sum((a != 0).mean() * layer.size for a, layer in zip(seen, self.layers, strict=False)))

    def is_sound(self, features: int) -> bool:
        arrays = [*self.scale, *self.layers]
        if not all(a.dtype == np.float32 and np.isfinite(a).all() for a in arrays) or not self.layers:
            return False
        widths = [features, *(layer.shape[-1] if layer.ndim else 0 for layer in self.layers[:-1]), 2]
        shapes = [(features,), (features,), *((a + 1, b) for a, b in pairwise(widths))]
        return [a.shape for a in arrays] == shapes and bool((self.scale.spread > 0).all())


def train(values: Array, labels: Array, weights: Array, seed: int, hidden: Sequence[int] = HIDDEN) -> Perceptron:
    random, scale = np.random.default_rng(seed), Scale.of(values)
    inputs, layers = scale.apply(values), new_layers([values.shape[1], *hidden, 2], random)

    def gradients(rows: Array) -> list[Array]:
        return backward(layers, forward(layers, inputs[rows], random), labels[rows])[0]

    steps = max(min(len(labels), STEPS), len(labels) // 12, 100)
    batches = random.choice(len(labels), (steps, BATCH), p=weights / weights.sum())
    descend(layers, gradients, batches, RATE * min(1, (HIDDEN[0] / hidden[0]) ** 0.5))
    return Perceptron(scale, layers)
