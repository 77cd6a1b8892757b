"""Topologies in every format, and after a NUL byte their demands."""

import json

from netreeve.act.render.topology import rfc8345
from netreeve.observe.topologies import read_topology
from netreeve.observe.topologies.demands import read_demands
from targets import as_file

TYPED = b'node a b "c d"\ndefault capacity=10G\na -- b delay=7ms srlg=x,y\nb -> "c d" loss=0.1% up=no # note\n'


def seeds():
    yield TYPED + b"\0a -> b 2G\nb -- a rate=1 Mbit/s\n"
    yield b"T\nfrom;to;Capacity (Mbps);loss %;directed;name\na;b;1.000,5;0,1;no;x\n\0from,to,Mbps\na,b,5\nTotal,,5\n"
    yield b'{"a":"x","b":1,"bw":1e9,"srlg":["p","q"]}\n{"a":"x","b":2,"up":true}\n\0{"u":"x","v":1,"rate":2}\n'
    yield (
        b"NODES 2\nlabel x y\na 0 0\nb 0 0\n\nEDGES 1\nlabel src dest weight bw delay\ne 0 1 1 100 5\n"
        b"\0DEMANDS 1\nlabel src dest bw\nd 0 1 5\n"
    )
    yield b"2 1 1\n0\n9\n0\n0\n1 2 3 4\n"
    yield b"Node_num: 2 Edge_num: 1\nindex from to weight capacity\n0 0 1 1 100\n"
    yield (
        b'<graphml><key id="k" for="edge" attr.name="delay"><default>1</default></key><graph edgedefault="directed">'
        b'<node id="a"/><node id="b"/><edge source="a" target="b"><data key="k">2</data></edge></graph></graphml>'
    )
    yield b'graph [\nnode [ id 0 label "a" ]\nnode [ id 1 label "b" ]\nedge [ source 0 target 1 LinkSpeedRaw 1.0E9 ]\n]'
    yield b'{"nodes":[{"id":0},{"id":1}],"links":[{"source":0,"target":1,"cost":2}],"graph":{"demands":{"0":{"1":2}}}}'
    yield json.dumps(rfc8345(read_topology(as_file(TYPED)), False)).encode()


def run(data):
    network, _, demands = data.partition(b"\0")
    topology = read_topology(as_file(network))
    if demands:
        read_demands(as_file(demands), topology)
