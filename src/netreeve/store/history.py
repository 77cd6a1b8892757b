"""Traffic history in Parquet: by the minute for two days, by the hour for the retention period, under a disk cap."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
from msgspec import Meta, Struct

from netreeve.model.kernel import Array
from netreeve.store.files import replacing
from netreeve.twin.meters import TICKS
from netreeve.twin.samples import Samples
from netreeve.twin.services import EPHEMERAL, labels, service_ports

if TYPE_CHECKING:
    import polars as pl

FOLDER = "history-1"  # the number is the format's version
MINUTE, HOUR, DAY = 60, 3600, 86400
MINUTES_KEPT, TOP_ROWS = 2 * DAY, 1000
# What is kept of the heaviest rows. The rest of a period is summed with these null, so totals stay whole.
DETAILS = ["near_high", "near_low", "far_high", "far_low", "port"]
TOTALS = ["time", "outbound", "proto"]


class HistorySettings(Struct, frozen=True, forbid_unknown_fields=True):
    days: Annotated[float, Meta(ge=0, le=3660)] = 90  # 0 keeps none
    max_gb: Annotated[float, Meta(gt=0)] = 2


def _rolled_up(rows: "pl.DataFrame", step: int) -> "pl.DataFrame":
    """Small rows first lose their remote network, and only then their local address and port."""
    import polars as pl

    rows = rows.with_columns(pl.col("time") // step * step)
    for dropped, most in (([], 0), (DETAILS[2:4], TOP_ROWS // 2), (DETAILS, TOP_ROWS)):
        rank = pl.min_horizontal(pl.col(c).rank("ordinal", descending=True).over("time") for c in ("packets", "bytes"))
        rows = rows.with_columns(pl.when(rank <= most).then(pl.col(name)).alias(name) for name in dropped)
        rows = rows.group_by(TOTALS + DETAILS).agg(pl.col("packets", "bytes").sum())
    return rows.sort("time")


class History:
    def __init__(self, state: Path, settings: HistorySettings) -> None:
        self.folder, self.settings = state / FOLDER, settings

    def add(self, samples: Samples, now: float) -> None:
        """Store the samples, merge the files of finished hours and days, and delete what is too old or too much."""
        import polars as pl

        if len(samples) and self.settings.days:
            self._write(_rolled_up(pl.DataFrame(_columns(samples)), MINUTE), "minutes", int(now))
        for name, length, into, step in (("minutes", HOUR, "hours", HOUR), ("hours", DAY, "days", HOUR)):
            latest = max((_start(path) for path in self._files(into)), default=-length)
            sources = [path for path in self._files(name) if latest + length <= _start(path) < now // length * length]
            for start in sorted({_start(path) // length * length for path in sources}):
                group = [path for path in sources if start <= _start(path) < start + length]
                self._write(_rolled_up(pl.read_parquet(group, glob=False), step), into, start)
        self._prune(now)

    def scan(self, since: float, until: float, unsaved: Samples | None = None) -> "tuple[pl.LazyFrame | None, int]":
        """Rows from `since` to `until`, and their step: a minute where those are still kept, else an hour."""
        import polars as pl

        minutes, hours = self._files("minutes"), self._files("hours") + self._files("days")
        fine = until - since <= DAY and (
            not hours or (bool(minutes) and max(since, min(map(_start, hours)) + HOUR) >= _start(minutes[0]))
        )
        paths, covered = [], 0
        for name, length in (("minutes", 0),) if fine else (("days", DAY), ("hours", HOUR), ("minutes", 0)):
            files = [path for path in self._files(name) if _start(path) >= covered]
            covered = max([covered, *(_start(path) + length for path in files)])
            paths += [path for path in files if since - length <= _start(path) <= until + HOUR]
        parts = [pl.scan_parquet(paths, glob=False)] if paths else []
        parts += [pl.LazyFrame(_columns(unsaved))] if unsaved is not None and len(unsaved) else []
        rows = (
            pl.concat(parts, how="diagonal").filter(pl.col("time").is_between(since, until, "left")) if parts else None
        )
        return rows, MINUTE if fine else HOUR

    def _files(self, name: str) -> list[Path]:
        return sorted((self.folder / name).glob("*.parquet"), key=_start)

    def _write(self, rows: "pl.DataFrame", name: str, start: int) -> None:
        (self.folder / name).mkdir(parents=True, exist_ok=True)
        while (path := self.folder / name / f"{start}.parquet").exists():
            start += 1
        with replacing(path) as out:
            rows.write_parquet(out)

    def _prune(self, now: float) -> None:
        kept = []
        for name in ("minutes", "hours", "days"):
            age = min(self.settings.days * DAY, MINUTES_KEPT) if name != "days" else self.settings.days * DAY + DAY
            for path in self._files(name):
                kept.append(path) if now - _start(path) <= age else path.unlink()
        size = sum(path.stat().st_size for path in kept)
        for path in sorted(kept, key=_start):
            if size > self.settings.max_gb * 1e9:
                size -= path.stat().st_size
                path.unlink()


def _start(path: Path) -> int:
    return int(path.stem)


def _columns(samples: Samples) -> dict[str, Array]:
    """The remote end is kept as its /24 or /48, and of the two ports the one that is a service (else 0)."""
    sport, dport = (labels(samples, column, service_ports(samples, column)) for column in ("sport", "dport"))
    v4, packets = samples["near_high"] == 0, samples["packets"].astype(np.float64)
    return {
        "time": samples["tick"] // TICKS,
        "outbound": samples["kind"] >> 4 > 0,
        "proto": samples["proto"].copy(),
        "near_high": samples["near_high"].copy(),
        "near_low": samples["near_low"].copy(),
        "far_high": samples["far_high"] >> 16 << 16,
        "far_low": np.where(v4, samples["far_low"] >> 8 << 8, 0),
        "port": (np.minimum(sport, dport) % EPHEMERAL).astype(np.uint16),
        "packets": packets,
        "bytes": packets * samples["length"],
    }
