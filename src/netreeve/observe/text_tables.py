"""Tables as people save them: CSV with any separator or title, JSON Lines and Parquet, streamed in pieces."""

import csv
import io
import json
import re
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain
from types import NoneType
from typing import Any, BinaryIO, NamedTuple, TextIO

import msgspec
import polars as pl

from netreeve.model.errors import InputError

LINE = "#"  # the column that holds each row's line number
PIECE, MAX_LINE, MAX_TITLE_LINES, PARQUET_ROWS = 4 << 20, 1 << 20, 50, 100_000
MOST_COLUMNS, MOST_CELLS = 2000, 8_000_000  # the cells of one piece
SEPARATORS = ",;\t|"
BLANKS = ["", "-", "null", "NULL", "N/A", "n/a", "#N/A"]
MISSING = [*BLANKS, "NA", "NaN", "nan", "None"]  # where a name is expected, the last four are names
MAY_BE_NO_ROW = "(?i-u)tot|sum|ges|row|#|`|~|--|=="  # far quicker than the whole pattern
FAILURES = (pl.exceptions.PolarsError, pl.exceptions.PanicException)
JSON_TYPES: dict[frozenset[type], type[pl.DataType]] = {
    frozenset({str}): pl.String, frozenset({int}): pl.Int64, frozenset({float}): pl.Float64,
    frozenset({int, float}): pl.Float64, frozenset(): pl.Int64, frozenset({bool}): pl.Boolean,
}  # fmt: skip
_decode_object = msgspec.json.Decoder(dict[str, Any]).decode


class Piece(NamedTuple):
    """Some rows, with plain column names and a LINE column. Text cells are trimmed, and null where blank."""

    rows: pl.DataFrame
    headers: Mapping[str, str]  # by plain name: as the file spells it
    unit: str = "line"
    separator: str = ""

    def refuse(self, wrong: pl.Series, cells: pl.Series, cause: str) -> None:
        """Raise for the first row that is wrong, if there is one."""
        if wrong.any():
            row = int(wrong.arg_true()[0])
            shown = "is empty" if cells[row] is None else f"{str(cells[row])[:60]!r} {cause}"
            header = " ".join(self.headers.get(cells.name, cells.name).split())[:60]
            raise InputError(f"{self.unit} {self.rows[LINE][row]}: {header} {shown}")


def plain(name: str) -> str:
    """A column name without its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.lower())


class _Wish(NamedTuple):
    wanted: Collection[str] | None
    lacking: Callable[[set[str]], str | None]
    named: Collection[str]
    counted: Collection[str]

    def choose(self, names: Collection[str]) -> dict[str, str]:
        """By plain name, the first column that has it."""
        if len(names) > MOST_COLUMNS:
            raise InputError(f"more than {MOST_COLUMNS} columns")
        chosen: dict[str, str] = {}
        for name in names:
            if (key := plain(name)) and (self.wanted is None or key in self.wanted):
                chosen.setdefault(key, name)
        return chosen


def read_pieces(
    stream: BinaryIO,
    wanted: Collection[str] | None,
    lacking: Callable[[set[str]], str | None],
    named: Collection[str] = (),
    counted: Collection[str] = (),
) -> Iterator[Piece]:
    """Stream the `wanted` columns (plain names; None for all). `lacking` says what a header is missing, if anything.

    The columns in `named` hold names, such as a node's. Those in `counted` may come as integers, which is quicker.
    """
    wish = _Wish(wanted, lacking, named, counted)
    if stream.peek(4)[:4] == b"PAR1":  # type: ignore[attr-defined]
        yield from _parquet(stream, wish)
        return
    text = io.TextIOWrapper(stream, encoding="utf-8-sig", errors="replace")
    best, is_empty = set[str](), True
    for number in range(1, MAX_TITLE_LINES + 1):
        line = _checked(text.readline(MAX_LINE + 1), number).removeprefix("#fields\t")  # Zeek's header
        if "\0" in line:
            raise InputError("not a known format; a table must be CSV or JSON Lines in UTF-8, or Parquet")
        if line.lstrip().startswith("{"):
            yield from _json_lines(text, line, number, wish)
            return
        if line.strip() == "[" or line.lstrip().startswith("[{"):
            raise InputError("this is one JSON array; write one object a line instead, as `jq -c '.[]'` does")
        for separator in SEPARATORS:
            if len(cells := _cells(line, separator, number)) > MOST_COLUMNS:
                raise InputError(f"line {number}: more than {MOST_COLUMNS} columns")
            names = [plain(name) for name in cells]
            if lacking(set(names)) is None:
                yield from _csv(text, cells, separator, number + 1, wish)
                return
            best = max(best, {name for name in names if wanted is None or name in wanted}, key=len)
        is_empty = is_empty and not line.strip()
    if is_empty and not text.read(1):
        raise InputError("the file is empty")
    raise InputError(f"no header row in the first {MAX_TITLE_LINES} lines has {lacking(best)}")


def at_most(most: int, what: str, pieces: Iterator[Piece]) -> list[Piece]:
    """Counts the rows before the slow work on each begins."""
    kept, count = [], 0
    for piece in pieces:
        kept.append(piece)
        if (count := count + len(piece.rows)) > most:
            raise InputError(f"more than {most} {what}")
    return kept


def _checked(lines: str, number: int) -> str:
    start = 0
    while start + MAX_LINE < len(lines):
        if (end := lines.rfind("\n", start, start + MAX_LINE + 1)) < 0:
            raise InputError(f"line {number + lines.count(chr(10), 0, start)}: longer than {MAX_LINE} characters")
        start = end + 1
    return lines


def _cells(line: str, separator: str, number: int) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error as error:
        raise InputError(f"line {number}: {error}") from None


def _texts(text: TextIO, start: str, number: int) -> Iterator[tuple[str, int]]:
    """Whole lines, a few megabytes at a time, with the number of the first."""
    while piece := start + text.read(PIECE):
        yield _checked(piece + text.readline(MAX_LINE + 1), number), number
        start, number = "", number + piece.count("\n") + 1


def _parts(piece: str, number: int, width: int) -> Iterator[tuple[str, int]]:
    """A short line under a wide header takes as much memory as a full one."""
    step = MOST_CELLS // max(width, 1)
    if len(piece) <= step or piece.count("\n") <= step:
        yield piece, number
        return
    lines = piece.split("\n")
    for at in range(0, len(lines), step):
        if (part := "\n".join(lines[at : at + step])).strip():
            yield part, number + at


def _tidy(rows: pl.DataFrame, named: Collection[str]) -> pl.DataFrame:
    """Leaves text, numbers, truth values and times, and no row that is blank."""
    if rows.width == 1:
        return rows

    def unless(cells: pl.Expr, blanks: list[str]) -> pl.Expr:
        return pl.when(~cells.is_in(blanks)).then(cells).name.keep()

    def simple(name: str, kind: pl.DataType) -> pl.Expr:
        cells = pl.col(name)
        if kind.is_float():
            return cells.fill_nan(None)
        if kind.is_integer() or kind in (pl.Boolean, pl.Datetime):
            return cells
        if isinstance(kind, pl.List) and kind.inner == pl.String:
            cells = cells.list.join(",")
        elif kind.is_nested():
            cells = pl.when(cells.is_not_null()).then(pl.lit("{...}")).alias(name)
        elif kind == pl.Binary:
            cells = cells.bin.encode("hex")
        elif kind == pl.Duration:
            cells = cells.dt.to_string()
        return unless(cells.cast(pl.String).str.strip_chars(), BLANKS if name in named else MISSING)

    rows = rows.select(simple(name, kind) for name, kind in rows.schema.items())
    filled = (  # R writes an empty row as NA throughout
        (unless(pl.col(name), ["NA"]) if name in named and kind == pl.String else pl.col(name)).is_not_null()
        for name, kind in rows.schema.items()
        if name != LINE
    )
    return rows.filter(pl.any_horizontal(filled))


def _no_rows(separator: str) -> str:
    """Matches comments, code fences, rules and rows of totals. Group 1 is the start of a cell that is no comment."""
    bar = re.escape(separator).replace("\\\t", r"\t")
    digits = "0-9., '" if separator != "," else "0-9. '"
    unit = r" ?(?:[kmgt]?(?:bit/s|bps)?|ms|%)"
    amount = rf'(?: *(?:-|[{digits}]*(?:e[-+]?[0-9]+)?{unit}|"[0-9., ]*{unit}") *)'
    total = r' *"?\**(?:(?:grand |sub-?)?totals?|sum|summe|gesamt)\**:?"? *'
    return (
        rf"(?mi)^(?:(#(?:[0-9]|N/A|[A-Z/0]+[!?]))|#.*| *(?:```|~~~)[{bar} ]*$|[-+=:|{bar} ]*(?:--|==)[-+=:|{bar} ]*$"
        rf"|\([0-9]+ rows?\)$|(?:{amount}{bar})*{total}(?:{bar}{amount})*$)"
    )


def _csv(text: TextIO, headers: list[str], separator: str, first: int, wish: _Wish) -> Iterator[Piece]:
    names, spelled = [plain(name) for name in headers], wish.choose(headers)
    labels: dict[str, None] = {}
    for position, name in enumerate(names):
        labels[next(n for n in (name, f"unnamed{position}", f"_{position}") if n and n not in labels)] = None
    header, no_rows = separator.join([*labels, "_surplus"]) + "\n", _no_rows(separator)
    used = [label for label in labels if wish.wanted is None or label in wish.wanted]
    repeated_header = pl.all_horizontal(
        pl.col(name).str.to_lowercase().str.replace_all(r"[\W_]", "").eq_missing(name)
        for name in [name for name in used if name in names][:2]
    )
    for piece, number in (part for lines in _texts(text, "", first) for part in _parts(*lines, len(used))):
        if '"' in piece:
            piece = piece.replace(f'{separator} "', f'{separator}"').replace(f'" {separator}', f'"{separator}')
        if (whole := pl.Series([piece])).str.contains(MAY_BE_NO_ROW).item():
            piece = whole.str.replace_all(no_rows, "$1").item()
        read = partial(
            pl.read_csv, (header + piece).encode(), separator=separator, infer_schema=False, truncate_ragged_lines=True,
            columns=[*used, "_surplus"], row_index_name=LINE, row_index_offset=number,
        )  # fmt: skip
        try:
            rows = _with_integers(read, [name for name in used if name in wish.counted])
        except FAILURES:
            odd = next((i for i, line in enumerate(piece.split("\n")) if line.count('"') % 2), 0)
            raise InputError(f"line {number + odd}: a quote is out of place") from None
        surplus = rows["_surplus"].str.strip_chars().fill_null("") != ""
        if surplus.any():
            raise InputError(f"line {rows.filter(surplus)[LINE][0]}: more cells than the header has names")
        rows = _tidy(rows.drop("_surplus"), wish.named)
        yield Piece(rows if pl.Int64 in rows.dtypes else rows.filter(~repeated_header), spelled, separator=separator)


def _with_integers(read: Callable[..., pl.DataFrame], names: list[str]) -> pl.DataFrame:
    """The columns that start with plain digits as integers, if they go on so; else all as text."""
    with suppress(*FAILURES):
        start = read(n_rows=20) if names else pl.DataFrame()
        if integers := {name: pl.Int64 for name in names if start[name].str.contains(r"^[0-9]+$").all()}:
            return read(schema_overrides=integers)
    return read()


def _json_lines(text: TextIO, start: str, first: int, wish: _Wish) -> Iterator[Piece]:
    """Polars' own reader takes rows times keys to find the keys, and overflows its stack on deep nesting."""
    for piece, number in _texts(text, start, first):
        lines = {at: line for at, line in enumerate(map(str.strip, piece.split("\n")), number) if line[:1] not in "#`"}
        try:
            objects = list(map(_decode_object, lines.values()))
        except (ValueError, RecursionError):
            objects = [_lenient_object(line, at) for at, line in lines.items()]
        keys = {name: plain(name) for name in dict.fromkeys(chain.from_iterable(objects))}
        chosen = wish.choose(keys)
        if objects and (missing := wish.lacking(set(chosen))):
            raise InputError(f"line {min(lines)}: the objects lack {missing}")
        if len(set(keys.values())) < len(keys):  # one key in two spellings
            objects = [{chosen.get(keys[name], ""): value for name, value in entry.items()} for entry in objects]
        numbers, step = list(lines), MOST_CELLS // max(len(chosen), 1)
        for at in range(0, len(objects), step):
            part = objects[at : at + step]
            columns = {key: _column([entry.get(name) for entry in part]) for key, name in chosen.items()}
            yield Piece(_tidy(pl.DataFrame({LINE: numbers[at : at + step], **columns}), wish.named), chosen)


def _lenient_object(line: str, number: int) -> dict[str, Any]:
    """With the NaN and Infinity that Python programs write, as the words that a CSV file would have."""
    try:
        if isinstance(found := json.loads(line, parse_constant=str), dict):
            return found
    except RecursionError:
        raise InputError(f"line {number}: nested too deeply") from None
    except ValueError:
        pass
    raise InputError(f"line {number}: not one whole JSON object")


def _column(values: list[Any]) -> pl.Series:
    with suppress(TypeError, OverflowError, UnicodeError):
        if kind := JSON_TYPES.get(frozenset(map(type, values)) - {NoneType}):
            return pl.Series(values, dtype=kind)
    return pl.Series([None if value is None else _as_text(value) for value in values], dtype=pl.String)


def _as_text(value: object) -> str:
    items = value if isinstance(value, list) else [value]
    text = ",".join("{...}" if isinstance(item, dict | list) else str(item) for item in items)
    return text if text.isascii() else text.encode(errors="replace").decode()


def _parquet(stream: BinaryIO, wish: _Wish) -> Iterator[Piece]:
    with tempfile.NamedTemporaryFile() as copy:
        if isinstance(stream, io.BufferedReader) and isinstance(stream.raw, io.FileIO) and stream.seekable():
            path = stream.name
        else:  # Parquet needs random access
            shutil.copyfileobj(stream, copy)
            copy.flush()
            path = copy.name
        try:
            table = pl.scan_parquet(path, glob=False)
            chosen = wish.choose(names := table.collect_schema().names())
            if missing := wish.lacking(set(chosen)):
                raise InputError(f"the table lacks {missing}")
            table = table.select(pl.nth(names.index(name)).alias(key) for key, name in chosen.items())
            step = min(PARQUET_ROWS, MOST_CELLS // len(chosen))
            for first in range(0, table.select(pl.len()).collect().item(), step):
                if (rows := table.slice(first, step).collect()).is_empty():
                    raise InputError(f"damaged Parquet file: it ends after {first} rows")
                yield Piece(_tidy(rows.with_row_index(LINE, first + 1), wish.named), chosen, "row")
        except FAILURES as error:
            raise InputError(f"damaged Parquet file: {str(error).partition(chr(10))[0][:200]}") from None
