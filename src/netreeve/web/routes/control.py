"""Status, incidents, the journal, and the operator's orders."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from msgspec import Struct

from netreeve.app.operations import OpenChange, Order, Status
from netreeve.model.incident import Incident, Surge
from netreeve.model.proposal import Entry
from netreeve.store.journal import Story
from netreeve.web.typed import Ops, Who, body_of, documented, reply

router = APIRouter(prefix="/api")
Limit = Annotated[int, Query(ge=1, le=1000)]
Skip = Annotated[int, Query(ge=0, le=10**9)]


class Withdrawn(Struct):
    withdrawn: list[str]


class Reloaded(Struct):
    needs_restart: list[str]


@router.get("/status", **documented(Status))
async def status(ops: Ops) -> Response:
    """Input, open incidents and changes, actuators and alerts."""
    return reply(await ops.status())


@router.get("/incidents", **documented(list[Incident]))
async def incidents(ops: Ops, limit: Limit = 50, skip: Skip = 0, only_open: bool = False) -> Response:
    """Newest first."""
    return reply(await ops.incidents(limit, skip, only_open))


@router.get("/incidents/{identifier}", **documented(Incident))
async def incident(ops: Ops, identifier: str) -> Response:
    """One incident, with its rules."""
    return reply(await ops.incident(identifier))


@router.get("/incidents/{identifier}/changes", **documented(list[OpenChange]))
async def incident_changes(ops: Ops, identifier: str) -> Response:
    """Its changes, ended ones too, with their predicted and measured effects."""
    return reply([OpenChange.of(entry) for entry in ops.daemon.journal.entries_of(identifier)])


@router.post("/incidents/{identifier}/dismiss", **documented(Withdrawn))
async def dismiss(ops: Ops, who: Who, identifier: str) -> Response:
    """This was not an attack: withdraw its changes, and learn from it."""
    return reply(Withdrawn(await ops.dismiss(identifier, who)))


@router.get("/surges", **documented(list[Surge]))
async def surges(ops: Ops, limit: Limit = 50) -> Response:
    """Unusual volume with nothing wrong in its shape."""
    return reply(ops.daemon.journal.surges(limit))


@router.get("/changes", **documented(list[Story]))
async def changes(ops: Ops, limit: Limit = 50, skip: Skip = 0) -> Response:
    """The journal, newest first."""
    return reply(ops.daemon.journal.stories(limit, skip=skip))


@router.post("/changes", **documented(Entry, Order))
async def block(ops: Ops, who: Who, request: Request) -> Response:
    """Order a filter, diversion or blackhole. The safety rules apply."""
    return reply(await ops.block(await body_of(request, Order), who))


@router.get("/changes/{identifier}", **documented(Story))
async def change(ops: Ops, identifier: str) -> Response:
    """One change and its history."""
    return reply(ops.story(identifier))


@router.post("/changes/{identifier}/approve", **documented(Entry))
async def approve(ops: Ops, who: Who, identifier: str) -> Response:
    """Rehearse a pending change again, and apply it."""
    return reply(await ops.approve(identifier, who))


@router.post("/changes/{identifier}/withdraw", **documented(Withdrawn))
async def withdraw(ops: Ops, who: Who, identifier: str) -> Response:
    """End one change."""
    return reply(Withdrawn(await ops.withdraw(identifier, who)))


@router.post("/withdraw-all", **documented(Withdrawn))
async def withdraw_all(ops: Ops, who: Who) -> Response:
    """Withdraw everything. Until `resume`, auto mode waits for approval."""
    return reply(Withdrawn(await ops.withdraw_all(who)))


@router.post("/resume", **documented(Status))
async def resume(ops: Ops) -> Response:
    """Let auto mode act again."""
    await ops.resume()
    return reply(await ops.status())


@router.post("/reload", **documented(Reloaded))
async def reload(ops: Ops) -> Response:
    """Read the settings file again. If it is bad, the old settings stay."""
    return reply(Reloaded(await ops.reload()))
