"""The operator's view of the IoT gateway. Devices and tenants have listeners of their own."""

import math
from typing import TYPE_CHECKING, Annotated, cast

from fastapi import APIRouter, Query, Request, Response
from msgspec import Struct

from netreeve.app.iot.views import ClassView, DeviceView, Selection, ServiceView
from netreeve.app.operations import Operations
from netreeve.model.devices import Device, Reading
from netreeve.store.devices import Credential
from netreeve.store.readings import MOST_ROWS
from netreeve.web.typed import Ops, body_of, documented, reply

if TYPE_CHECKING:
    from netreeve.app.iot.part import Services

router = APIRouter(prefix="/api/services")
Limit = Annotated[int, Query(ge=1, le=MOST_ROWS)]


class GatewayView(Struct):
    listening: dict[str, str]
    services: list[ServiceView]
    classes: list[ClassView]
    refused: dict[str, int]


class Readings(Struct):
    readings: list[Reading]
    next: str | None


def _part(ops: Operations) -> "Services":
    return cast("Services", ops.part("services", "the IoT gateway"))


@router.get("", **documented(GatewayView))
async def services(ops: Ops) -> Response:
    """Each service's delay and loss beside its targets, its settings, and each class's density."""
    part = _part(ops)
    return reply(
        GatewayView(part.listening, part.gateway.views.services(Selection()), part.classes, part.gateway.refusals)
    )


@router.get("/readings", **documented(Readings))
async def readings(
    ops: Ops, service: str | None = None, device: str | None = None, since: float | None = None,
    until: float | None = None, limit: Limit = 1000, before: str | None = None, recent: bool = False,
) -> Response:  # fmt: skip
    """Newest first. `before` takes the last reply's `next`, and `recent` asks the running store."""
    span = -math.inf if since is None else since, math.inf if until is None else until
    found = await _part(ops).gateway.views.readings(Selection(service, device, *span, limit, before, recent=recent))
    return Response(found.json(), 200, {"Cache-Control": "no-store"}, "application/json")


@router.get("/devices", **documented(list[DeviceView]))
async def devices(ops: Ops, service: str | None = None, after: str = "", limit: Limit = 1000) -> Response:
    """In the order of their ids."""
    return reply(_part(ops).gateway.views.devices(Selection(service, after=after, limit=limit)))


@router.post("/devices", **documented(list[Credential], list[Device]))
async def enrol(ops: Ops, request: Request, new_tokens: bool = False) -> Response:
    """Register or update devices, all or none. New credentials are shown this once."""
    return reply(_part(ops).enrol(await body_of(request, list[Device]), new_tokens))


@router.delete("/devices/{identifier}", **documented(Device))
async def remove(ops: Ops, identifier: str) -> Response:
    """Its credentials stop working, and its readings stay."""
    return reply(_part(ops).gateway.register.remove(identifier))


@router.post("/tenants/{name}/token", **documented(Credential))
async def tenant_token(ops: Ops, name: str) -> Response:
    """A new token, in place of the tenant's last."""
    return reply(_part(ops).tenant_token(name))
