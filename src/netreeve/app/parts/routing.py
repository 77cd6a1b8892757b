"""The `[routing]` table: the twin's topology, kept current."""

from collections.abc import Iterable

from msgspec import Struct

from netreeve.app.part import Host, Part
from netreeve.observe.topologies import read_topology
from netreeve.twin.topology import LinkMeasurement, Topology


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    topology: str | None = None


class Routing(Part):
    name = "routing"

    def __init__(self, settings: Settings) -> None:
        self.topology: Topology | None = read_topology(settings.topology) if settings.topology else None

    def replace_topology(self, topology: Topology) -> None:
        self.topology = topology

    def measure_links(self, measurements: Iterable[LinkMeasurement]) -> None:
        """Measurements between nodes that the topology does not join are left out."""
        if topology := self.topology:
            joined = set(map(topology.ends, range(len(topology.links))))
            self.topology = topology.measured(seen for seen in measurements if seen[:2] in joined)


def build(settings: Settings, host: Host) -> Part:
    return Routing(settings)
