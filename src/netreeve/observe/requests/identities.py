"""Devices from a table, or from the kernel's neighbour table."""

import json
import re
import subprocess
import unicodedata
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
MEGAHERTZ = {"band": 1000, "frequency": 1, "width": 1}  # the unit that each is compared in
COLUMNS = {alias: name for name, aliases in _ALIASES.items() for alias in aliases.split()}


def _folded(cell: object) -> str:
    return " ".join(unicodedata.normalize("NFKC", str(cell)).casefold().split())


def _identity(cells: dict[str, object]) -> Identity:
    fields = {COLUMNS[key]: _folded(cell) for key, cell in cells.items() if key in COLUMNS and cell is not None}
    mac, address = fields.pop("mac", ""), fields.pop("address", None)
    groups = re.split(r"[:.\- ]", mac)
    digits = "".join(group.zfill(2) for group in groups)
    if not all(groups) or not re.fullmatch(r"[0-9a-f]{12}|[0-9a-f]{16}", digits):
        raise ValueError(f"{mac[:60]!r} is not a MAC address")
    attributes = {name: _in_usual_unit(name, value) for name, value in fields.items()}
    return Identity(bytes.fromhex(digits).hex(":"), address and str(ip_address(address.partition("%")[0])), attributes)


def _in_usual_unit(name: str, value: str) -> str:
    """Without a unit, no radio is below 100 MHz or above 100 GHz, so the size tells it."""
    found = re.fullmatch(r"(\d[\d.,' ]{0,12}?) ?(?:([gm])(?:hz)?)?", value) if name in MEGAHERTZ else None
    if not found or not re.fullmatch(r"[\d.]+", number := _plain_number(found[1])) or number.count(".") > 1:
        return _plain_number(value)
    in_gigahertz = float(number) < 100 and (found[2] == "g" if found[2] else name != "width")
    return f"{float(number) * (1000 if in_gigahertz else 1) / MEGAHERTZ[name]:.12g}"


def _plain_number(value: str) -> str:
    """2,412 is 2412 MHz or 2.412 GHz, which is the same frequency. No other attribute has three decimals."""
    if re.fullmatch(r"[1-9]\d{0,2}[.,' ]\d{3}", value) and not value.endswith((".000", ",000")):
        return re.sub(r"\D", "", value)
    is_number = re.fullmatch(r"\d{1,9}([.,]\d+)?(e\+\d\d)?", value)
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
