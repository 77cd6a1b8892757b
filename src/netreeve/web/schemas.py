"""The OpenAPI document, made from the msgspec types of the calls."""

from typing import Any

import msgspec
from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi

from netreeve.model.changes import kinds
from netreeve.web.access import OPEN

REFUSALS = {
    "400": "Refused, with the reason",
    "401": "No credential",
    "403": "Not allowed",
    "404": "No such call",
    "413": "The body is too large",
}
_schemas: dict[str, Any] = {}


class Problem(msgspec.Struct):
    error: str


def _schema(kind: Any) -> dict[str, Any]:
    (schema,), components = msgspec.json.schema_components([kind], ref_template="#/components/schemas/{name}")
    for name, component in components.items():
        if _schemas.setdefault(name, component) != component:
            raise TypeError(f"two types of the API are called {name}")
    return schema


def content(kind: Any) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": _schema(kind)}}}


def document(app: FastAPI) -> dict[str, Any]:
    made, problem = get_openapi(title=app.title, version=app.version, routes=app.routes), content(Problem)
    any_change = {"oneOf": [_schema(kind) for kind in kinds().values()]}
    # JSON Schema has JavaScript's patterns.
    text = msgspec.json.encode(_schemas | {"Change": any_change}).replace(rb'"\\A', b'"^').replace(rb'\\Z"', b'$"')
    schemes = {"token": {"type": "http", "scheme": "bearer"}}
    made["components"] = {"schemas": msgspec.json.decode(text), "securitySchemes": schemes}
    for path, methods in made["paths"].items():
        for method, operation in methods.items():
            operation["security"] = [] if (method.upper(), path) in OPEN else [{"token": []}]
            operation["responses"].pop("422", None)
            operation["responses"] |= {status: {"description": why, **problem} for status, why in REFUSALS.items()}
    return made
