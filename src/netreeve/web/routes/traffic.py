"""Traffic now, and over any stored period."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Response
from msgspec import Struct

from netreeve.app.sensing.watch import Watch
from netreeve.model.flows import SECOND
from netreeve.model.incident import Direction
from netreeve.store.talkers import Group, Question, Talkers, talkers
from netreeve.web.typed import Ops, documented, reply

router = APIRouter(prefix="/api/traffic")


class Rates(Struct):
    times: list[float]
    inbound_bps: list[float]
    outbound_bps: list[float]


@router.get("/live", **documented(Rates))
async def live(ops: Ops) -> Response:
    """Each second of the last 15 minutes."""
    return reply(Rates(*([row[column] for row in ops.daemon.floods.rates] for column in range(3))))


class Busy(Struct):
    host: str
    pps: float
    bps: float


@router.get("/busiest", **documented(list[Busy]))
async def busiest(ops: Ops) -> Response:
    """The ten hosts that receive most just now."""
    found = [Busy(*host) for hosts in (await ops.daemon.floods.ask_all(Watch.busiest, 10)).values() for host in hosts]
    return reply(sorted(found, key=lambda host: -host.bps)[:10])


@router.get("", **documented(Talkers))
async def stored(
    ops: Ops,
    seconds: Annotated[int, Query(ge=60, le=3660 * 86400)] = 3600,
    until: Annotated[float | None, Query(ge=0, le=1e10)] = None,
    by: Group = "host",
    direction: Direction = "inbound",
    prefix: str | None = None,
    remote: str | None = None,
    port: Annotated[int | None, Query(ge=0, le=65535)] = None,
) -> Response:
    """A series, and the 20 largest hosts, prefixes, service ports or remote networks."""
    floods = ops.daemon.floods
    end = until or floods.sensing.now() / SECOND + 1
    question = Question(end - seconds, end, by, direction == "outbound", prefix, remote, port)
    return reply(
        await asyncio.to_thread(talkers, floods.sensing.recorder.history, await floods.unsaved_history(), question)
    )
