"""Rerun a paper's experiments."""

import importlib
import sys
from pathlib import Path
from typing import Annotated

import typer

from netreeve.cli.output import Json, print_json, print_table
from netreeve.model.errors import InputError


def reproduce(
    paper: Annotated[str, typer.Argument(help="Its short name; any other word lists them.")],
    seed: Annotated[int, typer.Option(min=0, max=2**31)] = 1,
    quick: Annotated[bool, typer.Option("--quick", help="Fewer repeats and smaller cases.")] = False,
    plots: Annotated[Path | None, typer.Option(metavar="DIR", help="Draw the figures into this folder.")] = None,
    data: Annotated[Path | None, typer.Option(metavar="DIR", envvar="NETREEVE_DATA", help="Public data sets.")] = None,
    as_json: Json = False,
) -> None:
    """Rerun a paper's experiments, and say which of its claims hold."""
    from netreeve.lab import papers

    if paper not in papers.names():
        raise typer.BadParameter(f"the papers are {', '.join(papers.names())}")
    try:
        if plots:
            plots.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{plots}: {error.strerror}") from None

    def progress(step: str) -> None:
        if sys.stderr.isatty():
            print(f"\r\x1b[K{step}", end="", file=sys.stderr, flush=True)

    module = importlib.import_module(f"{papers.__name__}.{paper.replace('-', '_')}")
    claims: list[papers.Claim] = module.reproduce(papers.Run(seed, quick, plots, data, progress))
    progress("")
    if as_json:
        print_json({"claims": claims})
        return
    verdicts = {True: "yes", False: "NO", None: None}
    rows = ((c.claim, _short(c.paper), _short(c.measured), verdicts[c.holds], c.note) for c in claims)
    print_table(("claim", "paper", "measured", "holds", "note"), rows)


def _short(value: float | str | None) -> str | None:
    return f"{value:.5g}" if isinstance(value, int | float) else value


def register(app: typer.Typer) -> None:
    app.command()(reproduce)
