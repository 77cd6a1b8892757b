"""How to reach a router. Secrets stay in files of their own, which are read at each connection."""

from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct

from netreeve.model.errors import InputError
from netreeve.model.paths import File
from netreeve.model.sensors import DataModel

PORTS = {"gnmi": 9339, "netconf": 830, "snmp": 161}
MODELS: dict[str, DataModel] = {"gnmi": "openconfig", "netconf": "ietf", "snmp": "if-mib"}


class RouterError(Exception):
    """The router did not answer as it should. The message holds no secret."""


class PathsRefusedError(RouterError):
    """It does not know some of the paths."""


class Router(Struct, frozen=True, forbid_unknown_fields=True):
    name: Annotated[str, Meta(pattern=r"\A[A-Za-z0-9][A-Za-z0-9_.-]{0,99}\Z")]
    protocol: Literal["gnmi", "netconf", "snmp"]
    host: Annotated[str, Meta(pattern=r"\A[\w.:%-]+\Z")]
    port: Annotated[int, Meta(ge=1, le=65535)] | None = None
    model: DataModel | None = None
    username: str | None = None
    password_file: File | None = None  # for SNMP: the community, or with a username the authentication passphrase
    key_file: File | None = None  # an SSH key, or that of `certificate_file`
    # gNMI
    ca_file: File | None = None
    certificate_file: File | None = None
    server_name: str | None = None
    encoding: Literal["proto", "json", "json_ietf"] = "proto"
    # NETCONF
    host_key: str | None = None
    counters: bool = True
    topology: bool = False
    configure: bool = False
    # SNMPv3
    authentication: Literal["sha", "sha256", "sha512"] = "sha"
    privacy_file: File | None = None

    def __post_init__(self) -> None:
        if (self.topology or self.configure or not self.counters) and self.protocol != "netconf":
            raise ValueError("topology, configure and counters are for the protocol netconf")
        if (self.data_model == "if-mib") != (self.protocol == "snmp"):
            raise ValueError("the model if-mib goes with the protocol snmp, and only with that")
        if self.protocol == "snmp" and not self.password_file:
            raise ValueError("snmp needs a password_file, with the community or the SNMPv3 passphrase")
        if self.protocol == "netconf" and not (self.username and (self.password_file or self.key_file)):
            raise ValueError("netconf needs a username, and a password_file or key_file")

    @property
    def data_model(self) -> DataModel:
        return self.model or MODELS[self.protocol]

    @property
    def endpoint(self) -> tuple[str, int]:
        return self.host, self.port or PORTS[self.protocol]

    def files(self) -> list[str]:
        named = self.password_file, self.key_file, self.ca_file, self.certificate_file, self.privacy_file
        return [file for file in named if file]


def content(file: str) -> bytes:
    try:
        return Path(file).expanduser().read_bytes()
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from None


def secret(file: str | None) -> str | None:
    return content(file).decode("utf-8-sig", "replace").rstrip("\r\n") if file else None
