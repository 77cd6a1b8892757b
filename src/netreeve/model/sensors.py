"""Which values are pulled from routers, by which paths, and what comes back."""

import re
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from netreeve.model.errors import InputError
from netreeve.model.toml_files import tables_of, text_of

DataModel = Literal["openconfig", "ietf", "ietf-2014", "iosxr", "if-mib"]
BUILT_IN, MOST_SENSORS = Path(__file__).with_suffix(".toml"), 512
BURST = 0.25  # of an interval: readings this close together are one sample
NODE = "@"  # begins the name of a place that is no interface, such as a line card
NEEDED = ("in-packets", "out-packets", "in-octets", "out-octets", "oper-status", "carrier-transitions", "discontinuity")
# By place and sensor column: the value, and when the router took it in Unix seconds.
Readings = dict[tuple[str, int], tuple[float, float]]
Name = Annotated[str, Meta(pattern=r"\A[\w-]{1,60}\Z")]
Leaf = Annotated[str, Meta(pattern=r"\A[\w.:-]+(/[\w.:-]+)*\Z")]


class SensorPath(Struct, frozen=True, forbid_unknown_fields=True):
    model: DataModel
    path: Annotated[str, Meta(pattern=r"\A[\w.:-]+(\[[\w-]+\])?(/[\w.:-]+(\[[\w-]+\])?)*\Z")]
    interfaces: bool = True
    counters: dict[Name, Leaf] = {}
    gauges: dict[Name, Leaf] = {}
    namespaces: dict[str, str] = {}  # by module, for NETCONF, where the name does not tell it

    @property
    def leaves(self) -> dict[str, str]:
        return self.counters | self.gauges

    @property
    def key(self) -> str | None:
        """The leaf that names the place."""
        return next(reversed(re.findall(r"\[(.+?)\]", self.path)), None)

    def place(self, key: str) -> str:
        return key if self.interfaces else NODE + key


def bare(path: str) -> tuple[str, ...]:
    """A path's steps without modules and keys."""
    return tuple(step.partition("[")[0].rpartition(":")[2] for step in path.strip("/").split("/"))


class Sensors:
    def __init__(self, file: Path | str | None = None) -> None:
        with text_of(Path(file or BUILT_IN)) as text:
            try:
                self.groups = msgspec.convert(tables_of(text), dict[str, list[SensorPath]])
            except msgspec.ValidationError as error:
                raise InputError(str(error)) from None
        paths = [path for group in self.groups.values() for path in group]
        self.names = tuple(dict.fromkeys([*NEEDED, *(name for path in paths for name in path.leaves)]))
        self.column = {name: column for column, name in enumerate(self.names)}
        self.gauges = {name for path in paths for name in path.gauges} | {"oper-status", "discontinuity"}
        if both := self.gauges & {name for path in paths for name in path.counters}:
            raise InputError(f"{file}: {min(both)} is both a counter and a gauge")
        if not any({"in-packets", "in-unicast"} & path.counters.keys() for path in paths):
            raise InputError(f"{file}: no path has the counter in-packets or in-unicast, so no flood could be seen")
        if len(self.names) > MOST_SENSORS:
            raise InputError(f"{file}: more than {MOST_SENSORS} sensors")

    def paths(self, model: str, groups: int | None = None) -> list[SensorPath]:
        """A model's paths, in all groups or in the first few."""
        return [path for group in list(self.groups.values())[:groups] for path in group if path.model == model]

    def columns(self, *names: str) -> list[int]:
        return [self.column[name] for name in names if name in self.column]
