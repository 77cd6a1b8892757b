"""The register of devices, and their and the tenants' credentials. Only a token's hash is kept."""

import hashlib
import secrets
import sqlite3
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from netreeve.model.devices import MOST_DEVICES, Device
from netreeve.model.errors import InputError
from netreeve.store.files import check_format

FILE, FORMAT = "devices.sqlite", 1
SCHEMA = """
CREATE TABLE devices (id TEXT PRIMARY KEY, body BLOB NOT NULL, token_hash BLOB NOT NULL, psk TEXT);
CREATE TABLE tenants (name TEXT PRIMARY KEY, token_hash BLOB NOT NULL);
"""


class Credential(Struct):
    """Shown once. Both are null for a device that keeps what it had."""

    id: str
    token: str | None = None
    psk: str | None = None  # for CoAP over DTLS


def open_database(path: Path, known: int, schema: str) -> sqlite3.Connection:
    """Only the owner can read it, and a commit is on disk when it returns."""
    try:
        path.touch(0o600)
        database = sqlite3.connect(path, timeout=1, check_same_thread=False)
        (found,) = database.execute("PRAGMA user_version").fetchone()
        check_format(path, found, known)
        create = f"BEGIN; {schema} PRAGMA user_version = {known}; COMMIT;" * (found == 0)
        database.executescript(f"PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; {create}")
    except (sqlite3.Error, OSError) as error:
        raise InputError(f"cannot open {path}: {error}") from None
    return database


def _hash(token: bytes) -> bytes:
    return hashlib.sha256(token).digest()  # tokens are long and random, so a slow hash would add nothing


class Register:
    def __init__(self, folder: Path) -> None:
        self._database = open_database(folder / FILE, FORMAT, SCHEMA)
        self.devices: dict[str, Device] = {}
        self.by_service: dict[str, dict[str, Device]] = defaultdict(dict)
        self.revision = 0
        self._by_token: dict[bytes, Device] = {}
        self._hashes: dict[str, bytes] = {}
        self._sorted: dict[str | None, tuple[int, list[str]]] = {}  # by service: the revision, and its ids
        decode = msgspec.json.Decoder(Device).decode
        for body, token_hash in self._database.execute("SELECT body, token_hash FROM devices"):
            self._remember(decode(body), token_hash)
        self._tenants: dict[bytes, str] = dict(self._database.execute("SELECT token_hash, name FROM tenants"))

    def close(self) -> None:
        self._database.close()

    def device_with(self, token: bytes) -> Device | None:
        return self._by_token.get(_hash(token))

    def tenant_with(self, token: bytes) -> str | None:
        return self._tenants.get(_hash(token))

    def page(self, service: str | None, after: str, most: int) -> list[str]:
        """Ids in order, of one service or of all."""
        if self._sorted.get(service, (None,))[0] != self.revision:
            self._sorted[service] = self.revision, sorted(self.devices if service is None else self.by_service[service])
        ids = self._sorted[service][1]
        return ids[(first := bisect_right(ids, after)) : first + most]

    def psk(self, device_id: str) -> str | None:
        row = self._database.execute("SELECT psk FROM devices WHERE id = ?", (device_id,)).fetchone()
        return row[0] if row else None

    def add(self, devices: Sequence[Device], new_tokens: bool = False) -> list[Credential]:
        """All or none. A known device is updated, and keeps its credentials unless `new_tokens` is set."""
        if len({device.id for device in devices}) < len(devices):
            raise InputError("a device is listed twice")
        if len(self.devices) + sum(device.id not in self.devices for device in devices) > MOST_DEVICES:
            raise InputError(f"the register holds at most {MOST_DEVICES} devices")
        credentials, rows = [], []
        for device in devices:
            if new_tokens or device.id not in self.devices:
                token, psk = secrets.token_hex(16), secrets.token_urlsafe(12)  # tinydtls takes keys of 16 bytes
                token_hash, kept_psk = _hash(token.encode()), psk if device.protocol == "coap" else None
                credentials.append(Credential(device.id, token, kept_psk))
            else:
                token_hash, kept_psk = self._hashes[device.id], self.psk(device.id)
                credentials.append(Credential(device.id))
            rows.append((device.id, msgspec.json.encode(device), token_hash, kept_psk))
        with self._database as database:
            database.executemany("REPLACE INTO devices VALUES (?, ?, ?, ?)", rows)
        for device, row in zip(devices, rows, strict=True):
            self._forget(device.id)
            self._remember(device, row[2])
        return credentials

    def remove(self, device_id: str) -> Device:
        if not (device := self.devices.get(device_id)):
            raise InputError(f"there is no device {device_id!r}")
        with self._database as database:
            database.execute("DELETE FROM devices WHERE id = ?", (device_id,))
        self._forget(device_id)
        return device

    def new_tenant_token(self, tenant: str) -> Credential:
        """The tenant's earlier token stops working."""
        token = secrets.token_hex(16)
        with self._database as database:
            database.execute("REPLACE INTO tenants VALUES (?, ?)", (tenant, _hash(token.encode())))
        self._tenants = {key: name for key, name in self._tenants.items() if name != tenant}
        self._tenants[_hash(token.encode())] = tenant
        return Credential(tenant, token)

    def _remember(self, device: Device, token_hash: bytes) -> None:
        self.devices[device.id] = self.by_service[device.service][device.id] = self._by_token[token_hash] = device
        self._hashes[device.id] = token_hash
        self.revision += 1

    def _forget(self, device_id: str) -> None:
        if device := self.devices.pop(device_id, None):
            del self.by_service[device.service][device_id], self._by_token[self._hashes.pop(device_id)]
            self.revision += 1
