"""Values that no router or model file should hold, and the limits of each."""

import json
import math
import zipfile

import numpy as np
import pytest
from lxml import etree
from pysnmp.proto import rfc1902, rfc1905
from support.gnmi import path, pb

from netreeve.model.routers import RouterError
from netreeve.model.sensors import Sensors
from netreeve.observe.counters import gnmi, netconf, snmp
from netreeve.observe.counters.leaves import number
from netreeve.store import models, router_models

SENSORS = Sensors()


def from_gnmi(text):
    gathered = gnmi.Notifications(SENSORS.paths("openconfig"), SENSORS)
    update = pb.Update(path=path("openconfig-interfaces:interfaces"), val=pb.TypedValue(json_ietf_val=text.encode()))
    gathered.add(pb.Notification(timestamp=10**9, update=[update]))
    return gathered.readings


def interfaces(names):
    return json.dumps({"interface": [{"name": name, "state": {"oper-status": "UP"}} for name in names]})


@pytest.mark.parametrize("value", ["1e300", -1e30, 10**400, "inf"], ids=range(4))
def test_a_value_beyond_64_bits_is_unknown(value):
    assert math.isnan(number(value))
    assert number(str(2**64 - 1)) == 2.0**64


@pytest.mark.parametrize("text", [interfaces(["\ud800"]), "[" * 100_000, "{"], ids=range(3))
def test_gnmi_refuses_what_is_no_json_text(text):
    with pytest.raises(RouterError, match="not JSON"):
        from_gnmi(text)


def test_gnmi_refuses_an_endless_sample():
    with pytest.raises(RouterError, match="more than 200,000 values"):
        from_gnmi(interfaces(map(str, range(200_001))))


def test_a_long_name_is_cut():
    reply = f"<d><interfaces><interface><name>{'e' * 999}</name><state><oper-status>UP</oper-status></state></interface></interfaces></d>"
    by_netconf = netconf.parse(etree.fromstring(reply), SENSORS.paths("openconfig"), SENSORS, 1)
    assert by_netconf == from_gnmi(interfaces(["e" * 999])) == {("e" * 200, SENSORS.column["oper-status"]): (1, 1)}


@pytest.mark.parametrize("odd", [rfc1905.noSuchInstance, rfc1902.OctetString("x"), rfc1902.ObjectIdentifier("1.3")])
def test_one_odd_snmp_value_leaves_the_others(odd):
    paths = SENSORS.paths("if-mib")
    columns = snmp.wanted_columns(paths)
    table = {column: {(1,): (odd, 5), (2,): (rfc1902.Counter64(1), 5)} for column in columns}
    table[snmp._oid(snmp.IF_NAME)] = {(1,): ("eth1", 5), (2,): ("eth2", 5)}
    assert snmp.as_readings(table, paths, SENSORS) == {
        ("eth2", SENSORS.column[name]): (1, 5) for name in columns.values()
    }


@pytest.mark.parametrize(
    "odd",
    [
        {"names": np.array([0x7FFFFFFF], np.uint32).view("U1")}, {"names": np.array([["a"]])}, {"names": np.array("a")},
        {"answers": np.array([["1"]])}, {"labels": np.array([np.nan])},
    ],
)  # fmt: skip
def test_a_routers_file_with_arrays_of_another_type_is_damaged(tmp_path, odd):
    sound = {"names": np.array(["a"]), "answers": np.ones((1, 1), np.float32), "labels": np.ones(1, np.int8)}
    models.write_arrays(file := tmp_path / "edge.npz", sound)
    assert router_models.load(file).answers.names == ("a",)
    models.write_arrays(file, sound | odd)
    with pytest.raises(models.DamagedError):
        router_models.load(file)


@pytest.mark.parametrize("shape", [(1 << 40,), (1 << 28,)])
def test_a_model_that_claims_to_be_huge_is_damaged(tmp_path, shape):
    with zipfile.ZipFile(tmp_path / "model", "w") as archive, archive.open("nodes.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f8", "fortran_order": False, "shape": shape})
    with pytest.raises(models.DamagedError):
        models.load(tmp_path / "model")


def test_a_model_past_the_size_limit_is_not_unpacked(tmp_path, monkeypatch):
    models.write_arrays(tmp_path / "model", {"nodes": np.zeros(1000)})
    assert len(models.read_arrays(tmp_path / "model")["nodes"]) == 1000
    monkeypatch.setattr(models, "MOST_BYTES", 8000)
    with pytest.raises(models.DamagedError):
        models.read_arrays(tmp_path / "model")
