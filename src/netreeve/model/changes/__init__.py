"""The kinds of change. Each module here defines subclasses of `Change`, and the journal finds them by their tag."""

import importlib
import pkgutil
from functools import cache

import msgspec
from msgspec import Struct


class Change(Struct, frozen=True, tag_field="kind", tag=str.lower, forbid_unknown_fields=True):
    """Something to make true outside. `str` of it is what a person reads."""

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)


@cache
def kinds() -> dict[object, type[Change]]:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return {kind.__struct_config__.tag: kind for kind in Change.__subclasses__()}


def change_from(fields: dict[str, object]) -> Change:
    return msgspec.convert(fields, kinds()[fields["kind"]])
