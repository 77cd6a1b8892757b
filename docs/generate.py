"""Rewrite the reference tables of settings.md and api.md from the code: uv run docs/generate.py

A setting's meaning is edited in the page and kept. A new key starts with the comment on its line of code.
"""

import inspect
import json
import re
import sys
from pathlib import Path
from unittest.mock import MagicMock

import msgspec
from msgspec import inspect as types

from netreeve.app import parts
from netreeve.app.settings import Settings
from netreeve.web.access import HARMLESS, OPEN
from netreeve.web.routes.metrics import StatusMetrics
from netreeve.web.server import application

HERE = Path(__file__).parent
BLOCK = re.compile(r"(?s)(<!-- generated: (\w+) -->\n)(.*?)(<!-- end -->)")
PLAIN = {types.StrType: "text", types.BoolType: "boolean", types.IntType: "integer", types.FloatType: "number"}


def table(head, rows):
    lines = ["|" + "".join(f" {cell} |" if cell else " |" for cell in row) for row in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]]) + "\n"


def number(value):
    return f"{value:g}".replace("e+0", "e").replace("e+", "e") if isinstance(value, float) else str(value)


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(member)}" for key, member in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(toml, value)) + "]"
    return number(value) if isinstance(value, float) else json.dumps(value)


def present(kind):
    """Without None, which TOML lacks."""
    members = [each for each in getattr(kind, "types", [kind]) if not isinstance(each, types.NoneType)]
    kind = members[0] if len(members) == 1 else kind
    return present(kind.type) if isinstance(kind, types.Metadata) and "file" not in (kind.extra or ()) else kind


def values(kind):
    match kind := present(kind):
        case types.Metadata():
            return "path"
        case types.LiteralType():
            return ", ".join(f"`{toml(value)}`" for value in kind.values)
        case types.UnionType():
            return " or ".join(map(values, kind.types))
        case types.TupleType():
            return f"list of {len(kind.item_types)}"
        case types.CollectionType():
            return f"list of {values(kind.item_type)}"
        case types.DictType():
            return f"by name: {values(kind.value_type)}"
    signs = {"gt": "above", "ge": "from", "lt": "below", "le": "to"}
    bounds = {word: getattr(kind, name, None) for name, word in signs.items()}
    limits = [f"{word} {number(limit)}" for word, limit in bounds.items() if limit is not None]
    return " ".join([PLAIN.get(type(kind), "table"), *limits])


def comment(struct, name):
    sources = (inspect.getsource(base) for base in struct.__mro__ if base.__module__.startswith("netreeve"))
    found = re.search(rf"(?m)^    {name}: .*  # (.+)$", "".join(sources))
    return found[1][0].upper() + found[1][1:] if found else ""


def settings_rows(struct, path, written, defaults=None):
    below = []
    for field in struct.fields:
        key, kind = ".".join([*path, field.encode_name]), present(field.type)
        inner = present(getattr(kind, "item_type", None) or getattr(kind, "value_type", kind))
        if key == "parts":
            continue
        if isinstance(inner, types.StructType):
            key += ".NAME" * isinstance(kind, types.DictType)
            header = f"[[{key}]]" if isinstance(kind, types.CollectionType) else f"[{key}]"
            most = getattr(kind, "max_length", None)
            meaning = written.get(header, comment(struct.cls, field.name))
            below.append((f"**`{header}`**", f"at most {most}" * bool(most), "needed" * field.required, meaning))
            below += settings_rows(inner, [key], written, field.default)
            continue
        default = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
        default = getattr(defaults, field.name) if isinstance(defaults, struct.cls) else default
        unset = field.required or default in (None, "")
        shown = "needed" * field.required if unset else f"`{toml(msgspec.to_builtins(default))}`"
        yield f"`{key}`", values(kind), shown, written.get(key) or comment(struct.cls, field.name)
    yield from below


def settings(before):
    rows = (line[1:-1].split("|") for line in before.splitlines() if line.startswith("| "))
    written = {cells[0].strip(" *`"): cells[-1].strip() for cells in rows}
    head = "Key", "Values", "Default", "Meaning"
    text = table(head, settings_rows(types.type_info(Settings), [], written))
    for name in parts.names():
        rows = settings_rows(types.type_info(parts.module(name).Settings), [name], written)
        text += f"\n### `[{name}]`\n\nExplained in [{name}.md]({name}.md).\n\n{table(head, rows)}"
    return text


def calls(_):
    document = application(None, None).openapi()

    def body(operation):
        schema = operation["requestBody"]["content"]["application/json"]["schema"]
        fields = document["components"]["schemas"][schema.get("items", schema)["$ref"].rpartition("/")[2]]["properties"]
        return "a list of " * ("items" in schema) + "`{" + ", ".join(fields) + "}`"

    def row(method, path, operation):
        takes = [f"`{each['name']}`" for each in operation.get("parameters", ()) if each["in"] == "query"]
        takes += [body(operation)] if "requestBody" in operation else []
        role = "none" if (method, path) in OPEN else "viewer" if method == "GET" or path in HARMLESS else "operator"
        return f"`{method} {path}`", ", ".join(takes), role, operation["description"]

    paths = document["paths"].items()
    rows = (row(method.upper(), path, operation) for path, methods in paths for method, operation in methods.items())
    return table(("Call", "Takes", "Role", "Does"), rows)


def metrics(_):
    rows = (
        (
            f"`{family.name}{'_total' * (family.type == 'counter')}`",
            ", ".join(f"`{label}`" for label in family._labelnames),
            family.documentation,
        )
        for family in StatusMetrics(MagicMock()).collect()
        if family.name.startswith("netreeve_")
    )
    return table(("Metric", "Labels", "Meaning"), rows)


def pages():
    """Each page as it should be."""
    writers = {writer.__name__: writer for writer in (settings, calls, metrics)}
    for path in (HERE / "settings.md", HERE / "api.md"):
        yield path, BLOCK.sub(lambda found: found[1] + writers[found[2]](found[3]) + found[4], path.read_text())


if __name__ == "__main__":
    for path, text in pages():
        if "--check" not in sys.argv:
            path.write_text(text)
        elif text != path.read_text():
            sys.exit(f"{path.name} is stale; run: uv run docs/generate.py")
