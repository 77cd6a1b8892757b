import re
from pathlib import Path

import pytest

from netreeve.app import settings
from netreeve.app.agent import settings as agent
from netreeve.model.errors import InputError

OVERLAY = """[overlay]
key_file = "keys"
controller = "10.0.0.2"
node = [
  { name = "a", prefixes = ["10.1.0.0/24"] },
  { name = "b" },
  { name = "c", prefixes = ["10.2.0.0/24"] },
]

[[overlay.link]]
nodes = ["a", "b"]
addresses = ["10.0.0.1", "10.0.0.2"]

[[overlay.link]]
nodes = ["b", "c"]
addresses = ["10.0.1.1", "10.0.1.2"]
"""
ENGINES = """
[api]
tls_certificate = "a.pem"
tls_key = "/etc/a.key"
[routing]
topology = "net/core.txt"
demands = "~/demands.csv"
[clients]
logs = ["../logs/*.log"]
nginx.include = "limits.conf"
identity = { register = "r.csv", seen = ["s.csv"] }
[services.mqtt]
password_file = "mqtt"
[[learner.router]]
name = "r"
protocol = "snmp"
host = "r1"
password_file = "community"
"""


def test_relative_paths_start_at_the_settings_file(tmp_path):
    (path := tmp_path / "netreeve.toml").write_text(OVERLAY + ENGINES)
    whole = settings.load(path)
    routing, clients = whole.parts["routing"], whole.parts["clients"]
    found = {
        "a.pem": whole.api.tls_certificate, "/etc/a.key": whole.api.tls_key, "net/core.txt": routing.topology,
        Path.home() / "demands.csv": routing.demands, tmp_path.parent / "logs/*.log": clients.logs[0],
        "limits.conf": clients.nginx.include, "r.csv": clients.identity.register, "s.csv": clients.identity.seen[0],
        "mqtt": whole.parts["services"].mqtt.password_file, "community": whole.parts["learner"].router[0].password_file,
        "keys": agent.load(path).key_file,
    }  # fmt: skip
    assert list(found.values()) == [str(tmp_path / name) for name in found]
    assert whole.parts["learner"].router[0].host == "r1"


@pytest.mark.parametrize("load", [settings.load, agent.load])
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('= "10.0.0.2"', '= "ten"', "line 3: overlay.controller: 'ten' is not"),
        ("10.2.0.0/24", "10.1.0.0/16", "line 7: overlay.node[3].prefixes: the prefixes"),
        ("10.2.0.0/24", "10.2.0.1/24", "line 7: overlay.node[3].prefixes: '10.2.0.1/24'"),
        ('name = "c"', 'name = "a"', "line 7: overlay.node[3].name: node a is listed twice"),
        ('name = "b"', 'Name = "b"', "line 6: overlay.node[2].Name: unknown key; did you mean name?"),
        ("\n]", '\n{ name = "d" }]', "line 8: overlay.node[4]: node d has 0 links"),
        ('["b", "c"]', '["b", "x"]', "line 15: overlay.link[2].nodes: there is no node 'x'"),
        ('["b", "c"]', '["a", "b"]', "line 15: overlay.link[2].nodes: two links are called a-b"),
        ("10.0.1.2", "10.0.0.1", "line 16: overlay.link[2].addresses: 10.0.0.1 is given to two nodes"),
        ("10.0.1.2", "fd00::1", "line 14: overlay.link[2]: link b-c needs two nodes"),
        ('"keys"', '"a\\u0000"', "line 2: overlay.key_file: it holds a NUL"),
    ],
)
def test_an_overlay_mistake_cites_its_own_line(tmp_path, load, old, new, message):
    (path := tmp_path / "netreeve.toml").write_text(OVERLAY.replace(old, new))
    with pytest.raises(InputError, match=re.escape(message)):
        load(path)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ('[clients]\nrate = 2\ntimezone = "Mars"', 3),
        ("[clients.load]\nhigh = 1\nlow = 2", 3),
        ('[[routing.router]]\nnode = "a"\n[[routing.router]]\nnode = "a"', 4),
    ],
)
def test_a_table_s_own_check_cites_the_key_that_it_names(tmp_path, text, line):
    with pytest.raises(InputError, match=f"^line {line}: "):
        settings.parse(text, tmp_path)
