"""The state folder: one owner at a time, and files that are replaced whole or not at all."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from netreeve.model.errors import InputError


class InUseError(InputError):
    """Another process owns the state folder."""


@contextmanager
def owning(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (folder / "lock").open("ab")
    except OSError as error:
        raise InputError(f"cannot use {folder} for state: {error.strerror}") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InUseError(f"another netreeve is using {folder}; stop it, or pass another --state") from None
        yield


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Only the owner can read the file."""
    partial = path.with_name(path.name + ".partial")
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as out:  # noqa: PTH123
            yield out
            out.flush()
            os.fsync(out.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def saving(folder: Path, alert: Callable[[str, str | None], None], clears: bool = True) -> Iterator[None]:
    """A full disk is an alert and not a fault, since protection must go on."""
    try:
        yield
        if clears:
            alert("disk", None)
    except OSError as error:
        alert("disk", f"cannot save to {folder}: {error.strerror or error}")


def check_format(path: Path, found: int, known: int) -> None:
    if found > known:
        raise InputError(f"{path} has format {found}, from a newer netreeve; this one reads up to {known}")


def is_owned(folder: Path) -> bool:
    with (folder / "lock").open("rb") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
