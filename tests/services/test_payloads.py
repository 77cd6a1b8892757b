import json

import cbor2
import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from netreeve.model.devices import RefusedError, Sample
from netreeve.observe.devices import cbor, senml
from netreeve.observe.devices.payloads import decode

NOW = 1_800_000_000.0
BEYOND_JSON = {
    "Infinity": {"$float": "Infinity"}, "-Infinity": {"$float": "-Infinity"}, "NaN": {"$float": "NaN"},
    "undefined": {"$simple": 23}, "simple(16)": {"$simple": 16}, "simple(255)": {"$simple": 255},
    '0("2013-03-21T20:04:00Z")': {"$tag": 0, "value": "2013-03-21T20:04:00Z"},
    "1(1363896240)": {"$tag": 1, "value": 1363896240}, "1(1363896240.5)": {"$tag": 1, "value": 1363896240.5},
    "23(h'01020304')": {"$tag": 23, "value": {"$bytes": "AQIDBA"}},
    "24(h'6449455446')": {"$tag": 24, "value": {"$bytes": "ZElFVEY"}},
    '32("http://www.example.com")': {"$tag": 32, "value": "http://www.example.com"},
    "h''": {"$bytes": ""}, "h'01020304'": {"$bytes": "AQIDBA"}, "(_ h'0102', h'030405')": {"$bytes": "AQIDBAU"},
    "{1: 2, 3: 4}": {"1": 2, "3": 4},
}  # fmt: skip
PLAIN = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**80), 2**80)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=8,
)


def test_cbor_vectors(data):
    cases = json.loads((data / "iot/cbor/appendix_a.json").read_text())
    assert len(cases) == 82
    for case in cases:
        if case["hex"] == "f818":  # no longer well-formed under RFC 8949
            with pytest.raises(RefusedError):
                cbor.load(bytes.fromhex(case["hex"]))
            continue
        written = msgspec.json.encode(cbor.as_json(cbor.load(bytes.fromhex(case["hex"]))))
        assert repr(json.loads(written)) == repr(
            case["decoded"] if "decoded" in case else BEYOND_JSON[case["diagnostic"]]
        )


def test_senml_vectors(data):
    folder = data / "iot/senml"
    results = sorted(folder.glob("*.resolved.json"))
    assert len(results) == 12
    for path in results:
        expected = json.loads(path.read_text())
        pack = json.loads(path.with_name(path.name.replace(".resolved", "")).read_text())
        found = senml.resolve(pack, expected[0]["t"])
        if path.name.startswith("ex7."):  # the generator drops the record with a data value, which RFC 8428 keeps
            assert found.pop()["vd"] == "aGkgCg"
        assert found == expected, path.name
    for name in ("ex3", "ex5"):
        as_cbor, as_json = ((folder / f"{name}.gen.{end}").read_bytes() for end in ("cbor", "json"))
        assert decode(as_cbor, "senml-cbor", NOW) == decode(as_json, "senml-json", NOW)
    assert [
        sample.time % 1000 for sample in decode((folder / "ex13.gen.json").read_bytes(), "senml-json", NOW)
    ] == pytest.approx([429, 429.1])


@given(PLAIN)
def test_json_and_cbor_give_the_same(item):
    assert decode(json.dumps(item).encode(), "json", NOW) == decode(cbor2.dumps(item), "cbor", NOW)


@given(
    st.binary(max_size=40)
    | PLAIN.map(cbor2.dumps)
    | st.lists(st.dictionaries(st.integers(-6, 8), PLAIN, max_size=3), max_size=3).map(cbor2.dumps)
)
def test_any_bytes_are_stored_or_refused(payload):
    for form in ("json", "cbor", "senml-json", "senml-cbor"):
        try:
            samples = decode(payload, form, NOW)
        except RefusedError:
            continue
        assert len(json.loads(msgspec.json.encode(samples))) == len(samples)


def test_senml_records_of_one_moment_are_one_reading():
    pack = [
        {-2: "a/", -5: 10, 0: "x", 2: cbor2.CBORTag(4, [-1, 15]), 1: "V"},
        {0: "y", 8: b"hi"},
        {0: "x", 2: 2},
        {0: "x", 2: 3, 6: -5},
    ]
    assert decode(cbor2.dumps(pack), "senml-cbor", NOW) == [
        Sample({"a/x": 11.5, "a/y": {"$bytes": "aGk"}}, None, {"a/x": {"u": "V"}}),
        Sample({"a/x": 12}),
        Sample({"a/x": 13}, NOW - 5),
    ]


@pytest.mark.parametrize(
    ("given_time", "expected"),
    [
        (NOW, NOW),
        (NOW * 1000, NOW),
        ("2027-01-15T09:00:00+01:00", NOW),
        ("2027-01-15T08:00:00", None),
        ("1970-01-01T00:00:05Z", None),
        ("9999-12-31T23:59:59-12:00", None),
        (12, None),
        (True, None),
    ],
)
def test_a_readings_own_time(given_time, expected):
    assert decode(json.dumps({"time": given_time}).encode(), "json", NOW) == [Sample({"time": given_time}, expected)]


@pytest.mark.parametrize(
    ("form", "payload", "cause"),
    [
        ("json", b"", "malformed"), ("json", b'{"a": NaN}', "malformed"), ("json", b'"\\ud800"', "malformed"),
        ("json", b'"\xff"', "malformed"), ("json", b"9" * 5000, "malformed"), ("json", b"[" * 17 + b"]" * 17, "malformed"),
        ("json", b"[" * 30000 + b"]" * 30000, "malformed"), ("json", b" " * 65537, "too-large"),
        ("json", b"[" + b"{}," * 1000 + b"{}]", "too-large"), ("cbor", b"\x81" * 60000 + b"\0", "malformed"),
        ("cbor", b"\xc6" * 60000 + b"\0", "malformed"), ("cbor", b"\x01\x01", "malformed"),
        ("cbor", b"\x9b" + b"\x7f" * 8, "malformed"), ("cbor", b"\x5b" + b"\x7f" * 8, "malformed"),
        ("cbor", b"\xa2\x01\x01\x01\x02", "malformed"), ("cbor", b"\xa2\x01\x01\x611\x02", "malformed"),
        ("senml-json", b"{}", "malformed"), ("senml-json", b'[{"n":"a"}]', "malformed"),
        ("senml-json", b'[{"n":"a","v":1,"x_":1}]', "malformed"), ("senml-json", b'[{"n":"a","v":"1"}]', "malformed"),
        ("senml-json", b'[{"n":"a","v":1,"bver":11}]', "malformed"), ("senml-json", b'[{"n":"a","bv":1e308,"v":1e308}]', "malformed"),
    ],
    ids=lambda value: repr(value)[:24],
)  # fmt: skip
def test_refusals(form, payload, cause):
    with pytest.raises(RefusedError) as refusal:
        decode(payload, form, NOW)
    assert refusal.value.cause == cause


def test_the_deepest_that_is_allowed():
    item = json.loads("[" * 16 + "1" + "]" * 16)
    assert (
        decode(json.dumps(item).encode(), "json", NOW)
        == decode(cbor2.dumps(item), "cbor", NOW)
        == [Sample({"value": item})]
    )


@pytest.mark.parametrize(("sent", "resolved"), [(NOW * 1000, NOW * 1000), (-1e15, NOW - 1e15)])
def test_an_impossible_senml_time_is_kept_but_not_believed(sent, resolved):
    pack = json.dumps([{"n": "a", "v": 1, "t": sent}]).encode()
    assert decode(pack, "senml-json", NOW) == [Sample({"a": 1}, None, {"a": {"t": resolved}})]


def test_json_saved_with_a_byte_order_mark():
    assert decode('{"a": 1}'.encode("utf-8-sig"), "json", NOW) == [Sample({"a": 1})]
