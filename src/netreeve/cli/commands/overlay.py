"""The overlay's agent, its keys, and the operator's orders to it."""

import time
from pathlib import Path
from typing import Annotated, Any

import typer

from netreeve.cli.output import Config, Json, State, clean, print_json, print_table, write_new
from netreeve.model.errors import InputError

KeyFile = Annotated[Path, typer.Argument(help="The overlay's key file.")]
Weight = Annotated[float, typer.Option(min=0, metavar="WEIGHT")]


def agent(
    config: Annotated[Path, typer.Option("--config", "-c", metavar="FILE", help="Settings with an [overlay] table.")],
    node: Annotated[str, typer.Option(metavar="NAME", help="Which of its nodes this machine is.")],
    state: Annotated[Path | None, typer.Option(metavar="DIR", help="Where to keep the approved routes.")] = None,
    as_json: Json = False,
) -> None:
    """Measure this node's overlay paths, and steer traffic onto the best that is approved."""
    from netreeve.app.agent.runner import serve
    from netreeve.app.agent.settings import Layout, load
    from netreeve.app.places import default_state
    from netreeve.model.units import moment

    def emit(event: dict[str, object]) -> None:
        if as_json:
            print_json({**event, "at": time.time()})
        else:
            shown = {k: " > ".join(v) or "none" if isinstance(v, list | tuple) else v for k, v in event.items()}
            print(moment(time.time()), shown.pop("event"), *(clean(f" {k}: {v}") for k, v in shown.items()), flush=True)

    Layout(load(config)).node(node)  # before it names a folder
    serve(config, node, state or default_state() / f"agent-{node}", emit)


def keygen(file: KeyFile) -> None:
    """Write a new key file."""
    from netreeve.links.agents.keys import key_text, new_key

    write_new(file, key_text([new_key()]))
    print(f"Wrote {file}. Copy it to the controller and to every node.")


def rotate(file: KeyFile) -> None:
    """Take the next of three steps to a new key. Copy the file to every machine after each."""
    from netreeve.links.agents.keys import key_text, read_keys, rotated
    from netreeve.store.files import replacing

    keys, done = rotated(read_keys(file))
    try:
        with replacing(file) as out:
            out.write(key_text(keys))
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from None
    print(f"{done}. Copy {file} to the controller and to every node" + ", then run this again" * (len(keys) > 1) + ".")


def status(config: Config = None, state: State = None, as_json: Json = False) -> None:
    """Show the agents, their links and the routes in use."""
    _call(config, state, as_json, "GET", "")


def goal(
    traffic_class: Annotated[str, typer.Argument(metavar="CLASS")],
    delay: Weight = 0, loss: Weight = 0, bandwidth: Weight = 0,
    reset: Annotated[bool, typer.Option("--reset", help="Go back to the goal in the settings.")] = False,
    config: Config = None, state: State = None, as_json: Json = False,
) -> None:  # fmt: skip
    """Change what a class of traffic wants."""
    if reset == bool(delay or loss or bandwidth):
        raise typer.BadParameter("give weights such as --delay 2 --loss 1, or --reset")
    weights = None if reset else {"delay": delay, "loss": loss, "bandwidth": bandwidth}
    _call(config, state, as_json, "POST", "/goal", {"class": traffic_class, "goal": weights})


def safe(
    seconds: Annotated[float, typer.Argument(min=0, help="For how long; 0 ends safe mode.")],
    config: Config = None, state: State = None, as_json: Json = False,
) -> None:  # fmt: skip
    """Have every agent keep to its remembered routes."""
    _call(config, state, as_json, "POST", "/safe-mode", {"seconds": seconds})


def _call(config: Path | None, state: Path | None, as_json: bool, method: str, path: str, body: object = None) -> None:
    from netreeve.cli.client import Client

    overlay = Client(config, state).call(method, f"/api/overlay{path}", body)
    if as_json:
        print_json(overlay)
    elif method == "GET":
        _show(overlay)
    else:
        print("Sent to the agents; `netreeve overlay status` shows their state.")


def _show(overlay: dict[str, Any]) -> None:
    from netreeve.model.units import bits, share

    def measured(link: dict[str, Any]) -> tuple[str | None, ...]:
        if not link["alive"]:
            return "dead", None, None
        return f"{link['delay_ms']:.2f} ms", share(link["loss"]), bits(link["available_bps"])

    agents = [
        (a["node"], "yes" if a["heard"] else "NO", a["safe_mode"], a["refused"], a["problem"])
        for a in overlay["agents"]
    ]
    links = [(k["link"], k["source"], k["target"], *measured(k)) for k in overlay["links"]]
    routes = [
        (r["class"], r["source"], r["destination"], " > ".join(r["path"]) or "not steered",
         None if r["cost"] is None else f"{r['cost']:.2f}", r["switches"])
        for r in overlay["routes"]
    ]  # fmt: skip
    goals = [(name, *(f"{weight:.2f}" for weight in weights.values())) for name, weights in overlay["goals"].items()]
    for header, rows in (
        (("node", "heard", "safe mode", "refused", "problem"), agents),
        (("link", "from", "to", "delay", "loss", "available"), links),
        (("class", "delay", "loss", "bandwidth"), goals),
        (("class", "from", "to", "path", "cost", "switches"), routes),
    ):
        print_table(header, rows)
        print()


def register(app: typer.Typer) -> None:
    app.command()(agent)
    overlay = typer.Typer(help="The overlay's keys, state and goals.", no_args_is_help=True, rich_markup_mode=None)
    for command in (keygen, rotate, status, goal, safe):
        overlay.command()(command)
    app.add_typer(overlay, name="overlay")
