"""The overlay's key file. Each line is a serial number and 256 bits in hex; the first signs, and all admit."""

import re
import secrets
from pathlib import Path
from typing import NamedTuple

from netreeve.model.errors import InputError

HEADER = "# netreeve overlay keys, format 1"


class Key(NamedTuple):
    serial: int
    secret: bytes


def new_key(serial: int = 1) -> Key:
    return Key(serial, secrets.token_bytes(32))


def key_text(keys: list[Key]) -> bytes:
    return "".join([f"{HEADER}\n", *(f"{key.serial} {key.secret.hex()}\n" for key in keys)]).encode()


def read_keys(path: Path) -> list[Key]:
    try:
        with path.open("rb") as source:
            text = source.read(4096).decode("utf-8-sig", "replace")
        if path.stat().st_mode & 0o006:
            raise InputError(f"{path} is open to every user; run chmod 600 on it")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; `netreeve overlay keygen` makes a key file") from None
    keys = []
    for number, line in enumerate(text.splitlines(), 1):
        if found := re.fullmatch(r"\s*([0-9]{1,9})\s+([0-9a-fA-F]{64})\s*", line):
            keys.append(Key(int(found[1]), bytes.fromhex(found[2])))
        elif line.strip() and not line.lstrip().startswith("#"):
            raise InputError(f"{path}: line {number} is not a serial number and 64 hex digits")
    if not 1 <= len(keys) <= 2:
        raise InputError(f"{path} has {len(keys)} keys, and needs one or two")
    return keys


def rotated(keys: list[Key]) -> tuple[list[Key], str]:
    """The next of three steps, and what it did. Machines that are one step apart understand each other."""
    if len(keys) == 1:
        return [keys[0], new_key(keys[0].serial + 1)], "Step 1 of 3: a new key is admitted"
    if keys[0].serial < keys[1].serial:
        return keys[::-1], "Step 2 of 3: the new key signs"
    return keys[:1], "Step 3 of 3: the old key is gone"
