"""Constrained routes and traffic engineering."""

import re
from typing import TYPE_CHECKING, Annotated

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
from netreeve.model.errors import InputError
from netreeve.model.units import bits

if TYPE_CHECKING:
    from netreeve.model.routing import Route


def _one_of(option: str, value: str | None, choices: tuple[str, ...]) -> None:
    if value is not None and value not in choices:
        raise typer.BadParameter(f"there are {', '.join(choices)}", param_hint=option)


def route(
    topology: TopologyFile,
    source: Annotated[str | None, typer.Option("--from", metavar="NODE")] = None,
    target: Annotated[str | None, typer.Option("--to", metavar="NODE")] = None,
    max_delay: Annotated[str | None, typer.Option(metavar="20ms")] = None,
    max_jitter: Annotated[str | None, typer.Option(metavar="2ms")] = None,
    max_hops: Annotated[int | None, typer.Option(min=0, max=10**9)] = None,
    max_loss: Annotated[str | None, typer.Option(metavar="0.1%")] = None,
    min_bandwidth: Annotated[str | None, typer.Option(metavar="1G")] = None,
    minimise: Annotated[str, typer.Option(help="cost, weight, delay, jitter or hops.")] = "cost",
    best: Annotated[int, typer.Option("--best", "-k", min=1, max=1000, help="How many routes to list.")] = 1,
    backup: Annotated[str | None, typer.Option(metavar="link|node", help="Add a route that shares none.")] = None,
    method: Annotated[str, typer.Option(help="exact, hopfield, or hopfield-chain, -graph or -plain.")] = "exact",
    max_labels: Annotated[int, typer.Option(min=2, max=5_000_000, help="Cut the search off here.")] = 5_000_000,
    fail: Fail = None, directed: Directed = None, as_json: Json = False,
) -> None:  # fmt: skip
    """The cheapest route within limits, or which limit is in the way."""
    from netreeve.decide.routing.route import METHODS, OBJECTIVES, Router, read_limits

    _one_of("--method", method, METHODS)
    _one_of("--minimise", minimise, OBJECTIVES)
    _one_of("--backup", backup, ("link", "node"))
    found = network(topology, directed, quiet=True)
    graph = found.topology
    if found.limits is None and (source is None or target is None):
        raise typer.BadParameter("name both ends with --from and --to")
    if fail:
        from netreeve.twin.whatif import failed

        graph = failed(graph, fail)
    loss = None if max_loss is None else share("--max-loss", max_loss, plain_up_to=0.05)
    asked = {"delay": max_delay, "jitter": max_jitter, "hops": max_hops, "loss": loss, "bandwidth": min_bandwidth}
    ends = 0 if source is None else graph.node(source), len(graph.nodes) - 1 if target is None else graph.node(target)
    limits = {**(found.limits or {}), **read_limits(asked)}
    result = Router(graph, minimise, max_labels).route(*ends, limits, method, best, backup)  # type: ignore[arg-type]
    return print_json(result) if as_json else _print_route(result)


def _amount(name: str, value: float) -> str:
    if name == "bandwidth":
        return bits(value)
    return f"{100 * value:.4g}%" if name == "loss" else f"{value:g}" + " ms" * (name in ("delay", "jitter"))


def _print_route(result: "Route") -> None:
    if result.path is None:
        print("No route meets the limits." if result.status == "infeasible" else "No route was found.")
    for limit in result.binding:
        asked, others = _amount(limit.limit, limit.asked), "of any route" if limit.alone else "within the other limits"
        best = "easing it alone is not enough" if limit.best is None else None
        print(f"  {limit.limit} {asked}: {best or f'the best {others} is {_amount(limit.limit, limit.best or 0)}'}")
    titled = [("Route", result), *((f"Route {n}", other) for n, other in enumerate(result.alternatives, 2))]
    for title, found in [*titled, ("Backup", result.backup)]:
        if found and found.path and found.links is not None:
            proof = "" if found.optimal else f" (not proven optimal; the lower bound is {found.lower_bound:g})"
            print(clean(f"{title}: {' > '.join(found.path)}"))
            totals = "".join(f", {name} {_amount(name, value)}" for name, value in found.totals.items())
            print(f"  cost {found.cost:g}{proof}{totals}")
            print(clean(f"  links {', '.join(found.links) or 'none'}"))
    for note in result.notes:
        print(clean(f"Note: {note}."))


def balance(
    topology: TopologyFile, demands: DemandFile = None,
    method: Annotated[str, typer.Option(help="detours for the least peak; for the least delay gradient, deviation, "
                                        "hopfield, hopfield-softmax or hopfield-deviation.")] = "detours",
    max_changes: Annotated[str | None, typer.Option(metavar="N|5%", help="The most demands to move.")] = None,
    target: Annotated[str, typer.Option(metavar="80%", help="Stop once the peak is this low.")] = "0",
    seconds: Annotated[float, typer.Option(min=0.01, max=86400, help="CPU time for the search.")] = 2.5,
    fail: Fail = None, grow: Grow = None, capacity: Capacity = None, directed: Directed = None, top: Top = 20,
    as_json: Json = False,
) -> None:  # fmt: skip
    """The few detours that relieve the busiest link, or the split with the least mean delay."""
    from netreeve.decide.routing import balance as engine
    from netreeve.twin.whatif import failed

    _one_of("--method", method, engine.METHODS)
    peak = share("--target", target, most=100)
    found = network(topology, directed, capacity)
    wanted, most = demands_for(found, demands, grow), None
    if max_changes is not None:
        if not re.fullmatch(r"\d{1,9}|\d{1,3}(\.\d+)?%", max_changes):
            raise InputError(f"--max-changes {max_changes!r} cannot be read; write it like 20 or 5%")
        most = int(float(max_changes[:-1]) * len(wanted) / 100) if "%" in max_changes else int(max_changes)
    result = engine.balance(failed(found.topology, fail or ()), wanted, method, most, peak, seconds)
    for note in result.notes:
        warn(note)
    if as_json:
        return print_json(result)
    print(f"Peak utilisation {result.peak_before:.2%} before, {result.peak_utilisation:.2%} after.", end=" ")
    print(f"No routing can be below {result.lower_bound:.2%}.")
    if result.mean_delay_ms is not None:
        print(f"Mean queueing delay {result.mean_delay_ms:.4g} ms; none can be below {result.delay_bound_ms:.4g} ms.")
    if method != "detours":
        parts = [part for part in result.splits if 0.001 < part.share < 0.999][: top or None]
        return print_table(
            ("demand", "share", "path"), ((x.demand, f"{x.share:.1%}", " > ".join(x.path)) for x in parts)
        )
    print(f"{len(result.detours)} of {len(wanted)} demands take a detour.")
    moved = sorted(result.detours, key=lambda detour: -detour.rate)[: top or None]
    rows = ((x.demand, x.source, *x.segments, bits(x.rate)) for x in moved)
    return print_table(("demand", "from", "via", "to", "rate"), rows) if moved else None


def register(app: typer.Typer) -> None:
    app.command()(route)
    app.command()(balance)
