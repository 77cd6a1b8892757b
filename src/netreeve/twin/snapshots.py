"""Joins what the twins of several partitions have learned, and divides it again."""

from collections.abc import Mapping, Sequence

import numpy as np

from netreeve.model.kernel import Array
from netreeve.twin.samples import join

METERS = ("hosts", "blocks", "prefixes")


def merged(snapshots: Sequence[Mapping[str, Array]]) -> Mapping[str, Array]:
    """As one twin of all their prefixes would have saved it. The snapshots are used up."""
    if len(snapshots) == 1:
        return snapshots[0]
    clock, before = np.max([snapshot["clock"] for snapshot in snapshots], axis=0), 0
    for snapshot in snapshots:
        snapshot["usual"]["tick"] += clock[0] - snapshot["clock"][0]
        for name in METERS:
            snapshot[name]["rhythm"] += before * (snapshot[name]["rhythm"] > 0)
        before += len(snapshot["rhythms"])
    whole = {name: join([snapshot[name] for snapshot in snapshots]) for name in (*METERS, "usual", "rhythms")}
    whole["usual"] = whole["usual"].take(np.argsort(whole["usual"]["tick"], kind="stable"))
    return whole | {"clock": clock, "network": network_of(whole["prefixes"])}


def network_of(prefixes: Array) -> Array:
    """The whole network's baselines, as the sum of these prefixes'. Its rhythm is learned anew."""
    kinds, inverse = np.unique(prefixes["kind"], return_inverse=True)
    network = np.zeros(len(kinds), prefixes.dtype)
    network["kind"] = kinds
    np.add.at(network["usual"], inverse, prefixes["usual"])
    return network
