"""Link and demand values with their units. A bare number is in bit/s, in ms, or a share of 1."""

import math
import re
from functools import lru_cache

from netreeve.model.errors import InputError

_PREFIXES = {"": 1.0, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12}
_BITS = ("", "bps", "b/s", "bit/s", "bits/s", "bit", "bits", "bitss", "bitps", "bs", "b", "be", "e")
RATES = {prefix + unit: factor for prefix, factor in _PREFIXES.items() for unit in _BITS if prefix or "e" not in unit}
TIMES = {"": 1.0, "ms": 1.0, "msec": 1.0, "s": 1e3, "sec": 1e3, "us": 1e-3, "usec": 1e-3, "μs": 1e-3, "ns": 1e-6}
UNITS = {
    "capacity": RATES,
    "rate": RATES,
    "delay": TIMES,
    "jitter": TIMES,
    "loss": {"": 1.0, "%": 0.01, "percent": 0.01, "pct": 0.01},
    "distance": {"": 1.0, "km": 1.0, "mi": 1.609344, "miles": 1.609344},
    "cost": {"": 1.0},
    "weight": {"": 1.0},
}
EXAMPLES = {"capacity": "10G or 100 Mbit/s", "rate": "2.5G or 100 Mbit/s", "delay": "7ms", "jitter": "2ms",
            "loss": "0.1% or 0.001", "distance": "120km"}  # fmt: skip
LARGEST = 1e18
NUMBER = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(.*)", re.DOTALL)


@lru_cache(maxsize=256)
def factor(kind: str, unit: str) -> float | None:
    if UNITS[kind] is RATES and re.fullmatch(r"[kKMGT]?B(/s|ps)?", unit):
        return None  # bytes or bits? Either guess can be wrong by a factor of 8.
    return UNITS[kind].get(unit.casefold().replace(" ", ""))


def quantity(kind: str, value: object) -> float:
    number = math.nan
    if isinstance(value, str):
        if (found := NUMBER.fullmatch(value.strip())) and (scale := factor(kind, found[2])):
            number = float(found[1]) * scale
    elif not isinstance(value, bool):
        try:
            number = float(value)  # type: ignore[arg-type]
        except (TypeError, OverflowError):
            number = math.nan
    if 0 <= number <= (1 if kind == "loss" else LARGEST):
        return number
    shown = f"{kind} {str(value)[:60]!r}"
    if math.isnan(number):
        raise InputError(f"{shown} cannot be read; write it like {EXAMPLES.get(kind, '10 or 2.5')}")
    if number < 0:
        raise InputError(f"{shown} is negative")
    raise InputError(f"{shown} is more than all; write 2% or 0.02" if kind == "loss" else f"{shown} is too large")
