"""The identity check. Attributes can be copied, so a doubt is a signal, and the lack of one proves nothing."""

from collections import defaultdict
from collections.abc import Iterable

from netreeve.model.identities import Doubt, Identity


def doubts(register: Iterable[Identity], seen: Iterable[Identity]) -> list[Doubt]:
    """A device may have several rows. Only attributes that both sides give are compared."""
    rows: dict[str, list[Identity]] = defaultdict(list)
    owners: dict[str | None, list[str]] = defaultdict(list)
    for entry in register:
        rows[entry.mac].append(entry)
        owners[entry.address] += [entry.mac] * bool(entry.address)
    found = []
    for device in seen:
        if owners[device.address] and device.mac not in owners[device.address]:
            reason = f"{device.address} is registered to {owners[device.address][0]}"
            found.append(Doubt(device.mac, device.address, "changed", reason))
        elif device.mac not in rows:
            found.append(Doubt(device.mac, device.address, "unknown", "not in the register"))
        elif differences := min((_differences(entry, device) for entry in rows[device.mac]), key=len):
            found.append(Doubt(device.mac, device.address, "changed", "; ".join(differences)))
    return found


def _differences(entry: Identity, device: Identity) -> list[str]:
    pairs = ((name, value, entry.attributes.get(name, value)) for name, value in device.attributes.items())
    return [f"{name} is {value}, not {known}" for name, value, known in pairs if value != known]
