"""A watch's questions and answers on the wire. Their types are those of the watch's own methods."""

import zlib
from collections.abc import Callable
from typing import Any, get_type_hints

import msgspec

from netreeve.app.sensing.watch import QUESTIONS, Watch

MOST_BYTES = 64 << 20
_HINTS = {question.__name__: get_type_hints(question) for question in QUESTIONS}


def plain(value: object) -> bytes:
    return msgspec.msgpack.encode(value, enc_hook=lambda number: number.item())  # numpy's numbers


def pack(value: object) -> bytes:
    return zlib.compress(plain(value), 1)


def _unpack(data: bytes, kind: Any) -> Any:
    try:
        return msgspec.msgpack.decode(zlib.decompressobj().decompress(data, MOST_BYTES), type=kind)
    except zlib.error as error:
        raise ValueError(error) from None


def read_question(name: str, data: bytes) -> Callable[[Watch], object]:
    if name not in _HINTS:
        raise ValueError(f"no such question: {name}")
    kinds = tuple(kind for parameter, kind in _HINTS[name].items() if parameter != "return")
    arguments = _unpack(data, tuple[kinds or ()])  # type: ignore[misc]
    return lambda watch: getattr(watch, name)(*arguments)


def read_answer(name: str, data: bytes) -> Any:
    return _unpack(data, _HINTS[name]["return"])
