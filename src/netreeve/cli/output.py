"""Printing, and the options that many commands share."""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated

import typer

from netreeve.model.errors import InputError

Json = Annotated[bool, typer.Option("--json", help="Print only JSON.")]
Config = Annotated[Path | None, typer.Option("--config", "-c", metavar="FILE", help="The settings file.")]
State = Annotated[Path | None, typer.Option(metavar="DIR", help="The folder of the journal, baselines and tokens.")]
Protect = Annotated[list[str] | None, typer.Option(metavar="PREFIX", help="A prefix to protect. Repeats.")]


def clean(text: str) -> str:
    """Text from outside must not drive the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def print_json(value: object) -> None:
    import msgspec

    sys.stdout.buffer.write(msgspec.json.encode(value) + b"\n")
    sys.stdout.flush()


def warn(text: str) -> None:
    print(f"warning: {clean(text)}", file=sys.stderr)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], indent: str = "") -> None:
    """Cells are never cut or wrapped, so that addresses and rules can be copied."""
    lines = [list(header), *([clean("-" if cell is None else str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for number, line in enumerate(lines):
        text = indent + "  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip()
        typer.secho(text, dim=number == 0)


def write_new(path: Path, content: bytes) -> None:
    """Never over an existing file. Only the owner can read it, since settings come to hold secrets."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as out:
            out.write(content)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
