"""The settings file, typed. A mistake is reported with its key and line."""

import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from netreeve.act.bgp.settings import BgpSettings
from netreeve.act.hook import HookSettings
from netreeve.act.nftables import NftablesSettings
from netreeve.act.notify import NotifySettings
from netreeve.app import parts
from netreeve.app.places import default_state, host_and_port
from netreeve.decide.ddos.escalation import ENGINE, Escalation, Uplink
from netreeve.model.errors import InputError
from netreeve.model.prefixes import parse_prefix
from netreeve.model.proposal import MANUAL, Mode
from netreeve.model.protection import Protected
from netreeve.observe.flows.exporters import ExporterSetting
from netreeve.store.history import HistorySettings
from netreeve.supervise.policy import Policy

MAX_BYTES = 4 << 20
T = TypeVar("T")


class FlowSettings(Struct, frozen=True, forbid_unknown_fields=True):
    listen: tuple[str, ...] = ("127.0.0.1:2055", "127.0.0.1:4739", "127.0.0.1:6343")
    mirror: tuple[str, ...] = ()
    silence: Annotated[float, Meta(ge=1)] = 90  # seconds without input until an alert

    def __post_init__(self) -> None:
        for address in self.listen:
            host_and_port(address)


class User(Struct, frozen=True, forbid_unknown_fields=True):
    name: Annotated[str, Meta(pattern=r"\A[\w.@-]{1,64}\Z")]
    token: Annotated[str, Meta(min_length=24, max_length=256)]
    role: Literal["viewer", "operator"] = "viewer"


class ApiSettings(Struct, frozen=True, forbid_unknown_fields=True):
    listen: str = "127.0.0.1:0"  # port 0 takes any free one; the commands find it in the state folder
    tls_certificate: str | None = None
    tls_key: str | None = None
    user: tuple[User, ...] = ()

    def __post_init__(self) -> None:
        host = host_and_port(self.listen)[0]
        if bool(self.tls_certificate) != bool(self.tls_key):
            raise InputError("`tls_certificate` and `tls_key` go together")
        if not self.tls_key and host != "localhost" and not re.fullmatch(r"127\.[\d.]+|::1", host):
            raise InputError(
                "beyond loopback, tokens would cross the network in clear: set `tls_certificate` and `tls_key`"
            )


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    state: str = ""
    management: tuple[str, ...] = ()  # prefixes whose traffic, either way, is never filtered
    protect: tuple[Protected, ...] = ()
    flows: FlowSettings = FlowSettings()
    exporter: tuple[ExporterSetting, ...] = ()
    modes: dict[str, Mode] = {}
    supervisor: Policy = Policy()
    escalation: Escalation = Escalation()
    uplink: tuple[Uplink, ...] = ()
    nftables: NftablesSettings = NftablesSettings()
    bgp: BgpSettings | None = None
    hook: tuple[HookSettings, ...] = ()
    notify: NotifySettings = NotifySettings()
    api: ApiSettings = ApiSettings()
    history: HistorySettings = HistorySettings()
    parts: dict[str, Any] = {}  # the other engines' tables, by name

    @property
    def state_folder(self) -> Path:
        return Path(self.state) if self.state else default_state()

    @property
    def bgp_speakers(self) -> list[str]:
        peers = self.bgp.peer if self.bgp else ()
        return [address for peer in peers for address in (peer.address, peer.local_address)]


def load(path: Path) -> Settings:
    try:
        with path.open("rb") as source:
            raw = source.read(MAX_BYTES + 1)
        if len(raw) > MAX_BYTES:
            raise InputError(f"larger than {MAX_BYTES >> 20} MB")
        return parse(raw.decode("utf-8-sig"), path.absolute().parent)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text") from None
    except (InputError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"{path}: {error}") from None
    except RecursionError:
        raise InputError(f"{path}: nested too deeply") from None


def parse(text: str, folder: Path) -> Settings:
    """A relative `state` is taken from `folder`."""
    fields = tomllib.loads(text)
    if "parts" in fields:
        raise _located(text, ["parts"], "unknown key")
    tables = {name: fields.pop(name) for name in parts.names() if name in fields}
    settings = _convert(fields, Settings, text, [])
    _check_across(settings, text)
    return msgspec.structs.replace(
        settings,
        state=os.path.normpath(folder / Path(settings.state).expanduser()) if settings.state else "",
        parts={name: _convert(table, parts.module(name).Settings, text, [name]) for name, table in tables.items()},
    )


def _check_across(settings: Settings, text: str) -> None:
    engines = [ENGINE, *parts.names()]
    for table, names in (
        ("modes", settings.modes),
        ("supervisor.budgets", settings.supervisor.budgets.keys() - {MANUAL}),
    ):
        for name in (name for name in names if name not in engines):
            raise _located(text, [*table.split("."), name], f"no such engine; there are {', '.join(engines)}")
    for prefix in settings.management:
        try:
            parse_prefix(prefix)
        except InputError as error:
            raise _located(text, ["management"], str(error)) from None
    for table, values in (
        ("protect", [str(entry.network) for entry in settings.protect]),
        ("hook", [hook.name for hook in settings.hook]),
        ("api.user", [user.name for user in settings.api.user]),
    ):
        first: dict[str, int] = {}
        for index, value in enumerate(values):
            if first.setdefault(value, index) != index:
                raise _located(text, [*table.split("."), str(index)], f"{value} is listed twice")


def _convert(fields: object, kind: type[T], text: str, root: list[str]) -> T:
    try:
        return msgspec.convert(fields, kind)
    except msgspec.ValidationError as error:
        cause, _, where = str(error).partition(" - at `$")
        path = root + re.findall(r"[\w-]+", where)
        if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", cause, re.DOTALL):
            misplaced = bool(path) and unknown[1] in Settings.__struct_fields__
            path, cause = [*path, unknown[1]], "unknown key" + "; it belongs above the first table" * misplaced
        value = next(iter(re.findall(r"'(.+?)'", cause)), None)
        raise _located(text, path, cause.replace("Object missing required field", "needs the key"), value) from None


def _located(text: str, path: list[str], cause: str, value: str | None = None) -> InputError:
    """Find the line whose key shares most of `path`, or below it the line that holds `value`."""
    table, counts, best = list[str](), dict[tuple[str, ...], int](), (0, False, 0)
    for number, line in enumerate(text.split("\n"), 1):
        key = table
        if header := re.match(r"\s*(\[\[?)([^\]\"]+)\]", line):
            table, names = [], [name.strip() for name in header[2].split(".")]
            for position, name in enumerate(names, 1):
                table.append(name)
                if position == len(names) and header[1] == "[[":
                    counts[tuple(table)] = counts.get(tuple(table), -1) + 1
                table += [str(counts[tuple(table)])] if tuple(table) in counts else []
            key = table
        elif assignment := re.match(r"""\s*([\w."' -]+?)\s*=""", line):
            key = table + [name.strip(" \"'") for name in assignment[1].split(".")]
        shared = min(len(key), len(path))
        if key[:shared] == path[:shared]:
            best = max(best, (shared, value is not None and value in line.partition("#")[0], -number))
    name = "".join(f"[{int(part) + 1}]" if part.isdigit() else f".{part}" for part in path).lstrip(".")
    return InputError(f"{f'line {-best[2]}: ' if best[2] else ''}{name}: {cause}")


class Overrides(Struct, frozen=True):
    """The command line. Prefixes and exporters add to the file's; listeners replace them."""

    config: Path | None = None
    protect: list[str] = []
    listen: list[str] = []
    exporter: list[str] = []
    mirror: list[str] = []
    state: Path | None = None

    def settings(self) -> Settings:
        base = load(self.config) if self.config else Settings()
        listen = tuple(self.listen) or (() if self.mirror and not self.config else base.flows.listen)
        return msgspec.structs.replace(
            base,
            state=str(self.state.absolute()) if self.state else base.state,
            protect=base.protect + tuple(map(Protected, self.protect)),
            exporter=base.exporter + tuple(map(ExporterSetting, self.exporter)),
            flows=FlowSettings(listen, tuple(self.mirror) or base.flows.mirror, base.flows.silence),
        )
