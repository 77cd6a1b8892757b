"""Reads a TOML file, within limits."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from netreeve.model.errors import InputError

MAX_BYTES, MOST_DOTS = 4 << 20, 16
_KEY = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
_DEEP_KEY = re.compile(rf"(?:^|[\[{{,])(?:{_KEY}\.){{{MOST_DOTS + 1}}}", re.MULTILINE)


@contextmanager
def text_of(path: Path) -> Iterator[str]:
    """Errors within name the file."""
    try:
        with path.open("rb") as source:
            raw = source.read(MAX_BYTES + 1)
        if len(raw) > MAX_BYTES:
            raise InputError(f"larger than {MAX_BYTES >> 20} MB")
        yield raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text") from None
    except (OSError, InputError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def tables_of(text: str) -> dict[str, Any]:
    text = re.sub(r"\r\n?", "\n", text)
    if deep := _DEEP_KEY.search(text):  # tomllib's time and memory grow with the square of a key's parts
        raise InputError(f"line {text.count(chr(10), 0, deep.start()) + 1}: a key has more than {MOST_DOTS} dots")
    try:
        return tomllib.loads(text)
    except ValueError as error:
        raise InputError(str(error)) from None
    except RecursionError:
        raise InputError("nested too deeply") from None
