import numpy as np
import polars as pl
import pytest

from netreeve.store.history import DAY, History, HistorySettings
from netreeve.twin.samples import SAMPLE

MIDNIGHT = 20_000 * DAY


def fill(history, hours, rows=1500):
    for hour in range(hours):
        samples = np.zeros(rows, SAMPLE)
        samples["tick"], samples["near_low"] = (MIDNIGHT + hour * 3600) * 10, np.arange(rows)
        samples["packets"], samples["length"] = 1, 100
        samples["packets"][7] = 1001
        history.add(samples, MIDNIGHT + hour * 3600 + 300)


def test_roll_ups_keep_totals_and_top_talkers_and_count_nothing_twice(tmp_path):
    history = History(tmp_path, HistorySettings())
    fill(history, 60)
    rows = history.scan(MIDNIGHT, MIDNIGHT + 3 * DAY)[0].collect()
    assert rows["packets"].sum() == 60 * 2500
    assert rows.filter(pl.col("near_low") == 7)["packets"].sum() == 60 * 1001
    assert len(rows) <= 60 * 1002
    assert history.scan(MIDNIGHT + 58 * 3600, MIDNIGHT + 59 * 3600)[0].collect()["packets"].sum() == 2500


@pytest.mark.parametrize("settings", [HistorySettings(days=0.25), HistorySettings(max_gb=3e-5)])
def test_retention_and_the_disk_cap_delete_the_oldest(tmp_path, settings):
    history = History(tmp_path, settings)
    fill(history, 20)
    times = history.scan(MIDNIGHT, MIDNIGHT + 2 * DAY)[0].collect()["time"]
    assert times.min() >= MIDNIGHT + 8 * 3600
    assert times.max() == MIDNIGHT + 19 * 3600
