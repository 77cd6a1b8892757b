"""msgspec types as request bodies, replies and OpenAPI schemas."""

from typing import Annotated, Any, TypeVar

import msgspec
from fastapi import Depends, HTTPException, Request, Response

from netreeve.app.operations import Operations
from netreeve.model.errors import InputError

MAX_BODY = 64 << 10
SCHEMAS: dict[str, Any] = {}
T = TypeVar("T")


async def _operations(request: Request) -> Operations:
    operations: Operations = request.app.state.operations
    return operations


async def _caller(request: Request) -> str:
    return str(request.scope["user"].name)


Ops = Annotated[Operations, Depends(_operations)]
Who = Annotated[str, Depends(_caller)]


class Problem(msgspec.Struct):
    error: str


def reply(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, {"Cache-Control": "no-store"}, "application/json")


async def body_of(request: Request, kind: type[T]) -> T:
    raw = b""
    async for chunk in request.stream():
        raw += chunk
        if len(raw) > MAX_BODY:
            raise HTTPException(413, f"a request may have {MAX_BODY} bytes")
    try:
        return msgspec.json.decode(raw, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(str(error)) from None


def _content(kind: Any) -> dict[str, Any]:
    (schema,), components = msgspec.json.schema_components([kind], ref_template="#/components/schemas/{name}")
    SCHEMAS.update(components)
    return {"content": {"application/json": {"schema": schema}}}


def documented(returns: Any, takes: Any = None) -> dict[str, Any]:
    """Arguments for a route's decorator."""
    problems = {400: "Refused, with the reason", 401: "No credential", 403: "Not allowed"}
    responses = {status: {"description": text, **_content(Problem)} for status, text in problems.items()}
    extra = {"requestBody": {"required": True, **_content(takes)}} if takes else None
    return {"responses": {200: _content(returns), **responses}, "openapi_extra": extra}
