"""The city's network, and the settings that its operator would write."""

import importlib.util
import json
import socket
from pathlib import Path

from netreeve.lab.traffic import PAGES, Stream, resolver, web_server
from netreeve.links.agents.keys import key_text, new_key

HOSTING, HOMES, WEB, RESOLVER = "203.0.113.0/24", "198.51.100.0/24", "203.0.113.80", "203.0.113.53"
ACKS = ((1, 52, 52, 16),)
NORMAL = (
    web_server(WEB, 9000),
    resolver(RESOLVER, 8000),
    Stream("203.0.113.128/28", 6, 0, 873, 40_000, PAGES[:1], 200, ACKS, 0.3),
    Stream(HOMES, 6, 443, 0, 48_000, PAGES, 3000, ACKS, 0.4),
)
TOPOLOGY = """default capacity=1G delay=2ms
border -- north
north -- hosting
border -- south
south -- homes
north -- homes weight=2
border -- east weight=2 delay=5ms
east -- hosting weight=2 delay=5ms
east -- homes weight=2 delay=5ms
"""
SITES = {"office": ["10.1.0.0/24"], "relay": [], "plant": ["10.2.0.0/24"]}
OVERLAY_LINKS = (("office", "plant"), ("office", "relay"), ("relay", "plant"))
# The hook and the log are how the city's routers and web server hear from netreeve, and speak to it.
FILTERS, ACCESS_LOG, SETTINGS = "filters.jsonl", "access.log", "netreeve.toml"


def has_gateway() -> bool:
    return all(importlib.util.find_spec(name) for name in ("aiocoap", "aiomqtt", "amqtt", "cbor2"))


def _free_udp_ports() -> int:
    """The agents' port. The controller takes the next."""
    while True:
        with socket.socket(type=socket.SOCK_DGRAM) as first, socket.socket(type=socket.SOCK_DGRAM) as second:
            first.bind(("127.0.0.1", 0))
            port: int = first.getsockname()[1]
            try:
                second.bind(("127.0.0.1", port + 1))
            except (OSError, OverflowError):
                continue
            return port


def write_settings(folder: Path, port: int, ask_first: bool) -> Path:
    def path(name: str) -> str:
        return json.dumps(str(folder / name))

    (folder / "topology").write_text(TOPOLOGY)
    (folder / "keys").touch(0o600)
    (folder / "keys").write_bytes(key_text([new_key()]))
    for name in (FILTERS, ACCESS_LOG):
        (folder / name).touch()
    nodes = ", ".join(f'{{ name = "{name}", prefixes = {prefixes} }}' for name, prefixes in SITES.items())
    links = ", ".join(
        f'{{ nodes = {list(ends)}, addresses = ["127.77.{n}.1", "127.77.{n}.2"], mbps = 100 }}'
        for n, ends in enumerate(OVERLAY_LINKS)
    )
    gateway = """[services]
http = "127.0.0.1:0"
coap = "127.0.0.1:0"
period = 1
least_history = 5
mqtt = { listen = "127.0.0.1:0" }"""
    (folder / SETTINGS).write_text(f"""state = "state"
protect = [{{ prefix = "{HOSTING}" }}, {{ prefix = "{HOMES}" }}]
flows = {{ listen = ["127.0.0.1:0"] }}
api = {{ listen = "127.0.0.1:{port}" }}
supervisor = {{ allow_lasting = ["hook:routers", "segments", "devices"] }}

[modes]
ddos = "{"approve" if ask_first else "auto"}"
routing = "auto"
clients = "auto"
overlay = "auto"
services = "auto"

[[hook]]
name = "routers"
kinds = ["filter"]
command = ["sh", "-c", 'read -r change; printf "%s %s\\n" "$1" "$change" >> "$0"', {path(FILTERS)}]

[routing]
topology = {path("topology")}
segments_file = {path("segments.json")}
interval = 0.5
window = 3
hold = 1
router = [
  {{ node = "border", exporters = ["127.0.0.1"], prefixes = ["0.0.0.0/0"] }},
  {{ node = "hosting", prefixes = ["{HOSTING}"] }},
  {{ node = "homes", prefixes = ["{HOMES}"] }},
]

[clients]
logs = [{path(ACCESS_LOG)}]
servers = ["{WEB}"]

[overlay]
key_file = {path("keys")}
controller = "127.0.0.1"
port = {_free_udp_ports()}
node = [{nodes}]
link = [{links}]

{gateway * has_gateway()}
""")
    return folder / SETTINGS
