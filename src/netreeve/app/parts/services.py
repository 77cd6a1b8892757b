"""The IoT gateway and its learned service classes."""

from netreeve.app.iot.settings import Settings
from netreeve.app.part import Host, Part
from netreeve.model.extras import require

__all__ = ["Settings", "build"]


def build(settings: Settings, host: Host) -> Part:
    for module in ("aiocoap", "aiomqtt", "amqtt", "cbor2"):
        require(module, "iot")
    if settings.coaps:
        require("DTLSSocket", "dtls")
    from netreeve.app.iot.part import Services

    return Services(settings, host)
