import struct

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.flows import PROTECTED, START, collected, decoded

from netreeve.app.detection import Detection
from netreeve.lab.exporter import Exporter, frames
from netreeve.lab.traffic import Stream, dns_amplification, sample, web_server
from netreeve.model import flows as f
from netreeve.observe.flows import exporters, wire
from netreeve.observe.flows.decoder import Decoder
from netreeve.observe.flows.exporters import ExporterSetting
from netreeve.observe.flows.headers import LINK_TYPES

NOW = START * f.SECOND
HEADERS = [
    f.SRC_HIGH,
    f.SRC_LOW,
    f.DST_HIGH,
    f.DST_LOW,
    f.PROTO,
    f.SPORT,
    f.DPORT,
    f.TCP_FLAGS,
    f.ICMP_TYPE,
    f.SAMPLING,
]


def mixed(host):
    return sample(
        [
            web_server(host, 9000),
            dns_amplification(host, 9000, 0),
            Stream(host, 58 if ":" in host else 1, 0, 0, 2000, ((1, 84, 84, 8),)),
        ],
        START,
        0,
        1,
        500,
    )


def a_set(identifier, body):
    return struct.pack("!2H", identifier, 4 + len(body)) + body


def ipfix(*sets, sequence=0, domain=1, time=NOW):
    body = b"".join(sets)
    return time, struct.pack("!2H3I", 10, 16 + len(body), START, sequence, domain) + body


def template(identifier, *words, fields=None):
    return a_set(2, struct.pack(f"!{len(words) + 2}H", identifier, fields or len(words) // 2, *words))


@pytest.mark.parametrize("protocol", ["ipfix", "netflow9", "sflow"])
@pytest.mark.parametrize("host", ["198.51.100.1", "2001:db8::1"])
def test_what_is_exported_comes_back(protocol, host):
    flows, decoder = mixed(host), Decoder()
    back = decoded(decoder, Exporter(protocol).export(flows))
    assert (back[HEADERS] == flows[HEADERS]).all()
    assert (back[f.BYTES] - back[f.OVERHEAD] == flows[f.BYTES]).all()
    assert (back[f.MARKS] & f.FRAGMENT == flows[f.MARKS]).all()
    assert protocol == "sflow" or (abs(back[f.END] - flows[f.END]) < 1000).all()
    assert decoder.discarded() == {}
    assert decoder.exporters.health()[0].missed == 0


def test_data_before_its_template_is_held_and_gets_its_sampling_rate():
    flows = mixed("198.51.100.1")
    first, *rest = Exporter().export(flows)
    assert (decoded(Decoder(), [*rest, first])[HEADERS] == flows[HEADERS]).all()


def test_data_whose_template_never_comes_is_counted():
    decoder = Decoder()
    decoded(decoder, [ipfix(a_set(256, bytes(range(1, 9)))), ipfix(a_set(257, b"12345678"), time=NOW + 200 * f.SECOND)])
    assert decoder.discarded() == {"no_template": 1}


def test_templates_and_rates_survive_a_restart():
    flows, before, after = mixed("198.51.100.1"), Decoder(), Decoder()
    first, *rest = Exporter().export(flows)
    decoded(before, [first])
    saved = msgspec.json.encode(list(before.exporters.all.values()))
    after.restore(msgspec.json.decode(saved, type=list[exporters.Exporter]), NOW)
    assert (decoded(after, rest)[HEADERS] == flows[HEADERS]).all()


def test_domains_keep_their_own_templates():
    datagrams = [ipfix(template(256, 2, 4, 1, 4), domain=1), ipfix(template(256, 1, 4, 2, 4), domain=2)]
    datagrams += [ipfix(a_set(256, struct.pack("!2I", 3, 900)), domain=domain) for domain in (1, 2)]
    assert decoded(Decoder(), datagrams)[f.PACKETS].tolist() == [3, 900]


def test_variable_length_and_vendor_fields_are_stepped_over():
    layout = template(256, 0x8001, 65535, 0, 9, 2, 4, 0x8002, 2, 0, 9, 323, 8, fields=4)
    tail = struct.pack("!IHQ", 7, 1, START * 1000)
    back = decoded(Decoder(), [ipfix(layout, a_set(256, b"\x02ab" + tail + b"\xff\x01\x00" + bytes(256) + tail))])
    assert back[f.PACKETS].tolist() == [7, 7]
    assert back[f.START].tolist() == back[f.END].tolist() == [NOW, NOW]


def test_a_flow_across_the_uptime_wrap_keeps_its_duration():
    sets = a_set(0, struct.pack("!6H", 256, 2, 22, 4, 21, 4)) + a_set(256, struct.pack("!2I", 2**32 - 4000, 1000))
    back = decoded(Decoder(), [(NOW, struct.pack("!2H4I", 9, 2, 3000, START, 0, 0) + sets)])
    assert (back[f.START, 0], back[f.END, 0]) == (NOW - 7 * f.SECOND, NOW - 2 * f.SECOND)


def test_each_sampler_has_its_rate_and_the_settings_override_all():
    options = a_set(3, struct.pack("!7H", 300, 2, 1, 302, 4, 34, 4)) + a_set(300, struct.pack("!4I", 1, 100, 2, 4000))
    datagrams = [ipfix(options, template(256, 302, 4, 2, 4)), ipfix(a_set(256, struct.pack("!4I", 2, 1, 1, 1)))]
    assert decoded(Decoder(), datagrams)[f.SAMPLING].tolist() == [4000, 100]
    assert decoded(Decoder([ExporterSetting("127.0.0.1", 64)]), datagrams)[f.SAMPLING].tolist() == [64, 64]


def test_lost_datagrams_show_as_missed_records_and_late_ones_do_not():
    datagrams = Exporter().export(sample([web_server("198.51.100.1", 50_000)], START, 0, 1, 500))
    decoder = Decoder()
    decoded(decoder, [*datagrams[:3], datagrams[4], datagrams[3], datagrams[5], *datagrams[7:]])
    assert decoder.exporters.health()[0].missed == 25


def test_a_stranger_is_refused_and_named():
    datagrams, decoder = Exporter("sflow").export(mixed("198.51.100.1")), Decoder([ExporterSetting("192.0.2.0/30")])
    assert decoded(decoder, datagrams, (0, 0xFFFFC0000209)).size == 0
    assert decoder.refused == {"192.0.2.9": len(datagrams)}
    assert decoded(decoder, datagrams, (0, 0xFFFFC0000201)).size


def test_endless_templates_and_domains_stay_bounded():
    decoder = Decoder()
    decoded(decoder, (ipfix(template(256 + n, 2, 4)) for n in range(600)))
    decoded(decoder, (ipfix(template(256, 2, 4), domain=n) for n in range(2, 601)))
    assert decoder.discarded() == {"too_many_templates": 600 - 512, "too_many_exporters": 600 - 512}


@pytest.mark.parametrize("protocol", ["ipfix", "netflow9", "sflow"])
def test_a_datagram_cut_anywhere_is_counted(protocol):
    *start, (time, payload) = Exporter(protocol).export(mixed("198.51.100.1"))[:2]
    decoder = Decoder()
    decoded(decoder, start)
    for size in set(range(len(payload) - 3)) - {20, 21, 22, 23}:  # a v9 header with nothing behind it is whole
        before = decoder.discards.sum()
        decoded(decoder, [(time, payload[:size])])
        assert decoder.discards.sum() == before + 1, size


@pytest.fixture(scope="module")
def seeds():
    protocols = ("ipfix", "netflow9", "sflow")
    valid = [
        d for p in protocols for host in ("198.51.100.1", "2001:db8::1") for d in Exporter(p).export(mixed(host))[:2]
    ]
    return [payload for _, payload in valid] + [struct.pack("!2H20x", 5, 2) + bytes(range(96))]


def test_corrupt_datagrams_never_read_out_of_bounds(seeds):
    """Bounds checks are on, and each buffer ends where its datagram does."""
    random, decoder, detection = np.random.default_rng(1), Decoder(), Detection(PROTECTED)
    for number in range(20_000):
        payload = np.frombuffer(seeds[number % len(seeds)], np.uint8).copy()
        places = (random.random(random.integers(4)) ** 3 * len(payload)).astype(int)
        payload[places] = random.choice([0, 1, 4, 127, 255, *random.integers(256, size=3)], len(places))
        size = len(payload) if number % 3 else random.integers(len(payload))
        flows = decoded(decoder, [(NOW + number * 100, payload[:size].tobytes())])
        detection.step(flows, flows.shape[1])
    assert {"cut_short", "bad_template", "bad_record", "unknown_version"} <= decoder.discarded().keys()
    assert detection.flows > 20_000


ELEMENTS = st.sampled_from(
    [1, 2, 4, 6, 7, 8, 11, 12, 21, 22, 27, 28, 32, 34, 48, 61, 88, 89, 152, 153, 154, 155, 161, 313, 315, 323, 999]
)


@settings(max_examples=400)
@given(
    st.lists(st.tuples(ELEMENTS, st.sampled_from([0, 1, 2, 3, 4, 8, 9, 16, 60, 65535])), min_size=1, max_size=12),
    st.binary(max_size=400),
)
def test_any_template_decodes_any_bytes_within_bounds(shared_decoder, fields, body):
    words = [word for field in fields for word in field]
    back = decoded(shared_decoder, [ipfix(template(256, *words), a_set(256, body))])
    assert back.shape[1] <= len(body)


@pytest.fixture(scope="module")
def shared_decoder():
    return Decoder()


def mirrored(decoder, frame, link=1):
    return collected(
        decoder.decode(
            wire.Datagrams(np.frombuffer(bytearray(frame), np.uint8), np.array([[0, len(frame), NOW, 0, 0, link]]))
        )
    )


@pytest.mark.parametrize(
    "between", ["8100 0005 0800", "88a8 0005 8100 0006 0800", "8847 00001040 00002140", "8864 110000010050 0021"]
)
def test_vlan_mpls_and_pppoe_are_looked_through(shared_decoder, between):
    flows = mixed("198.51.100.1")[:, :1]
    frame = frames(flows, False)[0].tobytes()
    back = mirrored(shared_decoder, frame[:12] + bytes.fromhex(between) + frame[14:])
    assert (back[HEADERS[:-1]] == flows[HEADERS[:-1]]).all()


@settings(max_examples=300)
@given(
    st.sampled_from(["", "0800 45", "86dd 60000000 0000 00", "86dd 60000000 0000 2c", "8847", "8100"]),
    st.binary(max_size=90),
    st.sampled_from(LINK_TYPES),
)
def test_any_frame_is_read_within_bounds(shared_decoder, start, rest, link):
    assert mirrored(shared_decoder, bytes(12) + bytes.fromhex(start) + rest, link).shape[1] <= 1
