"""The twin's topology and loads, what-if, and routes."""

import asyncio
from typing import TYPE_CHECKING, Annotated, cast

from fastapi import APIRouter, Request, Response
from msgspec import Meta, Struct

from netreeve.model.errors import InputError
from netreeve.model.routing import Impact, LinkLoad, Loads, Route
from netreeve.web.typed import Ops, body_of, documented, reply

if TYPE_CHECKING:
    from netreeve.app.parts.routing import Routing
    from netreeve.twin.demands import Demands
    from netreeve.twin.topology import Topology

router = APIRouter(prefix="/api/routing")
MOST_LABELS, PREVIEW_SECONDS = 200_000, 2.0


class Link(Struct):
    link: str
    source: str
    target: str
    up: bool
    capacity: float | None
    delay: float | None
    loss: float | None
    measured_load: float | None
    utilisation: float | None  # by the twin, with the reroutes that the engine asks for


class Network(Struct):
    nodes: list[str]
    links: list[Link]


class WhatIf(Struct, forbid_unknown_fields=True):
    fail: Annotated[list[str], Meta(max_length=100)] = []
    grow: Annotated[float, Meta(ge=0, le=1e6)] = 1.0


class Query(Struct, forbid_unknown_fields=True):
    source: str
    target: str
    limits: dict[str, float] = {}  # delay and jitter in ms, hops, loss from 0 to 1, bandwidth in bit/s
    best: Annotated[int, Meta(ge=1, le=10)] = 1


class Preview(Struct):
    peak_before: float
    peak_utilisation: float
    lower_bound: float
    detours: int
    links: list[LinkLoad]


def _part(ops: Ops) -> tuple["Routing", "Topology"]:
    routing = cast("Routing", ops.part("routing", "routing"))
    if routing.topology is None:
        raise InputError("routing has no topology yet")
    return routing, routing.topology


def _loaded(ops: Ops) -> tuple["Topology", "Demands"]:
    part = _part(ops)[0]
    if part.planned_on is None or part.demands is None:
        raise InputError("routing has no demands yet")
    return part.planned_on, part.demands


@router.get("/topology", **documented(Network))
async def topology(ops: Ops) -> Response:
    """Nodes and one-way links. What is unknown is null."""
    part, now = _part(ops)
    fits = part.plan and part.planned_on and part.planned_on.links == now.links
    levels = part.plan.after.tolist() if part.plan and fits else [None] * len(now.links)
    columns = [column.tolist() for column in (now.up, now.capacity, now.delay, now.loss, now.load)]
    rows = enumerate(zip(now.links, *columns, levels, strict=True))
    return reply(Network(list(now.nodes), [Link(row[0], *now.ends(link), *row[1:]) for link, row in rows]))


@router.post("/whatif", **documented(Loads, WhatIf))
async def what_if(ops: Ops, request: Request) -> Response:
    """The IGP's loads, with no reroute, under failures and growth."""
    from netreeve.twin import whatif

    (network, demands), asked = _loaded(ops), await body_of(request, WhatIf)
    return reply(await asyncio.to_thread(whatif.loads, whatif.failed(network, asked.fail), demands.scaled(asked.grow)))


@router.get("/sweep", **documented(list[Impact]))
async def sweep(ops: Ops) -> Response:
    """Every single failure, the worst first."""
    from netreeve.twin import whatif

    network, demands = _loaded(ops)
    return reply(await asyncio.to_thread(whatif.sweep, network, demands, whatif.single_failures(network)))


@router.post("/route", **documented(Route, Query))
async def route(ops: Ops, request: Request) -> Response:
    """The cheapest route within limits, with the delays and losses last measured."""
    from netreeve.decide.routing.route import Router

    network, asked = _part(ops)[1], await body_of(request, Query)
    ends, finder = (network.node(asked.source), network.node(asked.target)), Router(network, most_labels=MOST_LABELS)
    return reply(await asyncio.to_thread(finder.route, *ends, asked.limits, "exact", asked.best))


@router.post("/balance", **documented(Preview, WhatIf))
async def rebalance(ops: Ops, request: Request) -> Response:
    """How low detours could bring the peak. Nothing is changed."""
    from netreeve.decide.routing.balance import balance
    from netreeve.twin.whatif import failed

    (network, demands), asked = _loaded(ops), await body_of(request, WhatIf)
    found = await asyncio.to_thread(
        balance, failed(network, asked.fail), demands.scaled(asked.grow), seconds=PREVIEW_SECONDS
    )
    return reply(Preview(found.peak_before, found.peak_utilisation, found.lower_bound, len(found.detours), found.links))
