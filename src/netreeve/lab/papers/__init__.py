"""Paper reproductions. Each module here is named for its paper, and has `reproduce(run) -> list[Claim]`."""

import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from netreeve.model.errors import InputError


class Claim(Struct):
    claim: str
    paper: float | str | None  # what the paper reports
    measured: float | str
    holds: bool | None  # None for a figure that is only shown beside the paper's
    note: str = ""


class Run(NamedTuple):
    seed: int = 1
    quick: bool = False  # fewer repeats and smaller cases
    plots: Path | None = None  # an existing folder
    data: Path | None = None
    progress: Callable[[str], None] = lambda step: None

    def data_folder(self, name: str) -> Path:
        if self.data is None or not (self.data / name).is_dir():
            raise InputError(f"this needs the public data set {name!r}: name its parent with --data or NETREEVE_DATA")
        return self.data / name


def names() -> list[str]:
    return [module.name.replace("_", "-") for module in pkgutil.iter_modules(__path__)]
