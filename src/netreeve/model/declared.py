"""What a declared type allows at a place inside it, so that a refusal can say what would do."""

import re
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import msgspec
from msgspec import inspect as kinds

described: Callable[[Any], kinds.Type] = cache(kinds.type_info)


def inner(kind: kinds.Type, step: str) -> kinds.Type:
    """The type of a table's key, or of a list's item."""
    if isinstance(kind, kinds.UnionType):
        return inner(kind.types[0], step)
    if isinstance(kind, kinds.StructType):
        return next((field.type for field in kind.fields if field.encode_name == step), kinds.AnyType())
    if isinstance(kind, kinds.DictType):
        return kind.value_type
    return kind.item_type if isinstance(kind, kinds.CollectionType) else kinds.AnyType()


def reached(declared: object, path: Iterable[str]) -> kinds.Type:
    kind = described(declared)
    for step in path:
        kind = inner(kind, step)
    return kind.types[0] if isinstance(kind, kinds.UnionType) else kind


def explained(error: msgspec.ValidationError, declared: object) -> tuple[str, list[str]]:
    """The cause, and the keys and positions that lead to it."""
    cause, _, where = str(error).partition(" - at `$")
    steps = re.findall(r"[\w-]+|\.\.\.", where)  # msgspec names no key of a dict
    if cause.startswith("Invalid enum value") and isinstance(kind := reached(declared, steps), kinds.LiteralType):
        cause = f"{cause.removeprefix('Invalid enum value ')[:100]} is not one of {', '.join(map(str, kind.values))}"
    return cause, [step for step in steps if step != "..."]
