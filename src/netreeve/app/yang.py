"""netreeve's settings and state as a YANG module, and as RFC 7951 data. Both come from the types, so neither lags."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from msgspec import inspect as kinds

from netreeve.app import parts
from netreeve.app.learner.views import RouterView
from netreeve.app.operations import Status
from netreeve.app.settings import Settings

LEAVES = {kinds.StrType: "string;", kinds.BoolType: "boolean;", kinds.IntType: "int64;"}
LEAVES |= {kinds.FloatType: "decimal64 { fraction-digits 4; }"}
Members = list[tuple[str, kinds.Type]]


def _members(struct: Any) -> Members:
    return [(field.encode_name, field.type) for field in struct.fields]


def _settings() -> Members:
    tables = [(name, kinds.type_info(parts.module(name).Settings)) for name in parts.names()]
    return [member for member in _members(kinds.type_info(Settings)) if member[0] != "parts"] + tables


def _state() -> Members:
    return [*_members(kinds.type_info(Status)), ("routers", kinds.type_info(list[RouterView]))]


def _plain(kind: kinds.Type) -> kinds.Type:
    """Without its notes, and without None, which YANG says by leaving the node out."""
    if isinstance(kind, kinds.Metadata):
        return _plain(kind.type)
    options = [t for t in kind.types if not isinstance(t, kinds.NoneType)] if isinstance(kind, kinds.UnionType) else []
    return _plain(options[0]) if len(options) == 1 else kind


def _leaf_type(kind: kinds.Type) -> str | None:
    if isinstance(kind, kinds.LiteralType) and all(isinstance(value, str) and value for value in kind.values):
        return "enumeration { " + " ".join(f"enum {json.dumps(value)};" for value in kind.values) + " }"
    return LEAVES.get(type(kind))


def _entry(kind: kinds.Type) -> tuple[Members, bool] | None:
    """For what becomes a list: the members of an entry beside its key, and whether they are its value's own."""
    if not isinstance(kind, kinds.DictType | kinds.CollectionType):
        return None
    item = _plain(kind.value_type if isinstance(kind, kinds.DictType) else kind.item_type)
    return (_members(item), True) if isinstance(item, kinds.StructType) else ([("value", item)], False)


def _is_leaf_list(kind: kinds.Type) -> bool:
    return isinstance(kind, kinds.CollectionType) and _leaf_type(_plain(kind.item_type)) is not None


def _nodes(members: Members, config: bool) -> Iterator[str]:
    for field, declared in members:
        name, kind = field.replace("_", "-"), _plain(declared)
        if isinstance(kind, kinds.StructType) and kind.fields:
            yield from _block(f"container {name}", _nodes(_members(kind), config))
        elif not config and isinstance(kind, kinds.CollectionType) and _is_leaf_list(kind):
            yield f"leaf-list {name} {{ type {_leaf_type(_plain(kind.item_type))} }}"
        elif entry := _entry(kind):  # a leaf-list in the settings could not repeat a value, as a command may
            key = ['key "entry";', *["ordered-by user;"] * config, "leaf entry { type string; }"]
            yield from _block(f"list {name}", iter([*key, *_nodes(_renamed(entry[0]), config)]))
        else:
            yield f"leaf {name} {{ type {_leaf_type(kind) or 'json;'} }}"


def _renamed(members: Members) -> Members:
    """`entry` is the key's name."""
    return [("details" if name == "entry" else name, kind) for name, kind in members]


def _block(head: str, lines: Iterator[str]) -> list[str]:
    return [head + " {", *("  " + line for line in lines), "}"]


def module() -> str:
    body = [
        "yang-version 1.1;",
        'namespace "urn:netreeve:controller";',
        "prefix nr;",
        'description "The settings and state of netreeve. The key of a list is a name, or a position from 1.";',
        'typedef json { type string; description "A value of more than one shape, as JSON text."; }',
        *_block("container settings", _nodes(_settings(), True)),
        *_block("container state", iter(["config false;", *_nodes(_state(), False)])),
    ]
    return "\n".join(_block("module netreeve", iter(body)))


def _object(members: Members, values: dict[str, Any], config: bool) -> dict[str, Any]:
    known = ((name, _plain(kind)) for name, kind in members if values.get(name) not in (None, [], (), {}))
    return {name.replace("_", "-"): _value(kind, values[name], config) for name, kind in known}


def _value(kind: kinds.Type, value: Any, config: bool) -> Any:
    if isinstance(kind, kinds.StructType) and kind.fields:
        return _object(_members(kind), value, config)
    if not config and isinstance(kind, kinds.CollectionType) and _is_leaf_list(kind):
        return [_value(_plain(kind.item_type), item, config) for item in value]
    if entry := _entry(kind):
        items = value.items() if isinstance(value, dict) else enumerate(value, 1)
        fields = ((key, item | {"details": item.get("entry")} if entry[1] else {"value": item}) for key, item in items)
        return [{"entry": str(key), **_object(_renamed(entry[0]), item, config)} for key, item in fields]
    if isinstance(kind, kinds.FloatType | kinds.IntType):  # RFC 7951 writes both as text
        return f"{value:.4f}" if isinstance(kind, kinds.FloatType) else str(int(value))
    return value if _leaf_type(kind) else json.dumps(value)


def _builtins(value: object) -> Any:
    return msgspec.json.decode(msgspec.json.encode(value))


def settings_data(settings: Settings) -> dict[str, Any]:
    """It holds whatever secrets the settings do, so no call serves it."""
    values = _builtins(settings)
    return {"netreeve:settings": _object(_settings(), values | values["parts"], True)}


def state_data(status: Status, routers: Sequence[RouterView]) -> dict[str, Any]:
    return {"netreeve:state": _object(_state(), _builtins(status) | {"routers": _builtins(routers)}, False)}
