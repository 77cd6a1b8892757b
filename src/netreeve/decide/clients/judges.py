"""Orient: a client's evidence becomes one score, which is 1 at the line between ordinary and abusive."""

import math
from typing import get_args

from netreeve.decide.clients.policy import Method
from netreeve.decide.clients.table import BURST, ERRORS, KINDS, PAGES, PROBING, VOLUME
from netreeve.model.kernel import Array, Record, inlined, kernel

METHODS: tuple[Method, ...] = get_args(Method)
LIMITS, DYNAMIC, FEED_FORWARD, COUNTING = range(4)

TERMS, HIDDEN, AT_REST = 4, 8, 40
# The dynamic unit's weights: alpha, then a, b and c of each term, then one for each input, then a bias.
INPUTS_AT = 1 + 3 * TERMS
DYNAMIC_SIZE = INPUTS_AT + KINDS + 1
# The feed-forward network's: for each hidden unit its input weights, bias and output weight; then a bias.
FEED_FORWARD_SIZE = HIDDEN * (KINDS + 2) + 1


@inlined
def scaled(evidence: float) -> float:
    return math.tanh(evidence / 2)


@kernel
def unit_step(weights: Array, state: float, drive: float) -> float:
    """x(k+1) = (1 - alpha) x(k) + sum of a tanh(b x(k) + c) + s(k)"""
    following = (1 - weights[0]) * state + drive
    for term in range(1, 1 + TERMS):
        following += weights[term] * math.tanh(weights[term + TERMS] * state + weights[term + 2 * TERMS])
    return float(following)


@kernel
def pass_time(weights: Array, record: Record, seconds: int) -> None:
    state = float(record.next_state)
    for _ in range(min(seconds - 1, AT_REST)):
        state = unit_step(weights, state, weights[DYNAMIC_SIZE - 1])
    record.state = state


@kernel
def score(method: int, weights: Array, record: Record, evidence: Array) -> float:
    """A trained method's weights are followed by the output that counts as 1."""
    if method == LIMITS:  # a scanner is both quick and wrong
        return float(
            max(math.hypot(evidence[BURST], evidence[PROBING]), evidence[PAGES], evidence[VOLUME], evidence[ERRORS])
        )
    if method == COUNTING:
        return float(record.seen / weights[-1])
    if method == DYNAMIC:
        drive = weights[DYNAMIC_SIZE - 1]
        for kind in range(KINDS):
            drive += weights[INPUTS_AT + kind] * scaled(evidence[kind])
        record.next_state = unit_step(weights, float(record.state), drive)
        return float(record.next_state / weights[-1])
    output = weights[FEED_FORWARD_SIZE - 1]
    for at in range(0, FEED_FORWARD_SIZE - 1, KINDS + 2):
        drive = weights[at + KINDS]
        for kind in range(KINDS):
            drive += weights[at + kind] * scaled(evidence[kind])
        output += weights[at + KINDS + 1] * math.tanh(drive)
    return float(output / weights[-1])
