"""Further engines. A module `NAME.py` here is switched on by a `[NAME]` table in the settings.

It defines `Settings` (a msgspec Struct) and `build(settings, host) -> Part`, which starts nothing. See `app.part`.
"""

import importlib
import pkgutil
from types import ModuleType


def names() -> list[str]:
    return sorted(module.name for module in pkgutil.iter_modules(__path__))


def module(name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{name}")
