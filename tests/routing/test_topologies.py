import json

import networkx as nx
import pytest

from netreeve.model.errors import InputError
from netreeve.observe.topologies import from_rfc8345, read_topology
from netreeve.twin.topology import LinkMeasurement

HAND = """# core
default capacity=10G
ams -- fra delay=7ms weight=10 srlg=duct1,duct2 loss=0.5%
ams -- fra delay = 9 ms weight=10 capacity=2.5 Gbit/s
fra -- "new york" delay=40ms weight=20
"""
CSV = """Our links

From;To;Capacity (Gbps);Delay [ms];IGP metric;SRLG;Loss (%)
ams;fra;10;7;10;duct1,duct2;0,5

ams;fra;2,5;9;10;;
fra;new york;10000 Mbps;40;20;;
"""


def graph():
    made = nx.MultiGraph()
    made.add_edge("ams", "fra", capacity=1e10, delay=7.0, weight=10, srlg="duct1,duct2", loss=0.005)
    made.add_edge("ams", "fra", capacity=2.5e9, delay=9.0, weight=10)
    made.add_edge("fra", "new york", capacity=1e10, delay=40.0, weight=20)
    return made


@pytest.fixture
def read(tmp_path):
    def run(text, **options):
        (tmp_path / "net").write_text(text)
        return read_topology(tmp_path / "net", **options)

    return run


@pytest.mark.parametrize(
    "text",
    [HAND, CSV, "\ufeff" + CSV.replace("\n", "\r\n"), "\n".join(nx.generate_graphml(graph())),
     "\n".join(nx.generate_gml(graph())), json.dumps(nx.node_link_data(graph(), edges="links"))],
    ids=["hand", "csv", "windows", "graphml", "gml", "json"],
)  # fmt: skip
def test_every_format_gives_the_same_network(read, text):
    topology = read(text)
    assert topology.nodes == ("ams", "fra", "new york")
    assert topology.links[::2] == ("ams-fra", "ams-fra#2", "fra-new york")
    assert (topology.tail.tolist(), topology.head.tolist()) == ([0, 1, 0, 1, 1, 2], [1, 0, 1, 0, 2, 1])
    assert topology.capacity[::2].tolist() == [1e10, 2.5e9, 1e10]
    assert topology.delay[::2].tolist() == [7, 9, 40]
    assert topology.cost[::2].tolist() == topology.weight[::2].tolist() == [10, 10, 20]
    assert topology.known("loss")[::2].tolist() == [0.005, 0, 0]
    assert topology.groups == {"duct1": (0, 1), "duct2": (0, 1)}
    assert topology.circuits == [(0, 1), (2, 3), (4, 5)]
    assert topology.notes == ()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a -- b\nb -- c weight=-1", "line 2: weight '-1' is negative"),
        ("a -- b capacity=10 furlongs", "line 1: capacity '10 furlongs' cannot be read"),
        ("a -- b capacity=10MB/s", "line 1: capacity '10MB/s' cannot be read"),
        ("a -- b dealy=3", "line 1: unknown key 'dealy'"),
        ("node a b\na -- c", "line 2: unknown node 'c'"),
        ("a -- b\nb\u200b -- c", "differ only in spaces or look-alike letters"),
        ("a -- b\nB -- c", "differ only in letter case"),
        ("from,to,weight\na,b,1\nb,c,-4\n", "line 3: weight '-4.0' is negative"),
        ("from,to,delay\na,b,1 moon\n", "line 2: delay '1.0 moon' cannot be read"),
        ("from,to,capacity (MB/s)\na,b,1\n", "the unit in the header"),
        ("from,to,delay (ticks)\na,b,1\n", "the unit in the header"),
        ("from,to\na,\n", "line 2: to is empty"),
        ("from,to\na,b\nb,a\nb,c\n", "could be one-way or two-way"),
        ("NODES 1\nlabel x y\na 0 0\nEDGES 1\nlabel src dest weight bw delay\ne 0 7 1 1 1", "line 6: unknown node '7'"),
        ("NODES 2\nlabel x y\na 0 0\nEDGES 0\nlabel src dest weight bw delay", "announces 2 nodes, but 1 follow"),
        ("2 1 1\n0\n5\n0\n0\n1 3 1 1\n", "line 6: '3' is an unknown node"),
        ('<graphml><graph><node id="a"/><edge source="a" target="b"/></graph></graphml>', "unknown node 'b'"),
        ("", "the file is empty"),
    ],
)
def test_bad_input_names_the_row(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_rows_for_both_ways_are_one_way_links(read):
    topology = read("src,dst,capacity,colour\na,b,1G,red\nb,a,2G,red\n")
    assert topology.capacity.tolist() == [1e9, 2e9] and topology.circuits == [(0, 1)]
    assert topology.notes == ("link attributes that are not used: colour",)
    assert len(read("from,to\na,b\nb,a\nb,c\n", directed=True).links) == 3


def test_rfc8345_with_te_attributes_and_without_prefixes():
    te = {"te-delay-metric": 1500, "max-link-bandwidth": {"te-bandwidth": {"generic": "0x1.0p10"}}}
    link = {"link-id": "x", "source": {"source-node": "a"}, "destination": {"dest-node": "b"},
            "ietf-te-topology:te": {"te-link-attributes": te}, "l3-link-attributes": {"metric1": "30"}}  # fmt: skip
    topology = from_rfc8345({"networks": {"network": {"node": [{"node-id": "a"}, {"node-id": "b"}], "link": link}}})
    assert (topology.capacity[0], topology.delay[0], topology.weight[0]) == (8192, 1.5, 30)


def test_measurements_change_a_copy(read):
    topology = read(HAND)
    changed = topology.measured([LinkMeasurement("fra", "ams", delay=11, up=False, link="ams-fra#2")])
    assert changed.delay.tolist() == [7, 7, 9, 11, 40, 40] and changed.up.tolist().count(False) == 1
    assert topology.delay[3] == 9 and topology.up.all()
    with pytest.raises(InputError, match="no link"):
        topology.measured([LinkMeasurement("ams", "new york", delay=1)])
