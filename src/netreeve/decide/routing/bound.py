"""The least peak utilisation that any routing can have: a linear programme over whole trees, one set for each target.

Any link prices prove a bound: all traffic pays at least its shortest distance, and no link holds more than the peak.
The bound returned is computed that way, so it holds whatever the solver's tolerances, and also when time runs out.
"""

import time
from typing import NamedTuple

import highspy
import numpy as np

from netreeve.model.kernel import Array
from netreeve.twin.loads import Igp
from netreeve.twin.paths.shortest import INF

GAP, TIE_BREAK, ROWS_AT_ONCE = 1e-7, 1e-8, 20


class Bound(NamedTuple):
    value: float
    tight: bool  # some splittable routing reaches it
    seconds: float


def sparse(rows: Array) -> tuple[int, Array, Array, Array]:
    """As HiGHS takes rows or columns."""
    row, column = rows.nonzero()
    return len(row), np.searchsorted(row, np.arange(len(rows))), column, rows[row, column]


def lower_bound(igp: Igp, seconds: float = 60) -> Bound:
    deadline, targets, up = time.thread_time() + seconds, len(igp.targets), igp.topology.up
    trees = igp.spread(igp.weight, by_target=True)[0] / igp.capacity
    if not (unit := float(trees.sum(axis=0).max(initial=0))):
        return Bound(0.0, True, 0.0)
    trees /= unit
    # Column 0 is the peak. A link gets its row only once it is over the peak.
    solver, rows, ones = highspy.Highs(), np.empty(0, int), np.ones(targets)
    solver.setOptionValue("output_flag", False)
    solver.setOptionValue("presolve", "off")
    solver.addCol(1.0, 0.0, INF, 0, [], [])
    solver.addRows(targets, ones, ones, 0, [], [], [])
    solver.addCols(targets, 0 * ones, 0 * ones, INF * ones, *sparse(np.eye(targets)))
    usage, peak, best = trees.sum(axis=0), 0.0, 0.0
    while True:
        over = np.setdiff1d(np.flatnonzero(usage > peak * (1 + GAP)), rows)
        if len(over := over[np.argsort(-usage[over])[:ROWS_AT_ONCE]]):
            added = np.column_stack([-np.ones(len(over)), trees[:, over].T])
            solver.addRows(len(over), np.full(len(over), -INF), np.zeros(len(over)), *sparse(added))
            rows = np.append(rows, over)
        solver.run()
        solution = solver.getSolution()
        values, duals = np.array(solution.col_value), np.array(solution.row_dual)
        peak, usage = values[0], values[1:] @ trees
        # Among trees of one price, prefer those that spare busy links.
        prices = (usage / usage.max()) ** 4 + 0.02
        prices *= TIE_BREAK / prices.sum()
        prices[rows] += np.maximum(-duals[targets:], 0)
        new = igp.spread(np.where(up, prices / igp.capacity, INF), by_target=True)[0] / (igp.capacity * unit)
        paid = new @ prices
        best = max(best, float(paid.sum() / prices[up].sum()))
        better = np.flatnonzero(paid < duals[:targets] - GAP * peak / targets)
        settled = not len(better) and not len(np.setdiff1d(np.flatnonzero(usage > peak * (1 + GAP)), rows))
        if (tight := settled or usage.max() <= best * (1 + 3 * GAP)) or time.thread_time() > deadline:
            return Bound(best * unit, bool(tight), time.thread_time() - deadline + seconds)
        columns, zeros = (
            np.column_stack([better[:, None] == np.arange(targets), new[better][:, rows]]),
            0 * ones[better],
        )
        solver.addCols(len(better), zeros, zeros, zeros + INF, *sparse(columns))
        trees = np.vstack([trees, new[better]])
