"""Request batches: a two-dimensional int64 array, one row per request and one column per name below."""

from collections.abc import Iterable
from ipaddress import IPv4Network, IPv6Network

import numpy as np

from netreeve.model.kernel import Array, inlined
from netreeve.model.prefixes import V4_MAPPED, Prefix, base_and_mask, halves, wide

Requests = Array

(
    TIME,  # Unix microseconds
    CLIENT,  # an IPv4 address mapped as in `prefixes`, or the upper half of an IPv6 address
    PATH,  # a hash, without the query: no text from a log goes further than its parser
    STATUS,
    COUNT,  # how many requests the row stands for
    MARKS,
) = range(6)
COLUMNS = MARKS + 1

# Bits of MARKS. Of a FLOW or a MESSAGE only the rate is known. A ZONELESS time is local, and not yet Unix time.
# A BLIND line has no field for a referer. A RELAYED one names a further address, for which nobody trusted vouches.
STATIC, REFERRED, FORWARDED, PROXY, FLOW, MESSAGE, ZONELESS, BLIND, RELAYED = (1 << bit for bit in range(9))
AGENT = 16  # from this bit on, one of 16 is set by a hash of the user agent, if the client has a private address


def new_requests(count: int) -> Requests:
    return np.zeros((count, COLUMNS), np.int64)


def client_of(prefix: Prefix) -> int:
    high, low = halves(wide(prefix.network_address))
    return low if high == 0 and low >> 32 == 0xFFFF else high


def client_prefix(client: int, subnet: bool = False) -> Prefix:
    if client >> 32 == 0xFFFF:
        return IPv4Network((client - V4_MAPPED, 24 if subnet else 32), strict=False)
    return IPv6Network((client % (1 << 64) << 64, 48 if subnet else 64), strict=False)


def client_name(prefix: Prefix) -> str:
    return str(prefix).removesuffix("/32") if prefix.version == 4 else str(prefix)


def prefix_table(prefixes: Iterable[Prefix]) -> Array:
    return np.array([base_and_mask(prefix) for prefix in prefixes], np.int64).reshape(-1, 4)


@inlined
def is_private(client: int) -> bool:
    """10/8, 172.16/12, 192.168/16, 100.64/10 or fc00::/7."""
    if client >> 32 != 0xFFFF:
        return client >> 57 == -2
    four = client & 0xFFFFFFFF
    return four >> 24 == 10 or four >> 20 == 0xAC1 or four >> 16 == 0xC0A8 or four >> 22 == 0x191


@inlined
def listed(table: Array, high: int, low: int) -> bool:
    found = False
    for row in range(len(table)):
        found |= high & table[row, 2] == table[row, 0] and low & table[row, 3] == table[row, 1]
    return found
