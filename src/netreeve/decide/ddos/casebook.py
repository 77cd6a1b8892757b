"""Numbers incidents and rules, and lists every change to them."""

from collections import Counter

from msgspec.structs import replace

from netreeve.model.incident import Finding, Incident


class Casebook:
    def __init__(self) -> None:
        self.issued: Counter[str] = Counter()
        self._changes: list[Finding] = []

    def next_id(self, letter: str) -> str:
        self.issued[letter] += 1
        return f"{letter}-{self.issued[letter]}"

    def announce(self, finding: Finding) -> None:
        """List it as it is now; the engine goes on changing the original."""
        copy = replace(finding)
        if isinstance(copy, Incident):
            copy.rules = [replace(rule) for rule in copy.rules]
        self._changes.append(copy)

    def take(self) -> list[Finding]:
        changes, self._changes = self._changes, []
        return changes
