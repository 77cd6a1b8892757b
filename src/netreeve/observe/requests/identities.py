"""Devices from a table, or from the kernel's neighbour table."""

import json
import re
import subprocess
from ipaddress import ip_address
from pathlib import Path

from netreeve.model.errors import InputError
from netreeve.model.identities import Identity
from netreeve.observe.table_files import opened

MOST_DEVICES = 200_000
_ALIASES = {
    "mac": "mac macaddress macaddr lladdr hwaddress hwaddr hardwareaddress",
    "address": "address ip ipaddress ipaddr dst",
    "interface": "interface iface dev ifname",
    **{name: name for name in ("port", "vlan", "ssid", "bssid", "band", "channel", "width", "standard", "streams")},
    **{name: name for name in ("frequency", "modulation", "vendor", "model")},
}
COLUMNS = {alias: name for name, aliases in _ALIASES.items() for alias in aliases.split()}


def _identity(cells: dict[str, object]) -> Identity:
    fields = {COLUMNS[key]: str(cell).lower() for key, cell in cells.items() if key in COLUMNS and cell is not None}
    mac, address = fields.pop("mac", ""), fields.pop("address", None)
    groups = re.split(r"[:.\- ]", mac)
    digits = "".join(group.zfill(2) for group in groups)
    if not all(groups) or not re.fullmatch(r"[0-9a-f]{12}|[0-9a-f]{16}", digits):
        raise ValueError(f"{mac[:60]!r} is not a MAC address")
    attributes = {name: _plain_number(value) for name, value in fields.items()}
    return Identity(bytes.fromhex(digits).hex(":"), address and str(ip_address(address.partition("%")[0])), attributes)


def _plain_number(value: str) -> str:
    """2,412 is 2412 MHz or 2.412 GHz, which is the same frequency. No other attribute has three decimals."""
    if re.fullmatch(r"[1-9]\d{0,2}[.,' \xa0\u202f]\d{3}", value) and not value.endswith((".000", ",000")):
        return re.sub(r"\D", "", value)
    is_number = re.fullmatch(r"\d{1,9}([.,]\d+(e\+\d\d)?)?", value)
    return f"{float(value.replace(',', '.')):.12g}" if is_number else value


def read_identities(path: Path) -> list[Identity]:
    from netreeve.observe.text_tables import LINE, at_most, read_pieces

    def lacking(names: set[str]) -> str | None:
        return None if any(COLUMNS.get(name) == "mac" for name in names) else "a `mac` column"

    found: list[Identity] = []
    with opened(path) as stream:
        for piece in at_most(MOST_DEVICES, "devices", read_pieces(stream, COLUMNS, lacking)):
            for cells in piece.rows.iter_rows(named=True):
                try:
                    found.append(_identity(cells))
                except ValueError as error:
                    raise InputError(f"{piece.unit} {cells[LINE]}: {error}") from None
    return found


def neighbours() -> list[Identity]:
    try:
        listing = subprocess.run(["ip", "-json", "neighbour"], capture_output=True, check=True, timeout=20).stdout
    except (OSError, subprocess.SubprocessError) as error:
        raise InputError(f"cannot read the neighbour table with `ip`: {error}") from None
    return [_identity(entry) for entry in json.loads(listing) if len(entry.get("lladdr", "")) in (17, 23)]
