"""Devices, as told apart by their physical attributes."""

from typing import Literal

from msgspec import Struct


class Identity(Struct, frozen=True):
    mac: str
    address: str | None = None
    attributes: dict[str, str] = {}  # interface, band, channel and the like, in lower case


class Doubt(Struct, frozen=True):
    mac: str
    address: str | None
    finding: Literal["unknown", "changed"]
    reason: str
