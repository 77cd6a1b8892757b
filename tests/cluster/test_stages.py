"""The pieces between a collector and a detector, and several cores in one process."""

import time

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from support.daemon import Running, netreeve
from support.flows import START
from support.load import NETWORK, Blaster

from netreeve.app.cluster.member import Beat
from netreeve.app.detection import Detection
from netreeve.app.sensing import batches
from netreeve.app.sensing.batches import Batch, ExporterKey, Packed
from netreeve.app.sensing.inbox import Inbox
from netreeve.app.sensing.partitions import Partitions
from netreeve.app.sensing.splitter import TAP_LANE, TAPPED_PER_SECOND, Splitter
from netreeve.lab.traffic import dns_amplification, resolver, sample, syn_flood, web_server
from netreeve.model import flows as f
from netreeve.model.prefixes import holds, parse_prefix
from netreeve.model.protection import Protected
from netreeve.twin.snapshots import merged

PREFIXES = ["198.51.100.0/24", "2001:db8::/32", "203.0.113.0/24"]
PROTECTED = [Protected(prefix, partition=number) for number, prefix in enumerate(PREFIXES)]
HOSTS = ["198.51.100.7", "2001:db8::7", "203.0.113.7"]
NORMAL = [stream for host in HOSTS for stream in (web_server(host, 6000), resolver(host, 4000))]


def key_of(index):
    return ExporterKey(0, index, 0)


@given(st.integers(1, 9).flatmap(lambda count: arrays(np.int64, (f.COLUMNS, count))), st.integers(0, 63))
def test_a_batch_crosses_the_wire_unchanged(flows, shift):
    batch = Batch("here", {3: key_of(3)}, flows >> shift)
    copy = batches.decode(batches.encode(Packed.of(batch))).unpacked()
    assert (copy.collector, copy.exporters, copy.flows.tolist()) == ("here", batch.exporters, batch.flows.tolist())


def test_a_heartbeat_whose_clock_would_overflow_the_flows_times_is_refused():
    with pytest.raises(ValueError, match="clock"):
        msgspec.msgpack.decode(msgspec.msgpack.encode(Beat("c", "collector", "here", 2**64 - 1, 0, {})), type=Beat)


def test_a_damaged_batch_is_refused_or_has_a_batchs_shape():
    whole, random = (
        batches.encode(Packed.of(Batch("c", {0: key_of(0)}, sample(NORMAL, START, 0, 0.1, 100)))),
        np.random.default_rng(0),
    )
    refused = 0
    for _ in range(3000):
        damaged = bytearray(whole[: random.integers(len(whole) * 4)])
        for place in random.integers(min(len(damaged), 200) or 1, size=2 * bool(damaged)):
            damaged[place] = random.integers(256)
        try:
            assert len(batches.decode(damaged).unpacked().flows) == f.COLUMNS
        except ValueError:
            refused += 1
    assert refused > 1000


def test_a_prefix_stays_with_the_widest_around_it_and_does_not_move_when_others_come():
    few = [Protected(f"10.{number}.0.0/16") for number in range(40)]
    before, after = (
        Partitions(few, 4),
        Partitions([Protected("10.3.7.0/24", partition=1), Protected("11.0.0.0/8"), *few], 4),
    )
    assert sorted(before.entries) == [0, 1, 2, 3]
    assert all(before.of(entry.prefix) == after.of(entry.prefix) for entry in few)
    assert after.of("10.3.7.9/32") == after.of("10.3.0.0/16")


def test_each_partition_gets_exactly_its_flows_and_the_taps_a_fair_sample():
    flows, lanes = sample([*NORMAL, web_server("192.0.2.9", 9000)], START, 0, 2, 1), {}
    flows[f.SRC_HIGH, ::50], flows[f.SRC_LOW, ::50] = 0, 0xFFFF_CB007101  # from one partition to another
    splitter = Splitter(
        "",
        Partitions(PROTECTED, 3),
        key_of,
        lambda lane, b: lanes.setdefault(lane, []).append(b.flows.copy()),
        lambda: True,
    )
    for first in range(0, flows.shape[1], 3000):
        part = np.ascontiguousarray(flows[:, first : first + 3000])
        splitter.step(part, part.shape[1])
        splitter.advance(int(part[f.ARRIVAL, -1]))
    for number, prefix in enumerate(map(parse_prefix, PREFIXES)):
        ours = holds(prefix, flows[f.SRC_HIGH], flows[f.SRC_LOW]) | holds(prefix, flows[f.DST_HIGH], flows[f.DST_LOW])
        assert np.array_equal(np.concatenate(lanes[number], axis=1), flows[:, ours])
    tapped = np.concatenate(lanes[TAP_LANE], axis=1)
    assert tapped.shape[1] < 3.5 * TAPPED_PER_SECOND
    assert tapped[f.SAMPLING].sum() == pytest.approx(flows.shape[1], rel=0.03)


def test_an_exporter_that_sends_to_two_collectors_counts_once_and_survives_the_loss_of_one():
    inbox, counted = Inbox(lambda: 1 << 62, 0), []
    for tenth in range(60):
        flows = f.new_flows(2)
        flows[f.ARRIVAL], flows[f.EXPORTER] = tenth * f.SECOND // 10, [0, 1]
        first = Batch("first", {0: key_of(7), 1: key_of(8)}, flows.copy())
        second = Batch("second", {0: key_of(9), 1: key_of(7)}, flows.copy())
        kept = [inbox.admit(batch) for batch in [first] * (tenth < 30) + [second]]
        counted.append(sorted(inbox.key_of(number).low for part in kept for number in part[f.EXPORTER].tolist()))
    assert counted == [[7, 8, 9]] * 30 + [[9]] * 9 + [[7, 9]] * 21


def test_baselines_of_several_partitions_restore_into_one_twin_and_back():
    flows, snapshots = sample(NORMAL, START, 0, 400, 500), []
    for entry in PROTECTED:
        (part := Detection([entry])).step(flows.copy(), flows.shape[1])
        snapshots.append(part.engine.traffic.snapshot())
    saved, whole, alone = (
        merged(snapshots),
        Detection(PROTECTED).engine.traffic,
        Detection(PROTECTED[1:2]).engine.traffic,
    )
    whole.restore(saved)
    alone.restore(saved)
    for traffic, hosts in ((whole, HOSTS), (alone, HOSTS[1:2])):
        for host in hosts:
            assert traffic.usual(parse_prefix(host)).going(0).pps.sum() == pytest.approx(10_000, rel=0.15)
        inbound = traffic.network.used[traffic.network.used["kind"] >> 4 == 0]
        assert inbound["usual"][:, 0].sum() == pytest.approx(10_000 * len(hosts), rel=0.1)


def test_several_cores_decide_as_one_does_and_keep_what_they_learn(tmp_path):
    tables = "".join(f'[[protect]]\nprefix = "{prefix}"\npartition = {n}\n' for n, prefix in enumerate(PREFIXES))
    floods, found = [dns_amplification(HOSTS[0], 90_000, 0), syn_flood(HOSTS[1], 90_000, 0)], []
    for cores in (3, 1):
        with Running(tmp_path, f'{tables}[flows]\nlisten = ["127.0.0.1:0"]\ncores = {cores}') as daemon:
            if cores > 1:
                daemon.play(NORMAL, 16, "ipfix", 100)
            daemon.play([*NORMAL, *floods], 3, "ipfix", 100)
            status = daemon.command("status")
            assert status["flows"]["flows"] == status["flows"]["protected_flows"] > 0
            assert len(status["flows"]["exporters"]) == 1
            found.append({(i["target"], *sorted(i["vectors"])) for i in status["incidents"]})
            rules = [rule for incident in status["incidents"] for rule in incident["rules"]]
            assert len({rule["id"] for rule in rules}) == len(rules) >= 2
            assert all(3000 < incident["usual_pps"] < 13_000 for incident in status["incidents"])
            assert {host["host"] for host in daemon.get("traffic/busiest")} == set(HOSTS)
    assert found[0] == found[1] and len(found[0]) == 2


def test_overload_is_shed_by_sampling_and_said_and_the_flood_is_still_found(tmp_path):
    with Running(tmp_path, f'[[protect]]\nprefix = "{NETWORK}"') as daemon, daemon.flow_socket() as sender:
        with Blaster(sender, 200_000, domain=9) as blaster:
            blaster.rate = 1e9
            assert "by sampling" in daemon.wait("alert", 60, key="flows:shed")["message"]
            deadline = time.monotonic() + 60
            while not daemon.seen("rule") and time.monotonic() < deadline:
                daemon.play([dns_amplification("198.18.3.7", 400_000, 0)], 1, "ipfix", 100)
        assert {rule["match"]["dst"] for rule in daemon.seen("rule")} == {"198.18.3.7/32"}


@pytest.mark.parametrize(
    ("table", "role", "message"),
    [
        ('[cluster]\nservers = ["127.0.0.1:4222"]', None, "pass --role"),
        ("", "detector", "needs a [cluster] table"),
        ('[cluster]\nservers = ["10.0.0.1:4222"]', "detector", "set `user` and `password`"),
        ('[cluster]\nservers = ["nats://me:secret@10.0.0.1:4222"]', "detector", "HOST:PORT"),
        ('[cluster]\nservers = ["127.0.0.1:1"]\ntls_ca = "missing.crt"', "detector", "cannot load the TLS files"),
    ],
)
def test_a_role_that_cannot_work_says_why(tmp_path, table, role, message):
    (config := tmp_path / "netreeve.toml").write_text(f'[[protect]]\nprefix = "{NETWORK}"\n{table}')
    said = netreeve("run", "--config", config, *["--role", role] * bool(role), status=1).stderr
    assert message in said and "secret" not in said
