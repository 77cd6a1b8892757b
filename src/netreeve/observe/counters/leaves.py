"""A YANG leaf's value as a number."""

import zlib


def number(value: object) -> float:
    """RFC 7951 writes 64-bit numbers as text. A status is 1 for up and else 0. A date only needs to differ."""
    try:
        return float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        text = str(value).strip()
        return float(zlib.crc32(text.encode()) if text[:1].isdigit() else text.rpartition(":")[2].lower() == "up")
