"""Against Debian's netconfd and snmpd, and our own gNMI target."""

import asyncio
import contextlib
import getpass
import json
import os
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from msgspec.structs import replace
from support.daemon import Running, netreeve
from support.gnmi import Target, certificate, path, pb
from support.machine import background, free_port, lacking, require, wait_for

from netreeve.act import interfaces
from netreeve.app.learner.collecting import collect
from netreeve.links import netconf as link
from netreeve.model.routers import Router, RouterError
from netreeve.model.sensors import Sensors
from netreeve.observe.counters import gnmi, netconf, snmp
from netreeve.observe.topologies import from_rfc8345
from netreeve.twin.counters import IN_PACKETS, RouterCounters

SENSORS = Sensors()
# netconfd has no counters of its own, so this module lets the test store some.
METERS = """module meters { namespace "urn:test:meters"; prefix m; container ports { list port { key id; leaf id { type string; }
  container counts { leaf received { type uint64; } leaf unwanted { type uint64; } } } } }"""
STARTUP = """<config xmlns="urn:ietf:params:xml:ns:netconf:base:1.0">
<interfaces xmlns="urn:ietf:params:xml:ns:yang:ietf-interfaces" xmlns:t="urn:ietf:params:xml:ns:yang:iana-if-type">
  <interface><name>eth&lt;1</name><type>t:ethernetCsmacd</type></interface>
  <interface><name>eth2</name><type>t:ethernetCsmacd</type></interface></interfaces>
<ports xmlns="urn:test:meters"><port><id>p1</id><counts><received>12345678901</received><unwanted>7</unwanted></counts></port></ports>
<networks xmlns="urn:ietf:params:xml:ns:yang:ietf-network"><network><network-id>core</network-id>
  <node><node-id>a</node-id></node><node><node-id>b</node-id></node>
  <link xmlns="urn:ietf:params:xml:ns:yang:ietf-network-topology"><link-id>ab</link-id>
    <source><source-node>a</source-node></source><destination><dest-node>b</dest-node></destination></link></network></networks></config>"""


def first(source, router, count=1, sensors=SENSORS, interval=0.2):
    async def gather():
        found = []
        async with contextlib.aclosing(
            source.readings(router, sensors.paths(router.data_model), sensors, interval)
        ) as bursts:
            async for burst in bursts:
                if len(found := [*found, burst]) == count:
                    break
        return found

    return asyncio.run(asyncio.wait_for(gather(), 40))


def secret(folder, text):
    (folder / text).write_text(text + "\n")
    return str(folder / text)


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def netconfd():
    require("netconfd", "sshd", "ssh-keygen")
    if os.geteuid():
        lacking("root, to run sshd")
    Path("/run/sshd").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:  # a socket's path must be short
        folder, port, user = Path(name), free_port(), getpass.getuser()
        for key in ("host", "client"):
            subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / key], check=True)
        (folder / "meters.yang").write_text(METERS)
        (folder / "startup.xml").write_text(STARTUP)
        (folder / "sshd").write_text(
            f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/client.pub\nStrictModes no\nPidFile none\n"
            f"Subsystem netconf /usr/sbin/netconf-subsystem --ncxserver-sockname={port}@{folder}/socket\n"
        )
        modules = [
            f"--module={m}"
            for m in (
                "ietf-interfaces",
                "iana-if-type",
                "ietf-network",
                "ietf-network-topology",
                folder / "meters.yang",
            )
        ]
        options = [
            f"--startup={folder}/startup.xml",
            f"--superuser={user}",
            f"--port={port}",
            f"--ncxserver-sockname={folder}/socket",
        ]
        stack.enter_context(
            background(
                ["netconfd", *options, *modules], cwd=folder, env=os.environ | {"HOME": name}, stdout=subprocess.DEVNULL
            )
        )
        stack.enter_context(background(["/usr/sbin/sshd", "-D", "-f", folder / "sshd"]))
        wait_for(lambda: (folder / "socket").exists() and listens(port))
        yield Router(
            "r1",
            "netconf",
            "127.0.0.1",
            port,
            username=user,
            key_file=str(folder / "client"),
            host_key=(folder / "host.pub").read_text().strip(),
        )


def is_enabled(router, name):
    async def ask():
        async with link.connected(router) as session:
            return (await session.running(interfaces._interface(name))).findtext(".//{*}enabled", "true") == "true"

    return asyncio.run(ask())


def test_netconf_pulls_only_the_named_leaves(netconfd, tmp_path):
    (tmp_path / "sensors").write_text(
        '[[mine]]\nmodel="ietf"\npath="meters:ports/port[id]/counts"\nnamespaces.meters="urn:test:meters"\ncounters.in-packets="received"'
    )
    sensors = Sensors(tmp_path / "sensors")
    assert {key: value for key, (value, _) in first(netconf, netconfd, 2, sensors)[1].items()} == {
        ("p1", IN_PACKETS): 12345678901
    }

    async def answer():
        async with link.connected(netconfd) as session:
            return await session.get(*netconf.subtrees(sensors.paths("ietf")))

    assert asyncio.run(answer()).find(".//{*}unwanted") is None
    with pytest.raises(RouterError, match="none of the sensors"):
        first(netconf, netconfd)


def test_netconf_topology_and_host_keys(netconfd, tmp_path, monkeypatch):
    topology = from_rfc8345(asyncio.run(netconf.networks(netconfd)))
    assert (topology.nodes, topology.links) == (("a", "b"), ("ab",))
    monkeypatch.setenv("HOME", str(tmp_path))
    for key in (None, Path(netconfd.key_file + ".pub").read_text()):
        with pytest.raises(RouterError, match="host key"):
            asyncio.run(netconf.networks(replace(netconfd, host_key=key)))


def test_a_change_that_cuts_us_off_is_undone_by_the_router(netconfd):
    async def change():
        async with link.connected(netconfd) as session:
            session._router = replace(
                netconfd, key_file=netconfd.key_file.replace("client", "host")
            )  # no new session will open
            with pytest.raises(RouterError):
                await session.commit_confirmed(interfaces._edit("eth2", False))
            return (await session.running(interfaces._interface("eth2"))).findtext(".//{*}enabled")

    assert asyncio.run(change()) == "false"
    wait_for(lambda: is_enabled(netconfd, "eth2"), every=0.5)


def test_a_shutdown_is_approved_made_and_withdrawn_after_a_crash(netconfd, tmp_path):
    fields = {
        name: getattr(netconfd, name)
        for name in ("name", "protocol", "host", "port", "username", "key_file", "host_key")
    }
    settings = '[modes]\nlearner="auto"\n[supervisor]\nallow_lasting=["netconf"]\n[[learner.router]]\ncounters=false\nconfigure=true\ntopology=true\n'
    with Running(
        tmp_path, settings + "".join(f"{key}={json.dumps(value)}\n" for key, value in fields.items())
    ) as daemon:
        daemon.wait("topology", nodes=2, links=1)
        identifier = daemon.command("routers", "shutdown", "r1", "eth<1")["proposal"]["id"]
        daemon.wait("change", id=identifier, state="pending")  # with no counters, its harm is unknown
        assert is_enabled(netconfd, "eth<1")
        daemon.command("approve", identifier)
        daemon.wait("change", id=identifier, state="active")
        daemon.process.kill()
    assert not is_enabled(netconfd, "eth<1")
    netreeve("withdraw", "--all", "--state", daemon.state)
    assert is_enabled(netconfd, "eth<1")


@pytest.fixture(scope="module")
def snmpd(tmp_path_factory):
    require("snmpd")
    folder, port = tmp_path_factory.mktemp("snmpd"), free_port()
    (folder / "conf").write_text(
        "rocommunity neighbours 127.0.0.1\ncreateUser watcher SHA-256 authenticated AES confidential\nrouser watcher priv\n"
    )
    command = [
        "snmpd",
        "-f",
        "-C",
        "-c",
        folder / "conf",
        "-Lf",
        folder / "log",
        "-I",
        "-smux",
        f"udp:127.0.0.1:{port}",
    ]
    with background(command, env=os.environ | {"SNMP_PERSISTENT_DIR": str(folder), "MIBS": ""}):
        wait_for(lambda: (folder / "log").exists() and "NET-SNMP version" in (folder / "log").read_text())
        yield Router("r1", "snmp", "127.0.0.1", port, password_file=secret(folder, "neighbours"))


@pytest.mark.parametrize("version", ["2c", "3"])
def test_snmp_reads_the_kernels_counters(snmpd, tmp_path, version):
    if version == "3":
        snmpd = replace(
            snmpd,
            username="watcher",
            authentication="sha256",
            password_file=secret(tmp_path, "authenticated"),
            privacy_file=secret(tmp_path, "confidential"),
        )
    bursts, counters = first(snmp, snmpd, 2), RouterCounters(SENSORS, 0.2)
    assert (
        0
        < bursts[1]["lo", SENSORS.column["in-octets"]][0]
        <= int(Path("/sys/class/net/lo/statistics/rx_bytes").read_text())
    )
    assert bursts[1]["lo", SENSORS.column["oper-status"]][0] == 1
    counters.interval = bursts[1]["lo", 2][1] - bursts[0]["lo", 2][1]
    frame = [counters.update(burst) for burst in bursts][1]
    assert frame.rates[frame.places.index("lo"), IN_PACKETS] >= 0
    with pytest.raises(RouterError) as refusal:
        first(snmp, replace(snmpd, password_file=secret(tmp_path, "not-the-word")))
    assert "not-the-word" not in str(refusal.value)


@pytest.fixture
def target(tmp_path):
    require("openssl")
    with Target(tmp_path) as running:
        login = {"username": "watcher", "password_file": secret(tmp_path, "sesame")}
        yield running, Router("r1", "gnmi", "127.0.0.1", running.port, ca_file=str(running.certificate), **login)


def test_gnmi_verifies_the_target(target, tmp_path):
    running, router = target
    for wrong in ({"ca_file": str(certificate(tmp_path, "other")[1])}, {"ca_file": None}, {"server_name": "elsewhere"}):
        with pytest.raises(RouterError, match="UNAVAILABLE"):
            first(gnmi, replace(router, **wrong))
    with pytest.raises(RouterError, match="UNAUTHENTICATED"):
        first(gnmi, replace(router, password_file=secret(tmp_path, "wrong")))
    assert not running.requests
    assert first(gnmi, router)[0]["eth0", SENSORS.column["in-unicast"]][0] % 8000 == 0
    assert len(running.requests[0]) == sum(len(entry.leaves) for entry in SENSORS.paths("openconfig"))


def test_gnmi_reconnects_and_falls_back_to_the_first_group(target):
    (running, router), seen, problems = target, [], []
    running.refuse = "ethernet"

    async def until(condition):
        while not condition():
            await asyncio.sleep(0.02)

    async def follow():
        task = asyncio.create_task(
            collect(router, SENSORS, 0.1, seen.append, lambda topic, text: problems.append((topic, bool(text))))
        )
        await until(lambda: seen)
        await asyncio.to_thread(running.__exit__)
        await until(lambda: problems[-1] == ("input", True))
        running.__enter__()
        await until(lambda: problems[-1] == ("input", False))
        task.cancel()

    asyncio.run(asyncio.wait_for(follow(), 30))
    assert problems[0] == ("sensors", True)
    assert len(running.requests) == 3


def test_gnmi_json_values():
    gathered = gnmi.Notifications(SENSORS.paths("openconfig"), SENSORS)
    state = {"oper-status": "LOWER_LAYER_DOWN", "counters": {"in-octets": "99", "unwanted": 1}}
    value = pb.TypedValue(
        json_ietf_val=json.dumps({"openconfig-interfaces:interface": [{"name": "e1", "state": state}]}).encode()
    )
    gathered.add(
        pb.Notification(
            timestamp=5 * 10**9, update=[pb.Update(path=path("openconfig-interfaces:interfaces"), val=value)]
        )
    )
    assert gathered.readings == {
        ("e1", SENSORS.column["oper-status"]): (0, 5),
        ("e1", SENSORS.column["in-octets"]): (99, 5),
    }
