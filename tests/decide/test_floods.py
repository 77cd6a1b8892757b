import subprocess
import sys
from dataclasses import replace

import msgspec
import numpy as np
import pytest
from support.flows import NETWORK, START, as_long_flows, decoded, incidents_of, replay, share_hit

from netreeve.lab.exporter import Exporter
from netreeve.lab.traffic import PAGES, Stream, dns_amplification, resolver, sample, syn_flood, web_server
from netreeve.model import flows as f
from netreeve.model.protection import Protected
from netreeve.observe.flows.decoder import Decoder

HOST, HOST6, ONSET = "198.51.100.7", "2001:db8::7", 150
SMALL = ((1, 60, 300, 0),)


def everyday(host=HOST):
    return [web_server(host, 8000), resolver(host, 4000), Stream(host, 17, 0, 27500, 4000, SMALL, 300, SMALL)]


def flood(proto, sport, dport, mix, peers=5000, host=HOST, pps=100_000, since=ONSET, until=float("inf")):
    return Stream(host, proto, sport, dport, pps, mix, peers, since=since, until=until)


FLOODS = {
    "dns-amplification": dns_amplification(HOST, 100_000, ONSET),
    "ntp-amplification": flood(17, 123, 0, ((1, 468, 468, 0),)),
    "memcached-amplification": flood(17, 11211, 27500, ((1, 1428, 1428, 0),), peers=5),
    "syn-flood": syn_flood(HOST, 100_000, ONSET),
    "syn-ack-reflection": flood(6, 80, 0, ((1, 44, 44, 18),)),
    "rst-flood": flood(6, 0, 443, ((1, 40, 40, 4),)),
    "tcp-flag-flood": flood(6, 0, 0, ((1, 40, 40, 41),)),
    "tcp-flood": flood(6, 0, 443, ((1, 1000, 1300, 24),), peers=10**8),
    "udp-flood": flood(17, 0, 27500, ((1, 700, 1400, 0),)),
    "icmp-flood": flood(1, 0, 0, ((1, 1400, 1400, 8),)),
    "fragments": flood(17, 0, 0, ((1, 1500, 1500, -1),)),
    "gre-flood": flood(47, 0, 0, ((1, 564, 564, 0),)),
}


@pytest.mark.parametrize("vector", FLOODS)
@pytest.mark.parametrize("export", ["samples", "flows"])
def test_a_flood_is_named_and_stopped_while_the_hosts_services_go_on(vector, export):
    flows = sample([*everyday(), FLOODS[vector]], START, 0, ONSET + 22, 500)
    [incident] = replay(flows if export == "samples" else as_long_flows(flows, 10))[1]
    assert (incident.target, incident.vectors[0] in (vector, "fragments")) == (f"{HOST}/32", True)
    assert vector in incident.vectors
    assert incident.rules[0].since - START - ONSET < (2 if export == "samples" else 12)
    assert incident.peak_pps == pytest.approx(100_000, rel=0.3 if export == "samples" else 0.6)
    assert 1 <= len(incident.rules) <= 4
    assert share_hit(incident.rules, FLOODS[vector]) > 0.95
    assert max(share_hit(incident.rules, service) for service in everyday()) < 0.02
    assert all(rule.expected.harm < 0.02 for rule in incident.rules)


def test_ipv6_is_treated_alike():
    attack = syn_flood(HOST6, 100_000, ONSET)
    [incident] = incidents_of([*everyday(HOST6), attack], ONSET + 3)
    assert incident.target == f"{HOST6}/128"
    assert share_hit(incident.rules, attack) == 1
    assert share_hit(incident.rules, everyday(HOST6)[0]) == 0


SURGES = {
    "flash crowd": web_server(HOST, 100_000, ONSET),
    "download": Stream(HOST, 6, 443, 0, 150_000, PAGES[:1], 2, ((1, 52, 52, 16),), 0.1, ONSET),
    "quic download": Stream(HOST, 17, 443, 0, 100_000, ((1, 1278, 1278, 0),), 200, ((1, 70, 70, 0),), 0.15, ONSET),
    "game launch": Stream(HOST, 17, 0, 7777, 100_000, SMALL, 3000, SMALL, since=ONSET),
    "busy resolver": replace(resolver(HOST, 80_000), since=ONSET),
    "vpn transfer": Stream(HOST, 17, 4500, 4500, 100_000, ((1, 1400, 1400, 0),), 1, ((1, 130, 130, 0),), 0.4, ONSET),
}


@pytest.mark.parametrize("name", SURGES)
@pytest.mark.parametrize("export", ["samples", "flows", "inbound only"])
def test_a_surge_is_recorded_and_gets_no_rule(name, export):
    flows = sample([*everyday(), SURGES[name]], START, 0, ONSET + 70, 500)
    flows = {"samples": flows, "flows": as_long_flows(flows, 60), "inbound only": flows[:, flows[f.INPUT] == 1]}[export]
    detection, incidents = replay(flows)
    assert incidents == []
    assert (f"{HOST}/32", "inbound") in {
        (surge.target, surge.direction) for surge in detection.engine.surges.open.values()
    }


@pytest.mark.parametrize("seed", range(8))
def test_busy_hosts_are_left_alone_from_the_first_second(seed):
    streams = [stream for host in range(1, 5) for stream in everyday(f"198.51.100.{host}")]
    flows = sample(streams, START, 0, 60, 500, seed)
    assert replay(as_long_flows(flows, 10) if seed % 2 else flows)[1] == []


def test_reflection_is_found_when_only_inbound_traffic_is_exported():
    flows = sample([*everyday(), FLOODS["dns-amplification"]], START, 0, ONSET + 5, 500)
    [incident] = replay(flows[:, flows[f.INPUT] == 1])[1]
    assert share_hit(incident.rules, FLOODS["dns-amplification"]) > 0.95
    assert share_hit(incident.rules, everyday()[1]) < 0.02


@pytest.mark.parametrize("vector", FLOODS)
def test_a_capture_of_nothing_but_the_attack_gives_rules_of_unknown_harm(vector):
    attack = replace(FLOODS[vector], since=0)
    [incident] = incidents_of([attack], 4)
    assert share_hit(incident.rules, attack) > 0.95
    assert {rule.expected.harm for rule in incident.rules} == {None}


@pytest.mark.parametrize(
    ("target", "pps"),
    [
        ("198.51.101.0/24", 100_000),
        ("198.51.101.0/24", 3_000_000),
        ("198.51.102.0/23", 100_000),
        ("2001:db8:0:5::/112", 100_000),
    ],
)
def test_carpet_bombing_is_one_incident(target, pps):
    attack = flood(17, 123, 0, ((1, 468, 468, 0),), host=target, pps=pps)
    [incident] = incidents_of([*everyday(), attack], ONSET + 4)
    assert (incident.target, "carpet-bombing" in incident.vectors) == (target, True)
    assert share_hit([rule for rule in incident.rules if rule.until is None], attack) == 1


def test_two_victims_are_two_incidents():
    attacks = [syn_flood(host, 100_000, ONSET) for host in (HOST, "198.51.100.9")]
    assert {i.target for i in incidents_of([*everyday(), *attacks], ONSET + 3)} == {f"{HOST}/32", "198.51.100.9/32"}


def test_a_flood_leaving_our_network_is_filtered_by_its_source():
    flows = sample([*everyday(), flood(17, 80, 0, ((1, 1200, 1200, 0),), peers=1)], START, 0, ONSET + 4, 500)
    attack = (flows[f.SPORT] == 80) & (flows[f.PROTO] == 17)
    swapped = [f.DST_HIGH, f.DST_LOW, f.SRC_HIGH, f.SRC_LOW, f.PROTO, f.DPORT, f.SPORT]
    flows[f.SRC_HIGH : f.DPORT + 1, attack] = flows[swapped][:, attack]
    [incident] = replay(flows)[1]
    assert (incident.direction, incident.rules[0].match.src) == ("outbound", f"{HOST}/32")


def test_pulses_keep_their_rules_which_end_after_the_last():
    pulses = [syn_flood(HOST, 100_000, since, since + 5) for since in range(ONSET, ONSET + 80, 20)]
    [incident] = incidents_of([*everyday(), *pulses], ONSET + 130)
    [rule] = incident.rules
    assert rule.state == "ended"
    assert 65 < rule.until - START - ONSET < 105


def test_a_flood_that_comes_back_reopens_its_incident_and_is_held_longer():
    waves = [syn_flood(HOST, 100_000, since, since + 5) for since in (ONSET, ONSET + 60)]
    [incident] = incidents_of([*everyday(), *waves], ONSET + 150)
    first, second = (rule.until - rule.since for rule in incident.rules)
    assert second > first + 25


def test_rules_follow_a_shifting_flood():
    waves = [replace(FLOODS["ntp-amplification"], until=ONSET + 10), syn_flood(HOST, 100_000, ONSET + 10)]
    [incident] = incidents_of([*everyday(), *waves], ONSET + 13)
    assert incident.vectors == ["ntp-amplification", "syn-flood"]
    assert [share_hit(incident.rules, wave) for wave in waves] == [1, 1]


def test_a_flood_just_like_the_customers_is_limited_and_it_says_so():
    [incident] = incidents_of([*everyday(), flood(17, 0, 27500, SMALL, peers=10**8)], ONSET + 6)
    [rule] = incident.rules
    assert rule.action == "rate-limit"
    assert 4000 * 180 * 8 < rule.rate_bps < 3 * 4000 * 180 * 8
    assert "No header field separates" in rule.note
    assert rule.expected.harm > 0.5


def test_allow_listed_senders_are_no_flood():
    assert (
        incidents_of(
            [*everyday(), FLOODS["ntp-amplification"]], ONSET + 3, protected=[Protected(NETWORK, ("100.64.0.0/10",))]
        )
        == []
    )


@pytest.mark.parametrize(("action", "rates"), [("alert", []), ("mitigate", [500_000_000])])
def test_a_fixed_limit_applies_whatever_the_shape(action, rates):
    protected = [Protected(NETWORK, limit_bps=500e6, limit_action=action)]
    [incident] = incidents_of([*everyday(), SURGES["download"]], ONSET + 4, protected=protected)
    assert (incident.vectors, [rule.rate_bps for rule in incident.rules]) == (["over-limit"], rates)


def test_one_record_of_a_long_download_is_spread_over_its_duration():
    flows = sample([SURGES["download"]], START, ONSET, ONSET + 1, 10_000)[:, :1].copy()
    flows[[f.SAMPLING, f.PACKETS, f.BYTES, f.START], 0] = 1, 125_000, 125_000 * 1500, flows[f.END, 0] - 60 * f.SECOND
    assert replay(flows, [Protected(NETWORK, limit_pps=4000)])[1] == []
    assert replay(flows, [Protected(NETWORK, limit_pps=1500)])[1][0].peak_pps == 2083


def test_a_dismissed_incident_does_not_return():
    stream = flood(17, 0, 514, ((1, 200, 200, 0),))
    flows = sample([*everyday(), stream], START, 0, ONSET + 60, 500)
    early = flows[f.ARRIVAL] < (START + ONSET + 5) * f.SECOND
    detection, [incident] = replay(flows[:, early])
    assert detection.engine.dismiss(incident.id)
    [after] = replay(flows[:, flows[f.ARRIVAL] > (START + ONSET + 6) * f.SECOND], detection=detection)[1]
    assert (after.id, after.ended_at is not None) == (incident.id, True)


BUSY = [*everyday(), *everyday("198.51.102.9"), *everyday(HOST6), syn_flood(HOST6, 50_000, 40), dns_amplification(HOST, 80_000, 45),
        flood(17, 123, 0, ((1, 468, 468, 0),), host="198.51.102.0/23", since=50)]  # fmt: skip


def test_shards_batches_and_exporter_clocks_change_nothing():
    flows = sample(BUSY, START, 0, 60, 500)
    expected = replay(flows)[1]
    assert len(expected) == 3
    assert replay(flows, shards=4)[1] == expected
    flows[[f.START, f.END]] -= 86400 * 365 * f.SECOND
    detection = type(replay(flows[:, :1])[0])([Protected(NETWORK), Protected("2001:db8::/48")])
    for batch in np.array_split(flows[:, :-1], 997, axis=1):
        detection.step(batch.copy(), batch.shape[1])
    assert replay(flows[:, -1:], detection=detection)[1] == expected


def test_cutting_the_input_short_changes_no_earlier_decision():
    def issued(flows, until):
        rules = (rule for incident in replay(flows)[1] for rule in incident.rules if rule.since <= START + until)
        return sorted(msgspec.json.encode([r.id, r.since, r.match, r.expected]) for r in rules)

    flows = sample(BUSY, START, 0, 60, 500)
    assert issued(flows[:, flows[f.ARRIVAL] < (START + 47) * f.SECOND], 47) == issued(flows, 47) != []


def test_an_exporter_that_sends_in_bursts_shows_no_spikes():
    flows = sample([web_server(HOST, 10_000)], START, 0, 200, 100)
    flows[f.ARRIVAL] = (flows[f.ARRIVAL] // (20 * f.SECOND) + 1) * 20 * f.SECOND
    decoder = Decoder()
    received = decoded(decoder, Exporter().export(flows))
    received = received[:, received[f.ARRIVAL] > (START + 20) * f.SECOND]
    assert replay(received, [Protected(NETWORK, limit_pps=25_000)])[1] == []
    assert replay(received, [Protected(NETWORK, limit_pps=8000)])[1][0].peak_pps < 25_000


def test_drills_on_recorded_attacks(data):
    drills = ["synack-on-nat", "small-on-home", "ssdp-on-web", "backup"]
    command = [sys.executable, data.parent / "tools/drill.py", "run", *drills]
    done = subprocess.run([*command, "--command", f"{sys.executable} -m netreeve"], capture_output=True, text=True)
    assert "4 of 4 drills pass" in done.stdout, done.stdout + done.stderr


def inbound_only(streams, seconds, sampling=100):
    flows = sample(streams, START, 0, seconds, sampling)
    return replay(flows[:, flows[f.INPUT] == 1])[1]


CALLS = Stream(HOST, 17, 0, 0, 15_000, ((1, 200, 200, 0),), 300)


@pytest.mark.parametrize(
    "streams",
    [
        [CALLS],
        [web_server(HOST, 4000), replace(CALLS, since=30)],
        [resolver(HOST, 6000)],
        [Stream(HOST, 17, 0, 123, 6000, ((1, 76, 76, 0),), 10**7)],
    ],
    ids=["calls", "new calls", "resolver", "time server"],
)
def test_ordinary_udp_gets_no_rule_when_its_replies_are_not_exported(streams):
    assert inbound_only(streams, 45) == []


def test_an_ack_flood_on_a_served_port_is_found_from_one_direction():
    attack = flood(6, 0, 443, ((1, 52, 52, 16),), peers=10**9, since=60)
    [incident] = inbound_only([web_server(HOST, 4000), attack], 66)
    assert incident.vectors == ["tcp-flood"]


def test_one_sender_spraying_ports_is_a_flood_from_the_floor_up():
    flows = sample(
        [*everyday()[:2], flood(17, 0, 0, ((1, 500, 500, 0),), peers=10**9, pps=3000, since=60)], START, 0, 70, 20
    )
    flows[f.SRC_LOW, (flows[f.BYTES] == 500) & (flows[f.PROTO] == 17) & (flows[f.SPORT] > 53)] = 0xFFFFC0000201
    assert [incident.vectors for incident in replay(flows)[1]] == [["udp-flood"]]


@pytest.mark.parametrize(("column", "mark"), [(f.BYTES, f.NO_BYTES), (f.PACKETS, f.NO_PACKETS)])
def test_a_length_that_was_only_guessed_narrows_no_rule(column, mark):
    flows = sample([replace(FLOODS["ntp-amplification"], since=0)], START, 0, 4, 100)
    flows[column], flows[f.MARKS] = 0, mark
    [incident] = replay(flows)[1]
    assert share_hit(incident.rules, FLOODS["ntp-amplification"]) == 1


def test_an_icmpv6_flood_is_told_from_packet_too_big_by_its_type():
    too_big, echo = ((1, 1280, 1280, 2),), ((1, 1280, 1280, 128),)
    service, attack = Stream(HOST6, 58, 0, 0, 3000, too_big), flood(58, 0, 0, echo, host=HOST6)
    [incident] = replay(sample([*everyday(HOST6), service, attack], START, 0, ONSET + 10, 500))[1]
    assert [rule.match.icmp_type for rule in incident.rules] == [((128, 128),)]
    assert (share_hit(incident.rules, attack), share_hit(incident.rules, service)) == (1, 0)


@pytest.mark.parametrize(("host", "proto"), [(HOST, 58), (HOST6, 1)])
def test_the_other_familys_icmp_is_stopped_by_its_number(host, proto):
    attack = flood(proto, 0, 0, ((1, 1280, 1280, 8),), host=host)
    [incident] = replay(sample([*everyday(host), attack], START, 0, ONSET + 10, 500))[1]
    assert share_hit(incident.rules, attack) > 0.95
