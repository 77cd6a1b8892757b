"""The rehearsal's matcher, the kernel, and what a BGP peer decodes all mean the same by a rule."""

import asyncio
import json
import random
import socket
import time

import numpy as np
import pytest
from support.bgp import Bird, GoBgp, router_verdicts
from support.machine import require, wait_for

from netreeve.act.bgp.actuator import Bgp
from netreeve.act.bgp.settings import BgpSettings, Peer
from netreeve.act.render import bird, iosxr, junos, nftables
from netreeve.act.render.flowspec import all_routes, routes_for
from netreeve.lab.exporter import frames
from netreeve.lab.traffic import as_packets
from netreeve.model import flows as f
from netreeve.model.changes.mitigation import Filter
from netreeve.model.exemptions import exempt_pairs
from netreeve.model.match import Match, TcpFlags
from netreeve.model.packets import matched
from netreeve.model.prefixes import address_of, halves, parse_prefix, wide
from netreeve.model.proposal import Lease, Proposal
from netreeve.model.protection import Protected
from netreeve.supervise.safety import Safety

NEAR = {4: ["198.51.100.7", "198.51.100.8", "198.51.100.200"], 6: ["2001:db8::7", "2001:db8::8", "2001:db8:0:1::1"]}
FAR = {4: ["192.0.2.1", "192.0.2.9", "203.0.113.5"], 6: ["3fff::1", "3fff::9", "3fff:1::5"]}
TARGETS = {4: ["198.51.100.7/32", "198.51.100.0/25"], 6: ["2001:db8::7/128", "2001:db8::/64"]}
REMOTES = {4: ["192.0.2.0/24", "203.0.113.5/32"], 6: ["3fff::/32", "3fff:1::5/128"]}
PROTECTED = [
    Protected("198.51.100.0/24", ("192.0.2.9",), blackhole=True),
    Protected("2001:db8::/48", ("3fff::9",), blackhole=True),
]
EXEMPT = exempt_pairs(PROTECTED, ["198.51.100.8"])
PORTS, LENGTHS, TYPES = [0, 53, 54, 179, 180, 1024, 65535], [128, 129, 300, 301, 1500], [0, 3, 8, 128]


def random_flows(choose, version, count=500):
    flows = f.new_flows(count)
    for row in flows.T:
        ends = [halves(wide(parse_prefix(choose.choice(side[version]))[0])) for side in (FAR, NEAR)]
        row[f.SRC_HIGH : f.DST_LOW + 1] = np.ravel(ends if choose.random() < 0.8 else ends[::-1])
        row[f.PROTO] = choose.choice([6, 6, 17, 17, 47, 1 if version == 4 else 58])
        row[[f.SPORT, f.DPORT, f.BYTES, f.ICMP_TYPE]] = (
            *choose.choices(PORTS, k=2),
            choose.choice(LENGTHS),
            choose.choice(TYPES),
        )
        row[[f.PACKETS, f.TCP_FLAGS, f.MARKS]] = (
            1,
            choose.choice([0, 2, 4, 16, 18, 24, 194]),
            f.FRAGMENT * (choose.random() < 0.2),
        )
    return flows


def random_filter(choose, version, limits=False):
    def maybe(chance, value):
        return value if choose.random() < chance else None

    def ranges(values):
        return tuple(tuple(sorted(choose.choices(values, k=2))) for _ in range(choose.randint(1, 2)))

    while True:
        ends = choose.choice(TARGETS[version]), maybe(0.2, choose.choice(REMOTES[version]))
        match = Match(
            *(ends if choose.random() < 0.8 else ends[::-1]), maybe(0.6, tuple(choose.sample([1, 6, 17, 47, 58], choose.randint(1, 3)))),
            maybe(0.3, ranges(PORTS)), maybe(0.3, ranges(PORTS)), maybe(0.3, ranges(LENGTHS)), maybe(0.15, ranges(TYPES)),
            maybe(0.25, choose.choice([TcpFlags(2, 16), TcpFlags(18, 0), TcpFlags(0, 63), TcpFlags(194, 61)])), maybe(0.25, choose.random() < 0.6),
        )  # fmt: skip
        change = (
            Filter(match, "rate-limit", choose.choice([80_000, 8_000_000]))
            if limits and choose.random() < 0.5
            else Filter(match)
        )
        if not Safety(PROTECTED, ["198.51.100.8"]).refusal(change) and routes_for(change, EXEMPT):
            return change


def intended(changes, flows):
    """For each packet, the strictest rate in bytes a second (0 is a discard), or infinity. -1 where either is right."""
    packets = as_packets(flows)
    rates = np.min([np.where(matched(c.match, packets) > 0, (c.rate_bps or 0) / 8, np.inf) for c in changes], axis=0)
    on_179 = (
        np.isin(packets["proto"], (6, 17))
        & ~packets["fragment"]
        & ((packets["sport"] == 179) | (packets["dport"] == 179))
    )
    spared = np.any([matched(pair, packets) > 0 for pair in EXEMPT], axis=0) | (on_179 & (packets["proto"] == 6))
    return np.where(spared, np.inf, np.where(on_179, -1, rates))  # FlowSpec may spare UDP port 179 along with TCP's


def assert_same(found, expected, changes):
    assert ((found == expected) | (expected == -1)).all(), changes


def test_the_kernel_drops_exactly_what_the_matcher_matches(namespace, stack):
    require("nft")
    sender, router, choose, dropped = namespace(), namespace(), random.Random(1), 0
    sender.link("out", "192.0.2.253/30", router, "in", "192.0.2.254/30")
    router.run("ip link set in address 02:00:00:00:00:02")
    wire = stack.enter_context(sender.socket(socket.AF_PACKET, socket.SOCK_RAW))
    wire.bind(("out", 0))
    witness = """table inet witness { set passed { type ether_addr; flags dynamic; }
        chain after { type filter hook prerouting priority -440; add @passed { ether saddr }; drop; }; }"""
    for number in range(60):
        version = (4, 6)[number % 2]
        flows, changes = (
            random_flows(choose, version, 200),
            [random_filter(choose, version) for _ in range(1 + number % 3)],
        )
        rules = [nftables.Named(f"c{i}", change, 60) for i, change in enumerate(changes)]
        router.run("nft -f -", nftables.ruleset(rules, EXEMPT) + nftables.removal("witness") + witness)
        for index, (start, length) in enumerate(zip(frames(flows, version == 6), flows[f.BYTES], strict=True)):
            frame = bytearray(start.tobytes().ljust(14 + length, b"\0"))
            frame[6:12] = 6, 0, 0, 0, 0, index
            if version == 4:
                frame[24:26] = (-int.from_bytes(frame[14:34]) % 0xFFFF).to_bytes(2)
            wire.send(frame)
        passed = json.loads(router.run("nft -j list set inet witness passed"))["nftables"][1]["set"].get("elem", [])
        found = np.array([np.inf if f"06:00:00:00:00:{index:02x}" in passed else 0 for index in range(200)])
        assert_same(found, intended(changes, flows), changes)
        dropped += (found == 0).sum()
    assert dropped > 300


def as_dicts(flows):
    columns = {
        "proto": f.PROTO,
        "sport": f.SPORT,
        "dport": f.DPORT,
        "flags": f.TCP_FLAGS,
        "icmp_type": f.ICMP_TYPE,
        "length": f.BYTES,
        "fragment": f.MARKS,
    }
    return [
        {"src": address_of(*row[3:5]), "dst": address_of(*row[5:7])} | {k: row[c] for k, c in columns.items()}
        for row in flows.T.tolist()
    ]


def assert_peer_agrees(peer, changes, choose, version):
    routes = peer.routes(f"ipv{version}-flowspec")
    assert len(routes) == len(all_routes(changes, EXEMPT))
    flows = random_flows(choose, version, 300)
    found = np.array([min(rates, default=np.inf) for rates in router_verdicts(routes.values(), as_dicts(flows))])
    assert_same(found, intended(changes, flows), changes)
    return np.isfinite(found).sum()


def test_a_router_that_follows_the_rfc_applies_the_strictest_rule_and_spares_the_exempt(tmp_path, stack):
    peer, choose = stack.enter_context(GoBgp(tmp_path).running()), random.Random(2)
    actuator = Bgp(
        BgpSettings(64496, "192.0.2.1", (Peer(peer.address, "127.0.0.1", 64496, peer.port),)),
        EXEMPT,
        tmp_path / "bgp",
        60,
    )

    async def hold(changes):
        leases = [
            Lease(Proposal(id=str(i), engine="ddos", change=c, key="", subject="", reason=""), 0)
            for i, c in enumerate(changes)
        ]
        async with asyncio.timeout(30):
            while (await actuator.apply(leases)).problem or len(peer.routes()) != len(all_routes(changes, EXEMPT)):
                await asyncio.sleep(0.05)

    async def compare():
        hit = 0
        try:
            for version in (4, 6) * 8:
                await hold([])
                await hold(changes := [random_filter(choose, version, limits=True) for _ in range(5)])
                hit += assert_peer_agrees(peer, changes, choose, version)
        finally:
            await actuator.close()
        return hit

    assert asyncio.run(compare()) > 500


@pytest.mark.parametrize("version", [4, 6])
def test_the_text_for_bird_means_the_same(tmp_path, stack, version):
    peer, choose = stack.enter_context(GoBgp(tmp_path).running()), random.Random(version)
    changes = [change for _ in range(40) if (change := random_filter(choose, version, limits=True)).match.proto][:12]
    onward = f"""protocol bgp onward {{ local 127.0.0.1 port {Bird(tmp_path).port} as 64496; neighbor {peer.address} port {peer.port} as 64496;
        strict bind on; connect delay time 1; connect retry time 1; flow{version} {{ table netreeve_flow{version}; export all; }}; }}"""
    stack.enter_context(Bird(tmp_path, bird.render(changes, EXEMPT) + onward).running())
    wait_for(lambda: len(peer.routes()) == len(all_routes(changes, EXEMPT)), 40)
    assert assert_peer_agrees(peer, changes, choose, version) > 20


def test_the_kernel_ends_a_rule_at_its_lease_and_holds_a_limit(namespace, stack):
    require("nft")
    host = namespace()
    sender, receiver = (stack.enter_context(host.socket(socket.AF_INET, socket.SOCK_DGRAM)) for _ in range(2))
    receiver.bind(("127.0.0.1", 9))
    receiver.settimeout(0.1)

    def delivered():
        for _ in range(80):
            sender.sendto(bytes(972), ("127.0.0.1", 9))
        count = 0
        try:
            while receiver.recv(2000):
                count += 1
        except TimeoutError:
            return count

    change = Filter(Match(dst="127.0.0.1/32", proto=(17,)), "rate-limit", 80_000)
    host.run("nft -f -", nftables.ruleset([nftables.Named("c", change, 3)], []))
    assert 10 <= delivered() <= 30
    time.sleep(3.1)
    assert delivered() == 80


SYN_FLOOD = Filter(
    Match(
        dst="198.51.100.7/32",
        proto=(6,),
        sport=((1024, 65535),),
        dport=((443, 443),),
        length=((40, 40),),
        tcp_flags=TcpFlags(2, 16),
    )
)


def test_the_text_for_junos():
    assert [line.removeprefix("set routing-options flow route netreeve-1 ") for line in junos.render([SYN_FLOOD], []).splitlines()[1:]] == [
        "match destination 198.51.100.7/32", "match protocol [ 6 ]", "match destination-port [ 443 ]", "match source-port [ 1024-65535 ]",
        "match packet-length [ 40 ]", 'match tcp-flags "syn & !ack"', "then discard",
    ]  # fmt: skip


def test_the_text_for_ios_xr():
    text = iosxr.render([SYN_FLOOD], [])
    assert " match destination-address ipv4 198.51.100.7 255.255.255.255\n match protocol 6\n" in text
    assert " match tcp-flag 0x02 bit-mask 0x12\n" in text
    assert " class type traffic NETREEVE-V4-1\n  drop\n" in text


def test_a_peer_without_accept_rules_gets_no_filter_that_could_touch_exempt_traffic():
    assert routes_for(SYN_FLOOD, EXEMPT, accept_rules=False) is None
    [route] = routes_for(Filter(Match(dst="198.51.100.7/32", proto=(6,), length=((40, 40),))), [], accept_rules=False)
    assert route.match.sport == route.match.dport == ((0, 178), (180, 65535))
