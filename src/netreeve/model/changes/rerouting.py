"""Changes that send traffic another way through the network."""

from netreeve.model.changes import Change


class Reroute(Change, frozen=True):
    """One router sends all that it holds for a target, transit included, over one link."""

    node: str
    target: str
    via: str
    link: str
    gateways: tuple[str, ...]  # the neighbour's address in each family
    prefixes: tuple[str, ...]

    def __str__(self) -> str:
        return f"at {self.node}, route {', '.join(self.prefixes)} ({self.target}) via {self.via}"


class Detour(Change, frozen=True):
    """What enters at one node for a target goes by a segment list."""

    node: str
    target: str
    via: str
    segments: tuple[str, ...]
    prefixes: tuple[str, ...]

    def __str__(self) -> str:
        return f"from {self.node} to {self.target}, take the segments {', '.join(self.segments)}"


Steer = Reroute | Detour
