"""The paper's five feature selectors. Each takes scaled rows and labels, and returns the columns to keep."""

from collections.abc import Callable

import numpy as np

from netreeve.model.kernel import Array

KEPT = 10


def _best(scores: Array) -> Array:
    return np.sort(np.argsort(-np.nan_to_num(scores), kind="stable")[:KEPT])


def anova(values: Array, labels: Array) -> Array:
    from sklearn.feature_selection import f_classif

    with np.errstate(divide="ignore", invalid="ignore"):
        return _best(f_classif(values.astype(np.float64), labels)[0])


def chi_square(values: Array, labels: Array) -> Array:
    from sklearn.feature_selection import chi2

    return _best(chi2((values - values.min(axis=0)) / np.ptp(values, axis=0), labels)[0])


def fisher(values: Array, labels: Array) -> Array:
    classes = [values[labels == label] for label in (0, 1)]
    between = sum(len(rows) * (rows.mean(axis=0) - values.mean(axis=0)) ** 2 for rows in classes)
    return _best(np.divide(between, sum(len(rows) * rows.var(axis=0) for rows in classes) + 1e-12))


def backward_elimination(values: Array, labels: Array) -> Array:
    """Drop the feature whose loss raises the squared error of a linear fit least, until ten are left."""
    centred = values.astype(np.float64) - values.mean(axis=0)
    gram, moments = centred.T @ centred + 1e-3 * np.eye(values.shape[1]), centred.T @ (labels - labels.mean())
    kept = np.arange(values.shape[1])
    while len(kept) > KEPT:
        inverse = np.linalg.inv(gram[np.ix_(kept, kept)])
        kept = np.delete(kept, np.argmin((inverse @ moments[kept]) ** 2 / np.diag(inverse)))
    return kept


def recursive_elimination(values: Array, labels: Array) -> Array:
    from sklearn.feature_selection import RFE
    from sklearn.linear_model import LogisticRegression

    return np.flatnonzero(
        RFE(LogisticRegression(solver="newton-cholesky"), n_features_to_select=KEPT, step=2)
        .fit(values.astype(np.float64), labels)
        .support_
    )


SELECTORS: dict[str, Callable[[Array, Array], Array]] = {
    "anova": anova,
    "chi-square": chi_square,
    "backward": backward_elimination,
    "fisher": fisher,
    "recursive": recursive_elimination,
}


def select(name: str, values: Array, labels: Array) -> Array:
    """Constant columns are never kept, unless there are no others."""
    varying = np.flatnonzero(np.ptp(values, axis=0) > 1e-6)
    if len(varying) <= KEPT:
        return varying if len(varying) else np.arange(1)
    return np.asarray(varying[SELECTORS[name](values[:, varying], labels)])
