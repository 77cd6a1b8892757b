"""Request rates from flows, for services whose logs are out of reach: a connection counts as a request."""

from collections.abc import Sequence

import numpy as np

from netreeve.model import flows as f
from netreeve.model.prefixes import Prefix, holds
from netreeve.model.protocols import TCP
from netreeve.model.requests import CLIENT, COUNT, FLOW, MARKS, PROXY, TIME, Requests, new_requests

SYN = 2
MOST_PER_SAMPLE = 8  # so that a verdict rests on dozens of samples, however sparse they are


def connections(flows: f.Flows, servers: Sequence[Prefix], ports: Sequence[int], proxies: Sequence[Prefix]) -> Requests:
    flags = flows[f.TCP_FLAGS]
    opening = (flags & SYN != 0) | ((flags == 0) & (flows[f.SAMPLING] <= 1))  # some exporters send no flags
    usable = flows[f.MARKS] & (f.DUPLICATE | f.NO_ADDRESSES) == 0
    flows = flows[:, opening & usable & (flows[f.PROTO] == TCP) & np.isin(flows[f.DPORT], ports)]
    flows = flows[:, _among(servers, flows[f.DST_HIGH], flows[f.DST_LOW])]
    high, low = flows[f.SRC_HIGH], flows[f.SRC_LOW]
    rows = new_requests(len(high))
    rows[:, TIME], rows[:, COUNT] = flows[f.ARRIVAL], np.clip(flows[f.SAMPLING], 1, MOST_PER_SAMPLE)
    rows[:, CLIENT] = np.where((high == 0) & (low >> 32 == 0xFFFF), low, high)
    rows[:, MARKS] = FLOW | PROXY * _among(proxies, high, low)
    return rows


def _among(prefixes: Sequence[Prefix], high: f.Flows, low: f.Flows) -> f.Flows:
    inside = np.zeros(len(high), bool)
    for prefix in prefixes:
        inside |= holds(prefix, high, low)
    return inside
