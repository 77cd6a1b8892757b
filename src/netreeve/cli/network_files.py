"""The options and file reading that `twin`, `route` and `balance` share."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from netreeve.cli.output import warn
from netreeve.model.errors import InputError

if TYPE_CHECKING:
    from netreeve.observe.topologies import Network
    from netreeve.twin.demands import Demands

TopologyFile = Annotated[Path, typer.Argument(metavar="TOPOLOGY", help="Its format is told from the content.")]
DemandFile = Annotated[Path | None, typer.Option("--demands", metavar="FILE", help="Rates between nodes.")]
Fail = Annotated[
    list[str] | None, typer.Option(metavar="A-B|LINK", help="Take out links, a node or a shared-risk group. Repeats.")
]
Directed = Annotated[bool | None, typer.Option("--directed/--two-way", help="What the rows of a CSV link list are.")]
Capacity = Annotated[str | None, typer.Option(metavar="RATE", help="For links that have none, such as 10G.")]
Grow = Annotated[str | None, typer.Option(metavar="30%|1.3", help="Grow all demands by a share, or by a factor.")]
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
    from netreeve.twin.quantities import quantity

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
    if grow is None:
        return demands
    try:
        factor = 1 + quantity("cost", grow[:-1]) / 100 if grow.endswith("%") else quantity("cost", grow)
    except InputError:
        raise InputError(f"--grow {grow!r} cannot be read; write it like 30% or 1.3") from None
    return demands.scaled(factor)
