"""Real packets through namespaces: sender, router, victim."""

import contextlib
import socket
import struct
import subprocess
import threading
import time

import pytest
from support.daemon import Running
from support.machine import require, wait_for

VICTIM, PORT = "198.51.100.7", 7777
SETTINGS = """
[[protect]]
prefix = "198.51.100.0/24"
[modes]
ddos = "auto"
[nftables]
enabled = true
"""


@pytest.fixture
def network(namespace):
    require("nft")
    sender, router, victim = namespace(), namespace(), namespace()
    sender.link("out", "192.0.2.2/24", router, "wan", "192.0.2.1/24")
    victim.link("out", f"{VICTIM}/24", router, "lan", "198.51.100.1/24")
    sender.run("ip route add default via 192.0.2.1")
    victim.run("ip route add default via 198.51.100.1")
    router.run("sysctl -w net.ipv4.ip_forward=1")
    return sender, router, victim


@contextlib.contextmanager
def repeating(action, every, at_most=150):
    stop, deadline = threading.Event(), time.monotonic() + at_most

    def repeat():
        while not stop.wait(every) and time.monotonic() < deadline:
            action()

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@contextlib.contextmanager
def flooding(sender):
    """About 4,000 large datagrams a second to the service's own port, from 200 addresses of the sender's subnet."""
    with sender.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_RAW) as raw:
        heads = [
            struct.pack(
                "!4H2BH4B4s4H",
                0x4500,
                0,
                0,
                0,
                64,
                17,
                0,
                192,
                0,
                2,
                20 + n,
                socket.inet_aton(VICTIM),
                9000 + n,
                PORT,
                1208,
                0,
            )
            for n in range(200)
        ]
        with repeating(lambda: [raw.sendto(head + bytes(1200), (VICTIM, 0)) for head in heads], 0.05):
            yield


def test_a_flood_through_softflowd_is_dropped_while_a_client_on_the_same_port_keeps_working(network, tmp_path, stack):
    require("softflowd")
    sender, router, victim = network
    daemon = stack.enter_context(Running(tmp_path, SETTINGS, router))
    export = [
        "softflowd",
        "-d",
        "-i",
        "wan",
        "-v",
        "10",
        "-n",
        daemon.ready["listen"][0],
        "-t",
        "maxlife=1",
        "-t",
        "expint=1",
    ]
    stack.enter_context(
        router.start(
            [*export, "-c", "none", "-p", tmp_path / "pid"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
    )
    server = stack.enter_context(victim.socket(socket.AF_INET, socket.SOCK_DGRAM))
    server.bind((VICTIM, PORT))
    server.settimeout(0.2)
    junk, answered = [0], []

    def serve():
        with contextlib.suppress(TimeoutError):
            request, client = server.recvfrom(2000)
            junk[0] += len(request) > 1000
            len(request) > 1000 or server.sendto(request, client)

    def ask():
        with sender.socket(socket.AF_INET, socket.SOCK_DGRAM) as client:
            client.settimeout(0.5)
            client.sendto(bytes(100 + len(answered) % 50), (VICTIM, PORT))
            try:
                answered.append(bool(client.recv(2000)))
            except TimeoutError:
                answered.append(False)

    stack.enter_context(repeating(serve, 0))
    stack.enter_context(repeating(ask, 0.001))
    time.sleep(22)  # enough normal traffic on record for auto mode to act alone
    with flooding(sender):
        rule = daemon.wait("rule", state="active")
        assert daemon.wait("incident")["target"] == f"{VICTIM}/32"
        time.sleep(1)
        junk_before, asked_before = junk[0], len(answered)
        daemon.wait("rule", id=rule["id"], verdict="helped")
        time.sleep(3)
        assert junk_before > 1000
        assert junk[0] == junk_before
        assert len(answered[asked_before:]) > 30
        assert all(answered[asked_before:])
    daemon.wait("rule", 60, id=rule["id"], state="ended")
    wait_for(lambda: "netreeve" not in router.run("nft list tables"))
    lines = [line["what"] for line in daemon.command("journal", rule["id"])["changes"][0]["lines"]]
    assert [line.split()[0] for line in lines] == [
        "proposed:",
        "handed",
        "in",
        *["unknown:"] * (len(lines) - 5),
        "helped:",
        "no",
    ]


def test_a_mirror_port(network, tmp_path, stack):
    sender, router, _ = network
    daemon = stack.enter_context(Running(tmp_path, SETTINGS, router, ["--mirror", "wan"]))
    with flooding(sender):
        rule = daemon.wait("rule", state="pending")
    assert (rule["match"]["dst"], rule["expected"]["harm"]) == (f"{VICTIM}/32", None)
    assert "netreeve" not in router.run("nft list tables")
    assert daemon.command("approve", rule["id"])["enforced_by"] == ["nftables"]
    assert VICTIM in router.run("nft list table inet netreeve")
