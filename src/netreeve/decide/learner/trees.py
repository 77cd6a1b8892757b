"""scikit-learn's tree ensembles as plain arrays, which need no pickle and are walked by a kernel."""

from typing import Any, NamedTuple

import numpy as np

from netreeve.model.kernel import Array, inlined, kernel, uint64

# A node's children are at `left` and `left + 1`. A leaf is its own `left`, and no value passes its `cut`.
# `value` is a leaf's share of attacks; in other nodes it is the share of the training rows that went left.
NODE = np.dtype([("feature", "<u4"), ("left", "<u4"), ("cut", "<f4"), ("value", "<f4")])
DEEPEST, BLOCK = 40, 512


@inlined
def _down(nodes: Array, values: Array, row: int, at: int) -> int:
    node = nodes[uint64(at)]
    return uint64(node.left) + uint64(values[uint64(row), node.feature] > node.cut)


@kernel
def _walk(nodes: Array, roots: Array, values: Array, sums: Array) -> None:
    """Four rows go down a tree together, so that the processor waits for none of them."""
    for first in range(0, len(values), BLOCK):
        last = min(first + BLOCK, len(values)) - 1
        for root in roots:
            for i in range(first, last + 1, 4):
                j, k, m = min(i + 1, last), min(i + 2, last), min(i + 3, last)
                a = b = c = d = uint64(root)
                while True:
                    before = a + b + c + d
                    a, b = _down(nodes, values, i, a), _down(nodes, values, j, b)
                    c, d = _down(nodes, values, k, c), _down(nodes, values, m, d)
                    if a + b + c + d == before:
                        break
                sums[i] += nodes[a].value
                sums[i + 1] += nodes[b].value
                sums[i + 2] += nodes[c].value
                sums[i + 3] += nodes[d].value


@kernel
def _walk_both_ways(nodes: Array, roots: Array, values: Array, sums: Array, waiting: Array, shares: Array) -> None:
    """Where a value is unknown, a row goes both ways in the shares that the training rows did."""
    for row in range(len(values)):
        for root in roots:
            waiting[0], shares[0], count = root, 1.0, 1
            while count:
                count -= 1
                at, share = waiting[count], shares[count]
                node = nodes[at]
                if node.left == at:
                    sums[row] += share * node.value
                elif np.isnan(values[row, node.feature]):
                    waiting[count], shares[count] = node.left, share * node.value
                    waiting[count + 1], shares[count + 1] = node.left + 1, share * (1 - node.value)
                    count += 2
                else:
                    waiting[count] = node.left + (values[row, node.feature] > node.cut)
                    count += 1


class Trees(NamedTuple):
    nodes: Array
    roots: Array

    def score(self, values: Array) -> Array:
        values = np.ascontiguousarray(values, np.float32)
        sums = np.zeros(len(values) + 3)
        _walk(self.nodes, self.roots, values, sums)
        sums = sums[:-3]
        if (unknown := np.isnan(values)).any():
            rows = unknown.any(axis=1)
            again, room = np.zeros(rows.sum()), len(self.nodes) + 1
            _walk_both_ways(self.nodes, self.roots, values[rows], again, np.empty(room, np.int64), np.empty(room))
            sums[rows] = again
        return sums / len(self.roots)

    def work(self, values: Array) -> float:
        """About the comparisons that a row takes."""
        return float(len(self.roots) * np.log2(len(self.nodes) / len(self.roots)))

    def is_sound(self, features: int) -> bool:
        """Whether the kernels stay within the arrays and come to an end."""
        nodes, roots = self
        if nodes.dtype != NODE or roots.dtype != np.uint32 or nodes.ndim != 1 or roots.ndim != 1 or not len(roots):
            return False
        own, left = np.arange(len(nodes)), nodes["left"].astype(np.int64)
        leaf = left == own
        linked = np.where(leaf, nodes["cut"] == np.inf, (left > own) & (left + 1 < len(nodes)))
        reached = np.concatenate([roots, left[~leaf], left[~leaf] + 1])
        in_range = (nodes["feature"] < features) & (nodes["value"] >= 0) & (nodes["value"] <= 1)
        return bool((linked & in_range).all()) and np.array_equal(np.sort(reached), own)


def grow(kind: str, values: Array, labels: Array, weights: Array, seed: int, count: int = 48) -> Trees:
    from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier

    method = RandomForestClassifier if kind == "forest" else ExtraTreesClassifier
    ensemble = method(count, max_depth=DEEPEST, max_features="sqrt" if kind == "forest" else 0.5, random_state=seed)
    return flattened(ensemble.fit(values, labels, sample_weight=weights))


def flattened(ensemble: Any) -> Trees:
    parts, roots = [], [0]
    for tree in (estimator.tree_ for estimator in ensemble.estimators_):
        left, right, weight = tree.children_left, tree.children_right, tree.weighted_n_node_samples
        inner = left >= 0
        order = np.concatenate([[0], np.stack([left[inner], right[inner]], axis=1).ravel()])
        place = np.argsort(order) + roots[-1]
        nodes = np.zeros(len(order), NODE)
        cut = tree.threshold.astype(np.float32)
        cut = np.where(cut > tree.threshold, np.nextafter(cut, -np.inf), cut)  # scikit-learn compares in 64 bits
        nodes["feature"], nodes["left"] = np.maximum(tree.feature, 0), np.where(inner, place[left], place)
        nodes["cut"] = np.where(inner, cut, np.inf)
        nodes["value"] = np.where(inner, weight[left] / weight, tree.value[:, 0, -1] / tree.value[:, 0].sum(axis=1))
        parts.append(nodes[order])
        roots.append(roots[-1] + len(nodes))
    return Trees(np.concatenate(parts), np.array(roots[:-1], np.uint32))
