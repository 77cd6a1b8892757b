"""What the controller has granted, kept so that an agent can restart while the controller is away."""

import time
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from netreeve.decide.overlay.core import Core
from netreeve.links.agents.messages import Goal, Grant
from netreeve.store.files import check_format, replacing

FORMAT, FILE = 1, "grants.json"


class _Versioned(Struct):
    format: int


class _Saved(_Versioned):
    layout: int
    at: float
    grants: list[Grant]
    goals: dict[int, Goal]


def save(folder: Path, core: Core, layout: int, now: float) -> None:
    grants = [replace(held.grant, seconds=max(held.until - now, 0)) for held in core.grants.values()]
    with replacing(folder / FILE) as out:
        out.write(msgspec.json.encode(_Saved(FORMAT, layout, time.time(), grants, core.ordered_goals)))


def restore(folder: Path, core: Core, layout: int, now: float) -> None:
    """A damaged file, or one for another layout, grants nothing: the controller sends it all again."""
    try:
        raw = (folder / FILE).read_bytes()
        check_format(folder / FILE, msgspec.json.decode(raw, type=_Versioned).format, FORMAT)
        saved = msgspec.json.decode(raw, type=_Saved)
    except (FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError):
        return
    if saved.layout == layout:
        for grant in saved.grants:
            core.obey(replace(grant, seconds=grant.seconds - max(time.time() - saved.at, 0)), now)
        core.ordered_goals = saved.goals
        core.set_goals()
