"""A table of devices to register."""

from collections.abc import Collection
from pathlib import Path

from netreeve.model.devices import MOST_DEVICES, Device
from netreeve.model.errors import InputError
from netreeve.observe.cells import decimals
from netreeve.observe.devices.entries import device_from
from netreeve.observe.table_files import opened
from netreeve.observe.text_tables import LINE, at_most, read_pieces

FIELDS = {
    "id": "id", "service": "service", "protocol": "protocol", "format": "format",
    "class": "device_class", "deviceclass": "device_class", "batterymah": "battery_mah", "address": "address",
}  # fmt: skip
REQUIRED = ("id", "service", "protocol")


def _lacking(names: set[str]) -> str | None:
    return ", ".join(name for name in REQUIRED if name not in names) or None


def read_devices(path: Path, services: Collection[str]) -> list[Device]:
    devices: dict[str, Device] = {}
    with opened(path) as stream:
        for piece in at_most(MOST_DEVICES, "devices", read_pieces(stream, FIELDS, _lacking, ("id", "service"))):
            rows = piece.rows
            if "batterymah" in rows.columns:
                text = rows["batterymah"].cast(str)
                piece.refuse(text.str.contains(r"^[1-9]\d{0,2}\.\d{3}$"), text, "is ambiguous; write 2400 or 2.4")
                rows = rows.with_columns(decimals(piece, rows["batterymah"]).alias("batterymah"))
            for row in rows.iter_rows(named=True):
                line = row.pop(LINE)
                try:
                    device = device_from({FIELDS[name]: value for name, value in row.items()}, services)
                    if devices.setdefault(device.id, device) != device:
                        raise InputError(f"{device.id} is listed twice, and differently")
                except InputError as error:
                    raise InputError(f"{piece.unit} {line}: {error}") from None
    if not devices:
        raise InputError(f"{path}: it lists no device")
    return list(devices.values())
