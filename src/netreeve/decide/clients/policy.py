"""What the operator says about judging clients."""

from functools import cached_property
from typing import Annotated, Literal

from msgspec import Meta, Struct

from netreeve.model.prefixes import Prefix, overlap, parse_prefix

Method = Literal["limits", "dynamic", "feed-forward", "count"]
Seconds = Annotated[int, Meta(ge=15, le=30 * 86400)]

# As published at cloudflare.com/ips. A ban on one of these locks out everybody behind it.
CLOUDFLARE = """173.245.48.0/20 103.21.244.0/22 103.22.200.0/22 103.31.4.0/22 141.101.64.0/18 108.162.192.0/18
190.93.240.0/20 188.114.96.0/20 197.234.240.0/22 198.41.128.0/17 162.158.0.0/15 104.16.0.0/13 104.24.0.0/14
172.64.0.0/13 131.0.72.0/22 2400:cb00::/32 2606:4700::/32 2803:f800::/32 2405:b500::/32 2405:8100::/32
2a06:98c0::/29 2c0f:f248::/32"""
THIS_MACHINE = "127.0.0.1 ::1"


def _prefixes(texts: tuple[str, ...]) -> list[Prefix]:
    return [parse_prefix(one) for text in texts for one in (CLOUDFLARE.split() if text == "cloudflare" else [text])]


class Policy(Struct, frozen=True, forbid_unknown_fields=True, dict=True):
    method: Method = "limits"
    tolerance: Annotated[float, Meta(ge=0.1, le=1000)] = 1  # multiplies every limit
    proxies: tuple[str, ...] = ()  # whose forwarded addresses are believed
    spare_likely_proxies: bool = True  # addresses that are not in `proxies`, but behave like one
    allow: tuple[str, ...] = ()
    throttle_for: Seconds = 300
    block: bool = True
    block_after: Annotated[int, Meta(ge=1, le=3600)] = 60
    block_for: Seconds = 1800

    def __post_init__(self) -> None:
        _prefixes(self.proxies + self.allow)

    @cached_property
    def trusted(self) -> list[Prefix]:
        return _prefixes(self.proxies)

    @cached_property
    def _spared(self) -> list[tuple[Prefix, str]]:
        return [
            *((prefix, "a trusted proxy") for prefix in self.trusted),
            *((prefix, "on the allow list") for prefix in _prefixes(self.allow)),
            *((prefix, "Cloudflare's; name it as a proxy") for prefix in _prefixes(("cloudflare",))),
            *((prefix, "this machine; name it if it is a proxy") for prefix in _prefixes((*THIS_MACHINE.split(),))),
        ]

    def spares(self, client: Prefix) -> str | None:
        return next((why for prefix, why in self._spared if overlap(prefix, client)), None)
