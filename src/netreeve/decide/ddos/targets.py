"""Where a flood is aimed: a few hosts, or a carpet over prefixes."""

import numpy as np

from netreeve.model.coverage import Coverage
from netreeve.model.kernel import Array
from netreeve.model.prefixes import Prefix, covering, holds, prefix_of
from netreeve.twin.traffic import Window

FEW, MOST_PREFIXES = 4, 64


def _heaviest(keys: Array, weights: Array, share: float) -> list[Array] | None:
    """A mask for each of the FEW keys that carry `share` of the weight; None if it takes more."""
    _, inverse = np.unique(keys, return_inverse=True)
    totals = np.bincount(inverse, weights)
    order = np.argsort(-totals, kind="stable")
    needed = int(np.searchsorted(np.cumsum(totals[order]), share * totals.sum())) + 1
    return [inverse == index for index in order[:needed]] if needed <= FEW else None


def hosts_hit(flood: Window) -> list[Prefix]:
    """None of them, if the flood is spread over more than a FEW."""
    high, low = flood.rows["near_high"], flood.rows["near_low"]
    masks = _heaviest(high * 31 ^ low, flood.pps, 0.8)
    return [prefix_of(high[mask][0], low[mask][0], 128) for mask in masks or ()]


def carpets(flood: Window, coverage: Coverage) -> list[Prefix]:
    """The narrowest prefixes that hold the flood, each within one protected prefix, heaviest first."""
    high, low = flood.rows["near_high"], flood.rows["near_low"]
    left, found = flood.pps.copy(), list[Prefix]()
    while left.sum() > 0.03 * flood.pps.sum() and len(found) < MOST_PREFIXES:
        row = int(left.argmax())
        network = coverage.widest_around(prefix_of(high[row], low[row], 128))
        inside = holds(network, high, low) & (left > 0)
        blocks = _heaviest(np.where(high == 0, low >> 8, high)[inside], left[inside], 0.95)
        parts = [covering(high[inside][mask], low[inside][mask]) for mask in blocks or []]
        kept = np.any(blocks, axis=0) if blocks else slice(None)
        whole = covering(high[inside][kept], low[inside][kept])
        found += parts if parts and 2 * sum(part.num_addresses for part in parts) <= whole.num_addresses else [whole]
        left[inside] = 0
    return found
