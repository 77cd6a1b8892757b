"""msgspec types as request bodies and replies."""

from typing import Annotated, Any, TypeVar

import msgspec
from fastapi import Depends, HTTPException, Request, Response
from starlette.requests import ClientDisconnect
from starlette.routing import Match

from netreeve.app.operations import Operations
from netreeve.model.errors import InputError
from netreeve.web.schemas import content

MAX_BODY = 64 << 10
T = TypeVar("T")


async def _operations(request: Request) -> Operations:
    operations: Operations = request.app.state.operations
    return operations


async def _caller(request: Request) -> str:
    return str(request.scope["user"].name)


Ops = Annotated[Operations, Depends(_operations)]
Who = Annotated[str, Depends(_caller)]


def reply(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, {"Cache-Control": "no-store"}, "application/json")


async def body_of(request: Request, kind: type[T]) -> T:
    raw = b""
    try:
        async for chunk in request.stream():
            raw += chunk
            if len(raw) > MAX_BODY:
                raise HTTPException(413, f"a request may have {MAX_BODY} bytes")
        return msgspec.json.decode(raw, type=kind)
    except ClientDisconnect:
        raise InputError("the connection closed before the body ended") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(str(error)) from None


def documented(returns: Any, takes: Any = None, statuses: tuple[int, ...] = (200,)) -> dict[str, Any]:
    """Arguments for a route's decorator."""
    extra = {"requestBody": {"required": True, **content(takes)}} if takes else None
    return {"responses": {status: content(returns) for status in statuses}, "openapi_extra": extra}


def allowed_methods(request: Request) -> str:
    """Starlette names only those of the first route with the path."""
    scopes = ({**request.scope, "method": method} for method in ("GET", "HEAD", "POST", "DELETE"))
    served = (s for s in scopes if any(route.matches(s)[0] == Match.FULL for route in request.app.routes))
    return ", ".join(scope["method"] for scope in served)
