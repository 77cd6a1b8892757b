"""The next hops that a node holds for steered traffic.

Only a flow's source chooses its route. The acknowledgement of a "pin" packet sets the next hops from the destination
backwards, and a node never takes an older pin over a newer. So each next hop leads to a newer pin, or to the same one
nearer the destination, and traffic cannot loop.
"""

from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from netreeve.links.agents.messages import Reading, Smart

LEASE, RENEW_AFTER = 30.0, 10.0
STAGGER = 0.1  # seconds for each hop still to go, so that an abandoned route ends from its source onward


class FlowKey(NamedTuple):
    source: int
    destination: int
    traffic_class: int


@dataclass
class Pin:
    packet: Smart
    until: float
    told: Reading  # what the source knows of our arc
    repeats: int = 0

    @property
    def arc(self) -> int:
        return self.packet.route[self.packet.back]


class Pins:
    def __init__(self) -> None:
        self.held: dict[FlowKey, Pin] = {}
        self.version = 0  # grows when a next hop changes, not when it is renewed

    def take(self, packet: Smart, now: float) -> bool:
        key = FlowKey(packet.source, packet.destination, packet.traffic_class)
        old = self.held.get(key)
        if old and old.packet.serial >= packet.serial:
            return False
        until = now + LEASE - STAGGER * (len(packet.route) - packet.back)
        self.held[key] = Pin(replace(packet), until, packet.readings[packet.back])
        self.version += not old or old.arc != self.held[key].arc
        return True

    def drop(self, key: FlowKey) -> None:
        self.version += self.held.pop(key, None) is not None

    def expire(self, now: float) -> None:
        for key in [key for key, pin in self.held.items() if pin.until <= now]:
            self.drop(key)
