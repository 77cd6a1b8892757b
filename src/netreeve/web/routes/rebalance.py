"""A preview of rebalancing the twin."""

import asyncio

from fastapi import APIRouter, Request, Response
from msgspec import Struct

from netreeve.model.routing import LinkLoad
from netreeve.web.routes.routing import WhatIf, _loaded
from netreeve.web.typed import Ops, body_of, documented, reply

router = APIRouter(prefix="/api/routing")
SECONDS = 2.0


class Preview(Struct):
    peak_before: float
    peak_utilisation: float
    lower_bound: float
    detours: int
    links: list[LinkLoad]


@router.post("/balance", **documented(Preview, WhatIf))
async def rebalance(ops: Ops, request: Request) -> Response:
    """How low detours could bring the peak. Nothing is changed."""
    from netreeve.decide.routing.balance import balance
    from netreeve.twin.whatif import failed

    (network, demands), asked = _loaded(ops), await body_of(request, WhatIf)
    found = await asyncio.to_thread(balance, failed(network, asked.fail), demands.scaled(asked.grow), seconds=SECONDS)
    return reply(Preview(found.peak_before, found.peak_utilisation, found.lower_bound, len(found.detours), found.links))
