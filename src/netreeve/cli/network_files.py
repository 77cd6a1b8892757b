"""The options and file reading that `twin`, `route` and `balance` share."""

import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from netreeve.cli.output import warn
from netreeve.model.errors import InputError

if TYPE_CHECKING:
    from netreeve.observe.topologies import Network
    from netreeve.twin.demands import Demands

NUMBER = r"(?:[0-9]{1,6}(?:\.[0-9]*)?|\.[0-9]+)(?:e-[0-9]{1,2})?"
TopologyFile = Annotated[Path, typer.Argument(metavar="TOPOLOGY", help="Its format is told from the content.")]
DemandFile = Annotated[Path | None, typer.Option("--demands", metavar="FILE", help="Rates between nodes.")]
Fail = Annotated[
    list[str] | None, typer.Option(metavar="A-B|LINK", help="Take out links, a node or a shared-risk group. Repeats.")
]
Directed = Annotated[bool | None, typer.Option("--directed/--two-way", help="What the rows of a CSV link list are.")]
Capacity = Annotated[str | None, typer.Option(metavar="RATE", help="For links that have none, such as 10G.")]
Grow = Annotated[str | None, typer.Option(metavar="30%|2x", help="Grow all demands by a share, or by a factor.")]
Top = Annotated[int, typer.Option(min=0, help="Rows to print; 0 for all. JSON always has all.")]


def network(path: Path, directed: bool | None, capacity: str | None = None, quiet: bool = False) -> "Network":
    import numpy as np

    from netreeve.observe.topologies import read_network
    from netreeve.twin.quantities import quantity

    found = read_network(path, directed)
    for note in found.topology.notes:
        if not (quiet and "loads are computed" in note):
            warn(f"{path}: {note}")
    if capacity is None:
        return found
    filled = np.nan_to_num(found.topology.capacity, nan=quantity("capacity", capacity))
    return found._replace(topology=replace(found.topology, capacity=filled))


def demands_for(found: "Network", path: Path | None, grow: str | None) -> "Demands":
    """A demand that is cut off before anything has failed is bad input."""
    import numpy as np

    from netreeve.observe.topologies.demands import read_demands
    from netreeve.twin.loads import Igp

    factor = None if grow is None else growth(grow)
    demands = read_demands(path, found.topology) if path else found.demands
    if demands is None:
        raise typer.BadParameter("name a file of demands with --demands")
    for note in demands.notes:
        warn(f"{path}: {note}")
    if np.isnan(found.topology.capacity).all():
        warn("no link has a capacity, so all are taken as 1 bit/s; pass --capacity for another")
    igp = Igp(found.topology, demands)
    try:
        igp.loads()
    except InputError as error:
        raise InputError(f"{path or 'demands'}: {error}") from None
    return demands if factor is None else demands.scaled(factor)


def growth(text: str) -> float:
    """A bare 30 or 0.3 may be meant as a share, so only what lies from 1 to 3 is a factor without saying so."""
    found = re.fullmatch(rf"(x?) *([-+]?{NUMBER}) *([%x]?)", text.strip().lower().replace(",", "."))
    if found and not (found[1] and found[3]):
        number = float(found[2])
        if not (found[1] or found[3] or 1 <= number <= 3):
            percent = 100 * number if abs(number) < 1 else number
            raise InputError(f"--grow {text} is ambiguous; write {percent:g}% to add, or {abs(number):g}x to multiply")
        if (factor := 1 + number / 100 if found[3] == "%" else number) >= 0:
            return factor
    raise InputError(f"--grow {text!r} cannot be read; write it like 30% or 2x")


def share(option: str, text: str, plain_up_to: float = 1, most: float = 1) -> float:
    """`80%` or `0.8`. A bare number above `plain_up_to` may be meant in percent."""
    if not (found := re.fullmatch(rf"({NUMBER}) *(%?)", text.strip().replace(",", "."))):
        raise InputError(f"{option} {text!r} cannot be read; write it like 80% or 0.8")
    number = float(found[1])
    if not found[2] and number > plain_up_to:
        other = f" or {100 * number:g}%" * (number <= most)
        raise InputError(f"{option} {text} is ambiguous; write it in percent, as {number:g}%{other}")
    if (number := number / 100 if found[2] else number) > most:
        raise InputError(f"{option} {text} is more than {most:.0%}")
    return number
