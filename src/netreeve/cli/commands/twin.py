"""What-if on a topology and its demands."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from netreeve.cli.network_files import (
    Capacity,
    DemandFile,
    Directed,
    Fail,
    Grow,
    Top,
    TopologyFile,
    demands_for,
    network,
    share,
)
from netreeve.cli.output import Json, clean, print_json, print_table, warn
from netreeve.model.units import bits

twin = typer.Typer(help="Loads, failures and floods on a model of the network.", no_args_is_help=True)


class Kind(StrEnum):
    link = "link"
    node = "node"
    group = "group"


class Format(StrEnum):
    rfc8345 = "rfc8345"
    rfc8345_plain = "rfc8345-plain"
    dtdl = "dtdl"


@twin.command()
def load(
    topology: TopologyFile, demands: DemandFile = None, fail: Fail = None, grow: Grow = None, capacity: Capacity = None,
    directed: Directed = None, top: Top = 20, as_json: Json = False,
) -> None:  # fmt: skip
    """Each link's load under equal-cost routing."""
    from netreeve.twin import whatif

    found = network(topology, directed, capacity)
    wanted = demands_for(found, demands, grow)
    result = whatif.loads(whatif.failed(found.topology, fail or ()), wanted)
    for lost in result.cut_off[:5]:
        warn(f"{demands or topology}: {wanted.describe(lost.demand, found.topology)} is cut off")
    if result.cut_off:
        warn(f"demands cut off: {len(result.cut_off)}, with {bits(sum(lost.rate for lost in result.cut_off))}")
    if as_json:
        return print_json(result)
    print(f"Peak utilisation {result.peak_utilisation:.1%}", end="")
    print(f"; the first link is full at {result.headroom:.3g} times these demands." if result.headroom else ".")
    links = sorted((link for link in result.links if link.up), key=lambda link: -link.utilisation)[: top or None]
    rows = ((x.link, x.source, x.target, bits(x.load), bits(x.capacity), f"{x.utilisation:.1%}") for x in links)
    return print_table(("link", "from", "to", "load", "capacity", "utilisation"), rows)


@twin.command()
def sweep(
    topology: TopologyFile, demands: DemandFile = None,
    only: Annotated[list[Kind] | None, typer.Option(help="Fail only this kind. Repeats.")] = None,
    fail: Fail = None, grow: Grow = None, capacity: Capacity = None, directed: Directed = None, top: Top = 20,
    as_json: Json = False,
) -> None:  # fmt: skip
    """Fail each link, node and shared-risk group in turn, and list the worst first."""
    from netreeve.twin import whatif

    found = network(topology, directed, capacity)
    wanted, left = demands_for(found, demands, grow), whatif.failed(found.topology, fail or ())
    impacts = whatif.sweep(left, wanted, whatif.single_failures(left, only or list(Kind)))
    if as_json:
        return print_json({"peak_utilisation": whatif.loads(left, wanted).peak_utilisation, "failures": impacts})
    rows = (
        (
            x.kind,
            x.failure,
            bits(x.cut_off) if x.cut_off else None,
            f"{x.peak_utilisation:.1%}",
            x.busiest,
            x.overloaded,
        )
        for x in impacts[: top or None]
    )
    return print_table(("kind", "failure", "cut off", "peak", "busiest link", "overloaded"), rows)


@twin.command()
def flood(
    topology: TopologyFile,
    attack: Annotated[Path, typer.Option("--flood", metavar="FILE", help="The flood, written as demands.")],
    demands: DemandFile = None,
    stopped: Annotated[str, typer.Option(metavar="90%", help="The share of it that the filter stops.")] = "100%",
    filter_at: Annotated[list[str] | None, typer.Option(metavar="NODE", help="Default: where it enters.")] = None,
    fail: Fail = None, capacity: Capacity = None, directed: Directed = None, top: Top = 20, as_json: Json = False,
) -> None:  # fmt: skip
    """Where a flood congests the core, and what a filter frees."""
    from netreeve.twin import whatif

    found = network(topology, directed, capacity)
    usual, flooding = demands_for(found, demands, None), demands_for(found, attack, None)
    nodes = [found.topology.node(name) for name in filter_at or ()]
    result = whatif.flood(
        whatif.failed(found.topology, fail or ()), usual, flooding, share("--stopped", stopped), nodes
    )
    if as_json:
        return print_json(result)
    print(clean(f"Peak utilisation {result.peak_utilisation:.1%}, and {result.peak_filtered:.1%} with the filter."))
    rows = (
        (x.link, x.source, x.target, f"{x.usual:.1%}", f"{x.flooded:.1%}", f"{x.filtered:.1%}", bits(x.freed))
        for x in result.links[: top or None]
    )
    return print_table(("link", "from", "to", "usual", "flooded", "filtered", "freed"), rows)


@twin.command()
def export(
    topology: TopologyFile, form: Annotated[Format, typer.Option("--format")] = Format.rfc8345,
    capacity: Capacity = None, directed: Directed = None, as_json: Json = False,
) -> None:  # fmt: skip
    """Print the topology as RFC 8345 or DTDL. Both are JSON."""
    from netreeve.act.render import topology as render

    found = network(topology, directed, capacity, quiet=True).topology
    document = render.dtdl(found) if form == Format.dtdl else render.rfc8345(found, form == Format.rfc8345_plain)
    print(json.dumps(document, indent=None if as_json else 1))


@twin.command()
def yang() -> None:
    """Print the YANG module for the link attributes that `export` writes."""
    from netreeve.act.render.topology import YANG

    print(YANG, end="")


def register(app: typer.Typer) -> None:
    app.add_typer(twin, name="twin")
