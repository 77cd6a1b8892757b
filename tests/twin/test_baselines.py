from ipaddress import ip_address, ip_network

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from support.flows import PROTECTED, START, replay

from netreeve.lab.history_replay import ceilings, replay_folder
from netreeve.lab.traffic import dns_amplification, resolver, sample, syn_flood, web_server
from netreeve.model import flows as f
from netreeve.model.coverage import Coverage, owner, owners
from netreeve.model.prefixes import halves, wide
from netreeve.model.protection import Protected
from netreeve.store.learned import Learned
from netreeve.twin import meters
from netreeve.twin.classes import STREAM
from netreeve.twin.traffic import HOSTS

HOST = "198.51.100.1"
MONDAY = 4 * 86400


def usual_pps(detection, kind):
    cells = detection.engine.traffic.shards[0].hosts.used
    return cells["usual"][cells["kind"] == kind, 0].sum()


def test_real_series_raise_few_alerts_and_added_floods_are_caught(data):
    result = replay_folder(data / "traffic-history/cesnet")
    assert result.alerts_a_month <= 1
    assert result.caught[5] >= 0.65
    assert result.caught[10] >= 0.88


def test_the_ceiling_follows_the_day_and_the_week():
    hours = np.arange(28 * 144) / 6
    rates = np.where((hours % 24 >= 9) & (hours % 24 < 17) & (hours // 24 % 7 < 5), 10_000.0, 100.0)
    tuesday_noon, tuesday_night, sunday_noon = ceilings(rates, MONDAY)[[22 * 144 + 72, 22 * 144 + 18, 27 * 144 + 72]]
    assert tuesday_noon > 1.3 * max(tuesday_night, sunday_noon)


def test_a_nightly_peak_is_expected_only_at_its_hour():
    detection = None
    for day in range(3):
        for hour, pps in ((2, 40_000), (14, 1000)):
            flows = sample([web_server(HOST, pps)], MONDAY + day * 86400 + hour * 3600, 0, 620, 5000)
            detection, _ = replay(flows, detection=detection)
    restarted = type(detection)(PROTECTED, shards=2)
    restarted.engine.traffic.restore(detection.engine.traffic.snapshot())
    detection, expected = restarted, []
    for hour in (2, 14):
        detection.engine.advance((MONDAY + 3 * 86400 + hour * 3600) * f.SECOND)
        cells = np.concatenate([shard.hosts.used for shard in detection.engine.traffic.shards])
        expected.append(cells["seasonal"][cells["kind"] == STREAM].item())
    assert expected[0] > 20_000 > 5000 > expected[1]


def test_neither_a_flood_nor_silence_is_learned():
    detection, _ = replay(sample([web_server(HOST, 10_000), syn_flood(HOST, 300_000, 100)], START, 0, 200, 2000))
    learned = usual_pps(detection, 0), usual_pps(detection, STREAM)
    assert learned[0] < 1000
    assert 8000 < learned[1] < 11_000
    detection.engine.advance((START + 86400) * f.SECOND)
    assert usual_pps(detection, STREAM) > 0.9 * learned[1]


def test_what_was_learned_survives_a_restart_with_other_shards(tmp_path):
    before, _ = replay(sample([resolver(HOST, 8000)], START, 0, 200, 500))
    learned = Learned(tmp_path, print)
    learned.save_baselines(before.engine.traffic.snapshot())
    after = type(before)(PROTECTED, shards=3)
    after.engine.traffic.restore(learned.load_baselines())
    flows = sample([resolver(HOST, 8000), dns_amplification(HOST, 100_000, 0)], START + 5000, 0, 3, 500)
    [incident] = replay(flows, detection=after)[1]
    assert 7000 < incident.usual_pps < 9000
    assert all(rule.expected.harm is not None for rule in incident.rules)


def test_a_damaged_file_is_set_aside(tmp_path):
    (tmp_path / "baselines.npz").write_bytes(b"PK\x03\x04 cut")
    warnings = []
    assert Learned(tmp_path, warnings.append).load_baselines() is None
    assert "damaged" in warnings[0]
    assert (tmp_path / "baselines.npz.damaged").exists()


def test_a_scan_neither_grows_the_tables_nor_hides_a_flood_or_evicts_a_baseline():
    host = "10.200.0.1"
    streams = [web_server(host, 10_000), syn_flood("10.0.0.0/9", 100_000, 100), dns_amplification(host, 30_000, 104)]
    flows = np.concatenate([sample(streams[:1], START, 0, 100, 100), sample(streams, START, 100, 106, 1)], axis=1)
    detection, incidents = replay(flows, [Protected("10.0.0.0/8")])
    assert detection.engine.traffic.shards[0].hosts.state[meters.USED] == HOSTS
    assert {incident.target for incident in incidents} == {"10.0.0.0/9", f"{host}/32"}
    assert usual_pps(detection, STREAM) > 8000


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["10.1.2.3", "10.1.130.0", "200.0.0.9", "2001:db8::1", "fd00::8000:0:0:1"]),
            st.integers(0, 112),
        ),
        min_size=1,
    )
)
def test_the_longest_protected_prefix_owns_an_address(choices):
    networks = [
        ip_network((address, 16 + bits if ":" in address else 8 + bits % 25), strict=False) for address, bits in choices
    ]
    coverage = Coverage([Protected(str(network)) for network in networks])
    for address in (a for network in networks for a in (network[0] - 1, network[0], network[-1], network[-1] + 1)):
        longest = max((n for n in networks if ip_address(address) in n), key=lambda n: n.prefixlen, default=None)
        found = owner(coverage.ranges, *halves(wide(address)))
        assert (coverage.networks[found] if found >= 0 else None) == longest
        many = np.empty(3, np.int64)
        owners(coverage.ranges, *(np.full(3, half) for half in halves(wide(address))), many)
        assert many.tolist() == [found] * 3
