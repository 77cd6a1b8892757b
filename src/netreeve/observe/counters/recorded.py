"""Recorded telemetry: tables with a time, a router, an encoding path, and a column for each leaf."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from netreeve.model.errors import InputError
from netreeve.model.sensors import BURST, Readings, SensorPath, Sensors, bare
from netreeve.observe.cells import Times, decimals
from netreeve.observe.table_files import opened
from netreeve.observe.text_tables import Piece, plain, read_pieces

TIME, ROUTER, PATH = ("time", "timestamp", "unnamed0"), ("producer", "router", "source"), ("encodingpath", "path")


class Recording:
    def __init__(self, files: Sequence[Path], sensors: Sensors, day_first: bool | None = None) -> None:
        """A folder stands for its files, but for a list of events."""
        self._sensors, parts = sensors, list[pl.DataFrame]()
        for file in files:
            within = (
                sorted(p for p in file.iterdir() if not p.name.startswith(("events", "."))) if file.is_dir() else [file]
            )
            for path in within:
                with opened(path) as stream:
                    times = Times(day_first)
                    parts += [
                        part for piece in read_pieces(stream, None, _lacking) for part in self._read(piece, times)
                    ]
        if not parts:
            raise InputError("the files hold none of the sensors' paths; `netreeve routers sensors` lists them")
        self.readings = pl.concat(parts).sort("time", maintain_order=True)
        steps = self.readings.select(pl.col("time").diff().over("router", "place", "column")).to_series()
        self.interval = float(np.median(known.to_numpy())) if len(known := steps.filter(steps > 0)) else 10.0

    def _read(self, piece: Piece, times: Times) -> Iterator[pl.DataFrame]:
        time, router, path = (next((n for n in names if n in piece.rows.columns), "") for names in (TIME, ROUTER, PATH))
        if not time:
            raise InputError("no column is named time, and the first has a name")
        for (text,), rows in piece.rows.partition_by(path, as_dict=True).items():
            part = piece._replace(rows=rows)
            for name in (time, router, path):
                part.refuse(rows[name].is_null(), rows[name], "")
            seconds, steps = times.read(part, rows[time]) / 1e6, bare(str(text))
            for sensor_path in (entry for group in self._sensors.groups.values() for entry in group):
                for column, cells in self._columns(sensor_path, steps, rows):
                    key = plain(sensor_path.key or "")
                    if key and key not in rows.columns:
                        raise InputError(f"the rows of {text} need the column {sensor_path.key}")
                    if cells.dtype == pl.String and self._sensors.names[column] == "oper-status":
                        cells = (cells.str.to_lowercase() == "up").cast(pl.Float64)
                    yield rows.select(
                        router=pl.col(router).cast(pl.String), time=seconds, column=pl.lit(column, pl.Int32),
                        place=pl.lit(sensor_path.place("")) + (pl.col(key).cast(pl.String) if key else pl.lit("")),
                        value=decimals(part, cells),
                    ).drop_nulls()  # fmt: skip

    def _columns(
        self, entry: SensorPath, steps: tuple[str, ...], rows: pl.DataFrame
    ) -> Iterator[tuple[int, pl.Series]]:
        for sensor, leaf in entry.leaves.items():
            whole = bare(f"{entry.path}/{leaf}")
            if whole[: len(steps)] == steps and (name := plain("".join(whole[len(steps) :]))) in rows.columns:
                yield self._sensors.column[sensor], rows[name]

    def bursts(self) -> dict[str, list[Readings]]:
        """By router, in time order."""
        found: dict[str, list[Readings]] = {}
        for (router,), rows in sorted(self.readings.partition_by("router", as_dict=True).items()):
            bursts, start = found.setdefault(str(router), []), -np.inf
            for place, column, value, time in rows.select("place", "column", "value", "time").iter_rows():
                if time > start + BURST * self.interval:
                    start = time
                    bursts.append({})
                bursts[-1][place, column] = value, time
        return found


def _lacking(names: set[str]) -> str | None:
    return None if names & {*ROUTER} and names & {*PATH} else "the columns Producer and EncodingPath"
