"""The `[clients]` table."""

from typing import Annotated, Literal
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

from msgspec import Meta, Struct

from netreeve.act.nginx import NginxSettings
from netreeve.decide.clients.policy import Policy
from netreeve.model.errors import InputError
from netreeve.model.paths import File
from netreeve.model.prefixes import parse_prefix

Rate = Annotated[float, Meta(ge=0.1, le=1e7)]  # requests a second
Action = Literal["flag", "refuse"]


class Load(Struct, frozen=True, forbid_unknown_fields=True):
    low: Rate
    high: Rate
    delay: Annotated[int, Meta(ge=0, le=100)] = 1  # intervals until a new cap shows in the logs
    routers: Annotated[int, Meta(ge=0, le=10_000)] = 0  # if given, each of them is capped, and not each client

    def __post_init__(self) -> None:
        if self.low >= self.high:
            raise InputError("`low` must be below `high`")


class IdentitySettings(Struct, frozen=True, forbid_unknown_fields=True):
    register: File
    seen: tuple[File, ...] = ()  # files; with none, the neighbour table is read
    unknown: Action = "flag"
    changed: Action = "flag"


class Peer(Struct, frozen=True, forbid_unknown_fields=True):
    url: str
    token_file: File
    certificate: File | None = None  # to trust, beside the system's

    def __post_init__(self) -> None:
        parts = urlsplit(self.url)
        if parts.scheme != "https" and (parts.scheme != "http" or parts.hostname not in ("127.0.0.1", "::1")):
            raise InputError("a peer's `url` must start with https://, unless it is on loopback")


class Settings(Policy, frozen=True, forbid_unknown_fields=True):
    logs: tuple[File, ...] = ()  # paths or patterns
    timezone: str | None = None
    haproxy_capture: Annotated[int, Meta(ge=0, le=100)] = 0
    flows: bool = False
    servers: tuple[str, ...] = ()  # what filters guard; by default the protected prefixes
    ports: Annotated[tuple[Annotated[int, Meta(ge=1, le=65535)], ...], Meta(min_length=1, max_length=16)] = (80, 443)
    rate: Rate = 1  # left to a throttled client
    request_bytes: Annotated[int, Meta(ge=40, le=10**6)] = 1500  # inbound, to turn a rate into a filter's
    interval: Annotated[float, Meta(ge=0.2, le=60)] = 1
    load: Load | None = None
    nginx: NginxSettings | None = None
    identity: IdentitySettings | None = None
    peer: tuple[Peer, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        for server in self.servers:
            parse_prefix(server)
        try:
            if self.timezone:
                ZoneInfo(self.timezone)
        except (KeyError, ValueError, OSError):
            raise InputError(f"{self.timezone!r} is not a time zone such as Europe/Paris or UTC") from None
