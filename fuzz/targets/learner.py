"""Saved models, and routers' values from gNMI, NETCONF and SNMP, on into rates."""

import asyncio
import io
import json
import zipfile
from unittest.mock import patch
from urllib.parse import quote

import numpy as np
from google.protobuf.message import DecodeError
from lxml import etree
from pyasn1.codec.ber import decoder, encoder
from pyasn1.error import PyAsn1Error
from pygnmi.spec.v080 import gnmi_pb2 as pb
from pysnmp.proto import rfc1902, rfc1905
from pysnmp.proto.api import v2c

from netreeve.decide.learner import perceptron, trees
from netreeve.decide.learner.model import Card, Model, merit
from netreeve.model.examples import Examples
from netreeve.model.routers import RouterError
from netreeve.model.sensors import Sensors, bare
from netreeve.observe.counters import gnmi, netconf, snmp
from netreeve.store import models, router_models
from netreeve.twin.counters import RouterCounters
from targets import NEXT, as_file

SENSORS, NAMES, LOOP = Sensors(), ("a", "b", "c"), asyncio.new_event_loop()
PATHS = SENSORS.paths("openconfig")
ROWS = Examples.of(NAMES, [[0, 1, 2], [9, 8, 7], [1, 1, 3], [8, 9, 9]], np.array([0, 1, 0, 1]))
UNKNOWN = Examples.of(NAMES, [[0, np.nan, 2], [1e30, 8, 7]])
COLUMNS = [snmp._oid(snmp.IF_NAME), *snmp.wanted_columns(SENSORS.paths("if-mib"))]
MAX_BYTES = 16384


def model_file(data):
    path = as_file(data)
    try:
        found = router_models.load(path)
        found.answers.only(NAMES)
        loaded = [found.model, found.previous]
    except models.DamagedError:
        loaded = [models.load(path)]
    for model in filter(None, loaded):
        with np.errstate(all="ignore"):
            model.flags(UNKNOWN), model.reasons(UNKNOWN)


def model_members(data):
    """Zipped afresh, since a mutation of the file itself fails its checksum."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        parts = (part.partition(b"/") for part in data.split(NEXT)[:30])
        for name, member in {quote(name[:40]): member for name, _, member in parts}.items():
            archive.writestr(name + ".npy", member)
    model_file(packed.getvalue())


def as_rates(bursts):
    counters = RouterCounters(SENSORS, 1)
    with np.errstate(all="ignore"):
        for burst in bursts:
            if frame := counters.update(burst):
                assert not np.isinf(frame.rates.astype(np.float32)).any(), "a rate would poison the baseline"
                "".join(frame.places).encode()


def from_gnmi(data):
    gathered = gnmi.Notifications(PATHS, SENSORS)
    gathered.add(pb.Notification.FromString(data))
    return gathered.readings


def from_netconf(data, at):
    tree = etree.fromstring(data, etree.XMLParser(resolve_entities=False, no_network=True))
    netconf._as_tree(tree)
    return netconf.parse(tree, PATHS, SENSORS, at)


def from_snmp(data):
    try:
        bindings = decoder.decode(data, asn1Spec=rfc1905.VarBindList())[0]
        answers = [[(name, value.getComponent(True)) for name, value in (each.values() for each in bindings)]]
    except Exception:  # pyasn1's parser is not ours
        raise PyAsn1Error from None

    async def bulk_cmd(*_, **__):
        return (None, 0, 0, answers.pop()) if answers else (None, 0, 0, [((2, 0), rfc1905.endOfMibView)] * 99)

    with patch.object(snmp.snmp, "bulk_cmd", bulk_cmd):
        return snmp.as_readings(LOOP.run_until_complete(snmp._walk((), COLUMNS)), SENSORS.paths("if-mib"), SENSORS)


WAYS = (
    model_file,
    model_members,
    lambda data: as_rates(map(from_gnmi, data.split(NEXT)[:4])),
    lambda data: as_rates(from_netconf(part, at) for at, part in enumerate(data.split(NEXT)[:4])),
    lambda data: as_rates([from_snmp(data)]),
)


def _model_seeds():
    card = Card("forest", NAMES, 0.5, (1, 1, 1), merit(ROWS.labels == 1, ROWS.labels))
    forest = Model(card, trees.grow("extra", ROWS.values, ROWS.labels, np.ones(4), 1, 2))
    network = Model(card, perceptron.train(ROWS.values, ROWS.labels, np.ones(4), 1, (2,)))
    for model in (forest, network):
        for save, kept in ((models.save, model), (router_models.save, router_models.Kept(model, None, ROWS))):
            save(path := as_file(b""), kept)
            yield b"\0" + path.read_bytes()
            with zipfile.ZipFile(path) as archive:
                members = [name[:-4].encode() + b"/" + archive.read(name) for name in archive.namelist()]
            yield b"\1" + NEXT.join(members)


def _notification(second, tree):
    steps = bare(PATHS[0].path)
    prefix = [pb.PathElem(name=step, key={"name": "eth0"} if step == "interface" else {}) for step in steps]
    if tree:
        counters = {"counters": {"in-pkts": str(second * 999), "last-clear": "2026-01-01T00:00:00Z"}}
        body = {"interface": [{"name": "eth0", "state": {"oper-status": "oc:UP", **counters}}]}
        update = pb.Update(path=pb.Path(elem=prefix[:1]), val=pb.TypedValue(json_ietf_val=json.dumps(body).encode()))
        return pb.Notification(timestamp=second * 10**9, update=[update])
    values = {"uint_val": second * 999}, {"double_val": second * 1e3}, {"string_val": "7"}, {"bytes_val": b"7"}
    updates = [
        pb.Update(path=pb.Path(elem=[pb.PathElem(name=step) for step in bare(leaf)]), val=pb.TypedValue(**value))
        for leaf, value in zip(PATHS[0].leaves.values(), values, strict=False)
    ]
    return pb.Notification(timestamp=second * 10**9, prefix=pb.Path(elem=prefix), update=updates)


def _reply(second):
    data = etree.fromstring(f"<data>{netconf.subtrees(PATHS[:1])[0]}</data>")
    for leaf in (node for node in data.iter() if not len(node)):
        leaf.text = str(second * 999)
    return etree.tostring(data)


def seeds():
    yield from _model_seeds()
    for tree in (False, True):
        yield b"\2" + NEXT.join(_notification(second, tree).SerializeToString() for second in (1, 2))
    yield b"\3" + NEXT.join(map(_reply, (1, 2)))
    for value in (rfc1902.Counter64(99), rfc1902.OctetString("12"), rfc1902.Integer(1), rfc1905.noSuchInstance):
        bindings = rfc1905.VarBindList()
        for position, column in enumerate(COLUMNS):
            v2c.apiVarBind.set_oid_value(
                bindings[position], ((*column, 1), value if position else rfc1902.OctetString("eth0"))
            )
        yield b"\4" + encoder.encode(bindings)


def run(data):
    try:
        if data:
            WAYS[data[0] % len(WAYS)](data[1:])
    except (RouterError, DecodeError, etree.XMLSyntaxError, PyAsn1Error):  # the last three are the libraries' refusals
        pass
