"""Opens a file that may be compressed, and names the file in every error."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, cast

from netreeve.model.errors import InputError


def unpacked(raw: BinaryIO) -> BinaryIO:
    compressed = raw.peek(2)[:2] == b"\x1f\x8b"  # type: ignore[attr-defined]
    return cast(BinaryIO, gzip.GzipFile(fileobj=raw)) if compressed else raw


@contextmanager
def naming(path: Path) -> Iterator[None]:
    try:
        yield
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: damaged gzip file ({error})") from None
    except (OSError, InputError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    with naming(path), path.open("rb") as raw:
        yield unpacked(raw)
