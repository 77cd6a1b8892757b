"""Changes that a web server makes itself, since only it sees the clients behind a proxy."""

from netreeve.model.changes import Change


class ClientLimit(Change, frozen=True):
    client: str
    per_minute: int  # 0 blocks it

    def __str__(self) -> str:
        held = f"limit {self.client} to {self.per_minute / 60:.3g} requests a second"
        return f"{held if self.per_minute else f'block {self.client}'} at the web server"
