"""CBOR as JSON. What JSON lacks becomes an object with a key that starts with `$`."""

import base64
import io
import math
from collections.abc import Callable, Mapping
from typing import Any

import cbor2
import msgspec

from netreeve.model.devices import RefusedError

MAX_DEPTH, MAX_INTEGER_BYTES = 16, 128
BIGNUM, NEGATIVE_BIGNUM, SELF_DESCRIBED, UNDEFINED = 2, 3, 55799, 23
_PLAIN = frozenset({str, int, bool, type(None)})


class _KeptTags(dict[int, Callable[[Any, bool], Any]]):
    """Stops cbor2 from interpreting any tag: it would compile patterns, parse mail and expand references."""

    def __missing__(self, tag: int) -> Callable[[Any, bool], Any]:
        return lambda value, _: value if tag == SELF_DESCRIBED else cbor2.CBORTag(tag, value)


_KEPT_TAGS = _KeptTags()


def load(payload: bytes) -> Any:
    stream = io.BytesIO(payload)
    try:
        item = cbor2.CBORDecoder(
            stream, semantic_decoders=_KEPT_TAGS, max_depth=MAX_DEPTH, allow_duplicate_keys=False
        ).decode()
    except cbor2.CBORDecodeError as error:
        raise RefusedError("malformed", f"not CBOR: {str(error)[:200]}") from None
    if stream.tell() != len(payload):
        raise RefusedError("malformed", "not CBOR: bytes follow the first item")
    return item


def as_json(item: Any) -> Any:
    if type(item) in _PLAIN:
        return item
    if isinstance(item, float):
        if math.isfinite(item):
            return item
        return {"$float": "NaN" if math.isnan(item) else "Infinity" if item > 0 else "-Infinity"}
    if isinstance(item, Mapping):
        return _object(item)
    if isinstance(item, list | tuple):
        return [as_json(member) for member in item]
    if isinstance(item, bytes):
        return {"$bytes": base64.urlsafe_b64encode(item).rstrip(b"=").decode()}
    if isinstance(item, cbor2.CBORTag):
        if item.tag in (BIGNUM, NEGATIVE_BIGNUM) and isinstance(item.value, bytes):
            if len(item.value) <= MAX_INTEGER_BYTES:
                return int.from_bytes(item.value) if item.tag == BIGNUM else -1 - int.from_bytes(item.value)
        return {"$tag": item.tag, "value": as_json(item.value)}
    return {"$simple": UNDEFINED if item is cbor2.undefined else item.value}


def _object(pairs: Mapping[Any, Any]) -> dict[str, Any]:
    members = {key if type(key) is str else _key_text(key): as_json(value) for key, value in pairs.items()}
    if len(members) < len(pairs):
        raise RefusedError("malformed", "two keys of a map would be the same in JSON")
    return members


def _key_text(key: Any) -> str:
    # A map within a key would be quoted again at each level, and double in size each time.
    if isinstance(key, Mapping | tuple | cbor2.CBORTag):
        raise RefusedError("malformed", "a map's key may not be a map, an array or a tag")
    return msgspec.json.encode(as_json(key)).decode()
