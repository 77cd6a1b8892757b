"""Changes to the overlay."""

from netreeve.model.changes import Change


class Paths(Change, frozen=True):
    """The routes, each as its links' names, among which an agent may switch by itself."""

    source: str
    destination: str
    routes: tuple[tuple[str, ...], ...]

    def __str__(self) -> str:
        return f"let {self.source} steer to {self.destination} by " + " | ".join(map(" ".join, self.routes))
