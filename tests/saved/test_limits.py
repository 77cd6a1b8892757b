"""Past each limit there is a message that names it. Without their guards, most of these take minutes or gigabytes."""

import gzip

import pytest

from netreeve.app import fastnetmon, settings
from netreeve.model.errors import InputError
from netreeve.model.sensors import Sensors
from netreeve.observe import labelled_flows
from netreeve.observe.devices.lists import read_devices
from netreeve.observe.flows.files import FlowFiles
from netreeve.observe.requests.identities import read_identities
from netreeve.observe.topologies import read_topology

OBJECT = '{"src":"::1","dst":"::2","packets":1,'


def flows(path):
    return list(FlowFiles().as_written(path))


@pytest.mark.parametrize(
    ("read", "content", "message"),
    [
        (flows, lambda: "src,dst,pkts,x\n::1,::2,1," + "1" * 2**20 + "\n::1,::2,1\n", "line 2: longer than 1048576"),
        (flows, lambda: "src,dst,pkts" + ",x" * 1998, "more than 2000 columns"),
        (flows, lambda: "".join(f'{OBJECT}"k{i}":1}}\n' for i in range(80_000)), "more than 2000 columns"),
        (flows, lambda: OBJECT + '"x":' + "[" * 10**5 + "]" * 10**5 + "}", "line 1: nested too deeply"),
        (flows, lambda: "title\n" * 50 + "src,dst,pkts\n", "no header row in the first 50 lines"),
        (read_topology, lambda: gzip.compress(b" " * 2**20, 1) * 257, "larger than 256 MB"),
        (read_topology, lambda: "a -- b\n" * 2_000_001, "more than 2000000 links"),
        (read_topology, lambda: "a,b\n" + "x,y\n" * 2_000_001, "more than 2000000 links"),
        (read_topology, lambda: "2 2000001 0\n", "more than 2000000 links"),
        (read_topology, lambda: f"node {' '.join(map(str, range(10**6 + 1)))}\n0 -- 1", "more than 1000000 nodes"),
        (read_topology, lambda: "graph [ " + "a [ " * 10**4, "nested too deeply"),
        (read_topology, lambda: '{"nodes":' + "[" * 10**5, "nested too deeply"),
        (lambda path: read_devices(path, ["s"]), lambda: "id,service,protocol\n" + "d,s,http\n" * (10**6 + 1), "more than 1000000 devices"),
        (read_identities, lambda: "mac\n" + "0:0:0:0:0:1\n" * 200_001, "more than 200000 devices"),
        (settings.load, lambda: "#" * (4 * 2**20 + 1), "larger than 4 MB"),
        (settings.load, lambda: "a = " + "[" * 10**5, "nested too deeply"),
        (settings.load, lambda: "a." * 10**5 + "a = 1", "line 1: a key has more than 16 dots"),
        (settings.load, lambda: "a = " + "1" * 5000, "5000 digits"),
        (settings.load, lambda: "[[routing.router]]\nnode = 'a'\n" * 501, "length <= 500"),
        (settings.load, lambda: f"[[routing.router]]\nnode = 'a'\nprefixes = {[f'10.0.{i >> 8}.{i & 255}' for i in range(10_001)]}", "more than 10000 prefixes"),
        (Sensors, lambda: "[[g]]\nmodel = 'ietf'\npath = 'a'\ncounters.in-packets = 'b'\n" + "".join(f"gauges.g{i} = 'c'\n" for i in range(512)), "more than 512 sensors"),
        (read_topology, lambda: "1 0 1001\n" + "0 " * 3003, "more than 1000 resources"),
        (Sensors, lambda: "[" + "a." * 10**5 + "a]", "more than 16 dots"),
        (fastnetmon.convert, lambda: "a = on\n" * 5001, "1 to 5000"),
        (fastnetmon.convert, lambda: "networks_list_path = " + "a" * 300, "too long"),
    ],
)  # fmt: skip
def test_past_a_limit(tmp_path, read, content, message):
    made = content()
    (tmp_path / "file").write_bytes(made if isinstance(made, bytes) else made.encode())
    with pytest.raises(InputError, match=message):
        read(tmp_path / "file")


def test_blank_rows_under_a_wide_header_take_no_memory(tmp_path):
    header = "packets,bytes,label" + "".join(f",c{i}" for i in range(500))
    (tmp_path / "file").write_text(header + "\n" * 4_000_000 + "1,40,ddos\n")
    assert labelled_flows.read_table(tmp_path / "file", True).labels.tolist() == [1]
