"""Convert a fastnetmon.conf and its network lists into our settings, and say what was not carried over."""

import json
import re
from pathlib import Path
from typing import NamedTuple

from netreeve.app.settings import parse
from netreeve.model.errors import InputError
from netreeve.model.prefixes import Prefix, overlap, parse_prefix, within
from netreeve.model.toml_files import MAX_BYTES

HOOK, MOST_KEYS = "fastnetmon", 5000
# Keys, by their start, for which there is nothing to do.
NOT_NEEDED = (
    "logging", "log_", "local_syslog", "remote_syslog", "pid_path", "cli_stats", "check_period", "sort_parameter",
    "max_ips_in_list", "disable_usage_report", "average_calculation", "speed_calculation", "enable_connection_tracking",
    "process_",
    "af_packet", "xdp", "force_native", "poll_mode", "zero_copy", "microcode", "netmap",
    "interfaces", "netflow_", "sflow_", "ban_details", "notify_script_pass",
    "enable_subnet_counters", "monitor_", "enable_ban_ipv6",
)  # fmt: skip
ADVICE = {
    "ban_time": "a rule ends after its flood",
    "unban": "a rule ends after its flood",
    "exabgp": "describe the routers under [bgp]; netreeve starts ExaBGP itself",
    "gobgp": "describe the routers under [bgp]",
    "prometheus": "metrics are at /metrics on the API",
    "enable_api": "see [api]",
    "ban_for": "classes of traffic have learned baselines",
    "threshold": "classes of traffic have learned baselines",
}


class Imported(NamedTuple):
    text: str
    notes: list[str]


def _lines(path: Path) -> list[tuple[int, str]]:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as source:
            text = source.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if len(text) > MAX_BYTES or "\0" in text:
        raise InputError(f"{path}: not UTF-8 text of at most {MAX_BYTES >> 20} MB")
    stripped = ((number, line.partition("#")[0].strip()) for number, line in enumerate(text.split("\n"), 1))
    return [(number, line) for number, line in stripped if line]


def _prefixes(path: Path) -> list[Prefix]:
    found = []
    for number, line in _lines(path):
        try:
            found.append(parse_prefix(line))
        except InputError as error:
            raise InputError(f"{path}: line {number}: {error}") from None
    return list(dict.fromkeys(found))


class _Conversion:
    def __init__(self, path: Path) -> None:
        self.path, self.notes = path, list[str]()
        self.values: dict[str, str] = {}
        self.groups: list[str] = []
        self._used: set[str] = set()
        if not 0 < len(lines := _lines(path)) <= MOST_KEYS:
            raise InputError(f"{path}: it has {len(lines)} settings; 1 to {MOST_KEYS} are expected")
        for number, line in lines:
            key, equals, value = (part.strip().strip("\"'") for part in line.partition("="))
            if not equals:
                raise InputError(f"{path}: line {number}: expected KEY = VALUE")
            if key.lower() == "hostgroup":
                self.groups.append(value)
            else:
                self.values[key.lower()] = value

    def get(self, key: str, default: str = "") -> str:
        self._used.add(key)
        return self.values.get(key, default)

    def on(self, key: str) -> bool:
        return self.get(key).lower() == "on"

    def number(self, key: str, default: int = 0) -> int:
        if not re.fullmatch("[0-9]{1,12}", value := self.get(key, str(default))):
            raise InputError(f"{self.path}: {key} = {value[:60]!r} is not a whole number of up to 12 digits")
        return int(value)

    def beside(self, key: str, default: str) -> Path:
        """A list where the configuration says, or beside it, as in a copy of another machine's /etc."""
        named = self.path.parent / self.get(key, default)
        copied = self.path.parent / named.name
        try:
            return copied if not named.exists() or (named.parent == Path("/etc") and copied.exists()) else named
        except OSError as error:
            raise InputError(f"{self.path}: {key}: {error.strerror}") from None

    def limits(self, group: str) -> list[str]:
        lines, enabled = [], self.get(f"{group}enable_ban", "on").lower() == "on"
        for switch, key, ours, factor in (("pps", "pps", "limit_pps", 1), ("bandwidth", "mbps", "limit_bps", 10**6)):
            value = self.number(f"{group}threshold_{key}") * factor
            lines += [f"{ours} = {value}"] * (self.on(f"{group}ban_for_{switch}") and enabled and value > 0)
        return lines + ['limit_action = "alert"  # imported; "mitigate" confirms the limits'] * bool(lines)

    def listeners(self) -> list[str]:
        addresses = []
        for protocol, port in (("netflow", "2055"), ("sflow", "6343")):
            host, ports = self.get(f"{protocol}_host", "0.0.0.0"), self.get(f"{protocol}_port", port).split(",")
            addresses += [f"{f'[{host}]' if ':' in host else host}:{p.strip()}" for p in ports if self.on(protocol)]
        return addresses

    def left_over(self) -> list[str]:
        switched_off = tuple(
            key.removeprefix("ban_for_") for key, value in self.values.items() if value.lower() == "off"
        )
        switched_off += tuple(key.split("_")[0] for key in self.values if key.endswith("_enabled") and not self.on(key))
        left = (key for key in self.values if key not in self._used and not key.startswith(NOT_NEEDED))
        left = (key for key in left if self.values[key].lower() != "off" and not key.startswith(switched_off))
        return [
            f"{key} was not carried over" + next((f": {t}" for s, t in ADVICE.items() if s in key), "") for key in left
        ]


def convert(path: Path, networks_path: Path | None = None) -> Imported:
    old = _Conversion(path)
    listed = old.beside("networks_list_path", "/etc/networks_list")
    networks = _prefixes(networks_path or listed)
    if not networks:
        raise InputError(f"{networks_path or listed}: no networks are listed; name another list with --networks")
    white_list = old.beside("white_list_path", "/etc/networks_whitelist")
    spared = _prefixes(white_list) if white_list.exists() else []
    if not white_list.exists() and "white_list_path" in old.values:
        old.notes.append(
            f"the white list {old.values['white_list_path']} was not found; list its prefixes under `management`"
        )
    limits = dict.fromkeys(networks, old.limits(""))
    for group in old.groups:
        name, _, members = group.partition(":")
        try:
            hosts = [parse_prefix(text) for text in members.split(",") if text.strip()]
        except InputError as error:
            raise InputError(f"{path}: host group {name}: {error}") from None
        for member in hosts:
            group_limits = old.limits(f"{name.strip().lower()}_")
            if any(within(member, network) for network in networks):
                limits[member] = group_limits
            else:
                old.notes.append(f"{member} of host group {name} lies outside the listed networks, and was left out")
    script = old.get("notify_script_path")
    mirrored = any(
        [old.on("mirror"), old.on("mirror_afpacket"), old.on("mirror_afxdp"), old.on("mirror_netmap"), old.on("pcap")]
    )
    interfaces = [name.strip() for name in old.get("interfaces").split(",") if name.strip() and mirrored]
    lines = ["# Imported from FastNetMon. Check it with: netreeve check --config FILE", ""]
    if ours := [str(prefix) for prefix in spared if any(overlap(prefix, network) for network in networks)]:
        lines += ["# The white list: never filtered or blackholed.", f"management = {json.dumps(ours)}", ""]
    old.notes += [f"white-listed {p} lies outside the networks and had no effect" for p in spared if str(p) not in ours]
    if not old.listeners() and not interfaces:
        old.notes.append(
            "neither NetFlow, sFlow nor a mirror port was on, so nothing is heard until you set flows.listen"
        )
    for prefix, own in limits.items():
        lines += [
            "[[protect]]",
            f'prefix = "{prefix}"',
            *own,
            *["# blackhole = true  # lets the script ban its hosts"] * bool(script),
            "",
        ]
    lines += ["[flows]", f"listen = {json.dumps(old.listeners())}", f"mirror = {json.dumps(interfaces)}", ""]
    rate = old.number("netflow_sampling_ratio", 1)
    lines += ["# [[exporter]]", '# prefix = "192.0.2.1"', *[f"# sampling_rate = {rate}"] * (rate > 1), ""]
    lines += ["[modes]", 'ddos = "observe"', ""]
    old.notes.append("FastNetMon hears any sender and netreeve only those listed: add an [[exporter]] for each router")
    if rate > 1:
        old.notes.append(
            f"netflow_sampling_ratio = {rate}: set it as sampling_rate on the exporters that do not send their own"
        )
    if script:
        lines += [
            "[[hook]]",
            f'name = "{HOOK}"',
            f"command = {json.dumps([script], ensure_ascii=False)}",
            'style = "fastnetmon"',
            "",
        ]
        lines += [
            "# [supervisor]",
            f'# allow_lasting = ["hook:{HOOK}"]  # the script\'s bans would outlive a dead netreeve',
            "",
        ]
        old.notes.append(
            f"{script} counts as a blackhole. It runs for single hosts, once you set a mode that acts, "
            "blackhole = true, an [[uplink]] and allow_lasting"
        )
    text = "\n".join(lines)
    try:
        parse(text, path.parent)
    except InputError as error:
        raise InputError(f"{path}: {re.sub('^line [0-9]+: ', '', str(error))}") from None
    return Imported(text, old.notes + old.left_over())
