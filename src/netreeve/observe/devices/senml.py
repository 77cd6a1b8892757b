"""SenML (RFC 8428): packs are resolved, and the records of one moment become one sample."""

import math
import re
from typing import Any

from netreeve.model.devices import RefusedError, Sample

LABELS = {
    "-1": "bver", "-2": "bn", "-3": "bt", "-4": "bu", "-5": "bv", "-6": "bs",
    "0": "n", "1": "u", "2": "v", "3": "vs", "4": "vb", "5": "s", "6": "t", "7": "ut", "8": "vd",
}  # fmt: skip
VERSION, RELATIVE_BELOW, MAX_NAME = 10, 2**28, 256
EARLIEST, LATEST = RELATIVE_BELOW, 2**32  # 1978 to 2106: any other time is a wrong clock or another unit
_NUMBER, _TEXT = (int, float), (str,)
_TYPES: dict[str, tuple[type, ...]] = {
    "bver": (int,), "bn": _TEXT, "bt": _NUMBER, "bu": _TEXT, "bv": _NUMBER, "bs": _NUMBER, "n": _TEXT, "u": _TEXT,
    "v": _NUMBER, "vs": _TEXT, "vb": (bool,), "s": _NUMBER, "t": _NUMBER, "ut": _NUMBER, "vd": _TEXT,
}  # fmt: skip
_BASES, _VALUES = ("bver", "bn", "bt", "bu", "bv", "bs"), ("v", "vs", "vb", "vd")
_NAME = re.compile(rf"[A-Za-z0-9][A-Za-z0-9:./_-]{{0,{MAX_NAME - 1}}}")


def with_names(pack: Any) -> Any:
    """A pack from CBOR, once it is JSON, as it would have been sent in JSON."""
    if not isinstance(pack, list):
        return pack
    return [
        {LABELS.get(label, label): _from_cbor(value) for label, value in record.items()}
        if isinstance(record, dict)
        else record
        for record in pack
    ]


def _from_cbor(value: Any) -> Any:
    match value:
        case {"$bytes": str(text)}:
            return text
        case {"$tag": 4, "value": [int(exponent), int(mantissa)]}:  # section 6 allows decimal fractions
            return float(f"{mantissa:d}e{exponent:d}")
    return value


def resolve(pack: Any, now: float) -> list[dict[str, Any]]:
    """Records without base fields and with absolute times (section 4.6), in the order sent."""
    if not isinstance(pack, list) or not all(isinstance(record, dict) for record in pack):
        raise RefusedError("malformed", "a SenML pack is an array of objects")
    bases: dict[str, Any] = {}
    resolved = []
    for number, record in enumerate(pack, 1):
        try:
            _check(record)
            bases |= {label: record[label] for label in _BASES if label in record}
            if own := {label: value for label, value in record.items() if label not in _BASES}:
                resolved.append(_resolved(own, bases, now))
        except (ValueError, OverflowError) as error:
            raise RefusedError("malformed", f"SenML record {number}: {error}") from None
    return resolved


def _check(record: dict[str, Any]) -> None:
    for label, value in record.items():
        if label.endswith("_"):
            raise ValueError(f"{label[:40]!r} must be understood, and is not")
        if label in _TYPES and type(value) not in _TYPES[label]:
            raise ValueError(f"{label} has the wrong type")
    if record.get("bver", VERSION) > VERSION:
        raise ValueError(f"versions above {VERSION} are not known")
    if len(record.get("bu", "")) > MAX_NAME:  # it is copied into every record
        raise ValueError(f"bu is longer than {MAX_NAME} characters")


def _resolved(record: dict[str, Any], bases: dict[str, Any], now: float) -> dict[str, Any]:
    record["n"] = bases.get("bn", "") + record.get("n", "")
    if not _NAME.fullmatch(record["n"]):
        raise ValueError(f"a name has 1 to {MAX_NAME} letters, digits and -:./_, and starts with a letter or digit")
    if "bu" in bases:
        record.setdefault("u", bases["bu"])
    if "bv" in bases and not any(label in record for label in _VALUES[1:]):
        record["v"] = bases["bv"] + record.get("v", 0)
    if "bs" in bases:
        record["s"] = bases["bs"] + record.get("s", 0)
    values = sum(label in record for label in _VALUES)
    if values > 1 or not (values or "s" in record):
        raise ValueError("it needs exactly one of v, vs, vb and vd, or a sum")
    time = float(bases.get("bt", 0) + record.get("t", 0))
    record["t"] = time + now * (time < RELATIVE_BELOW)
    if not all(math.isfinite(record.get(label, 0)) for label in ("t", "v", "s", "ut")):
        raise ValueError("a number is out of range")
    return record


def samples(pack: Any, now: float) -> list[Sample]:
    found: list[Sample] = []
    latest: dict[float, Sample] = {}
    for record in resolve(pack, now):
        name, time = record.pop("n"), record.pop("t")
        if not (believable := EARLIEST <= time < LATEST):
            record["t"] = time
        if time not in latest or name in latest[time].values:
            latest[time] = Sample({}, time if believable and time != now else None)
            found.append(latest[time])
        sample = latest[time]
        if "vd" in record:
            record["vd"] = {"$bytes": record["vd"]}
        sample.values[name] = next((record.pop(label) for label in _VALUES if label in record), None)
        if record:
            sample.meta = sample.meta or {}
            sample.meta[name] = record
    return found
