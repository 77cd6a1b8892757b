"""The client guard. Other parts reach it as `host.parts.get("clients")`: see `Clients.count_messages`."""

from netreeve.app.clients.settings import Settings
from netreeve.app.part import Host, Part

__all__ = ["Settings", "build"]


def build(settings: Settings, host: Host) -> Part:
    from netreeve.app.clients.part import Clients

    return Clients(settings, host)
