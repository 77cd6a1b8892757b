"""Prefixes, and addresses as two signed 64-bit halves. IPv4 is mapped into ::ffff:0:0/96."""

from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Any

from netreeve.model.errors import InputError

Prefix = IPv4Network | IPv6Network
Address = IPv4Address | IPv6Address

V4_MAPPED = 0xFFFF << 32
_HALF = (1 << 64) - 1


@lru_cache(maxsize=16384)
def parse_prefix(text: str) -> Prefix:
    try:
        prefix = ip_network(text.strip(), strict=False)
        exact = ip_address(text.strip().partition("/")[0]) == prefix.network_address
    except ValueError:
        raise InputError(f"{text!r} is not an address or a prefix such as 192.0.2.0/24") from None
    if "%" in text:
        raise InputError(f"{text!r} has a zone, which a prefix cannot have")
    if not exact:
        raise InputError(f"{text!r} has host bits set; did you mean {prefix}?")
    return prefix


def halves(number: int) -> tuple[int, int]:
    high, low = number >> 64, number & _HALF
    return high - (high >> 63 << 64), low - (low >> 63 << 64)


def wide(address: Address) -> int:
    return int(address) | V4_MAPPED if address.version == 4 else int(address)


def wide_length(prefix: Prefix) -> int:
    return prefix.prefixlen + 128 - prefix.max_prefixlen


def address_of(high: int, low: int) -> Address:
    address = IPv6Address((int(high) & _HALF) << 64 | int(low) & _HALF)
    return address.ipv4_mapped or address


def prefix_of(high: int, low: int, length: int) -> Prefix:
    """The prefix around an address; `length` counts in the 128-bit space."""
    address = address_of(high, low)
    return ip_network((address, int(length) - 128 + address.max_prefixlen), strict=False)


def base_and_mask(prefix: Prefix) -> tuple[int, int, int, int]:
    spare = 128 - wide_length(prefix)
    return *halves(wide(prefix.network_address)), *halves(((1 << 128) - 1) >> spare << spare)


def holds(prefix: Prefix, high: Any, low: Any) -> Any:
    """Which of the addresses, given as arrays of halves, lie in the prefix."""
    base_high, base_low, mask_high, mask_low = base_and_mask(prefix)
    inside = (high & mask_high == base_high) & (low & mask_low == base_low)
    return inside if prefix.version == 4 else inside & ((high != 0) | (low >> 32 != 0xFFFF))


def within(inner: Prefix, outer: Prefix) -> bool:
    return inner.prefixlen >= outer.prefixlen and inner.network_address in outer


def overlap(a: Prefix, b: Prefix) -> bool:
    return within(a, b) or within(b, a)


def covering(high: Any, low: Any) -> Prefix:
    """The longest prefix that holds all the addresses, which are of one family."""
    import numpy as np

    differing = [int(np.bitwise_or.reduce(half ^ half[0])) & _HALF for half in (high, low)]
    return prefix_of(high[0], low[0], 128 - (differing[0] << 64 | differing[1]).bit_length())
