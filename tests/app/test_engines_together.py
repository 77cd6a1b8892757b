"""Engines that must work as one, in the real daemon."""

import json
import socket
import time

from support.daemon import Running
from support.machine import wait_for

from netreeve.lab.traffic import Stream
from netreeve.links.agents.keys import key_text, new_key

HOSTING, HOMES, LINK_MBPS, FLOOD_MBPS = "203.0.113.0/24", "198.51.100.0/24", 100, 400
VICTIM, HOME = "203.0.113.7", "198.51.100.7"
# Everything goes through core. A detour through side has links of its own.
TOPOLOGY = f"""default capacity={LINK_MBPS}M
border -- core
core -- hosting
core -- homes
border -- side weight=2
side -- hosting weight=2
side -- homes weight=2
"""


def download(host, mbps):
    return Stream(host, 6, 443, 0, mbps * 100, ((1, 1250, 1250, 24),), 5, ((1, 52, 52, 16),), 0.5)


def flood(host):
    return Stream(host, 17, 19, 0, FLOOD_MBPS * 100, ((1, 1250, 1250, 0),), 5000)


def city(folder, ddos, routing):
    """The fixed limit lets a filter go ahead without minutes of normal traffic on record."""
    folder.mkdir()
    (folder / "topology").write_text(TOPOLOGY)
    return Running(
        folder,
        f"""protect = [{{ prefix = "{HOSTING}", limit_pps = 20000 }}, {{ prefix = "{HOMES}" }}]
supervisor = {{ allow_lasting = ["hook:routers", "segments"] }}
modes = {{ ddos = "{ddos}", routing = "{routing}" }}
hook = [{{ name = "routers", kinds = ["filter"], command = ["sh", "-c", "cat >/dev/null"] }}]
[routing]
topology = "{folder}/topology"
segments_file = "{folder}/segments.json"
interval = 0.5
window = 3
hold = 1
filter_wait = 8
router = [
  {{ node = "border", exporters = ["127.0.0.1"], prefixes = ["0.0.0.0/0"] }},
  {{ node = "hosting", prefixes = ["{HOSTING}"] }},
  {{ node = "homes", prefixes = ["{HOMES}"] }},
]""",
    )


def in_force(daemon, engine):
    entries = [story["entry"] for story in daemon.get("changes")]
    return [entry for entry in entries if (entry["proposal"]["engine"], entry["state"]) == (engine, "active")]


def play_until(daemon, streams, done):
    def played():
        daemon.play(streams, 1, sampling=50)
        return done()

    return wait_for(played, 90, 0)


def play_for(daemon, streams, seconds):
    end = time.monotonic() + seconds
    play_until(daemon, streams, lambda: time.monotonic() > end)


def delivered_mbps(daemon, folder, mbps):
    """Legitimate traffic that gets through, if each full link drops its traffic evenly."""
    policies = json.loads((folder / "segments.json").read_text())["policies"] if in_force(daemon, "routing") else []
    moved = {prefix for policy in policies for prefix in policy["prefixes"]}
    offered = {HOSTING: mbps + FLOOD_MBPS * (not in_force(daemon, "ddos")), HOMES: mbps}
    beside = {one: sum(offered[other] for other in offered if (other in moved) == (one in moved)) for one in offered}
    return sum(mbps * min(LINK_MBPS / load, 1) for load in beside.values())


def test_a_flood_that_fills_a_core_link_is_filtered_and_nothing_is_rerouted(tmp_path):
    normal = [download(VICTIM, 20), download(HOME, 20)]
    with city(tmp_path / "city", "auto", "auto") as daemon:
        play_for(daemon, normal, 4)
        play_until(daemon, [*normal, flood(VICTIM)], lambda: in_force(daemon, "ddos"))
        play_for(daemon, [*normal, flood(VICTIM)], 14)
        assert {story["entry"]["proposal"]["engine"] for story in daemon.get("changes")} == {"ddos"}


def test_the_whole_loop_delivers_more_than_filtering_or_rerouting_alone(tmp_path):
    mbps, delivered = 65, {}
    traffic = [download(VICTIM, mbps), download(HOME, mbps), flood(VICTIM)]
    for modes in (("auto", "auto"), ("auto", "observe"), ("observe", "auto")):
        folder = tmp_path / "-".join(modes)
        acting = [engine for engine, mode in zip(("ddos", "routing"), modes, strict=True) if mode == "auto"]
        with city(folder, *modes) as daemon:
            play_for(daemon, [download(VICTIM, 20), download(HOME, 20)], 4)
            play_until(daemon, traffic, lambda acting=acting: all(in_force(daemon, engine) for engine in acting))
            delivered[tuple(acting)] = delivered_mbps(daemon, folder, mbps)
            firsts = [min(entry["proposed_at"] for entry in in_force(daemon, engine)) for engine in acting]
            assert firsts == sorted(firsts)
    assert delivered["ddos", "routing"] == 2 * mbps > max(delivered["ddos",], delivered["routing",])


def test_a_flood_at_an_agent_puts_the_overlay_in_safe_mode_and_another_does_not(tmp_path):
    (tmp_path / "keys").touch(0o600)
    (tmp_path / "keys").write_bytes(key_text([new_key()]))
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        controller_port = probe.getsockname()[1]
    # No agent runs. Their addresses are on loopback, since the controller writes to them.
    settings = f"""protect = [{{ prefix = "{HOSTING}" }}, {{ prefix = "127.78.0.0/24" }}]
[overlay]
key_file = "{tmp_path}/keys"
controller = "127.0.0.1"
port = {controller_port - 1}
node = [{{ name = "a", prefixes = ["10.1.0.0/24"] }}, {{ name = "b", prefixes = ["10.2.0.0/24"] }}]
link = [{{ nodes = ["a", "b"], addresses = ["127.78.0.1", "127.78.0.2"], mbps = 100 }}]"""
    with Running(tmp_path, settings) as daemon:
        play_until(daemon, [flood(VICTIM)], lambda: daemon.seen("incident"))
        play_for(daemon, [flood(VICTIM)], 2)
        assert daemon.get("overlay")["safe_seconds_left"] == 0
        assert play_until(daemon, [flood("127.78.0.2")], lambda: daemon.get("overlay")["safe_seconds_left"]) > 1
