"""Commands of the client guard."""

from pathlib import Path
from typing import Annotated

import typer

from netreeve.cli.output import Config, Json, print_json, print_table, warn
from netreeve.model.declared import explained
from netreeve.model.errors import InputError
from netreeve.model.units import moment

Prefixes = list[str] | None


def clients(
    logs: Annotated[list[Path], typer.Argument(metavar="LOG...", help="Access logs, plain or gzipped; - is stdin.")],
    proxy: Annotated[
        Prefixes,
        typer.Option(
            "--proxy", "--trusted-proxy", metavar="PREFIX",
            help="A proxy whose forwarded addresses are believed, or `cloudflare`. Repeats.",
        ),
    ] = None,
    allow: Annotated[Prefixes, typer.Option(metavar="PREFIX", help="Clients never to hold back. Repeats.")] = None,
    method: Annotated[str | None, typer.Option(help="limits (the default), dynamic, feed-forward or count.")] = None,
    tolerance: Annotated[float | None, typer.Option(min=0.1, max=1000, help="Multiplies every limit.")] = None,
    timezone: Annotated[str | None, typer.Option(help="Of times that name none; by default this machine's.")] = None,
    haproxy_capture: Annotated[
        int | None, typer.Option(min=0, max=100, metavar="N", help="Which captured header is X-Forwarded-For.")
    ] = None,
    config: Config = None,
    as_json: Json = False,
) -> None:  # fmt: skip
    """Find abusive clients in the access logs of nginx, Apache, Caddy or HAProxy."""
    import msgspec

    from netreeve.app.clients.report import judge_logs
    from netreeve.app.clients.settings import Settings
    from netreeve.decide.clients.judges import METHODS

    if method and method not in METHODS:
        raise typer.BadParameter(f"the methods are {', '.join(METHODS)}")
    base, exempt = Settings(), list[str]()
    if config:
        from netreeve.app.settings import load

        whole = load(config)
        base = whole.parts.get("clients", base)
        exempt = [*whole.management, *(text for entry in whole.protect for text in entry.allow)]
    given = {"method": method, "tolerance": tolerance, "timezone": timezone, "haproxy_capture": haproxy_capture}
    fields = msgspec.to_builtins(base) | {key: value for key, value in given.items() if value is not None}
    fields |= {"proxies": [*base.proxies, *(proxy or ())], "allow": [*base.allow, *exempt, *(allow or ())]}
    try:
        settings = msgspec.convert(fields, Settings)
    except msgspec.ValidationError as error:
        cause, path = explained(error, Settings)
        raise InputError(": ".join([*path[:1], cause])) from None
    report = judge_logs(logs, settings)
    for text in report.warnings:
        warn(text)
    if as_json:
        print_json(report)
        return
    if report.clients:
        rows = ((v.client, v.verdict, moment(v.at), moment(v.until), v.subnet, v.reason) for v in report.clients)
        print_table(("client", "verdict", "from", "until", "subnet", "reason"), rows)
    for verdict in report.spared:
        print(f"{verdict.client} is spared ({verdict.spared}) despite {verdict.reason}")
    print(f"{report.requests} requests, {report.unparsed} lines unparsed, {len(report.clients)} clients to hold back")


def identify(
    register: Annotated[Path, typer.Argument(help="A table of known devices, with a `mac` column.")],
    seen: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Devices seen; by default the neighbour table. Repeats.")
    ] = None,
    as_json: Json = False,
) -> None:
    """List devices that are not in a register, or whose physical attributes differ from it."""
    from netreeve.decide.clients.identity import doubts
    from netreeve.observe.requests.identities import neighbours, read_identities

    known = read_identities(register)
    devices = [device for path in seen for device in read_identities(path)] if seen else neighbours()
    found = doubts(known, devices)
    if as_json:
        print_json({"seen": len(devices), "devices": found})
        return
    if found:
        print_table(("mac", "address", "finding", "reason"), ((d.mac, d.address, d.finding, d.reason) for d in found))
    print(f"{len(devices)} devices seen, {len(found)} unknown or changed")


def register(app: typer.Typer) -> None:
    app.command()(clients)
    app.command()(identify)
