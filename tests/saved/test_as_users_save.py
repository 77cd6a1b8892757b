"""Every file that users save gives the same result, however it was saved."""

import gzip
import json

import msgspec
import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from netreeve.act.render.topology import rfc8345
from netreeve.app import fastnetmon
from netreeve.app import settings as our_settings
from netreeve.model import flows as f
from netreeve.model.errors import InputError
from netreeve.model.sensors import Sensors
from netreeve.observe import labelled_flows
from netreeve.observe.counters.recorded import Recording
from netreeve.observe.devices.lists import read_devices
from netreeve.observe.flows.files import FlowFiles
from netreeve.observe.requests import files
from netreeve.observe.requests.identities import read_identities
from netreeve.observe.requests.parser import Dialect, Parser
from netreeve.observe.topologies import read_topology
from netreeve.observe.topologies.demands import read_demands

COUNTERS = "Cisco-IOS-XR-infra-statsd-oper:infra-statistics/interfaces/interface/latest/generic-counters"


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    (folder / "networks_list").write_text("192.0.2.0/24\n")
    (folder / "net").write_text("NA -- b\nb -- None\n")

    def write(text):
        (folder / "file").write_bytes(text if isinstance(text, bytes) else text.encode())
        return folder / "file"

    return write


def flows(path):
    return np.hstack([batch for batch, _ in FlowFiles().as_written(path)])


def demands(path):
    found = read_demands(path, read_topology(path.with_name("net")))
    return [found.source, found.target, found.rate]


def labelled(path):
    return labelled_flows.read_table(path, True)[:2]


def topology(path):
    return rfc8345(read_topology(path), False)


TABLES = {
    "flows": (flows, "src dst proto dport packets end\n192.0.2.1 ::1 udp 53 10 1780000000.5\n::2 ::1 6 80 2000 1780000001"),
    "topology": (topology, "from to capacity delay\nNA b 10G 1.5\nb None 1G 2"),
    "demands": (demands, "from to Mbps\nNA b 1.5\nNone NA 2"),
    "devices": (lambda path: read_devices(path, ["solar"]), "id service protocol battery_mah\nNA solar http 2.5\nb solar coap 9"),
    "identities": (read_identities, "mac ip vlan\n00:1b:2c:3d:4e:5f 192.0.2.1 10\n00:1b:2c:3d:4e:60 ::1 20"),
    "labelled": (labelled, "proto duration src_pkts src_bytes conn_state type\ntcp 0.5 1 40 S0 ddos\nudp 2 3 900 SF normal"),
    "counters": (lambda path: Recording([path], Sensors()).bursts(), f"time Producer EncodingPath interface-name packets-received\n1780000000.5 NA {COUNTERS} e0 5\n1780000010 NA {COUNTERS} e0 9"),
}  # fmt: skip
TEXTS = {
    "links": (topology, "default capacity=1G\na -- b delay=2ms\nb -> c"),
    "typed demands": (demands, "NA -> b 2G\nb -- None 1M"),
    "log": (lambda path: np.vstack(list(files.read(path, Parser("log", Dialect())))), '192.0.2.7 - - [10/Oct/2025:13:55:36 +0000] "GET / HTTP/1.1" 200 5\n192.0.2.8 - - [10/Oct/2025:13:55:37 +0000] "GET /a HTTP/1.1" 404 5'),
    "settings": (lambda path: msgspec.to_builtins(our_settings.load(path)), '[[protect]]\nprefix = "192.0.2.0/24"\n[clients]\nrate = 2'),
    "fastnetmon": (lambda path: fastnetmon.convert(path, path.with_name("networks_list")), "netflow = on\nban_for_pps = on\nthreshold_pps = 9"),
}  # fmt: skip


def saved(data, lines, titles):
    lines = data.draw(st.sampled_from(titles)) + lines
    for _ in range(data.draw(st.integers(0, 2))):
        lines.insert(data.draw(st.integers(0, len(lines))), data.draw(st.sampled_from(["", "  "])))
    end = data.draw(st.sampled_from(["\n", "\r\n", "\r"]))
    return data.draw(st.sampled_from(["", "\ufeff"])) + end.join(lines) + end * data.draw(st.integers(0, 2))


@pytest.mark.parametrize("kind", TABLES)
@settings(max_examples=40)
@given(st.data())
def test_a_table_however_it_is_saved(written, kind, data):
    read, text = TABLES[kind]
    expected = read(written(text.replace(" ", ",")))
    header, *rows = (line.split() for line in text.split("\n"))
    header = list(map(data.draw(st.sampled_from([str, str.upper, str.title])), header))
    if kind == "demands":
        header[-1] = "Mbps"  # its letter case tells bits from bytes
    separator, quote = data.draw(st.sampled_from([",", ";", "\t", "|", ", "])), data.draw(st.sampled_from(["", '"']))
    rows += data.draw(
        st.sampled_from([[], [["Total", *[""] * (len(header) - 2), "12"]], [[""] * len(header)], [header]])
    )
    lines = [separator.join(quote + cell + quote for cell in row) for row in [header, *rows]]
    lines += data.draw(st.sampled_from([[], ["```"], ["# the end, for now"], ["(2 rows)"]]))
    content = saved(data, lines, [[], ["Export of 28 May, 2026"], ["```csv"], ["# a note"]]).encode()
    np.testing.assert_equal(read(written(gzip.compress(content) if data.draw(st.booleans()) else content)), expected)


@pytest.mark.parametrize("kind", TABLES)
def test_a_table_as_json_lines_or_markdown(written, kind):
    read, text = TABLES[kind]
    expected = read(written(text.replace(" ", ",")))
    header, *rows = (line.split() for line in text.split("\n"))
    for more in ({}, {"note": float("nan")}, {"note": {"a": [1]}}):
        objects = "".join(json.dumps(dict(zip(header, row, strict=True)) | more) + "\n" for row in rows)
        np.testing.assert_equal(read(written(objects)), expected)
    drawn = "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])
    np.testing.assert_equal(read(written(drawn)), expected)


@pytest.mark.parametrize("kind", TEXTS)
@settings(max_examples=25)
@given(st.data())
def test_a_text_however_it_is_saved(written, kind, data):
    read, text = TEXTS[kind]
    expected = read(written(text))
    np.testing.assert_equal(read(written(saved(data, text.split("\n"), [[], ["# Our network"]]))), expected)


def test_na_is_a_name_where_a_name_belongs(written):
    found = read_topology(written("from,to,delay\nNA,None,NA\nNA,Total,3\nTotal,x,4\nNA,NA,NA\n"))
    assert found.nodes == ("NA", "None", "Total", "x")
    np.testing.assert_equal(found.delay[::2], [np.nan, 3, 4])
    with pytest.raises(InputError, match="line 2: from is empty"):
        read_topology(written("from,to\nNULL,b\n"))


def test_nan_in_json_is_blank_and_infinity_is_no_count(written):
    row = '{"src":"::1","dst":"::2","packets":3,"bytes":%s,"end":1780000000.000001}\n'
    found = flows(written(row % 500 + row % "NaN"))
    assert found[[f.BYTES, f.END]].tolist() == [[500, 0], [1780000000_000001] * 2]
    assert (found[f.MARKS] & f.NO_BYTES != 0).tolist() == [False, True]
    with pytest.raises(InputError, match="line 2: bytes 'Infinity' is not a whole number"):
        flows(written(row % 500 + row % "Infinity"))
    row = '{"orig_pkts":1,"orig_bytes":2,"duration":%s,"label":0}\n'
    columns, _ = labelled(written("".join(row % value for value in ("0.5", "NaN", "-Infinity"))))
    np.testing.assert_equal(columns["duration"], [0.5, np.nan, np.nan])


def test_zeek_s_own_log_is_a_flow_table(written):
    text = "#separator \\x09\n#fields\tts\tid.orig_h\tid.resp_h\torig_pkts\n#types\ttime\taddr\taddr\tcount\n1780000000\t::1\t::2\t7\n#close\t2026\n"
    assert flows(written(text))[[f.SRC_LOW, f.PACKETS]].tolist() == [[1], [7]]


def test_protocols_by_any_of_their_names(written):
    names = {
        "TCP": 6,
        "IPv6-ICMP": 58,
        "icmp6": 58,
        "OSPFIGP": 89,
        "DCCP": 33,
        "UDPLite": 136,
        "unknown_transport": 255,
    }
    text = "src,dst,packets,bytes,label,proto\n" + "".join(f"::1,::2,1,1,0,{name}\n" for name in names)
    assert flows(written(text))[f.PROTO].tolist() == labelled(written(text))[0]["proto"].tolist() == [*names.values()]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("tpc,SF,0", "proto 'tpc' is not a known protocol"),
        ("tcp,open,0", "conn_state 'open' is none of S0"),
        ("tcp,SF,bening", "label 'bening' is not a known label"),
        ("tcp,SF,2", "label '2' is not a known label"),
    ],
)
def test_an_unknown_word_is_refused(written, row, cause):
    with pytest.raises(InputError, match=f"line 3: {cause}"):
        labelled(written(f"packets,bytes,proto,conn_state,label\n1,1,udp,S0,1\n1,1,{row}\n"))


def test_labels(written):
    kinds = {"BENIGN,": 0, "DrDoS_NTP,": 1, "Syn,": 1, "1,ipv4": 1, "0,udp": 0, "1,scanning": 2, "1,ddos": 1, "?,": -1}
    _, labels = labelled(written("packets,bytes,label,type\n" + "".join(f"1,1,{cells}\n" for cells in kinds)))
    assert labels.tolist() == [*kinds.values()]


def test_a_name_is_found_in_either_unicode_form(written):
    assert read_topology(written("Z\u00fcrich -- b")).node("zu\u0308rich") == 0


def test_a_register_s_numbers_in_any_spelling(written):
    found = read_identities(written("mac;frequency;vlan\n0:0:0:0:0:1;2.412;1,0E+01\n0:0:0:0:0:1;2\xa0412;10.0\n"))
    assert [device.attributes for device in found] == [{"frequency": "2412", "vlan": "10"}] * 2


def test_a_recorded_state(written):
    def states(*words):
        rows = "".join(f"{1780000000 + i},r,interfaces/interface/state,e0,{word}\n" for i, word in enumerate(words))
        return Recording([written("time,router,path,name,oper-status\n" + rows)], Sensors()).readings["value"].to_list()

    assert states("UP", "LOWER_LAYER_DOWN", "1", "2") == [1, 0, 1, 0]
    with pytest.raises(InputError, match="line 3: oper-status 'fine' is not a state"):
        states("up", "fine")


def test_a_copied_fastnetmon_conf_takes_the_list_beside_it(written):
    (path := written("networks_list_path = /etc/hosts")).with_name("hosts").write_text("192.0.2.0/24")
    assert 'prefix = "192.0.2.0/24"' in fastnetmon.convert(path).text


def test_fastnetmon_values_may_be_quoted(written):
    text = fastnetmon.convert(
        path := written('netflow = "on"\nnotify_script_path = /\U0001f514'), path.with_name("networks_list")
    ).text
    assert 'listen = ["0.0.0.0:2055"]' in text and 'command = ["/\U0001f514"]' in text


def test_parquet_columns_of_any_type(written):
    path, odd = written(""), {"note": [{"raw": b"\xff"}], "hops": [[[1]]], "nothing": [None]}
    pl.DataFrame(
        {"packets": [2], "bytes": [80], "label": pl.Series(["ddos"], dtype=pl.Categorical), **odd}
    ).write_parquet(path)
    assert labelled(path)[1].tolist() == [1]
    pl.DataFrame({"src": odd["note"], "dst": ["::1"], "packets": [2]}).write_parquet(path)
    with pytest.raises(InputError, match=r"row 1: src '\{...\}' is not an IP address"):
        flows(path)
