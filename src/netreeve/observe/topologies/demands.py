"""Demand files: a table of `from, to, rate`, lines of `A -> B RATE`, REPETITA's format, or a series of matrices."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from netreeve.model.errors import InputError
from netreeve.observe.topologies import start_of, text_of
from netreeve.observe.topologies.benchmarks import number_or_nan, rows_of, section
from netreeve.observe.topologies.link_lists import ARROWS, is_hand_written, words_of
from netreeve.twin.building import scaled_quantity
from netreeve.twin.demands import Demands
from netreeve.twin.quantities import LARGEST, factor
from netreeve.twin.topology import Column, Topology

RATE_NAMES = ("rate", "demand", "traffic", "bandwidth", "bw", "volume", "load", "value", "amount", "size", "")


def read_demands(path: Path | str, topology: Topology) -> Demands:
    with text_of(Path(path)) as text:
        start = start_of(text)
        if re.match(r"(?i)DEMANDS(\s+\d+)?\s*\n\s*label\s+src\s", start):
            return _repetita(text, topology)
        return _hand_written(text, topology) if is_hand_written(start, text) else _table(text, topology)


def read_series(path: Path, nodes: int) -> Column:
    """One matrix a line, row by row, as the Abilene and GEANT sets have them."""
    with text_of(path) as text:
        try:
            return np.loadtxt(text.splitlines(), ndmin=2).reshape(-1, nodes, nodes)
        except ValueError as error:
            raise InputError(f"expected {nodes * nodes} numbers a line: {error}") from None


def _checked(
    topology: Topology, lines: list[int], sources: list[str], targets: list[str], rates: list[str], scale: float
) -> Demands:
    """The plain case is read in bulk; only the other cells are read one by one."""
    if not lines:
        raise InputError("it lists no demand")
    known = {name: -1 if (node := topology.find(name)) is None else node for name in {*sources, *targets}}
    source, target = (np.fromiter(map(known.__getitem__, ends), np.int64, len(ends)) for ends in (sources, targets))
    rate = np.fromiter(map(number_or_nan, rates), float, len(rates)) * scale
    for row in np.flatnonzero((source < 0) | (target < 0) | ~((rate >= 0) & (rate <= LARGEST))).tolist():
        try:
            source[row], target[row] = topology.node(sources[row]), topology.node(targets[row])
            rate[row] = scaled_quantity("rate", rates[row], scale)
        except InputError as error:
            raise InputError(f"line {lines[row]}: {error}") from None
    local = np.flatnonzero((source == target) & (rate > 0))
    notes = [f"{len(local)} demands end where they start and load no link, first at line {lines[i]}" for i in local[:1]]
    return Demands(source, target, rate, lines, tuple(notes))


def _repetita(text: str, topology: Topology) -> Demands:
    """Nodes go by position, and rates are in kbit/s."""
    rows = section(rows_of(text), "DEMANDS", "label src dest bw")
    names = {str(position): name for position, name in enumerate(topology.nodes)}
    if stray := next(((line, end) for line, cells in rows for end in cells[1:3] if end not in names), None):
        raise InputError(f"line {stray[0]}: unknown node {stray[1][:60]!r}; positions go from 0 to {len(names) - 1}")
    sources, targets = ([names[cells[end]] for _, cells in rows] for end in (1, 2))
    return _checked(topology, [line for line, _ in rows], sources, targets, [cells[3] for _, cells in rows], 1e3)


def _hand_written(text: str, topology: Topology) -> Demands:
    """`A -- B RATE` is two demands, one each way."""
    rows = []
    for number, line in enumerate(text.split("\n"), 1):
        if words := words_of(f"line {number}", line):
            if len(words) < 4 or words[1] not in ARROWS:
                raise InputError(f"line {number}: expected `A -> B RATE`, or `A -- B RATE` for both ways")
            rate = " ".join(words[3:]).removeprefix("rate=")
            rows += [(number, words[0], words[2], rate), (number, words[2], words[0], rate)][: 1 + ARROWS[words[1]]]
    lines, sources, targets, rates = map(list, zip(*rows, strict=True)) if rows else ([], [], [], [])
    return _checked(topology, lines, sources, targets, rates, 1.0)


def _rate_columns(names: set[str]) -> list[tuple[str, float]]:
    return [
        (name, scale)
        for word in RATE_NAMES
        for name in sorted(names)
        if name.startswith(word) and (word or "ps" in name or "bit" in name)
        if (scale := factor("rate", name[len(word) :].removeprefix("in")))
    ]


def _table(text: str, topology: Topology) -> Demands:
    from netreeve.observe.text_tables import LINE
    from netreeve.observe.topologies import tables

    lines, sources, targets, rates, scale, unused = [], [], [], list[str](), 1.0, set[str]()
    lacking = "`rate` (with no unit, or one such as Mbit/s)"
    for piece, source, target in tables.pieces(text, lambda names: None if _rate_columns(names) else lacking):
        (column, scale), *_ = _rate_columns(set(piece.rows.columns))
        piece.refuse(piece.rows[column].is_null(), piece.rows[column], "")
        numbers, units = tables.numbers_and_units(piece, column)
        lines += piece.rows[LINE].to_list()
        sources += piece.rows[source].cast(str).to_list()
        targets += piece.rows[target].cast(str).to_list()
        rates += (numbers.cast(str) + units).to_list()
        unused |= {name for name in piece.rows.columns if piece.rows[name].count()} - {LINE, source, target, column}
    demands = _checked(topology, lines, sources, targets, rates, scale)
    return replace(
        demands, notes=demands.notes + (f"columns that are not used: {', '.join(sorted(unused))}",) * bool(unused)
    )
