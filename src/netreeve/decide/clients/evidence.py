"""Observe: what one request adds to a client's record, and how the record compares with the site's normal."""

import math

import numpy as np

from netreeve.decide.clients.table import BURST, ERRORS, KINDS, PAGES, PROBING, SUBNET, VOLUME
from netreeve.model.kernel import Array, Record, inlined, kernel
from netreeve.model.requests import (
    AGENT,
    BLIND,
    CLIENT,
    COUNT,
    FLOW,
    FORWARDED,
    MARKS,
    MESSAGE,
    PATH,
    REFERRED,
    RELAYED,
    STATIC,
    STATUS,
    is_private,
)

# By kind of evidence: the least limit, and the seconds in which a sum falls to 1/e.
FLOORS = np.array([20.0, 100.0, 200.0, 10.0, 30.0, 250.0])
MEMORY = np.array([10.0, 60.0, 60.0, 300.0, 60.0, 60.0])
STEADY_MEMORY, BROWSER_CREDIT = 180.0, 10.0
FULL_PER_SECOND, SURPLUS_WEIGHT = 12, 0.15  # a page load is one short burst, and a flood is not
BINS, BINS_PER_DOUBLING, FLOOR_BIN = 32, 4, 16
LEAST_VISITS, USUAL_SHARE, MARGIN, MOST_STRETCH, KEPT_VISITS = 30, 0.9, 2.0, 8.0, 5000
MANY_AGENTS, FEW_CLIENTS, BROWSING = 4, 16, 0.3  # the signs of a proxy

SITE = np.dtype(
    [
        ("limits", np.float64, KINDS + 1),
        ("histograms", np.float64, (KINDS + 1, BINS)),  # of the peaks of visits
        ("error_share", np.float64),  # the mean over visits
        ("tolerance", np.float64),
        ("throttle_for", np.int64),
        ("block_for", np.int64),
        ("block_after", np.int64),
        ("salt", np.int64),
        ("used", np.int64, 2),  # slots, of clients and of subnets
        ("sweep", np.int64),
        ("ordinary", np.int64),  # requests from clients with no verdict
    ],
    align=True,
)


@kernel
def fade(record: Record, seconds: int) -> None:
    minute = math.exp(-seconds / MEMORY[PAGES])
    for kind in range(KINDS):
        record.sums[kind] *= minute if MEMORY[kind] == MEMORY[PAGES] else math.exp(-seconds / MEMORY[kind])
    record.assets *= minute
    record.seen *= minute
    record.failures *= minute
    record.steady *= math.exp(-seconds / STEADY_MEMORY)
    record.in_second, record.age = 0, min(record.age + seconds, 0xFFFF)


@kernel
def observe(record: Record, row: Array) -> float:
    """Returns what the request adds to the evidence against its subnet."""
    count, marks, status, first = row[COUNT], row[MARKS], row[STATUS], record.in_second == 0
    full = min(count, max(FULL_PER_SECOND - record.in_second, 0))
    weight = full + (count - full) * SURPLUS_WEIGHT
    record.in_second = min(record.in_second + count, 0xFFFF)
    record.requests = min(record.requests + count, 0xFFFFFFFF)
    record.seen += count
    record.sums[VOLUME] += weight
    if marks & (FLOW | MESSAGE):
        record.forgeable |= marks & FLOW != 0
        return 0.0
    if not record.until:  # what comes after a verdict is no sign of a proxy: scanners try odd headers as they go on
        record.agents |= 0xFFFF if marks & RELAYED else marks >> AGENT
        record.browses = record.assets >= BROWSING * record.seen
    # 408, 429 and 499 are the doing of a slow link, a throttle and a closed tab.
    failed = 400 <= status < 499 and status != 408 and status != 429
    if marks & STATIC:
        record.assets += not failed
        novelty = 0.0 if marks & REFERRED else 0.1
        steady = -0.5 if marks & REFERRED or record.in_second > 3 else 0.5 * first
    else:
        # Where the log cannot tell, a page that succeeds gets the benefit of the doubt.
        doubt = marks & BLIND and not failed
        record.sums[BURST] += 0.25 * weight if marks & REFERRED else 0.35 if doubt else 1.0
        record.sums[PAGES] += weight
        record.sums[ERRORS] += failed * (0.5 if marks & REFERRED else 1.0)
        novelty, steady = 0.4 if marks & REFERRED else 1.0, 1.0 * first
    record.failures += failed
    if failed and status != 401:  # an expired session fails on every path
        if record.paths >= 32 or record.sums[PROBING] < 0.05:
            record.failed, record.paths = 0, 0
        bit = 1 << (row[PATH] & 63)
        if novelty and not record.failed & bit:
            record.failed |= bit
            record.paths += 1
            record.sums[PROBING] += novelty
    before = max(record.steady, 0.0)
    record.steady = max(record.steady + steady, -BROWSER_CREDIT)
    return float(max(record.steady, 0.0) - before)


@kernel
def seems_proxy(record: Record, site: Record, row: Array) -> bool:
    """Three of four signs, since a client can fake two. Holding back a load balancer would shut out the whole site."""
    private = is_private(row[CLIENT])
    if row[MARKS] & FORWARDED and not private:
        return False
    agents = 0
    for bit in range(16):
        agents += record.agents >> bit & 1
    return bool(private + (agents >= MANY_AGENTS) + (site.used[0] <= FEW_CLIENTS) + record.browses >= 3)


@inlined
def note_peak(record: Record, slot: int, kind: int, value: float) -> None:
    if value * 2 ** (FLOOR_BIN / BINS_PER_DOUBLING) > FLOORS[kind]:
        found = math.ceil(FLOOR_BIN + BINS_PER_DOUBLING * math.log2(value / FLOORS[kind]))
        record.peaks[slot] = max(record.peaks[slot], min(found, BINS - 1))


@kernel
def weigh(record: Record, site: Record, out: Array) -> None:
    """Each kind of evidence as a share of its limit."""
    error_share = record.failures / record.seen
    unusual = min(error_share / (0.1 + 0.5 * site.error_share), 1.0)
    for kind in range(KINDS):
        value = float(record.sums[kind])
        if kind == BURST:  # pages that come with their images and scripts are a browser's
            value -= min(0.5 * record.assets, 0.6 * value)
        elif kind == PROBING:
            value *= unusual
        elif kind == ERRORS:
            value *= unusual * error_share
        if not record.taught:
            note_peak(record, kind, kind, value)
        out[kind] = value / site.limits[kind]


@kernel
def _learn(site: Record, kind: int, peak: int) -> float:
    counts, visits, below = site.histograms[kind], 0.0, 0.0
    counts[peak] += 1
    for index in range(BINS):
        visits += counts[index]
    for index in range(BINS if visits >= LEAST_VISITS else 0):
        below += counts[index]
        if below >= USUAL_SHARE * visits:
            stretch = MARGIN * 2 ** ((index - FLOOR_BIN) / BINS_PER_DOUBLING)
            site.limits[kind] = site.tolerance * FLOORS[kind] * min(max(stretch, 1.0), MOST_STRETCH)
            break
    for index in range(BINS if visits > KEPT_VISITS else 0):
        counts[index] /= 2
    return visits


@kernel
def teach(site: Record, record: Record, subnet: bool) -> None:
    """One vote for each visitor, however much it sends. Probing never becomes normal."""
    record.taught = 1
    if subnet:
        _learn(site, int(SUBNET), record.peaks[0])
    elif record.peaks[PROBING] < FLOOR_BIN:
        visits = 1.0
        for kind in range(KINDS):
            visits = _learn(site, kind, record.peaks[kind])
        site.error_share += (record.failures / max(record.seen, 1e-9) - site.error_share) / max(visits, LEAST_VISITS)
