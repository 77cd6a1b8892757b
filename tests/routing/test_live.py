import asyncio
import json
import socket
import threading
import time
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
from support.daemon import Running, netreeve
from support.machine import wait_for

from netreeve.app.rerouting.senses import FlowDemands
from netreeve.app.rerouting.settings import Router, Settings
from netreeve.decide.routing import relief
from netreeve.lab.traffic import Stream, sample
from netreeve.model import flows as f
from netreeve.model.changes.mitigation import Filter
from netreeve.model.changes.rerouting import Reroute
from netreeve.model.errors import InputError
from netreeve.model.match import Match
from netreeve.model.proposal import Entry, Proposal
from netreeve.observe.topologies import read_topology
from netreeve.twin.demands import Demands
from netreeve.twin.matrix.meter import Edge, Meter, Window
from netreeve.twin.steering import Steering

# a reaches d and e through b; the way through c is longer, and s hangs on a.
NET = """default capacity=10M
a -- b
b -- d capacity=1G
d -- e capacity=1G
a -- c weight=2
c -- d capacity=1G
a -- s capacity=1G
"""
TO_D, TO_E = "198.51.100.0/24", "203.0.113.0/24"
ROUTERS = f"""
[[routing.router]]
node = "d"
prefixes = ["{TO_D}"]
segment = "16004"
[[routing.router]]
node = "e"
prefixes = ["{TO_E}"]
[[routing.router]]
node = "a"
exporters = ["127.0.0.1"]
"""


def settings(folder, actuator, more=""):
    (folder / "net").write_text(NET)
    return f"""[modes]\nrouting = "auto"\n[supervisor]\nallow_lasting = ["{actuator}"]
[routing]\ntopology = "{folder}/net"\ninterval = 0.25\nwindow = 1.5\nhold = 0.5\n{more}\n{ROUTERS}"""


def stream(target, mbps, port=5001):
    return Stream(target, 17, port, 5001, mbps * 125, ((1, 1000, 1000, 0),))


def twin_of(tmp_path, mbps=7, down=()):
    (tmp_path / "net").write_text(NET)
    topology = read_topology(tmp_path / "net")
    return Steering(topology.without(down), Demands(np.array([0, 0]), np.array([2, 3]), np.full(2, mbps * 1e6)))


def via(node, neighbour, link, target="d"):
    return Reroute(node, target, neighbour, link, ("10.0.0.1",), (TO_D,))


def test_loops_are_refused_in_rehearsal(tmp_path):
    twin = twin_of(tmp_path)
    assert relief.rehearse(twin, via("a", "c", "a-c"), [], []).harm == 0
    assert "no better" in relief.rehearse(twin, via("a", "b", "a-b"), [], [])
    with pytest.raises(InputError, match=r"could loop: (a > s > a|s > a > s)"):
        relief.rehearse(twin, via("a", "s", "a-s"), [], [])
    with pytest.raises(InputError, match="could loop"):  # safe only for as long as the other change stays
        relief.rehearse(twin, via("b", "a", "a-b"), [via("a", "c", "a-c")], [])


def test_a_flood_is_filtered_first_and_a_reroute_goes_when_it_is_not_needed(tmp_path):
    detour, busy, calm = via("a", "c", "a-c"), twin_of(tmp_path), twin_of(tmp_path, 3)
    engine = relief.Relief(relief.by_next_hops(lambda target: [detour] * (target == "d")), 0.9, 10, 5, 60)
    assert [engine.step(busy, [], [2], True, now).changes for now in (0, 11, 59, 61)] == [[], [], [], [detour]]
    assert engine.step(calm, [detour], [], False, 100).changes == [detour]
    assert [engine.step(calm, [detour], [], True, now).changes for now in (200, 211)] == [[detour], []]
    assert [engine.step(busy, [], [], True, now).changes for now in (300, 311)] == [[], [detour]]
    assert engine.step(twin_of(tmp_path, down=[6, 7]), [detour], [], True, 312).changes == []


def test_verdicts_come_from_counters():
    def judged(seen):
        return relief.verdict({"hot": 1.0, "other": 0.1}, seen, "hot", 0.7, 0.9).verdict

    cases = [{"hot": 0.7, "other": 0.5}, {"hot": 0.99}, {"hot": 0.7, "other": 1.1}, {}]
    assert [judged(seen) for seen in cases] == ["helped", "no-effect", "harmed", "unknown"]


def test_flows_count_once_by_exporter_and_longest_prefix():
    edges = [Edge(["0.0.0.0/0"], True, [2]), Edge([TO_D], True, []), Edge(["198.51.100.128/25"], False, [])]
    flows = sample([stream("198.51.100.7", 8), stream("198.51.100.200", 16, 53), stream("192.0.2.1", 4)], 0, 0, 10, 5)
    meter, entry = Meter(edges), np.array([0])

    def mbps():
        meter.add(flows, flows.shape[1], entry)
        return Window(10, 0).add(meter.take(), 10)[0] / 1e6

    assert mbps() == pytest.approx([4, 8, 16, 0], rel=0.1)
    meter.stopped = [Match(dst=TO_D, sport=((53, 53),))]
    assert mbps() == pytest.approx([4, 8, 0, 0], rel=0.1)
    flows[f.INPUT] = 2
    assert not mbps().any()


def test_a_filter_in_force_takes_its_flood_out_of_the_demands():
    routers = Router("a", exporters=("127.0.0.1",)), Router("d", (TO_D,)), Router("e", (TO_E,))
    rule = Proposal(
        id="r-1",
        engine="ddos",
        change=Filter(Match("198.51.100.7/32", sport=((53, 53),))),
        key="",
        subject="",
        reason="",
    )
    entry = Entry(proposal=rule, proposed_at=0)

    async def among_taps(work):
        return work()

    floods = SimpleNamespace(sensing=SimpleNamespace(among_taps=among_taps))
    demands = FlowDemands(
        Settings(router=routers, window=2, interval=1), SimpleNamespace(entries=lambda: [entry], floods=floods)
    )
    flows, start = (
        sample([stream("198.51.100.7", 80, 53), stream("198.51.100.7", 8), stream("203.0.113.7", 8)], 0, 0, 1, 1),
        time.monotonic(),
    )

    demands.window = Window(2, start)

    def mbps(second):
        demands._meter.add(flows, flows.shape[1], np.array([0]))
        return asyncio.run(demands.refresh(start + second))[0, 1:3] / 1e6

    mbps(1)
    assert mbps(2) == pytest.approx([88, 8], rel=0.1) and demands.flooded == [1]
    entry.state = "active"
    assert (
        mbps(3) == pytest.approx([0, 8], rel=0.1) and not demands.flooded and not demands.window.is_complete(start + 3)
    )
    mbps(4)
    assert mbps(5.001) == pytest.approx([8, 8], rel=0.1)


def test_congestion_seen_in_flows_becomes_a_segment_list(tmp_path):
    exported = tmp_path / "segments.json"
    with Running(tmp_path, settings(tmp_path, "segments", f'segments_file = "{exported}"')) as daemon:

        def policies():
            daemon.play([stream("198.51.100.7", 7.5), stream("203.0.113.7", 6)], 0.5, sampling=2)
            return json.loads(exported.read_text())["policies"]

        (policy,) = wait_for(policies, 45, 0)
        assert (policy["node"], policy["segments"], policy["prefixes"]) in [
            ("a", ["c", "16004"], [TO_D]),
            ("a", ["c", "e"], [TO_E]),
        ]
        assert time.time() < policy["until"] < time.time() + 121
        token = (daemon.state / "operator.token").read_text().strip()
        with httpx.Client(
            base_url=daemon.ready["api"] + "/api/routing",
            headers={"Authorization": f"Bearer {token}"},
            timeout=60,
        ) as api:
            assert api.get("/topology").json()["links"][0]["capacity"] == 1e7
            assert api.post("/route", json={"source": "a", "target": "e"}).json()["path"] == list("abde")
            assert api.post("/whatif", json={"fail": ["a-b"]}).json()["links"][0]["load"] == 0
            assert api.get("/sweep").json()[0]["cut_off"] > 0
            assert api.post("/whatif", json={"fail": ["nowhere"]}).status_code == 400
    assert json.loads(exported.read_text())["policies"] == []


def test_a_congested_link_is_relieved_by_a_route_that_expires(tmp_path, namespace, stack):
    a, b, c, d = (namespace() for _ in range(4))
    for number, (left, right) in enumerate([(a, b), (a, c), (b, d), (c, d)]):
        left.link(f"v{number}", f"10.0.{number}.1/24", right, f"v{number}", f"10.0.{number}.2/24")
    for router, gateway in ((a, "10.0.0.2"), (b, "10.0.2.2"), (c, "10.0.3.2")):
        router.run(["sh", "-c", "echo 1 > /proc/sys/net/ipv4/ip_forward"])
        for prefix in (TO_D, TO_E):
            router.run(f"ip route add {prefix} via {gateway} metric 20")
    d.run(["sh", "-c", "for f in /proc/sys/net/ipv4/conf/*/rp_filter; do echo 0 > $f; done"])
    for prefix in (TO_D, TO_E):
        d.run(f"ip route add local {prefix} dev lo")
    a.run("tc qdisc add dev v0 root tbf rate 10mbit burst 30k limit 30k")
    (tmp_path / "demands").write_text("a -> d 7M\na -> e 7M\n")
    text = settings(tmp_path, "routes", f'demands = "{tmp_path}/demands"\nduration = 8').replace('"auto"', '"approve"')
    text = text.replace('exporters = ["127.0.0.1"]', 'next_hops = { b = "10.0.0.2", c = "10.0.1.2" }')
    sender, done = stack.enter_context(a.socket(socket.AF_INET, socket.SOCK_DGRAM)), threading.Event()
    sender.setblocking(False)
    stack.enter_context(d.socket(socket.AF_INET, socket.SOCK_DGRAM)).bind(("", 5001))

    def send():
        start, sent = time.monotonic(), 0
        while not done.wait(0.005):
            while sent < (time.monotonic() - start) * 7e6 / 8 / 1442:
                sent += 1
                for address in ("198.51.100.7", "203.0.113.7"):
                    try:
                        sender.sendto(bytes(1400), (address, 5001))
                    except BlockingIOError:
                        continue

    def dropped():
        before = json.loads(a.run("tc -j -s qdisc show dev v0"))[0]["drops"]
        time.sleep(0.5)
        return json.loads(a.run("tc -j -s qdisc show dev v0"))[0]["drops"] - before

    def ours():
        return a.run("ip route show proto 214")

    thread = threading.Thread(target=send)
    thread.start()
    stack.callback(lambda: (done.set(), thread.join()))
    with Running(tmp_path, text, inside=a) as daemon:
        daemon.wait("change", 90, id="t-1", state="pending")
        assert dropped() > 50 and not ours()
        daemon.command("approve", "t-1")
        assert "via 10.0.1.2" in wait_for(ours)
        wait_for(lambda: dropped() == 0, 6)
        assert json.loads(d.run("ip -j -s link show v3"))[0]["stats64"]["rx"]["packets"] > 100
        daemon.wait("change", id="t-1", state="ended", note="its time was up", verdict="helped")
        wait_for(lambda: not ours())
        daemon.wait("change", id="t-2", state="pending")
        daemon.command("approve", "t-2")
        wait_for(ours)
        daemon.process.kill()
    assert ours()
    netreeve("withdraw", "--all", "--state", daemon.state, inside=a)
    assert not ours() and a.run("ip route").count("metric 20") == 2
