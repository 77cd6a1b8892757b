"""Commands for the IoT gateway of the running daemon."""

import json
import re
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote, urlencode

import typer

from netreeve.cli.output import Config, Json, State, print_json, print_table
from netreeve.model.errors import InputError
from netreeve.model.units import moment, share

if TYPE_CHECKING:
    from netreeve.cli.client import Client
    from netreeve.model.devices import Device

API, DEVICES_A_CALL, PAGE = "/api/services", 200, 10_000
Id = Annotated[str, typer.Argument(metavar="ID")]
OfService = Annotated[str | None, typer.Option(metavar="NAME", help="Only this service.")]
When = Annotated[
    str | None, typer.Option(metavar="TIME", help="Unix seconds, an ISO time (UTC), or an age such as 15m.")
]
NewTokens = Annotated[bool, typer.Option("--new-tokens", help="Replace the credentials of known devices.")]


def _daemon(config: Path | None, state: Path | None) -> "Client":
    from netreeve.cli.client import Client

    return Client(config, state)


def _get(client: "Client", path: str, **arguments: object) -> Any:
    given = {name: value for name, value in arguments.items() if value is not None}
    return client.call("GET", f"{API}{path}?{urlencode(given, errors='replace')}")


def _seconds(text: str | None) -> float | None:
    if text is None:
        return None
    if found := re.fullmatch(r"(\d+(?:\.\d+)?)([smhd]?)", text):
        unit = {"s": 1, "m": 60, "h": 3600, "d": 86400}.get(found[2])
        return time.time() - float(found[1]) * unit if unit else float(found[1])
    try:
        when = datetime.fromisoformat(text)
    except ValueError:
        raise InputError(
            f"{text!r} is not Unix seconds, a time such as 2026-05-01T12:00, or an age such as 15m"
        ) from None
    return when.replace(tzinfo=when.tzinfo or UTC).timestamp()


def services(config: Config = None, state: State = None, as_json: Json = False) -> None:
    """Show each IoT service's delay and loss beside its targets, and its recommended settings."""
    from netreeve.model.devices import Setting

    view = _get(_daemon(config, state), "")
    if as_json:
        return print_json(view)
    rows = []
    for each in view["services"]:
        measured, delay = each["measured"], each["measured"]["delay_p95"]
        rows.append((
            each["name"], each["tenant"], each["service_class"], f"{each['active']} of {each['devices']}",
            f"{'unknown' if delay is None else f'{delay * 1000:.0f} ms'} ({each['delay_target'] * 1000:g} ms)",
            f"{share(measured['loss'])} ({share(each['loss_target'])})",
            {True: "yes", False: "NO"}.get(measured["met"]),
        ))  # fmt: skip
    print_table(("service", "tenant", "class", "active", "delay (target)", "loss (target)", "met"), rows)
    print()
    for each in view["services"]:
        advice = each["recommended"]
        if each["in_force"]:
            print(f"{each['name']} runs with: {Setting(**each['in_force'])}")
        if not advice["setting"]:
            print(f"{each['name']} has no recommendation: {advice['why_none']}")
        elif advice["setting"] != each["in_force"]:
            print(f"{each['name']} should run with: {Setting(**advice['setting'])}")
    print()
    classes = ((c["name"], c["active"], c["waiting"], c["density"] and f"{c['density']:.3g}") for c in view["classes"])
    return print_table(("class", "active", "waiting", "density"), classes)


def readings(
    service: OfService = None,
    device: Annotated[str | None, typer.Option(metavar="ID", help="Only this device.")] = None,
    since: When = None,
    until: When = None,
    limit: Annotated[int, typer.Option(min=1, max=1_000_000, help="How many to show, newest first.")] = 50,
    recent: Annotated[bool, typer.Option("--recent", help="Ask the running store of the last seconds.")] = False,
    config: Config = None,
    state: State = None,
    as_json: Json = False,
) -> None:
    """Query the readings of IoT devices."""
    client, found, before = _daemon(config, state), list[Any](), None
    query = {"service": service, "device": device, "since": _seconds(since), "until": _seconds(until), "recent": recent}
    while len(found) < limit:
        page = _get(client, "/readings", **query, limit=min(limit - len(found), PAGE), before=before)
        found += page["readings"]
        if not (before := page["next"]):
            break
    if as_json:
        return print_json({"readings": found})
    rows = ((moment(r["time"]), r["service"], r["device"], json.dumps(r["values"], ensure_ascii=False)) for r in found)
    return print_table(("time", "service", "device", "values"), rows)


def _service_names(client: "Client") -> list[str]:
    return [each["name"] for each in _get(client, "")["services"]]


def _enrol(client: "Client", devices: list["Device"], new_tokens: bool, as_json: bool) -> None:
    import msgspec

    credentials = []
    try:
        for start in range(0, len(devices), DEVICES_A_CALL):
            some = msgspec.to_builtins(devices[start : start + DEVICES_A_CALL])
            credentials += client.call("POST", f"{API}/devices?new_tokens={new_tokens}", some)
    finally:  # credentials cannot be shown again, so those that were issued are printed even after an error
        if credentials and as_json:
            print_json({"devices": credentials})
        elif credentials:
            print_table(
                ("id", "token", "DTLS key"), ((c["id"], c["token"] or "unchanged", c["psk"]) for c in credentials)
            )


def add(
    identifier: Id,
    service: Annotated[str, typer.Option(metavar="NAME")],
    protocol: Annotated[str, typer.Option(metavar="mqtt|coap|http")],
    form: Annotated[str, typer.Option("--format", metavar="json|cbor|senml-json|senml-cbor")] = "json",
    device_class: Annotated[str, typer.Option("--class", metavar="C0|C1|C2", help="As in RFC 7228.")] = "C1",
    battery_mah: float = 2400,
    address: Annotated[str | None, typer.Option(metavar="IP", help="For the client guard, behind a broker.")] = None,
    new_tokens: NewTokens = False,
    config: Config = None,
    state: State = None,
    as_json: Json = False,
) -> None:
    """Register or replace a device, and show its credentials once."""
    from netreeve.observe.devices.entries import device_from

    client = _daemon(config, state)
    fields = {"id": identifier, "service": service, "protocol": protocol, "format": form, "address": address}
    device = device_from(fields | {"device_class": device_class, "battery_mah": battery_mah}, _service_names(client))
    _enrol(client, [device], new_tokens, as_json)


def import_devices(
    file: Path, new_tokens: NewTokens = False, config: Config = None, state: State = None, as_json: Json = False
) -> None:
    """Register a table with the columns id, service, protocol and, optionally, format, class, battery_mah, address."""
    from netreeve.observe.devices.lists import read_devices

    client = _daemon(config, state)
    _enrol(client, read_devices(file, _service_names(client)), new_tokens, as_json)


def list_devices(service: OfService = None, config: Config = None, state: State = None, as_json: Json = False) -> None:
    """List the registered devices."""
    client, views = _daemon(config, state), list[Any]()
    while page := _get(
        client, "/devices", service=service, limit=PAGE, after=views[-1]["device"]["id"] if views else ""
    ):
        views += page
    if as_json:
        return print_json({"devices": views})
    rows = ((*view["device"].values(), view["battery"], "yes" if view["active"] else "no") for view in views)
    return print_table(("id", "service", "protocol", "format", "class", "mAh", "address", "battery %", "active"), rows)


def remove(identifier: Id, config: Config = None, state: State = None, as_json: Json = False) -> None:
    """Remove a device. Its readings stay."""
    device = _daemon(config, state).call("DELETE", f"{API}/devices/{quote(identifier, '', errors='replace')}")
    return print_json(device) if as_json else print(f"removed {device['id']}")


def tenant_token(tenant: str, config: Config = None, state: State = None, as_json: Json = False) -> None:
    """Make the token with which a tenant reads its own data. Its last one stops working."""
    credential = _daemon(config, state).call("POST", f"{API}/tenants/{quote(tenant, '', errors='replace')}/token")
    return print_json(credential) if as_json else print(credential["token"])


def register(app: typer.Typer) -> None:
    devices = typer.Typer(help="The register of IoT devices.", no_args_is_help=True, rich_markup_mode=None)
    devices.command()(add)
    devices.command("import")(import_devices)
    devices.command("list")(list_devices)
    devices.command()(remove)
    devices.command()(tenant_token)
    app.add_typer(devices, name="devices")
    app.command()(services)
    app.command()(readings)
