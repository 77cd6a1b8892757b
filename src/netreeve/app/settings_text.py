"""A settings file's tables become typed, and a mistake gets its key and line. Light enough for an agent."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import inspect as kinds

from netreeve.model.declared import described, explained, inner, reached
from netreeve.model.errors import InputError
from netreeve.model.toml_files import MOST_DOTS

T = TypeVar("T")


class SettingError(InputError):
    """Raised by a table's own check, with the keys and positions that lead from that table to the mistake."""

    def __init__(self, cause: str, *path: str | int) -> None:
        super().__init__(cause)
        self.path = [str(step) for step in path]


@contextmanager
def at(*path: str | int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise SettingError(str(error), *path) from None


def convert(fields: object, kind: type[T], text: str, root: list[str], folder: Path, top: Collection[str] = ()) -> T:
    """`root` is the table's place in `text`, and `top` has the keys that belong above all tables."""
    try:
        return msgspec.convert(_anchored(fields, described(kind), folder, root), kind)
    except SettingError as error:
        raise located(text, error.path, str(error)) from None
    except msgspec.ValidationError as error:
        cause, steps = explained(error, kind)
        path = root + steps + getattr(error.__cause__, "path", [])
        if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", cause, re.DOTALL):
            cause = "unknown key"
            if path and unknown[1] in top:
                cause += "; it belongs above the first table"
            elif near := get_close_matches(unknown[1][:100].lower(), _keys(kind, path[len(root) :]), 1):
                cause += f"; did you mean {near[0]}?"
            path = [*path, unknown[1]]
        raise located(text, path, cause.replace("Object missing required field", "needs the key")) from None


def _keys(declared: object, path: list[str]) -> list[str]:
    return [field.encode_name for field in getattr(reached(declared, path), "fields", ())]


def _anchored(value: object, kind: kinds.Type, folder: Path, path: list[str]) -> object:
    """With every `File` as an absolute path."""
    if isinstance(kind, kinds.AnyType):
        return value
    if isinstance(value, dict):
        return {key: _anchored(item, inner(kind, key), folder, [*path, key]) for key, item in value.items()}
    if isinstance(value, list):
        return [_anchored(item, inner(kind, ""), folder, [*path, str(i)]) for i, item in enumerate(value)]
    if not isinstance(value, str):
        return value
    if "\0" in value:
        raise SettingError("it holds a NUL character", *path)
    if value and any("file" in (getattr(one, "extra", None) or ()) for one in getattr(kind, "types", [kind])):
        return os.path.normpath(folder / os.path.expanduser(value))  # noqa: PTH111
    return value


def _keyed_lines(text: str) -> Iterator[tuple[int, list[str], str]]:
    """Each line that is not blank, with the keys and positions that lead to it."""
    table, key, counts, item = list[str](), list[str](), dict[tuple[str, ...], int](), 0
    for number, whole in enumerate(re.split(r"\r\n?|\n", text), 1):
        if not (line := whole.partition("#")[0].strip()):
            continue
        if header := re.fullmatch(r"(\[\[?)([\w. -]+)\]\]?", line):
            table, names = [], [name.strip() for name in header[2].split(".")[:MOST_DOTS]]
            for position, name in enumerate(names, 1):
                table.append(name)
                if position == len(names) and header[1] == "[[":
                    counts[tuple(table)] = counts.get(tuple(table), -1) + 1
                table += [str(counts[tuple(table)])] if tuple(table) in counts else []
            key = table
        elif assignment := re.match(r"""([\w."' \t-]++)=""", line):
            key, item = table + [name.strip(" \t\"'") for name in assignment[1].split(".")[:MOST_DOTS]], 0
        elif line[0] == "{":  # a list with one table a line
            yield number, [*key, str(item)], line
            item += 1
            continue
        yield number, key, line


def located(text: str, path: list[str], cause: str) -> InputError:
    """Cites the line whose key shares most of `path`, or below it the line with a key or value that `cause` names."""
    keys = re.findall(r"`(\w+)`", cause) if "needs the key" not in cause else []
    words = {*re.findall(r"'([^']{1,200})'", cause), *re.split(r"[\s,;]+", cause)}
    best = (0, False, 0)
    for number, key, line in _keyed_lines(text):
        shared = min(len(key), len(path))
        if key[:shared] == path[:shared]:
            named = key[-1:] == keys[:1] != [] or not words.isdisjoint(re.split(r"""["']""", line)[1::2])
            best = max(best, (shared, named, number if named and "twice" in cause else -number))
    name = "".join(f"[{int(part) + 1}]" if re.fullmatch("[0-9]{1,7}", part) else f".{part[:100]}" for part in path)
    return InputError(f"line {abs(best[2])}: " * bool(best[2]) + f"{name.lstrip('.')}: " * bool(name) + cause)
