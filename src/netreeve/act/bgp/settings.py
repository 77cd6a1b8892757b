"""BGP peers, and ExaBGP's configuration for them."""

import base64
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Annotated, Literal

from msgspec import Meta, Struct

from netreeve.model.errors import InputError

Asn = Annotated[int, Meta(ge=1, le=(1 << 32) - 1)]
Community = Annotated[str, Meta(pattern=r"\A[0-9]{1,10}(:[0-9]{1,10}){1,2}\Z")]


class Peer(Struct, frozen=True, forbid_unknown_fields=True):
    address: str
    local_address: str
    peer_as: Asn
    port: Annotated[int, Meta(ge=1, le=65535)] = 179
    supports: tuple[Literal["flowspec", "blackhole", "divert"], ...] = ("flowspec",)
    families: tuple[Literal[4, 6], ...] = (4, 6)
    accept_rules: bool = True  # whether it honours FlowSpec routes that have no action
    blackhole_communities: Annotated[tuple[Community, ...], Meta(min_length=1)] = ("65535:666", "65535:65281")
    divert_communities: tuple[Community, ...] = ()
    next_hop: str = "192.0.2.1"  # of blackhole routes: an address that the router discards
    next_hop6: str = "100::1"
    divert_next_hop: str | None = None
    divert_next_hop6: str | None = None
    md5: Annotated[str, Meta(min_length=1, max_length=80)] | None = None
    max_routes: Annotated[int, Meta(ge=1, le=100_000)] = 500

    def __post_init__(self) -> None:
        if "%" in self.address + self.local_address + self.next_hop6 + (self.divert_next_hop6 or ""):
            raise InputError("an address cannot have a zone")
        if ip_address(self.address).version != ip_address(self.local_address).version:
            raise InputError("`address` and `local_address` are of two families")
        IPv4Address(self.next_hop), IPv4Address(self.divert_next_hop or 0)
        IPv6Address(self.next_hop6), IPv6Address(self.divert_next_hop6 or 0)
        if "divert" in self.supports and not (
            self.divert_communities and (self.divert_next_hop or self.divert_next_hop6)
        ):
            raise InputError("to divert, set `divert_communities`, and `divert_next_hop` or `divert_next_hop6`")
        if not self.supports or not self.families:
            raise InputError("`supports` and `families` cannot be empty")
        for community in self.blackhole_communities + self.divert_communities:
            parts = [int(part) for part in community.split(":")]
            if max(parts) >= 1 << (16 if len(parts) == 2 else 32):
                raise InputError(f"community {community} is out of range")

    @property
    def name(self) -> str:
        return str(ip_address(self.address))

    @property
    def address_families(self) -> list[str]:
        kinds = ["flow"] * ("flowspec" in self.supports) + ["unicast"] * (set(self.supports) != {"flowspec"})
        return [f"ipv{version} {kind}" for version in self.families for kind in kinds]


class BgpSettings(Struct, frozen=True, forbid_unknown_fields=True):
    local_as: Asn
    router_id: str
    peer: tuple[Peer, ...] = ()

    def __post_init__(self) -> None:
        IPv4Address(self.router_id)
        if len({peer.name for peer in self.peer}) < len(self.peer):
            raise InputError("two peers have the same address")


def exabgp_configuration(settings: BgpSettings, relay: str, restart_time: int) -> str:
    text = f"process netreeve {{\n  run {relay};\n  encoder json;\n}}\n"
    for peer in settings.peer:
        lines = [
            f"router-id {settings.router_id};", f"local-address {peer.local_address};", f"connect {peer.port};",
            f"local-as {settings.local_as};", f"peer-as {peer.peer_as};", "hold-time 30;",
            "family { " + " ".join(f"{family};" for family in peer.address_families) + " }",
            "api { processes [ netreeve ]; neighbor-changes; }",
        ]  # fmt: skip
        if restart_time:
            lines += [f"capability {{ graceful-restart {restart_time}; }}", "manual-eor true;"]
        if peer.md5:
            lines += [f'md5-password "{base64.b64encode(peer.md5.encode()).decode()}";', "md5-base64 true;"]
        text += f"neighbor {peer.name} {{\n" + "".join(f"  {line}\n" for line in lines) + "}\n"
    return text
