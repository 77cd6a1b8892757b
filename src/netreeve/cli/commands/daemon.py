"""Commands that set up and start the daemon."""

from pathlib import Path
from typing import Annotated

import typer

from netreeve.app.places import Role
from netreeve.cli.output import Config, Json, Protect, State, print_json, warn, write_new

Output = Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="Where to write the settings.")]
DEFAULT_FILE = Path("netreeve.toml")


def run(
    config: Config = None,
    protect: Protect = None,
    listen: Annotated[list[str] | None, typer.Option(metavar="HOST:PORT", help="Where flows arrive. Repeats.")] = None,
    exporter: Annotated[list[str] | None, typer.Option(metavar="PREFIX", help="Who may send them. Repeats.")] = None,
    mirror: Annotated[list[str] | None, typer.Option(metavar="INTERFACE", help="A mirror port. Repeats.")] = None,
    role: Annotated[Role | None, typer.Option(help="Its part in a cluster; see [cluster] in the settings.")] = None,
    state: State = None,
    as_json: Json = False,
) -> None:
    """Watch live flows. Nothing is changed unless the settings say so."""
    if not protect and not config:
        raise typer.BadParameter("name the prefixes to protect, such as --protect 192.0.2.0/24, or pass --config")
    import asyncio

    from netreeve.app.settings import Overrides
    from netreeve.cli.service import serve

    asyncio.run(
        serve(Overrides(config, protect or [], listen or [], exporter or [], mirror or [], state), role, as_json)
    )


def check(config: Annotated[Path, typer.Option("--config", "-c", metavar="FILE")], as_json: Json = False) -> None:
    """Check a settings file, and warn of what would not work."""
    import asyncio

    from netreeve.app import check as checking
    from netreeve.app.settings import load

    warnings = asyncio.run(checking.check(load(config)))
    if as_json:
        print_json({"ok": True, "warnings": warnings})
        return
    for warning in warnings:
        warn(warning)
    print(f"{config} is valid.")


def init(protect: Protect = None, output: Output = DEFAULT_FILE) -> None:
    """Write a commented settings file to start from."""
    from netreeve.app.starter import starter
    from netreeve.model.protection import Protected

    prefixes = dict.fromkeys(str(Protected(prefix).network) for prefix in protect or ["192.0.2.0/24"])
    write_new(output, starter(list(prefixes)).encode())
    print(f"Wrote {output}. Edit it, then run: netreeve run --config {output}")


def fastnetmon(
    file: Annotated[Path, typer.Argument(help="FastNetMon's configuration.")] = Path("/etc/fastnetmon.conf"),
    networks: Annotated[Path | None, typer.Option(metavar="FILE", help="Its list of networks, if moved.")] = None,
    output: Output = DEFAULT_FILE,
    as_json: Json = False,
) -> None:
    """Convert FastNetMon Community's settings, and say what was not carried over."""
    from netreeve.app.fastnetmon import convert

    text, notes = convert(file, networks)
    write_new(output, text.encode())
    if as_json:
        print_json({"written": str(output), "notes": notes})
        return
    for note in notes:
        warn(note)
    print(f"Wrote {output}. It only observes, and its limits only alert, until you confirm them.")


def register(app: typer.Typer) -> None:
    for command in (run, check, init):
        app.command()(command)
    importer = typer.Typer(help="Convert another tool's settings.", no_args_is_help=True, rich_markup_mode=None)
    importer.command()(fastnetmon)
    app.add_typer(importer, name="import")
