"""Rehearse rules on normal traffic: what would each legitimate service lose?"""

from collections.abc import Iterable, Sequence
from ipaddress import ip_network
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from netreeve.model.kernel import Array
from netreeve.model.match import Match
from netreeve.model.packets import PACKET, Packets, bit_rates, matched
from netreeve.model.prefixes import Prefix, holds
from netreeve.model.protocols import ICMP, ICMP6, PROTOCOL_NAMES, SYN, TCP, UDP
from netreeve.twin import everyday
from netreeve.twin.classes import ACCEPTING, CLOSING, INBOUND, OPENING
from netreeve.twin.samples import join
from netreeve.twin.services import EPHEMERAL, labels, service_ports
from netreeve.twin.traffic import Traffic, Window
from netreeve.twin.unpack import unpack

OWN, NEIGHBOURS, EVERYDAY = range(3)
NEIGHBOURHOOD = {4: 24, 6: 56}
ENOUGH_TO_ESTIMATE, ENOUGH_TO_RULE_OUT, FEWEST_FOR_FRAGMENTS = 100, 300, 50  # samples


class Service(NamedTuple):
    name: str
    tier: int
    packets: Packets


class Normal:
    """The services that a target runs, those that its neighbours run, and those that any host needs."""

    def __init__(self, target: Prefix, direction: int, around: Window) -> None:
        self.target, self.direction = target, direction
        around = around.going(direction)
        own = holds(target, around.rows["near_high"], around.rows["near_low"])
        self.recorded = int(own.sum()), len(own)
        services = _services(around.where(own), OWN) + _services(around.where(~own), NEIGHBOURS)
        for name, shape in everyday.usual_for(direction).items():
            services.append(Service(name, EVERYDAY, everyday.packets_of(shape, target, direction)))
        self._services = services
        self._assumed: set[tuple[int, int]] = set()
        ports = {int(s.packets["dport"][0]) for s in services if s.tier == OWN and s.name.startswith("tcp to port")}
        self.assume_tcp_services(ports, OWN)

    @classmethod
    def on_record(cls, traffic: Traffic, target: Prefix, direction: int) -> "Normal":
        length = min(target.prefixlen, NEIGHBOURHOOD[target.version])
        around = traffic.usual(ip_network((target.network_address, length), strict=False))
        own = traffic.usual(target)  # on its own, so that busy neighbours do not thin it out
        others = around.where(~holds(target, around.rows["near_high"], around.rows["near_low"]))
        return cls(target, direction, Window(join([own.rows, others.rows]), np.concatenate([own.pps, others.pps])))

    def assume_tcp_services(self, ports: Iterable[int], tier: int = EVERYDAY) -> None:
        """A TCP service needs its handshakes, whether or not one was sampled."""
        sampled = {s.name for s in self._services if s.tier == OWN and s.packets["samples"].sum() >= 20}
        for port in sorted(port for port in ports if (port, tier) not in self._assumed)[: 64 - len(self._assumed)]:
            self._assumed.add((port, tier))
            for name, shape in (("handshakes", everyday.handshakes(port)), ("", everyday.requests(port))):
                name = f"tcp to port {port} {name}".strip()
                if name not in sampled and (tier == EVERYDAY or name.endswith("handshakes")):
                    self._services.append(Service(name, tier, everyday.packets_of(shape, self.target, self.direction)))
        self.packets = join([service.packets for service in self._services] or [np.zeros(0, PACKET)])
        self.service = np.repeat(np.arange(len(self._services)), [len(s.packets) for s in self._services])
        self.tiers = np.array([service.tier for service in self._services])
        self.sizes = np.bincount(self.service, self.packets["samples"])
        self.weights = self.packets["pps"] / np.bincount(self.service, self.packets["pps"])[self.service]

    def tiers_to_spare(self) -> list[int]:
        """Strictest first. A guess may be overruled only by enough recorded traffic that lacks it."""
        own, around = (count >= ENOUGH_TO_RULE_OUT for count in self.recorded)
        return [EVERYDAY, *[NEIGHBOURS] * around, *[OWN] * own]

    def shares(self, match: Match) -> Array:
        """How much of each row a rule would match, were the row the target's."""
        return matched(replace(match, **{"dst" if self.direction == INBOUND else "src": None}), self.packets)

    def lost(self, discards: Sequence[Match]) -> Array:
        return np.max([np.zeros(len(self.packets)), *(self.shares(match) for match in discards)], axis=0)  # type: ignore[no-any-return]

    def losses(self, lost: Array) -> Array:
        """The share that each service loses."""
        return np.bincount(self.service, self.weights * lost, len(self.tiers))

    def harm(self, lost: Array) -> tuple[float | None, str | None]:
        """The worst-hit service, and its loss. A thin record borrows from the neighbours; with none, it is unknown."""
        own, around = self.recorded
        if around < ENOUGH_TO_ESTIMATE:
            return None, None
        tier = OWN if own >= ENOUGH_TO_RULE_OUT else NEIGHBOURS
        losses = forgive_one_sample(self.losses(lost), self.sizes) * (self.tiers <= tier)
        worst = int(losses.argmax())
        return round(float(losses[worst]), 4), self._services[worst].name if losses[worst] >= 5e-5 else None

    def usual_bps(self, match: Match) -> float:
        """Fragments are listed in a service of their own with all other UDP, which must not count twice."""
        counted = np.array([s.tier == OWN and s.name != ALL_UDP for s in self._services])[self.service]
        counted |= (self.tiers[self.service] == OWN) & self.packets["fragment"]
        return float((bit_rates(self.packets) * self.shares(match))[counted].sum())


ALL_UDP = "udp as a whole"


def forgive_one_sample(shares: Array, sizes: Array) -> Array:
    """One hit among a few samples says little, unless it is all that there is."""
    forgiven: Array = np.maximum(shares - (1 - shares) / np.maximum(sizes, 1), 0)
    return forgiven


def _services(window: Window, tier: int) -> list[Service]:
    rows = window.rows
    if not len(rows):
        return []
    kind = rows["kind"] & 15
    # Lone SYNs and resets to closed ports are the Internet's background noise, not a service.
    probing = (kind == OPENING) | (kind == ACCEPTING) | (kind == CLOSING)
    real = rows.compress(~probing)
    sport, dport = (labels(rows, column, service_ports(real, column, 1)) for column in ("sport", "dport"))
    noise = probing & (sport == EPHEMERAL) & (dport == EPHEMERAL)
    packets, origin = unpack(window)
    icmp = np.isin(packets["proto"], (ICMP, ICMP6))
    detail = np.where(icmp, packets["icmp_type"], (packets["proto"] == TCP) & (packets["flags"] & SYN != 0))
    keys = packets["proto"].astype(np.int64) << 48 | sport[origin] << 28 | dport[origin] << 8 | detail
    keys[noise[origin] | packets["fragment"]] = -1
    services = [Service(_name(key), tier, packets.compress(keys == key)) for key in np.unique(keys[keys >= 0]).tolist()]
    # A later fragment has no ports, so it cannot be put down to one service.
    udp = packets.compress((packets["proto"] == UDP) | packets["fragment"])
    if udp["fragment"].any() and len(udp) >= FEWEST_FOR_FRAGMENTS:
        services.append(Service(ALL_UDP, tier, udp))
    return services


def _name(key: int) -> str:
    proto, sport, dport, detail = key >> 48, key >> 28 & 0xFFFFF, key >> 8 & 0xFFFFF, key & 255
    words = [PROTOCOL_NAMES.get(proto, f"protocol {proto}")]
    words += [f"{side} port {port}" for side, port in (("to", dport), ("from", sport)) if port != EPHEMERAL]
    if proto in (TCP, UDP) and len(words) == 1:
        words.append("on other ports")
    return " ".join([*words, *([f"type {detail}"] if proto in (ICMP, ICMP6) else ["handshakes"] * detail)])
