"""Libraries that only some features need."""

import importlib.util
import re
import shlex
import sys
from importlib import metadata

from netreeve.model.errors import InputError


def install_command(extra: str) -> str:
    """It names the extra's libraries, since netreeve's own name is on no index and its source may be gone."""
    marked = (requirement.partition(";") for requirement in metadata.requires("netreeve") or ())
    wanted = [library.strip() for library, _, marker in marked if re.search(f"extra == .{extra}.", marker)]
    if importlib.util.find_spec("pip"):
        return shlex.join([sys.executable, "-m", "pip", "install", *wanted])
    return shlex.join(["uv", "pip", "install", "--python", sys.executable, *wanted])


def require(module: str, extra: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise InputError(f"this needs the {extra} extra; install it with: {install_command(extra)}")
