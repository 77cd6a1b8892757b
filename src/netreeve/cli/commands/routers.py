"""Router counters: live, and recorded."""

from pathlib import Path
from typing import Annotated, Any, cast

import typer

from netreeve.cli.commands.learn import Method, Methods
from netreeve.cli.output import Config, Json, State, clean, print_json, print_table
from netreeve.model.units import moment, packets

routers = typer.Typer(help="Floods and health as routers' counters show them.", no_args_is_help=True)
Name = Annotated[str, typer.Argument(metavar="ROUTER")]


def _call(config: Path | None, state: Path | None, method: str, *steps: str, body: object = None) -> Any:
    from netreeve.cli.client import Client, segment

    return Client(config, state).call(method, "/api/learner/" + "/".join(map(segment, steps)), body)


def _print_routers(found: Any, as_json: bool) -> None:
    def cells(router: dict[str, Any]) -> tuple[object, ...]:
        health = ", ".join(f"{trouble['kind']} {trouble['interface']}".strip() for trouble in router["health"])
        usual, model, flood = router["usual_pps"], router["model"], router["flood"]
        seen = usual and packets(usual), model["kind"] if model else "learning", flood and flood["interface"]
        return router["name"], router["samples"], *seen, health or None, router["problem"]

    if as_json:
        return print_json(found)
    header = "router", "samples", "usual", "model", "flood on", "health", "problem"
    return print_table(header, map(cells, found if isinstance(found, list) else [found]))


@routers.command()
def show(
    name: Annotated[str | None, typer.Argument(metavar="[ROUTER]")] = None,
    config: Config = None,
    state: State = None,
    as_json: Json = False,
) -> None:
    """List the routers, or one router's interfaces."""
    if name is None:
        return _print_routers(_call(config, state, "GET", "routers"), as_json)
    found = _call(config, state, "GET", "routers", name, "interfaces")
    if as_json:
        return print_json(found)
    shown = ("in-packets", "out-packets", "in-octets", "out-octets", "in-errors", "in-discards")
    rows = ((i["name"], *(f"{i['sensors'][s]:,.0f}" if s in i["sensors"] else None for s in shown)) for i in found)
    return print_table(("interface", *(f"{sensor}/s" for sensor in shown)), rows)


@routers.command()
def dismiss(name: Name, config: Config = None, state: State = None, as_json: Json = False) -> None:
    """Say that a router's last flood was not an attack."""
    _print_routers(_call(config, state, "POST", "routers", name, "dismiss"), as_json)


@routers.command()
def rollback(name: Name, config: Config = None, state: State = None, as_json: Json = False) -> None:
    """Go back to a router's previous model."""
    _print_routers(_call(config, state, "POST", "routers", name, "rollback"), as_json)


@routers.command()
def questions(config: Config = None, state: State = None, as_json: Json = False) -> None:
    """List the samples whose labels would teach most."""
    found = _call(config, state, "GET", "questions")
    if as_json:
        return print_json(found)
    rows = ((q["id"], moment(q["at"]), q["router"], q["interface"], q["seen"]) for q in found)
    return print_table(("id", "time", "router", "interface", "was this an attack?"), rows)


@routers.command()
def answer(
    identifier: Annotated[str, typer.Argument(metavar="ID")],
    attack: Annotated[bool | None, typer.Option("--attack/--normal", help="One of the two is required.")] = None,
    config: Config = None,
    state: State = None,
    as_json: Json = False,
) -> None:
    """Answer a question."""
    if attack is None:
        raise typer.BadParameter("say what it was, with --attack or --normal")
    _print_routers(_call(config, state, "POST", "questions", identifier, body={"attack": attack}), as_json)


@routers.command()
def shutdown(
    name: Name,
    interface: str,
    seconds: Annotated[float, typer.Option(min=1, max=7 * 86400)] = 900,
    config: Config = None,
    state: State = None,
    as_json: Json = False,
) -> None:
    """Propose to shut an interface down for a while, over NETCONF."""
    entry = _call(config, state, "POST", "routers", name, "shutdown", body={"interface": interface, "seconds": seconds})
    if as_json:
        return print_json(entry)
    return print(clean(f"Proposed as {entry['proposal']['id']} ({entry['note'] or 'see `netreeve status`'})."))


@routers.command()
def sensors() -> None:
    """Print the built-in sensor groups, to edit and name in the settings."""
    from netreeve.model.sensors import BUILT_IN

    print(BUILT_IN.read_text(), end="")


@routers.command()
def replay(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Recorded telemetry, or folders of it.")],
    sensors: Annotated[Path | None, typer.Option(metavar="FILE", help="Your own sensor groups.")] = None,
    method: Method = Methods.BEST,
    min_pps: Annotated[float, typer.Option(min=1, help="The least flood worth an alert.")] = 1000,
    day_first: Annotated[bool | None, typer.Option("--day-first/--month-first", help="How to read 01/02/2026.")] = None,
    as_json: Json = False,
) -> None:
    """Find floods and faults in recorded telemetry."""
    from netreeve.cli.output import warn
    from netreeve.decide.learner.training import Plan
    from netreeve.lab.counter_replay import replay_recording
    from netreeve.model.sensors import Sensors
    from netreeve.observe.counters.recorded import Recording

    chosen = Sensors(sensors)
    episodes = replay_recording(
        Recording(files, chosen, day_first), chosen, Plan(cast(Any, method.value)), min_pps, warn
    )
    if as_json:
        floods = [episode for episode in episodes if episode.kind == "flood"]
        return print_json({"floods": floods, "health": [episode for episode in episodes if episode.kind != "flood"]})
    rows = (
        (moment(e.since), e.until and moment(e.until), e.router, e.interface or None, e.kind, e.message)
        for e in episodes
    )
    return print_table(("from", "until", "router", "interface", "what", "seen"), rows)


def yang(
    live: Annotated[bool, typer.Option("--live", help="Print the running daemon's state in it, as JSON.")] = False,
    config: Config = None,
    state: State = None,
) -> None:
    """Print the YANG module of netreeve's settings and state."""
    if live:
        from netreeve.cli.client import Client

        return print_json(Client(config, state).call("GET", "/api/yang"))
    from netreeve.app.yang import module

    return print(module())


def register(app: typer.Typer) -> None:
    app.add_typer(routers, name="routers")
    app.command()(yang)
