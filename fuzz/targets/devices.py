"""Device payloads."""

from typing import get_args

from netreeve.model.devices import Format
from netreeve.observe.devices.payloads import decode


def seeds():
    yield b'\0{"speed": 3.5, "time": "2026-01-02T03:04:05Z"}'
    yield b'\2[{"bn": "a/", "bt": 1780000000, "n": "speed", "v": 3.5}]'


def run(data):
    if data:
        decode(data[1:], get_args(Format)[data[0] % 4], 1_780_000_000)
