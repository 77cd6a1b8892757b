"""Changes to a router's configuration."""

from netreeve.model.changes import Change


class Shutdown(Change, frozen=True):
    router: str
    interface: str

    def __str__(self) -> str:
        return f"shut down {self.interface} on {self.router}"
