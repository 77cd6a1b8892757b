"""Routers, their models, and the operator's answers."""

from typing import TYPE_CHECKING, cast

from fastapi import APIRouter, Request, Response

from netreeve.app.learner.views import Answer, InterfaceView, Question, RouterView, ShutdownOrder
from netreeve.model.errors import InputError
from netreeve.model.examples import Examples
from netreeve.model.proposal import Entry
from netreeve.web.typed import Ops, Who, body_of, documented, reply

if TYPE_CHECKING:
    from netreeve.app.learner.part import Learner

router = APIRouter(prefix="/api/learner")


def _learner(ops: Ops) -> "Learner":
    return cast("Learner", ops.part("learner", "the learner"))


async def _tell(ops: Ops, who: str, name: str, row: Examples, attack: bool) -> Response:
    learner = _learner(ops)
    incidents = [] if attack else learner.incidents_citing(name, row)
    await learner.tell(name, row, attack)
    if len(incidents) == 1:  # of several, nothing says which one the counters saw
        await ops.dismiss(incidents[0], who)
    return reply(learner.view(name))


@router.get("/routers", **documented(list[RouterView]))
async def routers(ops: Ops) -> Response:
    """Each router's input, flood, health and model."""
    return reply(_learner(ops).routers())


@router.get("/routers/{name}/interfaces", **documented(list[InterfaceView]))
async def interfaces(ops: Ops, name: str) -> Response:
    """The last sample. A name that begins with @ is a node, such as a line card."""
    return reply(_learner(ops).interfaces(name))


@router.post("/routers/{name}/dismiss", **documented(RouterView))
async def dismiss_flood(ops: Ops, who: Who, name: str) -> Response:
    """The router's last flood was not an attack. The flow incident that cites it is dismissed too."""
    if not (row := _learner(ops).watch(name).last_flood):
        raise InputError(f"{name} has no flood to dismiss")
    return await _tell(ops, who, name, row, False)


@router.post("/routers/{name}/rollback", **documented(RouterView))
async def roll_back(ops: Ops, name: str) -> Response:
    """Swap the router's model with the one before."""
    await _learner(ops).roll_back(name)
    return reply(_learner(ops).view(name))


@router.post("/routers/{name}/shutdown", **documented(Entry, ShutdownOrder))
async def shut_down(ops: Ops, who: Who, name: str, request: Request) -> Response:
    """Propose to shut an interface down for a while. The engine's mode applies."""
    return reply(
        ops.daemon.supervisor.open[_learner(ops).shut_down(name, await body_of(request, ShutdownOrder), who)].entry
    )


@router.get("/questions", **documented(list[Question]))
async def questions(ops: Ops) -> Response:
    """The samples whose labels would teach most, best first."""
    return reply(_learner(ops).questions.listed())


@router.post("/questions/{identifier}", **documented(RouterView, Answer))
async def answer(ops: Ops, who: Who, identifier: str, request: Request) -> Response:
    """Say whether a sample was an attack."""
    said = await body_of(request, Answer)
    question, row, _ = _learner(ops).questions.take(identifier)
    return await _tell(ops, who, question.router, row, said.attack)
