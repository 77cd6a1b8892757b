"""Quantities as people read them."""

from datetime import UTC, datetime


def scaled(value: float, unit: str) -> str:
    for factor, letter in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if value >= 0.9995 * factor:
            return f"{value / factor:.3g} {letter}{unit}"
    return f"{value:.0f} {unit}"


def bits(per_second: float) -> str:
    return scaled(per_second, "bit/s")


def packets(per_second: float) -> str:
    return scaled(per_second, "pps")


def moment(seconds: float) -> str:
    return datetime.fromtimestamp(min(max(seconds, 0), 253402300799), UTC).strftime("%Y-%m-%d %H:%M:%S UTC")


def span(seconds: float) -> str:
    return (
        f"{seconds:.0f} s"
        if seconds < 120
        else f"{seconds / 60:.0f} min"
        if seconds < 7200
        else f"{seconds / 3600:.1f} h"
    )


def share(value: float | None) -> str:
    return "unknown" if value is None else f"{value:.0%}" if value >= 0.1 or not value else f"{value:.1%}"
