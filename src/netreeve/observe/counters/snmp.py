"""IF-MIB columns over SNMP v2c and v3, by numeric OID."""

import time
from collections.abc import AsyncIterator, Sequence
from typing import Any

from pyasn1.type.univ import Integer
from pysnmp.error import PySnmpError
from pysnmp.hlapi.v3arch import asyncio as snmp
from pysnmp.proto.rfc1905 import EndOfMibView

from netreeve.model.routers import Router, RouterError, secret
from netreeve.model.sensors import Readings, SensorPath, Sensors
from netreeve.observe.counters.leaves import LONGEST_NAME, number
from netreeve.observe.counters.polling import beats

IF_NAME, ROWS_A_REQUEST, MOST_ROWS = "1.3.6.1.2.1.31.1.1.1.1", 4, 4096
HASHES = {
    "sha": snmp.USM_AUTH_HMAC96_SHA,
    "sha256": snmp.USM_AUTH_HMAC192_SHA256,
    "sha512": snmp.USM_AUTH_HMAC384_SHA512,
}
Oid = tuple[int, ...]
Table = dict[Oid, dict[Oid, tuple[Any, float]]]


def _login(router: Router) -> Any:
    password, privacy = secret(router.password_file), secret(router.privacy_file)
    if not router.username:
        return snmp.CommunityData(password)
    if min(len(password or ""), len(privacy or password or "")) < 8:
        raise RouterError("an SNMPv3 passphrase has at least 8 characters")
    cipher = snmp.USM_PRIV_CFB128_AES if privacy else snmp.USM_PRIV_NONE
    return snmp.UsmUserData(router.username, password, privacy, HASHES[router.authentication], cipher)


async def _walk(session: tuple[Any, ...], columns: list[Oid]) -> Table:
    """By column and index: the value and its time. The columns are walked side by side, so a row has one time."""
    table: Table = {column: {} for column in columns}
    reached = {column: column for column in columns}
    while reached:
        asked, at = list(reached), time.time()
        names = (snmp.ObjectType(snmp.ObjectIdentity(reached[column])) for column in asked)
        failure, status, _, found = await snmp.bulk_cmd(*session, 0, ROWS_A_REQUEST, *names, lookupMib=False)
        if failure or status or not found:
            raise RouterError(str(failure or (status.prettyPrint() if status else "it sent an empty answer")))
        for position, (name, value) in enumerate(found):
            column, oid = asked[position % len(asked)], tuple(name)
            if column not in reached:
                continue
            ended = isinstance(value, EndOfMibView) or oid[: len(column)] != column or oid <= reached[column]
            if ended or len(table[column]) == MOST_ROWS:
                del reached[column]
            else:
                reached[column], table[column][oid[len(column) :]] = oid, (value, at)
    return table


def _oid(text: str) -> Oid:
    if not text.replace(".", "").isdecimal():
        raise RouterError(f"{text} among the sensors is not a numeric OID")
    return tuple(int(part) for part in text.split(".") if part)


def wanted_columns(paths: Sequence[SensorPath]) -> dict[Oid, str]:
    return {_oid(f"{entry.path}.{leaf}"): name for entry in paths for name, leaf in entry.leaves.items()}


def as_readings(table: Table, paths: Sequence[SensorPath], sensors: Sensors) -> Readings:
    if not (names := {index: str(name)[:LONGEST_NAME] for index, (name, _) in table[_oid(IF_NAME)].items()}):
        raise RouterError("it shows no ifXTable, which holds the 64-bit counters")
    return {
        (names[index], sensors.column[name]): (number(value == 1 if name == "oper-status" else int(value)), at)
        for column, name in wanted_columns(paths).items()
        for index, (value, at) in table[column].items()
        if index in names and isinstance(value, Integer)  # one odd value does not cost the whole poll
    }


async def readings(
    router: Router, paths: Sequence[SensorPath], sensors: Sensors, interval: float
) -> AsyncIterator[Readings]:
    columns = [_oid(IF_NAME), *wanted_columns(paths)]
    engine, transport = snmp.SnmpEngine(), snmp.Udp6TransportTarget if ":" in router.host else snmp.UdpTransportTarget
    try:
        target = await transport.create(router.endpoint, timeout=min(max(interval / 3, 1), 5), retries=1)
        session = engine, _login(router), target, snmp.ContextData()
        async for _ in beats(interval):
            yield as_readings(await _walk(session, columns), paths, sensors)
    except (PySnmpError, ValueError) as error:
        raise RouterError(str(error)[:300]) from None
    finally:
        engine.close_dispatcher()
