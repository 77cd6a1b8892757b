"""Libraries that only some features need."""

import importlib.util

from netreeve.model.errors import InputError


def require(module: str, extra: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise InputError(f"this needs {module}: in netreeve's source folder, run pip install '.[{extra}]'")
