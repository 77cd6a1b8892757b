"""What the operator says about a protected prefix."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from netreeve.model.errors import InputError
from netreeve.model.prefixes import Prefix, parse_prefix

Rate = Annotated[float, Meta(gt=0, le=1e15)]
SHORTEST_PREFIX = {4: 8, 6: 16}


class Protected(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    prefix: str
    allow: tuple[str, ...] = ()  # remote prefixes that are never counted as flood or filtered
    floor_pps: Rate = 1_000  # an excess below both floors is no incident
    floor_bps: Rate = 20e6
    limit_pps: Rate | None = None  # fixed limits on what one host receives, whatever its shape
    limit_bps: Rate | None = None
    limit_action: Literal["alert", "mitigate"] = "mitigate"
    blackhole: bool = False
    divert: bool = False
    partition: Annotated[int, Meta(ge=0, le=255)] | None = None  # which core or detector watches it; else by a hash

    def __post_init__(self) -> None:
        network = self.network
        if network.prefixlen < SHORTEST_PREFIX[network.version]:
            raise InputError(f"{network} is too wide to protect: the limit is /{SHORTEST_PREFIX[network.version]}")
        for remote in self.allow:
            parse_prefix(remote)

    @property
    def network(self) -> Prefix:
        return parse_prefix(self.prefix)
