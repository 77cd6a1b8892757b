"""The volume baseline alone, replayed over CESNET-TimeSeries24's ten-minute series."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from netreeve.model.kernel import Array
from netreeve.twin import rhythm

WARM_UP, MONTH, HOUR, FLOOD_SIZES = 28 * rhythm.DAY, 30 * rhythm.DAY, 6, (5, 10)
TIMES = "times_10_minutes.csv.gz"


class Result(NamedTuple):
    alerts_a_month: float  # for each address; those within an hour count once
    caught: dict[int, float]  # of one-interval floods that add this many times the trailing 99th percentile


def ceilings(rates: Array, start: int) -> Array:
    """Each interval's ceiling, from the intervals before it."""
    memory, found = np.zeros(1, rhythm.RHYTHM)[0], np.zeros(len(rates))
    for index, rate in enumerate(rates.tolist()):
        found[index] = rhythm.expect(memory, start + index * rhythm.INTERVAL)[1]
        rhythm.learn(memory, rate, start + index * rhythm.INTERVAL)
    return found


def replay_folder(folder: Path) -> Result:
    times = pl.read_csv(folder / TIMES)["time"]
    start = int(times.head(1).str.to_datetime("%Y-%m-%d %H:%M:%S%z").dt.epoch("s")[0])
    alerts, caught = [], {size: list[float]() for size in FLOOD_SIZES}
    for path in sorted(set(folder.glob("*.csv.gz")) - {folder / TIMES}):
        series, rates = pl.read_csv(path, columns=["id_time", "n_packets"]), np.zeros(len(times))
        rates[series["id_time"].to_numpy()] = series["n_packets"].to_numpy() / rhythm.INTERVAL
        high = pl.Series(rates).rolling_quantile(0.99, "linear", WARM_UP).shift(1).to_numpy()[WARM_UP:]
        headroom = (ceilings(rates, start) - rates)[WARM_UP:]
        count, last = 0, -HOUR
        for index in np.flatnonzero(headroom < 0).tolist():
            count, last = (count + 1, index) if index - last >= HOUR else (count, last)
        alerts.append(count * MONTH / len(headroom))
        for size, shares in caught.items():
            shares.append(float((size * high > headroom).mean()))
    return Result(float(np.mean(alerts)), {size: float(np.mean(shares)) for size, shares in caught.items()})
