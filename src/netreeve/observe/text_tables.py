"""Tables as people save them: CSV with any separator or title, JSON Lines and Parquet, streamed in pieces."""

import csv
import io
import json
import re
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator
from typing import BinaryIO, NamedTuple, NoReturn, TextIO

import polars as pl

from netreeve.model.errors import InputError

LINE = "#"  # the column that holds each row's line number
PIECE, MAX_LINE, MAX_TITLE_LINES, PARQUET_ROWS = 4 << 20, 1 << 20, 50, 100_000
SEPARATORS = ",;\t|"
BLANKS = ["", "-", "null", "NULL", "N/A", "n/a", "NA", "NaN", "nan", "None"]


class Piece(NamedTuple):
    """Some rows, with plain column names and a LINE column. Text cells are trimmed, and null where blank."""

    rows: pl.DataFrame
    unit: str = "line"
    separator: str = ""

    def refuse(self, wrong: pl.Series, cells: pl.Series, cause: str) -> None:
        """Raise for the first row that is wrong, if there is one."""
        if wrong.any():
            row = int(wrong.arg_true()[0])
            shown = "is empty" if cells[row] is None else f"{str(cells[row])[:60]!r} {cause}"
            raise InputError(f"{self.unit} {self.rows[LINE][row]}: {cells.name} {shown}")


def plain(name: str) -> str:
    """A column name without its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.lower())


def read_pieces(
    stream: BinaryIO, wanted: Collection[str] | None, lacking: Callable[[set[str]], str | None]
) -> Iterator[Piece]:
    """Stream the `wanted` columns (plain names; None for all). `lacking` says what a header is missing, if anything."""
    if stream.peek(4)[:4] == b"PAR1":  # type: ignore[attr-defined]
        yield from _parquet(stream, wanted, lacking)
        return
    text = io.TextIOWrapper(stream, encoding="utf-8-sig", errors="replace")
    best: set[str] = set()
    for number in range(1, MAX_TITLE_LINES + 1):
        line = text.readline(MAX_LINE)
        if "\0" in line:
            raise InputError("not a known format; a table must be CSV or JSON Lines in UTF-8, or Parquet")
        if line.lstrip().startswith("{"):
            yield from _json_lines(text, line, number, wanted, lacking)
            return
        if line.strip() == "[" or line.lstrip().startswith("[{"):
            raise InputError("this is one JSON array; write one object a line instead, as `jq -c '.[]'` does")
        for separator in SEPARATORS:
            names = [plain(name) for name in _cells(line, separator, number)]
            if lacking(set(names)) is None:
                yield from _csv(text, names, separator, number + 1, wanted)
                return
            best = max(best, {name for name in names if wanted is None or name in wanted}, key=len)
    raise InputError(f"no header row in the first {MAX_TITLE_LINES} lines has {lacking(best)}")


def _cells(line: str, separator: str, number: int) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error as error:
        raise InputError(f"line {number}: {error}") from None


def _texts(text: TextIO, start: str, number: int) -> Iterator[tuple[str, int]]:
    """Whole lines, a few megabytes at a time, with the number of the first."""
    while piece := start + text.read(PIECE):
        rest = text.readline(MAX_LINE)
        if len(rest) == MAX_LINE:
            raise InputError(f"line {number + piece.count(chr(10))}: longer than {MAX_LINE} characters")
        yield piece + rest, number
        start, number = "", number + piece.count("\n") + 1


def _tidy(rows: pl.DataFrame, wanted: Collection[str] | None) -> pl.DataFrame:
    names = {plain(name): name for name in reversed(rows.columns) if name != LINE}
    kept = [pl.col(name).alias(key) for key, name in reversed(names.items()) if wanted is None or key in wanted]
    trimmed = pl.col(pl.String).str.strip_chars()
    rows = rows.select(LINE, *kept).with_columns(pl.when(~trimmed.is_in(BLANKS)).then(trimmed).name.keep())
    return rows.filter(pl.any_horizontal(pl.exclude(LINE).is_not_null())) if kept else rows


def _csv(text: TextIO, names: list[str], separator: str, first: int, wanted: Collection[str] | None) -> Iterator[Piece]:
    labels = [name if name and name not in names[:i] else f"unnamed{i}" for i, name in enumerate(names)]
    header = separator.join([*labels, "surplus0"]) + "\n"
    used = [label for label in labels if wanted is None or label in wanted]
    for piece, number in _texts(text, "", first):
        if '"' in piece:
            piece = piece.replace(f'{separator} "', f'{separator}"').replace(f'" {separator}', f'"{separator}')
        try:
            rows = pl.read_csv(
                (header + piece).encode(), separator=separator, infer_schema=False, truncate_ragged_lines=True,
                columns=[*used, "surplus0"], row_index_name=LINE, row_index_offset=number,
            )  # fmt: skip
        except pl.exceptions.PolarsError:
            odd = next((i for i, line in enumerate(piece.split("\n")) if line.count('"') % 2), 0)
            raise InputError(f"line {number + odd}: a quote is out of place") from None
        surplus = rows["surplus0"].str.strip_chars().fill_null("") != ""
        if surplus.any():
            raise InputError(f"line {rows.filter(surplus)[LINE][0]}: more cells than the header has names")
        rows = _tidy(rows.drop("surplus0"), wanted)
        repeated_header = pl.all_horizontal(
            pl.col(name).str.to_lowercase().str.replace_all(r"[\W_]", "").eq_missing(name) for name in used[:2]
        )
        yield Piece(rows.filter(~repeated_header), separator=separator)


def _json_lines(
    text: TextIO, start: str, first: int, wanted: Collection[str] | None, lacking: Callable[[set[str]], str | None]
) -> Iterator[Piece]:
    for piece, number in _texts(text, start, first):
        lines = {number + i: line for i, line in enumerate(piece.split("\n")) if line and not line.isspace()}
        if not lines:
            continue
        try:
            rows = pl.read_ndjson("\n".join(lines.values()).encode(), infer_schema_length=None)
            rows = rows.with_columns(pl.Series(LINE, list(lines)))
        except pl.exceptions.PolarsError as error:
            _name_bad_json(lines, error)
        if missing := lacking({plain(name) for name in rows.columns}):
            raise InputError(f"line {number}: the objects lack {missing}")
        yield Piece(_tidy(rows, wanted))


def _name_bad_json(lines: dict[int, str], error: Exception) -> NoReturn:
    for number, line in lines.items():
        try:
            is_object = isinstance(json.loads(line), dict)
        except (ValueError, RecursionError):
            is_object = False
        if not is_object:
            raise InputError(f"line {number}: not one whole JSON object") from None
    raise InputError(f"from line {min(lines)}: {str(error).splitlines()[0]}") from None


def _parquet(
    stream: BinaryIO, wanted: Collection[str] | None, lacking: Callable[[set[str]], str | None]
) -> Iterator[Piece]:
    with tempfile.NamedTemporaryFile() as copy:
        if isinstance(stream, io.BufferedReader) and stream.seekable():
            path = stream.name
        else:  # Parquet needs random access
            shutil.copyfileobj(stream, copy)
            copy.flush()
            path = copy.name
        try:
            table = pl.scan_parquet(path, glob=False)
            names = table.collect_schema().names()
            if missing := lacking({plain(name) for name in names}):
                raise InputError(f"the table lacks {missing}")
            table = table.select(name for name in names if wanted is None or plain(name) in wanted)
            for first in range(0, table.select(pl.len()).collect().item(), PARQUET_ROWS):
                rows = table.slice(first, PARQUET_ROWS).collect().with_row_index(LINE, first + 1)
                yield Piece(_tidy(rows, wanted), "row")
        except pl.exceptions.PolarsError as error:
            raise InputError(f"damaged Parquet file: {str(error).splitlines()[0]}") from None
