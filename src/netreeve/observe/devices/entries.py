"""A device as an operator types it."""

from collections.abc import Collection
from typing import Any

import msgspec

from netreeve.model.declared import explained
from netreeve.model.devices import Device
from netreeve.model.errors import InputError


def device_from(fields: dict[str, Any], services: Collection[str]) -> Device:
    """Letter case matters only in the id."""
    given = {name: value for name, value in fields.items() if value is not None}
    for name, spell in (("id", str), ("protocol", str.lower), ("format", str.lower), ("device_class", _class)):
        if name in given:
            given[name] = spell(str(given[name]))
    if (service := str(given.get("service", ""))) not in services:
        alike = [name for name in services if name.lower() == service.lower()]
        if len(alike) != 1:
            raise InputError(f"there is no service {service[:64]!r}; there are {', '.join(services)}")
        service = alike[0]
    try:
        return msgspec.convert(given | {"service": service}, Device)
    except msgspec.ValidationError as error:
        cause, path = explained(error, Device)
        if path == ["id"]:
            raise InputError("an id has 1 to 64 letters, digits and _.:-, and starts with a letter or digit") from None
        cause = cause.replace("Object missing required field", "needs a value for")
        raise InputError(": ".join([*path, cause])) from None


def _class(text: str) -> str:
    return "C" + text.upper().removeprefix("CLASS").removeprefix("C").strip()
