"""Numbers incidents and rules, and lists every change to them."""

import threading
from collections import Counter
from collections.abc import Callable, Mapping
from typing import TypeVar

from msgspec.structs import replace

from netreeve.model.incident import Finding, Incident

Found = TypeVar("Found", bound=Finding)


class Numbering:
    """Gives each id once, to any thread. A `tag` keeps them apart from those of other machines."""

    def __init__(self, issued: Mapping[str, int] | None = None, tag: str = "") -> None:
        self.issued, self._tag, self._lock = Counter(issued), tag and f"{tag}-", threading.Lock()

    def __call__(self, letter: str) -> str:
        with self._lock:
            self.issued[letter] += 1
            return f"{letter}-{self._tag}{self.issued[letter]}"


def frozen_copy(finding: Found) -> Found:
    """As it is now; the engine goes on changing the original."""
    copy = replace(finding)
    if isinstance(copy, Incident):
        copy.rules = [replace(rule) for rule in copy.rules]
    return copy


class Casebook:
    def __init__(self, next_id: Callable[[str], str] | None = None) -> None:
        self.next_id = next_id or Numbering()
        self._changes: list[Finding] = []

    def announce(self, finding: Finding) -> None:
        self._changes.append(frozen_copy(finding))

    def take(self) -> list[Finding]:
        changes, self._changes = self._changes, []
        return changes
