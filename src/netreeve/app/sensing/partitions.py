"""Which partition watches which protected prefix. A prefix is never cut, so that a carpet over it stays visible."""

import zlib
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from netreeve.model.coverage import Coverage
from netreeve.model.prefixes import parse_prefix
from netreeve.model.protection import Protected

MOST_REMEMBERED = 4096


class Partitions:
    def __init__(self, protected: Sequence[Protected], count: int) -> None:
        """A prefix goes with the widest that holds it. Adding one moves no other."""
        self.count, self.coverage = count, Coverage(protected)
        self.of = lru_cache(MOST_REMEMBERED)(self._place)  # it is asked of every change in force, each second
        self.entries: dict[int, list[Protected]] = {}
        places = [self.of(entry.prefix) for entry in self.coverage.entries]
        for entry, place in zip(self.coverage.entries, places, strict=True):
            self.entries.setdefault(place, []).append(entry)
        self.by_owner = np.array([*places, -1])  # an address with no owner takes the last

    def _place(self, prefix: str) -> int:
        """0 if it is not protected."""
        if not self.coverage.around(network := parse_prefix(prefix)):
            return 0
        widest = self.coverage.around(self.coverage.widest_around(network))
        assert widest
        return (
            zlib.crc32(str(widest.network).encode()) >> 8 if widest.partition is None else widest.partition
        ) % self.count

    @property
    def checksum(self) -> int:
        return zlib.crc32(repr(sorted(self.entries.items())).encode())
