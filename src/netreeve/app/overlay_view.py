"""The overlay's state, as the API gives it."""

import time
from math import inf
from typing import TYPE_CHECKING

from msgspec import Struct, field

from netreeve.links.agents.messages import route_cost

if TYPE_CHECKING:
    from netreeve.app.parts.overlay import Overlay


class AgentState(Struct):
    node: str
    heard: bool
    safe_mode: str | None  # its cause
    problem: str | None
    refused: int


class LinkState(Struct):
    link: str
    source: str
    target: str
    alive: bool
    delay_ms: float
    loss: float
    available_bps: float


class RouteState(Struct):
    traffic_class: str = field(name="class")
    source: str
    destination: str
    path: list[str]  # empty if it is not steered
    links: tuple[str, ...]
    cost: float | None
    switches: int


class OverlayState(Struct):
    agents: list[AgentState]
    links: list[LinkState]  # this and the next are of the agents that are heard
    routes: list[RouteState]
    goals: dict[str, dict[str, float]]
    safe_seconds_left: float  # of the safe mode that the controller orders


def view(overlay: "Overlay") -> OverlayState:
    layout, readings, goals = overlay.layout, overlay.readings(), overlay.goals
    weights = (dict(zip(("delay", "loss", "bandwidth"), goal, strict=True)) for goal in goals)
    state = OverlayState(
        [], [], [], {kind.name: goal for kind, goal in zip(layout.classes, weights, strict=True)},
        max(overlay.fleet.safe_until - time.monotonic(), 0),
    )  # fmt: skip
    for name, known in zip(layout.names, overlay.fleet.agents, strict=True):
        report = known.report
        state.agents.append(
            AgentState(name, known.is_heard, report.safe or None, report.problem or None, report.refused)
        )
        for arc, link in known.links.items() if known.is_heard else ():
            ends = layout.links[arc // 2].label, name, layout.names[layout.mesh.head[arc]]
            state.links.append(LinkState(*ends, link.alive, link.delay_ms, link.loss, link.available_bps))
        for (number, destination), flow in known.routes.items() if known.is_heard else ():
            cost = route_cost(readings, flow.route, goals[number])
            state.routes.append(
                RouteState(
                    layout.classes[number].name, name, layout.names[destination], layout.node_names(flow.route),
                    layout.link_names(flow.route), cost if cost < inf else None, flow.switches,
                )
            )  # fmt: skip
    return state
