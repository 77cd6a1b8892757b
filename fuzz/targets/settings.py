"""The settings, fastnetmon.conf, the sensors file and the two registers. The first byte chooses among them."""

import re
from pathlib import Path

from netreeve.app import fastnetmon, settings
from netreeve.model import sensors
from netreeve.observe.devices.lists import read_devices
from netreeve.observe.requests.identities import read_identities
from targets import as_file

CORE = b"""state = "s"
management = ["10.0.0.0/8"]
protect = [{prefix = "192.0.2.0/24", allow = ["::1"], limit_pps = 1e3}]
exporter = [{prefix = "10.0.0.1", sampling_rate = 5}]
uplink = [{name = "u", capacity_bps = 1e9}]
hook = [{name = "h", command = ["x"]}]
flows.listen = ["[::1]:2055"]
supervisor.budgets.ddos = {at_once = 1, per_minute = 1}
[bgp]
local_as = 1
router_id = "10.0.0.1"
[[bgp.peer]]
address = "10.0.0.2"
local_address = "10.0.0.1"
peer_as = 2
blackhole_communities = ["65535:666", "1:2:3"]
"""
FASTNETMON = b"""netflow = on
netflow_port = 2055,2056
ban_for_pps = on
threshold_pps = 20000
hostgroup = a:192.0.2.1/32
a_threshold_mbps = 5
notify_script_path = /bin/notify
white_list_path = networks_whitelist
netflow_sampling_ratio = 10
mirror = on
interfaces = eth0
\x00192.0.2.0/24
"""


def import_fastnetmon(data):
    conf, _, networks = data.partition(b"\0")
    as_file(networks, "networks_whitelist")
    if not re.search(rb"(?i)list_path\s*=.*[/\\]", conf):  # read no file outside the scratch folder
        fastnetmon.convert(as_file(conf), as_file(networks, "networks"))


READERS = (
    lambda data: settings.load(as_file(data)),
    import_fastnetmon,
    lambda data: sensors.Sensors(as_file(data)),
    lambda data: read_devices(as_file(data), ["solar", "wind"]),
    lambda data: read_identities(as_file(data)),
)


def seeds():
    for page in sorted((Path(__file__).parents[2] / "docs").glob("*.md")):
        yield from (b"\0" + block for block in re.findall(rb"(?s)```toml\n(.*?)```", page.read_bytes()))
    yield b"\0" + CORE
    yield b'\0[clients]\ntimezone = "UTC"\npeer = [{url = "https://[::1]:1", token_file = "~/t"}]\n'
    yield b"\1" + FASTNETMON
    yield b'\2[[g]]\nmodel = "ietf"\npath = "a/b[name]"\ncounters = {in-packets = "c/d"}\n'
    yield b"\3id;service;protocol;format;class;battery_mah;address\nNA;Solar;HTTP;json;class 1;2,5;192.0.2.1\n"
    yield b'\3{"id":1,"service":"wind","protocol":"coap","battery_mah":2400}\n'
    yield b"\4MAC,IP,vlan,frequency\n0:1b:2c:3d:4e:5f,fe80::1%eth0,10,2.4\n"


def run(data):
    if data:
        READERS[data[0] % len(READERS)](data[1:])
