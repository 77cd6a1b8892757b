"""What link lists and demand lists share: two end columns, and numbers with units."""

import io
import re
from collections.abc import Callable, Iterator

import polars as pl

from netreeve.observe.cells import decimals
from netreeve.observe.text_tables import Piece, read_pieces

ENDS = (
    ("source", "target"), ("source", "destination"), ("from", "to"), ("src", "dst"), ("src", "dest"), ("a", "b"),
    ("a", "z"), ("nodea", "nodeb"), ("nodea", "nodez"), ("node1", "node2"), ("aend", "bend"), ("aend", "zend"),
    ("origin", "destination"), ("ingress", "egress"), ("u", "v"), ("tail", "head"), ("source", "dest"),
    ("sourcenode", "targetnode"), ("sourcenode", "destnode"), ("fromnode", "tonode"),
)  # fmt: skip


def ends_in(names: set[str]) -> tuple[str, str] | None:
    """In `a,b,10G`, a and b are nodes, and the row is no header."""
    has_numbers = any(name[:1].isdigit() for name in names)
    return next((pair for pair in ENDS if set(pair) <= names and not (has_numbers and len(pair[0]) == 1)), None)


def pieces(text: str, lacking: Callable[[set[str]], str | None]) -> Iterator[tuple[Piece, str, str]]:
    """Each piece with the names of its end columns. Column names lose their punctuation, so units are spelled out."""
    head = re.sub(r"(?i)(loss(?:[ _]?rate)?[ _(\[]*(?:in )?)%", r"\1percent", text[:20_000])
    head = re.sub(r"(?<![\dkKMGT])(?<!\d )([kKMGT]?)B(?:/s|ps)(?![a-z])", r"\1bytes", head)
    stream = io.BufferedReader(io.BytesIO((head + text[20_000:]).encode()))
    named = {"name", "link", "id", *(end for pair in ENDS for end in pair)}
    for piece in read_pieces(stream, None, lambda has: lacking(has) if ends_in(has) else "`from` and `to`", named):
        source, target = ends_in(set(piece.rows.columns)) or ("", "")
        for end in (source, target):
            piece.refuse(piece.rows[end].is_null(), piece.rows[end], "")
        yield piece, source, target


def numbers_and_units(piece: Piece, column: str) -> tuple[pl.Series, pl.Series]:
    cells = piece.rows[column].cast(pl.String)
    parts = cells.str.extract_groups(r"(?s)^([-+]?[.,]?\d(?:[\d.,' \u{a0}\u{202f}]*\d)?(?:[eE][-+]?\d+)?)\s*(.*)$")
    number, unit = parts.struct.unnest().get_columns()
    piece.refuse(cells.is_not_null() & number.is_null(), cells, "is not a number")
    if piece.separator == ";":
        piece.refuse(number.str.contains(r"^[1-9]\d{0,2}\.000$"), cells, "is ambiguous; write it without a point")
    grouped = number.str.contains(r"^[1-9]\d{0,2}(?:\.\d{3}){2,}$").fill_null(False)
    number = number.str.replace_all(".", "", literal=True).zip_with(grouped, number)
    return decimals(piece, number.alias(column)), unit
