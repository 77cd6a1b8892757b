"""An agent's hold on the kernel: each gate has a routing table, and nftables marks pick one for each flow.

The marks hang on set elements with timeouts, so steering ends by itself if the agent dies.
"""

import asyncio
import errno
import socket
from collections.abc import Sequence
from typing import NamedTuple

from netreeve.act.actuator import ActuatorError, run
from netreeve.act.kernel_routes import Hop, KernelRoutes, Route
from netreeve.act.nftables import TIMEOUT, nft_program
from netreeve.model.exemptions import BGP_PORT

TABLE, PROTOCOL, FIRST_ROUTING_TABLE, RULE_PRIORITY = "inet netreeve_overlay", 197, 19700, 197
MOST_GATES, MARK_MASK = 64, 0xFF000000
_REMOVAL = f"add table {TABLE}\ndelete table {TABLE}\n"


class Steered(NamedTuple):
    sources: Sequence[str]
    destinations: Sequence[str]
    dscp: Sequence[int]  # empty for all other traffic
    gate: int
    seconds: float


def _mark(gate: int) -> int:
    return (0x80 + gate) << 24


def ruleset(flows: Sequence[Steered], port: int) -> str:
    sets, rules = [], [f"udp sport {port} udp dport {{ {port}, {port + 1} }} accept"]
    rules += [
        f"udp sport {port + 1} udp dport {port} accept",
        *(f"tcp {e} {BGP_PORT} accept" for e in ("sport", "dport")),
    ]
    for number, flow in enumerate(sorted(flows, key=lambda flow: not flow.dscp)):
        for ip, kind, is_v6 in (("ip", "ipv4_addr", False), ("ip6", "ipv6_addr", True)):
            sources, ends = ([p for p in side if (":" in p) == is_v6] for side in (flow.sources, flow.destinations))
            if sources and ends:
                name, timeout = f"{ip}_{number}", max(round(flow.seconds * 1000), 10)
                elements = ", ".join(f"{prefix} timeout {timeout}ms" for prefix in ends)
                sets.append(f"set {name} {{ type {kind}; flags interval, timeout; elements = {{ {elements} }} }}")
                dscp = f"{ip} dscp {{ {', '.join(map(str, flow.dscp))} }}" if flow.dscp else ""
                rules.append(
                    f"{ip} saddr {{ {', '.join(sources)} }} {ip} daddr @{name} {dscp} "
                    f"meta mark set meta mark & 0x00ffffff | {_mark(flow.gate):#x} accept"
                )
    lines = [
        f"table {TABLE} {{", *sets, "chain steer {", *rules, "}",
        "chain passing { type filter hook prerouting priority -90; jump steer; }",  # after destination NAT
        "chain own { type route hook output priority -90; jump steer; }",
        # A tunnel's outer packet would inherit the mark, and be routed back into the tunnel.
        "chain leaving { type filter hook postrouting priority 0;",
        "meta mark & 0xc0000000 == 0x80000000 meta mark set meta mark & 0x00ffffff; }", "}",
    ]  # fmt: skip
    return _REMOVAL + "\n".join(lines) + "\n"


class Steering:
    """The calls block. Nothing is touched before the first flow is steered."""

    def __init__(self, gateways: Sequence[Sequence[str]], port: int) -> None:
        self._gateways, self._port = gateways, port
        self._tables = [KernelRoutes(PROTOCOL, FIRST_ROUTING_TABLE + gate) for gate in range(len(gateways))]
        self._touched: set[int] = set()
        self._ready: set[int] = set()
        self._loaded = False

    def write(self, flows: Sequence[Steered], live_gates: set[int], recheck: bool) -> None:
        """`recheck` puts back routes that the kernel dropped when an interface went down."""
        self._ready = set() if recheck else self._ready
        problems = []
        for gate in live_gates - self._ready if flows else ():  # spares too, to be quick when they are needed
            self._touched.add(gate)
            wanted = [Route("::/0" if ":" in via else "0.0.0.0/0", (Hop(via),)) for via in self._gateways[gate]]
            if not (failed := self._tables[gate].sync(wanted)):
                self._rules("add", gate)
                self._ready.add(gate)
            elif any(flow.gate == gate for flow in flows):
                problems.append(f"cannot route by {self._gateways[gate][0]}: {next(iter(failed.values()))}")
        if flows or self._loaded:
            asyncio.run(run([nft_program(), "-f", "-"], ruleset(flows, self._port) if flows else _REMOVAL, TIMEOUT))
            self._loaded = bool(flows)
        if problems:
            raise ActuatorError(problems[0])

    def close(self) -> None:
        self.write([], set(), True)
        for gate in self._touched:
            self._rules("del", gate)
            self._tables[gate].sync([])

    def _rules(self, verb: str, gate: int) -> None:
        from pyroute2 import IPRoute, NetlinkError

        rule = {"table": FIRST_ROUTING_TABLE + gate, "fwmark": _mark(gate), "fwmask": MARK_MASK}
        with IPRoute(groups=0) as netlink:
            for via in self._gateways[gate]:
                try:
                    family = socket.AF_INET6 if ":" in via else socket.AF_INET
                    netlink.rule(verb, priority=RULE_PRIORITY, family=family, **rule)
                except NetlinkError as error:
                    if error.code not in (errno.EEXIST, errno.ENOENT):
                        raise ActuatorError(f"cannot {verb} a routing rule: {error}") from None
