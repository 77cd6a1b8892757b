"""The protected prefixes as a table that kernels can search. The longest prefix wins."""

from collections.abc import Sequence

import numpy as np

from netreeve.model.errors import InputError
from netreeve.model.kernel import Array, inlined, uint64
from netreeve.model.prefixes import Prefix, halves, overlap, parse_prefix, wide, wide_length, within
from netreeve.model.protection import Protected

MAX_PROTECTED, SHORT_TABLE = 10_000, 12
SIGN = -(1 << 63)
BLOCK_LENGTH = {4: 120, 6: 64}  # a /24 or a /64, counted in the 128-bit space

POLICY = np.dtype(
    [
        ("length", np.int64),
        ("block_length", np.int64),
        ("floor", np.float64, 2),  # packets and bytes a second
        ("limit", np.float64, 2),
        ("quiet_pps", np.float64),  # below this, even jumbo frames reach no floor or limit
    ]
)


class Coverage:
    def __init__(self, protected: Sequence[Protected]) -> None:
        if len(protected) > MAX_PROTECTED:
            raise InputError(f"{len(protected)} protected prefixes; the limit is {MAX_PROTECTED}")
        unique = {entry.network: entry for entry in reversed(protected)}
        self.networks = sorted(unique, key=lambda network: (wide(network.network_address), network.prefixlen))
        self.entries = [unique[network] for network in self.networks]
        self._by_network, self._lengths = unique, sorted({(n.version, n.prefixlen) for n in unique})
        pairs = ((entry.network, parse_prefix(remote)) for entry in self.entries for remote in entry.allow)
        self._allowed = [(ours, remote) for ours, remote in pairs if ours.version == remote.version]
        self.policies = np.array([_policy(entry) for entry in self.entries], POLICY)
        self.ranges = self._flatten()

    def _flatten(self) -> Array:
        """Rows of (first address, owner or -1). Both halves have their sign flipped, to compare as unsigned."""
        owners, enclosing = {0: -1}, list[int]()
        for index, network in [*enumerate(self.networks), (-1, None)]:
            while enclosing and not (network and within(network, self.networks[enclosing[-1]])):
                after = wide(self.networks[enclosing.pop()].broadcast_address) + 1
                owners[after] = enclosing[-1] if enclosing else -1
            if network:
                owners[wide(network.network_address)] = index
                enclosing.append(index)
        starts = [start for start in sorted(owners) if start < 1 << 128]
        return np.array([[*(half ^ SIGN for half in halves(start)), owners[start]] for start in starts])

    def _holders(self, prefix: Prefix) -> list[Protected]:
        """The protected prefixes that hold all of this one, widest first."""
        lengths = (
            length for version, length in self._lengths if version == prefix.version and length <= prefix.prefixlen
        )
        found = (self._by_network.get(prefix.supernet(new_prefix=length)) for length in lengths)
        return [entry for entry in found if entry]

    def around(self, prefix: Prefix) -> Protected | None:
        return next(reversed(self._holders(prefix)), None)

    def widest_around(self, prefix: Prefix) -> Prefix:
        return self._holders(prefix)[0].network

    def allowed(self, scope: Prefix | None) -> list[tuple[Prefix, Prefix]]:
        """(protected, remote) for every allow-list entry that touches the scope; None is everywhere."""
        return [pair for pair in self._allowed if scope is None or overlap(scope, pair[0])]


def _policy(entry: Protected) -> tuple[object, ...]:
    length = wide_length(entry.network)
    limits = entry.limit_pps or np.inf, (entry.limit_bps or np.inf) / 8
    floors = entry.floor_pps, entry.floor_bps / 8
    quiet = min(floors[0], floors[1] / 9000, limits[0] / 4, limits[1] / 4 / 9000)
    return length, max(length, BLOCK_LENGTH[entry.network.version]), floors, limits, quiet


@inlined
def owner(ranges: Array, high: int, low: int) -> int:
    """The index of the protected prefix that holds an address, or -1."""
    high, low = high ^ SIGN, low ^ SIGN
    first, size = 0, len(ranges)
    while size > 1:
        half = size >> 1
        row = uint64(first + half)
        first += half * ((ranges[row, 0] < high) | ((ranges[row, 0] == high) & (ranges[row, 1] <= low)))
        size -= half
    return ranges[uint64(first), 2]  # type: ignore[no-any-return]


@inlined
def owners(ranges: Array, highs: Array, lows: Array, found: Array) -> None:
    """`owner` for many addresses. A short table is quicker to scan, since that is vectorised."""
    if len(ranges) > SHORT_TABLE:
        for i in range(len(highs)):
            found[i] = owner(ranges, highs[i], lows[i])
        return
    for i in range(len(highs)):
        found[i] = ranges[0, 2]
    for row in range(1, len(ranges)):
        high, low, step = ranges[row, 0], ranges[row, 1], ranges[row, 2] - ranges[row - 1, 2]
        for i in range(len(highs)):
            found[i] += step * ((high < highs[i] ^ SIGN) | ((high == highs[i] ^ SIGN) & (low <= lows[i] ^ SIGN)))


@inlined
def masked(high: int, low: int, length: int) -> tuple[int, int]:
    if length > 64:
        return high, low >> (128 - length) << (128 - length)
    return (high >> (64 - length) << (64 - length) if length else 0), 0
