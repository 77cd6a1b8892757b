"""A YANG leaf's value as a number."""

import math
import zlib

LARGEST, LONGEST_NAME = 2.0**64, 200


def possible(value: float) -> float:
    """No leaf holds more than 64 bits, and a rate of such a value would poison the baseline."""
    return value if abs(value) <= LARGEST else math.nan


def number(value: object) -> float:
    """RFC 7951 writes 64-bit numbers as text. A status is 1 for up and else 0. A date only needs to differ."""
    try:
        return possible(float(value))  # type: ignore[arg-type]
    except OverflowError:
        return math.nan
    except (TypeError, ValueError):
        text = str(value).strip()
        return float(zlib.crc32(text.encode()) if text[:1].isdigit() else text.rpartition(":")[2].lower() == "up")
