"""The client guard's state."""

from typing import TYPE_CHECKING, cast

from fastapi import APIRouter, Response
from msgspec import Struct

from netreeve.model.identities import Doubt
from netreeve.model.verdicts import ClientVerdict, Tally
from netreeve.web.typed import Ops, documented, reply

if TYPE_CHECKING:
    from netreeve.app.clients.part import Clients

router = APIRouter(prefix="/api/clients")


class ClientsState(Struct):
    clients: list[ClientVerdict]
    load: float  # requests a second, as are the next two
    load_limits: tuple[float, float] | None
    cap: float | None
    limits: dict[str, float]
    logs: list[Tally]
    devices: list[Doubt]


def _part(ops: Ops) -> "Clients":
    return cast("Clients", ops.part("clients", "the client guard"))


@router.get("/state", **documented(ClientsState))
async def state(ops: Ops) -> Response:
    """Open verdicts, the load, the site's limits, the logs and doubtful devices."""
    part = _part(ops)
    throttle, logs = part.keeper.throttle if part.keeper else None, [f.tally for f in part.followers.values()]
    band, cap = ((throttle.low, throttle.high), throttle.cap) if throttle else (None, None)
    verdicts = list(part.verdicts.values())
    return reply(ClientsState(verdicts, part.rates.load, band, cap, part.guard.limits(), logs, part.doubts))


@router.get("/findings", **documented(list[ClientVerdict]))
async def findings(ops: Ops) -> Response:
    """What this server found in its own logs, for its peers. Theirs are left out, so that none echoes."""
    own = (v for v in _part(ops).verdicts.values() if v.source in ("log", "proxy") and v.cause != "load")
    return reply([verdict for verdict in own if not verdict.spared])
