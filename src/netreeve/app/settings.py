"""The settings file, typed. A mistake is reported with its key and line."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from netreeve.act.bgp.settings import BgpSettings
from netreeve.act.hook import HookSettings
from netreeve.act.nftables import NftablesSettings
from netreeve.act.notify import NotifySettings
from netreeve.app import parts
from netreeve.app.places import default_state, host_and_port
from netreeve.app.settings_text import convert, located
from netreeve.decide.ddos.escalation import ENGINE, Escalation, Uplink
from netreeve.links.nats.settings import ClusterSettings
from netreeve.model.errors import InputError
from netreeve.model.paths import File
from netreeve.model.prefixes import parse_prefix
from netreeve.model.proposal import MANUAL, Mode
from netreeve.model.protection import Protected
from netreeve.model.toml_files import tables_of, text_of
from netreeve.observe.flows.exporters import ExporterSetting
from netreeve.store.history import HistorySettings
from netreeve.supervise.policy import Policy


class FlowSettings(Struct, frozen=True, forbid_unknown_fields=True):
    listen: tuple[str, ...] = ("127.0.0.1:2055", "127.0.0.1:4739", "127.0.0.1:6343")
    mirror: tuple[str, ...] = ()
    silence: Annotated[float, Meta(ge=1)] = 90  # seconds without input until an alert
    cores: Annotated[int, Meta(ge=1, le=64)] = 1  # above 1, this many receive and decode, and as many detect

    def __post_init__(self) -> None:
        for address in self.listen:
            host_and_port(address)


class User(Struct, frozen=True, forbid_unknown_fields=True):
    name: Annotated[str, Meta(pattern=r"\A[\w.@-]{1,64}\Z")]
    token: Annotated[str, Meta(min_length=24, max_length=256)]
    role: Literal["viewer", "operator"] = "viewer"


class ApiSettings(Struct, frozen=True, forbid_unknown_fields=True):
    listen: str = "127.0.0.1:0"  # port 0 takes any free one; the commands find it in the state folder
    tls_certificate: File | None = None
    tls_key: File | None = None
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
    state: File = ""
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
    cluster: ClusterSettings | None = None
    parts: dict[str, Any] = {}  # the other engines' tables, by name

    @property
    def state_folder(self) -> Path:
        return Path(self.state) if self.state else default_state()

    @property
    def bgp_speakers(self) -> list[str]:
        peers = self.bgp.peer if self.bgp else ()
        return [address for peer in peers for address in (peer.address, peer.local_address)]


def load(path: Path) -> Settings:
    with text_of(path) as text:
        return parse(text, path.absolute().parent)


def parse(text: str, folder: Path) -> Settings:
    """Relative paths are taken from `folder`."""
    fields, top = tables_of(text), Settings.__struct_fields__
    if "parts" in fields:
        raise located(text, ["parts"], "unknown key")
    tables = {name: fields.pop(name) for name in parts.names() if name in fields}
    settings = convert(fields, Settings, text, [], folder, top)
    _check_across(settings, text)
    engines = {name: convert(t, parts.module(name).Settings, text, [name], folder, top) for name, t in tables.items()}
    hooks = tuple(
        msgspec.structs.replace(hook, command=(str(folder / hook.command[0]), *hook.command[1:]))
        if "/" in hook.command[0]
        else hook
        for hook in settings.hook
    )
    return msgspec.structs.replace(settings, parts=engines, hook=hooks)


def _check_across(settings: Settings, text: str) -> None:
    engines = [ENGINE, *parts.names()]
    for table, names in (
        ("modes", settings.modes),
        ("supervisor.budgets", settings.supervisor.budgets.keys() - {MANUAL}),
    ):
        for name in (name for name in names if name not in engines):
            raise located(text, [*table.split("."), name], f"no such engine; there are {', '.join(engines)}")
    for prefix in settings.management:
        try:
            parse_prefix(prefix)
        except InputError as error:
            raise located(text, ["management"], str(error)) from None
    for table, values in (
        ("protect", [str(entry.network) for entry in settings.protect]),
        ("hook", [hook.name for hook in settings.hook]),
        ("api.user", [user.name for user in settings.api.user]),
    ):
        first: dict[str, int] = {}
        for index, value in enumerate(values):
            if first.setdefault(value, index) != index:
                raise located(text, [*table.split("."), str(index)], f"{value} is listed twice")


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
        for address in listen:
            host_and_port(address)
        return msgspec.structs.replace(
            base,
            state=str(self.state.absolute()) if self.state else base.state,
            protect=base.protect + tuple(map(Protected, self.protect)),
            exporter=base.exporter + tuple(map(ExporterSetting, self.exporter)),
            flows=msgspec.structs.replace(base.flows, listen=listen, mirror=tuple(self.mirror) or base.flows.mirror),
        )
