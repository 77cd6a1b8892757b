"""Commands for the running daemon."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from netreeve.cli.output import Config, Json, State, clean, print_json, print_table, warn
from netreeve.model.errors import InputError
from netreeve.model.units import bits, moment, packets, share, span

if TYPE_CHECKING:
    from netreeve.cli.client import Client

Id = Annotated[str, typer.Argument(metavar="ID")]
MaybeId = Annotated[str | None, typer.Argument(metavar="[ID]")]
Limit = Annotated[int, typer.Option(min=1, max=1000, help="How many to show, newest first.")]
Numbers = Annotated[str | None, typer.Option(metavar="N,N-N", help="Numbers and ranges.")]


def _client(config: Path | None, state: Path | None) -> "Client":
    from netreeve.cli.client import Client

    return Client(config, state)


def _path(kind: str, identifier: str, verb: str = "") -> str:
    from netreeve.cli.client import segment

    return f"/api/{kind}/{segment(identifier)}{verb}"


def _change_text(entry: dict[str, Any]) -> str:
    from netreeve.model.changes import change_from

    return str(change_from(entry["proposal"]["change"]))


def _print_entry(entry: dict[str, Any], as_json: bool) -> None:
    if as_json:
        return print_json(entry)
    where = (
        f"in force by {', '.join(entry['enforced_by'])}"
        if entry["enforced_by"]
        else f"{entry['state']} ({entry['note']})"
    )
    harm = share(entry["proposal"]["expected"]["harm"])
    return print(clean(f"{entry['proposal']['id']} is {where}: {_change_text(entry)}. Expected harm: {harm}."))


def status(config: Config = None, state: State = None, as_json: Json = False) -> None:
    """Show the input, open incidents and changes, actuators and alerts."""
    found = _client(config, state).call("GET", "/api/status")
    print_json(found) if as_json else print_status(found)


def print_status(found: dict[str, Any]) -> None:
    flows, modes = found["flows"], ", ".join(f"{engine}: {mode}" for engine, mode in found["modes"].items())
    paused = "; auto is paused until `netreeve resume`" * found["paused"]
    print(f"Running since {moment(found['started_at'])} ({modes}){paused}")
    for way in ("inbound", "outbound"):
        print(f"{way.capitalize():9} {packets(flows[f'{way}_pps'])}, {bits(flows[f'{way}_bps'])}")
    for message in found["alerts"].values():
        typer.secho(f"ALERT     {clean(message)}", fg="red")
    tables: dict[tuple[str, ...], list[tuple[object, ...]]] = {
        ("exporter", "protocol", "domain", "records", "missed", "sampling", "last heard"): [
            (e["address"], e["protocol"], e["domain"], e["records"], e["missed"],
             f"1:{e['sampling_rate'] or 1} ({e['sampling_from']})",
             f"{span(max(flows['at'] - e['last_seen'], 0))} ago")
            for e in flows["exporters"]
        ],
        ("actuator", "in force", "problem"): [(a["name"], a["in_force"], a["problem"]) for a in found["actuators"]],
        ("engine", "figure", "value"): [
            (name, *item) for name, part in found["engines"].items() for item in part.items()
        ],
        ("incident", "target", "peak", "vectors"): [
            (i["id"], i["target"], packets(i["peak_pps"]), ", ".join(i["vectors"])) for i in found["incidents"]
        ],
        ("change", "state", "harm", "verdict", "what", "note"): [
            (c["id"], e["state"], share(e["proposal"]["expected"]["harm"]), e["verdict"], c["text"], e["note"])
            for c in found["changes"] if (e := c["entry"])
        ],
    }  # fmt: skip
    for header, rows in tables.items():
        if rows:
            print()
            print_table(header, rows)


def incidents(
    identifier: MaybeId = None, limit: Limit = 10, config: Config = None, state: State = None, as_json: Json = False
) -> None:
    """Show the latest incidents, or one."""
    client = _client(config, state)
    found = (
        [client.call("GET", _path("incidents", identifier))]
        if identifier
        else client.call("GET", f"/api/incidents?limit={limit}")
    )
    if as_json:
        return print_json({"incidents": found})
    import msgspec

    from netreeve.cli.report import print_incident
    from netreeve.model.incident import Incident

    for incident in reversed(msgspec.convert(found, list[Incident])):
        print_incident(incident)
    return None if found else print("No incidents.")


def journal(
    identifier: MaybeId = None, limit: Limit = 10, config: Config = None, state: State = None, as_json: Json = False
) -> None:
    """Show what changed, why, who approved it, and whether it worked. It works when the daemon is down."""
    from netreeve.cli.client import NoApiError, NotRunningError

    client = _client(config, state)
    try:
        found = (
            [client.call("GET", _path("changes", identifier))]
            if identifier
            else client.call("GET", f"/api/changes?limit={limit}")
        )
    except (NotRunningError, NoApiError):
        from netreeve.store.journal import read_stories

        found = read_stories(client.state, limit, identifier)
    if as_json:
        return print_json({"changes": found})
    for story in reversed(found):
        entry = story["entry"]
        typer.secho(clean(f"{entry['proposal']['id']}  {story['text']}  [{entry['state']}]"), bold=True)
        print("".join(f"  {moment(line['at'])}  {clean(line['what'])}\n" for line in story["lines"]))
    return None if found else print("No changes.")


def approve(identifier: Id, config: Config = None, state: State = None, as_json: Json = False) -> None:
    """Rehearse a pending change again, and apply it."""
    _print_entry(_client(config, state).call("POST", _path("changes", identifier, "/approve")), as_json)


def _print_withdrawn(answer: dict[str, list[str]], as_json: bool) -> None:
    print_json(answer) if as_json else print(f"Withdrawn: {', '.join(answer['withdrawn']) or 'nothing was in force'}.")


def withdraw(
    identifier: MaybeId = None,
    everything: Annotated[bool, typer.Option("--all", help="Every change, even if the daemon is down.")] = False,
    config: Config = None,
    state: State = None,
    as_json: Json = False,
) -> None:
    """Take back one change, or all. After --all, auto mode waits for approval until `resume`."""
    if bool(identifier) == everything:
        raise typer.BadParameter("give either an ID or --all")
    from netreeve.cli.client import NotRunningError

    client = _client(config, state)
    try:
        answer = client.call("POST", _path("changes", identifier, "/withdraw") if identifier else "/api/withdraw-all")
    except NotRunningError:
        if identifier:
            raise
        import asyncio
        import getpass

        from netreeve.app.operations import withdraw_all_while_down

        answer = {"withdrawn": asyncio.run(withdraw_all_while_down(client.state, getpass.getuser()))}
    _print_withdrawn(answer, as_json)


def dismiss(identifier: Id, config: Config = None, state: State = None, as_json: Json = False) -> None:
    """Say that an incident was not an attack: withdraw its changes, and learn from it."""
    _print_withdrawn(_client(config, state).call("POST", _path("incidents", identifier, "/dismiss")), as_json)


def resume(config: Config = None, state: State = None, as_json: Json = False) -> None:
    """Let auto mode act again after `withdraw --all`."""
    answer = _client(config, state).call("POST", "/api/resume")
    print_json(answer) if as_json else print("Resumed.")


def reload(config: Config = None, state: State = None, as_json: Json = False) -> None:
    """Make the daemon read its settings again. If they are bad, the old ones stay."""
    answer = _client(config, state).call("POST", "/api/reload")
    for name in answer["needs_restart"]:
        warn(f"the change to {name} waits for a restart")
    print_json(answer) if as_json else print("Reloaded.")


def _ranges(text: str | None) -> list[list[int]] | None:
    if text is not None and not re.fullmatch(r"[0-9]{1,9}(-[0-9]{1,9})?(, ?[0-9]{1,9}(-[0-9]{1,9})?)*", text):
        raise InputError(f"{text!r} is not a list such as 53,1024-2048")
    return None if text is None else [[int(part.split("-")[end]) for end in (0, -1)] for part in text.split(",")]


def block(
    dst: Annotated[str | None, typer.Argument(metavar="[PREFIX]", help="The destination.")] = None,
    src: Annotated[str | None, typer.Option(metavar="PREFIX", help="The source.")] = None,
    proto: Annotated[str | None, typer.Option(metavar="NAME,N", help="Protocols, such as udp or 47.")] = None,
    sport: Numbers = None,
    dport: Numbers = None,
    length: Numbers = None,
    icmp_type: Numbers = None,
    flags: Annotated[str | None, typer.Option(metavar="syn,!ack", help="TCP flags that are set, or clear.")] = None,
    fragments: Annotated[bool, typer.Option("--fragments", help="Only fragments after the first.")] = False,
    rate: Annotated[str | None, typer.Option(metavar="BIT/S", help="Limit to a rate such as 10M.")] = None,
    blackhole: Annotated[bool, typer.Option("--blackhole", help="Blackhole the address.")] = False,
    divert: Annotated[bool, typer.Option("--divert", help="Divert the prefix to the scrubber.")] = False,
    minutes: Annotated[float, typer.Option(help="How long it lasts.")] = 60,
    reason: Annotated[str, typer.Option(help="For the journal.")] = "",
    config: Config = None,
    state: State = None,
    as_json: Json = False,
) -> None:
    """Order a filter, blackhole or diversion by hand, in any mode. The safety rules still apply."""
    from netreeve.model.prefixes import parse_prefix
    from netreeve.model.protocols import flag_bits, protocol_number
    from netreeve.twin.quantities import quantity

    words = flags.lower().split(",") if flags is not None else []
    present, absent = [w for w in words if w[:1] != "!"], [w[1:] for w in words if w[:1] == "!"]
    match: dict[str, object] = {
        "dst": None if dst is None else str(parse_prefix(dst)), "src": None if src is None else str(parse_prefix(src)),
        "proto": None if proto is None else [protocol_number(name) for name in proto.split(",")],
        "sport": _ranges(sport), "dport": _ranges(dport), "length": _ranges(length), "icmp_type": _ranges(icmp_type),
        "fragment": fragments or None,
        "tcp_flags": {"set": flag_bits(present), "clear": flag_bits(absent)} if words else None,
    }  # fmt: skip
    change: dict[str, object] = {"kind": "filter", "match": match}
    if rate is not None:
        change |= {"action": "rate-limit", "rate_bps": round(quantity("rate", rate))}
    if blackhole or divert:
        if (blackhole and divert) or rate is not None or [key for key, value in match.items() if value] != ["dst"]:
            raise typer.BadParameter("--blackhole and --divert each take a prefix and no other condition")
        change = {"kind": "blackhole" if blackhole else "divert", "prefix": match["dst"]}
    order = {"change": change, "seconds": minutes * 60, "reason": reason}
    _print_entry(_client(config, state).call("POST", "/api/changes", order), as_json)


def register(app: typer.Typer) -> None:
    for command in (status, incidents, journal, approve, withdraw, dismiss, block, resume, reload):
        app.command()(command)
