"""One module for each parser. What they share is here."""

import tempfile
from pathlib import Path


def as_file(data, name="input"):
    path = Path(tempfile.gettempdir()) / name
    path.write_bytes(data)
    return path


NEXT = b"\xfeNEXT"  # parts the steps of a sequence


def steps(data, most=16):
    """Each step's first byte, which chooses how it is sent, and the rest."""
    return [(step[0], step[1:]) for step in data.split(NEXT)[:most] if step]
