"""The overlay's agents, links and routes, and the operator's orders to them."""

from typing import Annotated, cast

from fastapi import APIRouter, Request, Response
from msgspec import Meta, Struct, field

from netreeve.app.agent.settings import Weights
from netreeve.app.overlay_view import OverlayState, view
from netreeve.app.parts.overlay import Overlay
from netreeve.web.typed import Ops, Who, body_of, documented, reply

router = APIRouter(prefix="/api/overlay")


class GoalOrder(Struct, forbid_unknown_fields=True):
    traffic_class: str = field(name="class")
    goal: Weights | None


class SafeModeOrder(Struct, forbid_unknown_fields=True):
    seconds: Annotated[float, Meta(ge=0, le=86400)]


def _overlay(ops: Ops) -> Overlay:
    return cast(Overlay, ops.part(Overlay.name, "the overlay"))


@router.get("", **documented(OverlayState))
async def overlay_state(ops: Ops) -> Response:
    """Agents, links, routes and goals."""
    return reply(view(_overlay(ops)))


@router.post("/goal", **documented(OverlayState, GoalOrder))
async def overlay_goal(ops: Ops, who: Who, request: Request) -> Response:
    """Change a class's goal. A null goal goes back to that of the settings."""
    overlay, order = _overlay(ops), await body_of(request, GoalOrder)
    overlay.set_goal(order.traffic_class, order.goal)
    ops.daemon.emit("overlay-goal", {"class": order.traffic_class, "goal": order.goal, "by": who})
    return reply(view(overlay))


@router.post("/safe-mode", **documented(OverlayState, SafeModeOrder))
async def overlay_safe_mode(ops: Ops, who: Who, request: Request) -> Response:
    """Have every agent keep to its remembered routes. 0 seconds ends safe mode, whatever began it."""
    overlay, order = _overlay(ops), await body_of(request, SafeModeOrder)
    overlay.set_safe_mode(order.seconds)
    ops.daemon.emit("overlay-safe-mode", {"seconds": order.seconds, "by": who})
    return reply(view(overlay))
