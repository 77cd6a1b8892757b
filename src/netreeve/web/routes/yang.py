"""The state in the shape of netreeve's YANG module."""

from typing import Any

from fastapi import APIRouter, Response

from netreeve.app.yang import state_data
from netreeve.web.typed import Ops, documented, reply

router = APIRouter(prefix="/api")


@router.get("/yang", **documented(dict[str, Any]))
async def yang(ops: Ops) -> Response:
    """RFC 7951 JSON. `netreeve yang` prints the module."""
    routers: list[Any] = getattr(ops.daemon.parts.get("learner"), "routers", list)()
    return reply(state_data(await ops.status(), routers))
