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
NOT_UP = "down|testing|unknown|dormant|not(present|ready|operational)|err|^[02-7]$"


class Recording:
    def __init__(self, files: Sequence[Path], sensors: Sensors, day_first: bool | None = None) -> None:
        """A folder stands for its files, but for a list of events."""
        self._sensors, parts = sensors, list[pl.DataFrame]()
        self._leaves: dict[tuple[str, ...], list[tuple[SensorPath, int, str]]] = {}  # by any path that leads to them
        for entry in (entry for group in sensors.groups.values() for entry in group):
            for sensor, leaf in entry.leaves.items():
                whole = bare(f"{entry.path}/{leaf}")
                for cut in range(1, len(whole)):
                    name = plain("".join(whole[cut:]))
                    self._leaves.setdefault(whole[:cut], []).append((entry, sensors.column[sensor], name))
        for file in files:
            within = (
                sorted(p for p in file.iterdir() if not p.name.startswith(("events", "."))) if file.is_dir() else [file]
            )
            for path in within:
                with opened(path) as stream:
                    times = Times(day_first)
                    for piece in read_pieces(stream, None, _lacking, ROUTER):
                        parts += self._read(piece, times)
        if not parts:
            raise InputError("the files hold none of the sensors' paths; `netreeve routers sensors` lists them")
        self.readings = pl.concat(parts).sort("time", maintain_order=True)
        steps = self.readings.select(pl.col("time").diff().over("router", "place", "column")).to_series()
        self.interval = float(np.median(known.to_numpy())) if len(known := steps.filter(steps > 0)) else 10.0

    def _read(self, piece: Piece, times: Times) -> Iterator[pl.DataFrame]:
        time, router, path = (next((n for n in names if n in piece.rows.columns), "") for names in (TIME, ROUTER, PATH))
        if not time:
            raise InputError("no column is named time, and the first has a name")
        for name in (time, router, path):
            piece.refuse(piece.rows[name].is_null(), piece.rows[name], "")
        paths = piece.rows[path].cast(pl.String)
        known = paths.is_in([text for text in paths.unique() if bare(text) in self._leaves])
        for (text,), rows in piece.rows.filter(known).partition_by(path, as_dict=True).items():
            part = piece._replace(rows=rows)
            seconds = times.read(part, rows[time]) / 1e6
            for sensor_path, column, name in self._leaves[bare(str(text))]:
                if name not in rows.columns:
                    continue
                key, cells = plain(sensor_path.key or ""), rows[name]
                if key and key not in rows.columns:
                    raise InputError(f"the rows of {text} need the column {sensor_path.key}")
                if cells.dtype == pl.String and self._sensors.names[column] == "oper-status":
                    cells = _is_up(part, cells)
                yield rows.select(
                    router=pl.col(router).cast(pl.String), time=seconds, column=pl.lit(column, pl.Int32),
                    place=pl.lit(sensor_path.place("")) + (pl.col(key).cast(pl.String) if key else pl.lit("")),
                    value=decimals(part, cells),
                ).drop_nulls()  # fmt: skip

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


def _is_up(piece: Piece, cells: pl.Series) -> pl.Series:
    words = cells.str.to_lowercase().str.replace_all(r"^im-state-|[\W_]", "")
    up = words.is_in(["up", "1"])
    piece.refuse(~up & ~words.str.contains(NOT_UP), cells, "is not a state such as up or down")
    return up.cast(pl.Float64)


def _lacking(names: set[str]) -> str | None:
    return None if names & {*ROUTER} and names & {*PATH} else "the columns Producer and EncodingPath"
