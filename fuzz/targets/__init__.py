"""One module for each parser. What they share is here."""

import tempfile
from pathlib import Path


def as_file(data, name="input"):
    path = Path(tempfile.gettempdir()) / name
    path.write_bytes(data)
    return path
