"""The paper's labeller: two Gaussian mixtures vote on rows that nobody has labelled."""

import warnings

import numpy as np

from netreeve.decide.learner.perceptron import softmax
from netreeve.model.kernel import Array

ROUNDS, RIDGE = 20, 0.01


def _membership(values: Array, weights: Array) -> Array:
    """One round of EM: fit a Gaussian to each column of weights, and share the rows out anew."""
    densities = []
    for weight in (weights + 1e-9).T:
        offset = values - np.average(values, axis=0, weights=weight)
        covariance = (offset.T * weight) @ offset / weight.sum() + RIDGE * np.eye(values.shape[1])
        distance = (offset @ np.linalg.inv(covariance) * offset).sum(axis=1)
        densities.append(np.log(weight.sum()) - (distance + np.linalg.slogdet(covariance)[1]) / 2)
    return softmax(np.stack(densities, axis=1))


def label(rows: Array, baseline: Array, known: Array, seed: int) -> Array:
    """Labels for scaled `rows`, given a baseline set and its `known` labels."""
    from sklearn.cluster import KMeans

    both, fixed = np.vstack([baseline, rows]).astype(np.float64), np.eye(2)[known]
    guided = np.zeros((len(rows), 2))
    for _ in range(ROUNDS):
        guided = _membership(both, np.vstack([fixed, guided]))[len(baseline) :]
    if len(rows) < 2:
        return np.asarray(guided[:, 1] > 0.5, np.int8)
    with warnings.catch_warnings(action="ignore"):  # equal rows make one cluster, which does no harm
        free = np.eye(2)[KMeans(2, n_init=1, random_state=seed).fit_predict(rows)]
    for _ in range(ROUNDS):
        free = _membership(both[len(baseline) :], free)
    # Clusters have no names, and quiet rows split in two as well: each takes its members' mean guided vote.
    meaning = free.T @ guided[:, 1] / (free.sum(axis=0) + 1e-9)
    return np.asarray((free @ meaning + guided[:, 1]) / 2 > 0.5, np.int8)
