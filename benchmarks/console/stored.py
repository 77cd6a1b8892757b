"""Days of traffic history, as full as they can be."""

import time

import numpy as np
import polars as pl

from netreeve.model.prefixes import V4_MAPPED
from netreeve.store.history import DAY, FOLDER, HOUR, TOP_ROWS


def store_history(state, count, random):
    (days := state / FOLDER / "days").mkdir(parents=True)
    rows = 24 * 2 * TOP_ROWS  # as many as are kept: the heaviest by packets, and by bytes
    for start in (int(time.time()) // DAY - 1 - np.arange(count)) * DAY:
        packets = 1000 * random.pareto(1.2, rows)
        columns = {
            "time": start + np.sort(random.integers(24, size=rows)) * HOUR,
            "outbound": random.random(rows) < 0.5,
            "proto": random.choice([6, 17], rows).astype(np.uint8),
            "near_high": np.zeros(rows, np.int64),
            "near_low": V4_MAPPED | 0xC6120000 + random.integers(4096, size=rows),
            "far_high": np.zeros(rows, np.int64),
            "far_low": V4_MAPPED | random.integers(1 << 16, 223 << 16, rows) << 8,
            "port": random.choice([0, 53, 80, 443], rows).astype(np.uint16),
            "packets": packets,
            "bytes": 900 * packets,
        }
        pl.DataFrame(columns).write_parquet(days / f"{start}.parquet")
