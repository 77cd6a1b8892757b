"""Training of the two networks, on inputs of shape (step, client, kind of evidence)."""

from typing import NamedTuple

import numpy as np

from netreeve.decide.clients.judges import DYNAMIC_SIZE, FEED_FORWARD_SIZE, HIDDEN, INPUTS_AT, TERMS
from netreeve.decide.clients.policy import Method
from netreeve.model.kernel import Array

LEARNING_RATE = 0.03


class Lesson(NamedTuple):
    inputs: Array
    targets: Array  # (step, client), as is the next
    emphasis: Array  # 0 where the output does not matter


def dynamic_states(weights: Array, inputs: Array) -> tuple[Array, Array]:
    """x(0..N) from x(0) = 0, and each term's tanh at x(0..N-1)."""
    a, b, c = weights[1:INPUTS_AT].reshape(3, TERMS)
    drive = inputs @ weights[INPUTS_AT : DYNAMIC_SIZE - 1] + weights[DYNAMIC_SIZE - 1]
    states, terms = np.zeros((len(drive) + 1, drive.shape[1])), np.zeros((*drive.shape, TERMS))
    for k in range(len(drive)):
        terms[k] = np.tanh(states[k, :, None] * b + c)
        states[k + 1] = (1 - weights[0]) * states[k] + terms[k] @ a + drive[k]
    return states, terms


def dynamic_gradient(weights: Array, lesson: Lesson) -> tuple[float, Array]:
    """The error and its gradient by the adjoint method: z(k) = e(k) + z(k+1) dx(k+1)/dx(k), run backwards."""
    a, b, _ = weights[1:INPUTS_AT].reshape(3, TERMS)
    states, terms = dynamic_states(weights, lesson.inputs)
    errors, slopes, before = lesson.targets - states[1:], 1 - terms**2, states[:-1].ravel()
    carried, adjoint = 1 - weights[0] + slopes @ (a * b), lesson.emphasis * errors
    for k in range(len(adjoint) - 2, -1, -1):
        adjoint[k] += adjoint[k + 1] * carried[k + 1]
    z, slopes = adjoint.ravel(), slopes.reshape(-1, TERMS)
    parts = [
        [z @ before], -z @ terms.reshape(-1, TERMS), -a * (z * before @ slopes), -a * (z @ slopes),
        -z @ lesson.inputs.reshape(len(z), -1), [-z.sum()],
    ]  # fmt: skip
    return float((lesson.emphasis * errors**2).sum() / 2), np.concatenate(parts)


def feed_forward_gradient(weights: Array, lesson: Lesson) -> tuple[float, Array]:
    used = lesson.emphasis > 0
    inputs, units = lesson.inputs[used], weights[:-1].reshape(HIDDEN, -1)
    hidden = np.tanh(inputs @ units[:, :-2].T + units[:, -2])
    errors = hidden @ units[:, -1] + weights[-1] - lesson.targets[used]
    weighted = lesson.emphasis[used] * errors
    back = weighted[:, None] * units[:, -1] * (1 - hidden**2)
    by_unit = np.column_stack([back.T @ inputs, back.sum(axis=0), weighted @ hidden])
    return float(weighted @ errors / 2), np.append(by_unit, weighted.sum())


def train(method: Method, lesson: Lesson, seed: int, rounds: int) -> Array:
    """Adam, from small random weights."""
    dynamic = method == "dynamic"
    weights = np.random.default_rng(seed).normal(0, 0.1, DYNAMIC_SIZE if dynamic else FEED_FORWARD_SIZE)
    weights[0] += 0.5 * dynamic
    mean, square = np.zeros((2, len(weights)))
    for done in range(1, rounds + 1):
        _, gradient = (dynamic_gradient if dynamic else feed_forward_gradient)(weights, lesson)
        mean, square = 0.9 * mean + 0.1 * gradient, 0.99 * square + 0.01 * gradient**2
        weights -= LEARNING_RATE * mean / (1 - 0.9**done) / (np.sqrt(square / (1 - 0.99**done)) + 1e-9)
        if dynamic:  # |1 - alpha| + sum |a b| < 1: the state is bounded, and forgets its start
            weights[0] = np.clip(weights[0], 0.05, 1)
            a, b, _ = weights[1:INPUTS_AT].reshape(3, TERMS)
            a *= min(0.9 * weights[0] / np.abs(a * b).sum(), 1)
    return weights
