"""Real agents, in namespaces. The benchmark times them; here the limits are loose."""

import socket
import time
from pathlib import Path

import pytest
from support.daemon import Running
from support.machine import require, require_namespaces, wait_for
from support.overlay import BY_B, BY_C, Agent, Lab, Transfer, table

from netreeve.lab.traffic import syn_flood

VOICE = '[[overlay.class]]\nname = "default"\n[[overlay.class]]\nname = "voice"\ndscp = [46]\ngoal = {delay = 1}\n'


@pytest.fixture
def lab(stack, tmp_path):
    require_namespaces()
    require("nft", "tc")
    return Lab(stack, tmp_path)


def other(path):
    return BY_C if path == BY_B else BY_B


def test_a_transfer_leaves_a_dead_a_lossy_and_a_narrow_path(lab):
    lab.settings()
    lab.start()
    source = lab.agents["a"]
    wait_for(lambda: source.path() and lab.agents["z"].path())
    transfer = Transfer(lab)
    for fault, amount in ((lab.lossy, 100), (lab.lossy, 20), (lab.narrow, "2mbit")):
        path = transfer.path()
        with fault(path, amount):
            assert transfer.seconds_to_reach(other(path), 15), (amount, source.events)
        time.sleep(3)
    status = Path(f"/proc/{source.process.pid}/status").read_text()
    assert int(status.split("VmHWM:")[1].split()[0]) < 78_000
    source.process.terminate()
    assert source.process.wait(20) == 0
    space = lab.spaces["a"]
    assert "197" not in space.run("ip rule") + space.run("ip -4 route show table all")
    assert not space.run("nft list ruleset")


def test_classes_part_ways_in_the_kernel_and_bad_packets_change_nothing(lab):
    text = lab.settings('steer = "any"\nmargin = 20', VOICE)
    lab.start()
    source = lab.agents["a"]
    first = wait_for(lambda: source.path("voice") and source.path() and source.path("voice"))
    with lab.lossy(first, 25), lab.spaces["a"].socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
        wait_for(lambda: source.path() == other(first))
        assert source.path("voice") == first
        sock.bind(("10.1.0.1", 0))
        for dscp, path in ((46, first), (0, other(first))):
            sock.setsockopt(socket.IPPROTO_IP, socket.IP_TOS, dscp << 2)
            before = lab.arrived_by(path)
            for _ in range(300):
                sock.sendto(bytes(1400), ("10.2.0.1", 9))
            assert lab.arrived_by(path) - before > 400_000
        lab.config.write_text(text.replace("delay = 1", "loss = 1"))
        wait_for(lambda: source.path("voice") == other(first))

    # With the idle neighbour's agent stopped, its port is free to send the agent its own recordings.
    neighbour, own, peer = (first[1], *lab.addresses[0 if first == BY_B else 2])
    with lab.spaces["a"].socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_UDP) as tap:
        tap.connect((peer, 0))
        recorded = [tap.recv(2000)[28:] for _ in range(20)]
    lab.agents[neighbour].process.kill()
    wait_for(lambda: not source.seen("link")[-1]["alive"])
    known = len(source.events)
    with lab.spaces[neighbour].socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
        sock.bind((peer, 7447))
        for good in recorded * 4:
            for datagram in (good, good[:-1], good[:9], good[:-1] + bytes([good[-1] ^ 1]), good + bytes(9000), b""):
                sock.sendto(datagram, (own, 7447))
            time.sleep(0.02)
    wait_for(lambda: len(source.seen("refused")) == 3)
    assert {event["event"] for event in source.events[known:]} == {"refused"}


def test_the_controller_approves_orders_and_may_die(lab, tmp_path):
    text = lab.settings('controller = "10.0.0.2"')
    lab.start()
    source = lab.agents["a"]
    settings = f'[modes]\noverlay = "approve"\n[[protect]]\nprefix = "10.0.0.0/16"\n{text}'
    with Running(tmp_path, settings, lab.spaces["b"]) as daemon:

        def changes(state):
            entries = [change["entry"] for change in daemon.command("status")["changes"]]
            return [e for e in entries if e["proposal"]["subject"] == "overlay a z" and e["state"] == state]

        (pending,) = wait_for(lambda: changes("pending"), 40, 1)
        assert sorted(pending["proposal"]["change"]["routes"]) == [["a-b", "b-z"], ["a-c", "c-d", "d-z"]]
        assert not source.path()
        assert not lab.spaces["a"].run("nft list ruleset")
        daemon.command("approve", pending["proposal"]["id"])
        wait_for(source.path)
        assert (
            daemon.command("overlay", "goal", "default", "--loss", 3, "--delay", 1)["goals"]["default"]["loss"] == 0.75
        )
        assert "no class" in daemon.command("overlay", "goal", "video", "--loss", 1, status=1)
        daemon.play([syn_flood("10.0.2.1", 200_000, 0)], 2)
        wait_for(lambda: source.seen("safe-mode"))
        daemon.command("overlay", "safe", 0)
        wait_for(lambda: not source.seen("safe-mode")[-1]["on"])
        wait_for(lambda: changes("active")[0]["verdict"] == "helped", every=1)
        daemon.process.kill()
    source.process.kill()
    source.process.wait()
    source = Agent(lab.stack, lab.spaces["a"], lab.config, "a")
    path = wait_for(source.path)
    with lab.lossy(path, 100):
        wait_for(lambda: source.path() == other(path))
    daemon.command("withdraw", "--all")
    wait_for(lambda: not source.path())
    assert not lab.spaces["a"].run("nft list ruleset")


def test_ipv6_moves_between_two_uplinks_to_one_peer(namespace, stack, tmp_path):
    require("nft")
    one, two = namespace(), namespace()
    addresses = [["fd00:1::1", "fd00:1::2"], ["fd00:2::1", "fd00:2::2"]]
    for number, (near, far) in enumerate(addresses):
        one.link(f"up{number}", f"{near}/64 nodad", two, f"up{number}", f"{far}/64 nodad")
    one.run("ip address add fd01::1/128 dev lo")
    two.run("ip address add fd02::1/128 dev lo")
    one.run("ip -6 route add default via fd00:1::2")
    prefixes = {"a": ["fd01::/64"], "z": ["fd02::/64"]}
    (config := tmp_path / "o.toml").write_text(
        table(tmp_path, ["az", "za"], [addresses[0], addresses[1][::-1]], prefixes, 'steer = "any"')
    )
    source, _ = Agent(stack, one, config, "a"), Agent(stack, two, config, "z")
    receiver, sender = (stack.enter_context(s.socket(socket.AF_INET6, socket.SOCK_DGRAM)) for s in (two, one))
    receiver.bind(("fd02::1", 5000))
    receiver.settimeout(5)
    sender.bind(("fd01::1", 0))
    wait_for(lambda: sum(link["alive"] for link in source.seen("link")) >= 2 and source.path(), 60)
    two.run("ip link set up0 down")
    wait_for(lambda: source.seen("route")[-1]["links"] == ["z-a"])
    sender.sendto(b"hello", ("fd02::1", 5000))
    assert receiver.recv(100) == b"hello"


def test_an_agent_on_the_wrong_machine_says_so(lab):
    lab.settings()
    agent = Agent(lab.stack, lab.spaces["a"], lab.config, "z")
    wait_for(lambda: any("no address of node z" in str(event["message"]) for event in agent.seen("problem")))
    lab.spaces["a"].run("ip address add 10.0.1.2/32 dev lo")
    wait_for(lambda: agent.seen("problem")[-1]["message"] is None)
