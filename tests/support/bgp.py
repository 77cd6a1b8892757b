"""Real BGP peers on loopback, and a reading of RFC 8955 that shares no code with the product."""

import contextlib
import functools
import ipaddress
import json
import subprocess

from support.machine import background, free_port, require, wait_for

FAMILIES = ("ipv4-flowspec", "ipv6-flowspec", "ipv4-unicast", "ipv6-unicast")


def peer_table(peer, extra=""):
    return f"""[[bgp.peer]]
address = "{peer.address}"
local_address = "127.0.0.1"
peer_as = 64496
port = {peer.port}
{extra}
"""


class GoBgp:
    address = "127.0.0.2"

    def __init__(self, folder):
        require("gobgpd", "gobgp")
        self.port, self._api, self._config = free_port(), free_port(), folder / "gobgp.toml"
        families = "".join(
            f'[[neighbors.afi-safis]]\n[neighbors.afi-safis.config]\nafi-safi-name = "{f}"\n' for f in FAMILIES
        )
        self._config.write_text(f"""[global.config]
as = 64496
router-id = "192.0.2.2"
port = {self.port}
local-address-list = ["{self.address}"]
[[neighbors]]
[neighbors.config]
neighbor-address = "127.0.0.1"
peer-as = 64496
[neighbors.timers.config]
idle-hold-time-after-reset = 1
[neighbors.transport.config]
passive-mode = true
{families}""")

    @contextlib.contextmanager
    def running(self):
        command = [
            "gobgpd",
            "-f",
            self._config,
            "--pprof-disable",
            "--api-hosts",
            f"127.0.0.1:{self._api}",
            "-l",
            "error",
        ]
        with background(command):
            wait_for(lambda: self._ask("neighbor").returncode == 0)
            yield self

    def _ask(self, *words):
        return subprocess.run(
            ["gobgp", "-u", "127.0.0.1", "-p", str(self._api), *words, "-j"], capture_output=True, timeout=20
        )

    def routes(self, *families):
        tables = (
            json.loads(self._ask("global", "rib", "-a", family).stdout)
            for family in families or (*FAMILIES[:2], "ipv4", "ipv6")
        )
        return {name: paths[0] for table in tables for name, paths in table.items() if name != "error"}


class Bird:
    address = "127.0.0.3"

    def __init__(self, folder, extra=""):
        require("bird", "birdc")
        self.port, self._folder = free_port(), folder
        channels = "".join(
            f"{name} {{ table t{name}; import all; export none; }};" for name in ("flow4", "flow6", "ipv4", "ipv6")
        )
        tables = "".join(f"{name} table t{name};" for name in ("flow4", "flow6", "ipv4", "ipv6"))
        (folder / "bird.conf").write_text(f"""router id 192.0.2.3; {tables}
protocol bgp controller {{ local {self.address} port {self.port} as 64496; neighbor 127.0.0.1 as 64496;
  passive on; strict bind on; error wait time 1, 1; {channels} }}
{extra}""")

    @contextlib.contextmanager
    def running(self, prefix=()):
        with background([*prefix, "bird", "-f", "-c", "bird.conf", "-s", "bird.ctl"], cwd=self._folder):
            wait_for(lambda: "up and running" in self.ask("show status"))
            yield self

    def ask(self, command):
        return subprocess.run(
            ["birdc", "-s", "bird.ctl", command], cwd=self._folder, capture_output=True, text=True, timeout=20
        ).stdout

    def routes(self):
        lines = self.ask("show route table all").splitlines()
        return [
            line.split(" [controller")[0].replace("unreachable", "").strip() for line in lines if "[controller" in line
        ]


def _operators_hold(terms, test):
    """OR of ANDs."""
    groups = []
    for term in terms:
        if not term["op"] & 0x40 or not groups:
            groups.append(True)
        groups[-1] &= test(term["op"], term["value"])
    return any(groups)


def _component_holds(component, packet):
    kind, value = component["type"], component["value"]
    if kind in (1, 2):
        return packet["dst" if kind == 1 else "src"] in ipaddress.ip_network(value["prefix"])
    needs = {5: (6, 17), 6: (6, 17), 7: (1,) if packet["dst"].version == 4 else (58,), 9: (6,)}.get(kind)
    if needs and (packet["fragment"] or packet["proto"] not in needs):
        return False
    if kind in (9, 12):
        bits = packet["flags"] if kind == 9 else 2 * packet["fragment"]
        return _operators_hold(value, lambda op, v: ((bits & v == v) if op & 1 else bool(bits & v)) != bool(op & 2))
    number = packet[{3: "proto", 5: "dport", 6: "sport", 7: "icmp_type", 10: "length"}[kind]]
    return _operators_hold(
        value, lambda op, v: bool((op & 4 and number < v) or (op & 2 and number > v) or (op & 1 and number == v))
    )


def _compare(first, second):
    """Section 5.1: negative if the first route is tried first."""
    a, b = first["nlri"]["value"], second["nlri"]["value"]
    for x, y in zip(a, b, strict=False):
        if x["type"] != y["type"]:
            return x["type"] - y["type"]
        if x["type"] in (1, 2):
            p, q = (ipaddress.ip_network(c["value"]["prefix"]) for c in (x, y))
            order = q.prefixlen - p.prefixlen if p.overlaps(q) else -1 if p < q else 1
        else:
            p, q = ([(term["op"], term["value"]) for term in c["value"]] for c in (x, y))
            order = (p > q) - (p < q)
        if order:
            return order
    return len(b) - len(a)


def router_verdicts(routes, packets):
    """For each packet, the rates in bytes a second that it is held to, where 0 is a discard."""
    ordered, verdicts = sorted(routes, key=functools.cmp_to_key(_compare)), []
    for packet in packets:
        rates = []
        for route in ordered:
            if all(_component_holds(component, packet) for component in route["nlri"]["value"]):
                actions = [c for attribute in route["attrs"] if attribute["type"] == 16 for c in attribute["value"]]
                rates += [action["rate"] for action in actions if action["subtype"] == 6]
                if not any(action.get("terminal") for action in actions):
                    break
        verdicts.append(rates)
    return verdicts
