"""JSON, CBOR and SenML become the same samples."""

from codecs import BOM_UTF8
from datetime import datetime
from typing import Any

import msgspec

from netreeve.model.devices import MAX_PAYLOAD, Format, RefusedError, Sample
from netreeve.observe.devices import cbor, senml
from netreeve.observe.devices.senml import EARLIEST, LATEST

MAX_SAMPLES = 1000
_decode_json = msgspec.json.Decoder().decode


def decode(payload: bytes, form: Format, now: float) -> list[Sample]:
    if len(payload) > MAX_PAYLOAD:
        raise RefusedError("too-large", f"a payload may have {MAX_PAYLOAD} bytes")
    item = _json(payload) if form in ("json", "senml-json") else cbor.as_json(cbor.load(payload))
    if form in ("senml-json", "senml-cbor"):
        samples = senml.samples(senml.with_names(item) if form == "senml-cbor" else item, now)
    elif type(item) is dict:
        return [Sample(item, _time(item.get("time")))]
    elif type(item) is list and item and all(type(member) is dict for member in item):
        samples = [Sample(member, _time(member.get("time"))) for member in item]
    else:
        return [Sample({"value": item})]
    if len(samples) > MAX_SAMPLES:
        raise RefusedError("too-large", f"a payload may hold {MAX_SAMPLES} readings")
    return samples


def _json(payload: bytes) -> Any:
    try:
        item = _decode_json(payload.removeprefix(BOM_UTF8))
        # Counting brackets spares nearly every payload the walk.
        too_deep = payload.count(b"{") + payload.count(b"[") > cbor.MAX_DEPTH and _deeper(item, cbor.MAX_DEPTH)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise RefusedError("malformed", f"not JSON: {error}") from None
    except RecursionError:
        too_deep = True
    if too_deep:
        raise RefusedError("malformed", f"nested more than {cbor.MAX_DEPTH} deep")
    return item


def _deeper(item: Any, allowed: int) -> bool:
    if not isinstance(item, dict | list):
        return False
    members = item.values() if isinstance(item, dict) else item
    return not allowed or any(_deeper(member, allowed - 1) for member in members)


def _time(value: Any) -> float | None:
    """Unix seconds or milliseconds, or RFC 3339 with its zone. Anything else stays a plain value."""
    if value is None:
        return None
    if type(value) is dict and value.get("$tag") in (0, 1):
        value = value.get("value")
    if type(value) is str:
        try:
            moment = datetime.fromisoformat(value)
        except ValueError:
            return None
        return moment.timestamp() if moment.tzinfo and EARLIEST <= moment.timestamp() < LATEST else None
    if type(value) in (int, float):
        for per_second in (1, 1000):
            if EARLIEST * per_second <= value < LATEST * per_second:
                return float(value / per_second)
    return None
