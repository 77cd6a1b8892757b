"""Where things are: addresses to listen on, and the state folder. Light, so that short commands start fast."""

import os
import re
from pathlib import Path
from typing import Literal

from netreeve.model.errors import InputError

SYSTEM_STATE = Path("/var/lib/netreeve")
ENDPOINT_FILE = "api.json"
Role = Literal["collector", "detector", "controller"]


def default_state() -> Path:
    """The service's folder if it is there and ours to use, else the user's own."""
    if named := os.environ.get("NETREEVE_STATE"):
        return Path(named)
    if os.access(SYSTEM_STATE, os.W_OK):
        return SYSTEM_STATE
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "netreeve"


def token_file(state: Path, role: str) -> Path:
    return state / f"{role}.token"


def host_and_port(text: str) -> tuple[str, int]:
    """A port alone is on loopback."""
    found = re.fullmatch(r"(?:\[([^\]]+)\]:|([^:\[\]]+):|:?)([0-9]{1,5})", text.strip())
    if not found or int(found[3]) > 65535:
        raise InputError(f"{text!r} is not HOST:PORT, such as 127.0.0.1:2055 or [::1]:2055")
    return found[1] or found[2] or "127.0.0.1", int(found[3])
