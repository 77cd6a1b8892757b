import os
import signal
from pathlib import Path

import pytest
from support.bgp import Bird, GoBgp, peer_table
from support.daemon import Running
from support.machine import wait_for

from netreeve.lab.traffic import Stream, dns_amplification

HOST = "198.51.100.7"
SETTINGS = """
[[protect]]
prefix = "198.51.100.0/24"
blackhole = true
divert = true
limit_pps = 20000
[[protect]]
prefix = "2001:db8::/48"
blackhole = true
[modes]
ddos = "auto"
[supervisor]
lease = 4
[[uplink]]
name = "transit"
capacity_bps = 1e9
[bgp]
local_as = 64496
router_id = "192.0.2.1"
"""
EVERYTHING = (
    'supports = ["flowspec", "blackhole", "divert"]\ndivert_communities = ["64496:1:2"]\ndivert_next_hop = "192.0.2.99"'
)


def connected(daemon):
    wait_for(lambda: not daemon.command("status")["actuators"][0]["problem"], 40, 0.3)
    return daemon


def children(pid):
    return [
        int(child) for task in Path(f"/proc/{pid}/task").iterdir() for child in (task / "children").read_text().split()
    ]


def test_bird_and_gobgp_show_exactly_the_intended_routes(tmp_path, stack):
    gobgp, bird = (stack.enter_context(kind(tmp_path).running()) for kind in (GoBgp, Bird))
    daemon = connected(
        stack.enter_context(Running(tmp_path, SETTINGS + peer_table(gobgp, EVERYTHING) + peer_table(bird, EVERYTHING)))
    )
    assert daemon.command("block", HOST, "--proto", "udp", "--sport", "123", "--length", "400-500")["enforced_by"] == [
        "bgp"
    ]
    daemon.command("block", "2001:db8::7", "--proto", "udp", "--fragments", "--rate", "8e6")
    daemon.command("block", "198.51.100.0/24", "--divert")
    for address in ("198.51.100.9", "2001:db8::9"):
        daemon.command("block", address, "--blackhole")
    wait_for(lambda: len(bird.routes()) == len(gobgp.routes()) == 5)
    assert sorted(bird.routes()) == [
        "198.51.100.0/24", "198.51.100.9/32", "2001:db8::9/128",
        "flow4 { dst 198.51.100.7/32; proto 17; sport 123; length 400..500; }",
        "flow6 { dst 2001:db8::7/128; next header 17; fragment is_fragment; }",
    ]  # fmt: skip
    details = bird.ask("show route table all all")
    assert details.count("(65535,666)") == 2
    assert "(64496, 1, 2)" in details
    assert {"type": 3, "nexthop": "192.0.2.99"} in gobgp.routes()["198.51.100.0/24"]["attrs"]
    assert len(daemon.command("withdraw", "--all")["withdrawn"]) == 5
    wait_for(lambda: not bird.routes() and not gobgp.routes())


def test_a_peer_that_only_blackholes_gets_one_when_the_uplink_is_in_danger(tmp_path, stack):
    bird = stack.enter_context(Bird(tmp_path).running())
    daemon = connected(stack.enter_context(Running(tmp_path, SETTINGS + peer_table(bird, 'supports = ["blackhole"]'))))
    daemon.play([dns_amplification(HOST, 200_000, 0)], 3)
    daemon.wait("change", state="active", text=f"blackhole {HOST}/32")
    wait_for(lambda: bird.routes() == [f"{HOST}/32"])


def test_a_dead_peer_stalls_nothing_and_gets_the_rules_up_to_its_cap_when_it_returns(tmp_path, stack):
    bird = Bird(tmp_path)
    daemon = stack.enter_context(Running(tmp_path, SETTINGS + peer_table(bird, "max_routes = 1")))
    daemon.command("block", HOST, "--proto", "udp", "--sport", "19")
    daemon.play([Stream(HOST, 17, 123, 0, 50_000, ((1, 468, 468, 0),))], 1)
    daemon.wait("rule", id="r-1")
    assert "is down" in daemon.wait("alert", key="actuator:bgp")["message"]
    assert not daemon.seen("rule", state="active")
    stack.enter_context(bird.running())
    daemon.wait("rule", 60, id="m-1", state="active")
    wait_for(lambda: bird.routes() == [f"flow4 {{ dst {HOST}/32; proto 17; sport 19; }}"])
    assert "route cap" in daemon.command("status")["actuators"][0]["problem"]


@pytest.mark.parametrize("fault", ["controller dies", "controller hangs", "relay dies"])
def test_routes_do_not_outlive_the_controllers_hold_on_them(tmp_path, stack, fault):
    bird = stack.enter_context(Bird(tmp_path).running())
    daemon = connected(stack.enter_context(Running(tmp_path, SETTINGS + peer_table(bird))))
    daemon.command("block", HOST, "--proto", "udp", "--sport", "19")
    wait_for(bird.routes)
    [speaker] = children(daemon.process.pid)
    if fault == "relay dies":
        os.kill(*children(speaker), signal.SIGKILL)
        wait_for(lambda: children(daemon.process.pid) not in ([], [speaker]) and bird.routes(), 40)
        assert not Path(f"/proc/{speaker}").exists()
    else:
        stack.callback(daemon.process.send_signal, signal.SIGCONT)
        daemon.process.send_signal(signal.SIGKILL if fault == "controller dies" else signal.SIGSTOP)
        wait_for(lambda: not bird.routes(), 10)
