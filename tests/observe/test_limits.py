"""Each limit of the binary readers, from just past it."""

import struct

import pytest
from support.flows import START, collected, decoded

from netreeve.model import flows as f
from netreeve.model.errors import InputError
from netreeve.observe.flows.decoder import Decoder
from netreeve.observe.flows.files import FlowFiles

PACKET = bytes.fromhex("4500001c0000000040110000c0000201c6336401" + "0035003500080000")


def message(*sets, domain=1):
    body = b"".join(struct.pack("!2H", number, 4 + len(content)) + content for number, content in sets)
    return struct.pack("!2H3I", 10, 16 + len(body), START, 0, domain) + body


def template(number, *fields):
    return 2, struct.pack(f"!{2 + 2 * len(fields)}H", number, len(fields), *(n for field in fields for n in field))


def discards(*payloads):
    decoded(decoder := Decoder(), ((START * f.SECOND, payload) for payload in payloads))
    return decoder.discarded()


def block(kind, body):
    return struct.pack("<2I", kind, len(body) + 12) + body + struct.pack("<I", len(body) + 12)


def pcapng(stamp=START * f.SECOND, interfaces=1):
    head = block(0x0A0D0D0A, struct.pack("<I2Hq", 0x1A2B3C4D, 1, 0, -1))
    packet = block(6, struct.pack("<5I", 0, *divmod(stamp, 1 << 32), len(PACKET), len(PACKET)) + PACKET)
    return head + block(1, struct.pack("<2HI", 101, 0, 0)) * interfaces + packet


def read(folder, content):
    (folder / "file").write_bytes(content)
    return collected(FlowFiles().in_time_order([folder / "file"]))


@pytest.mark.parametrize(("field", "most"), [((999, 1), 1024), ((999, 65535), 64)])
def test_the_fields_of_a_template(field, most):
    assert discards(message(template(256, *[field] * most))) == {}
    assert discards(message(template(256, *[field] * (most + 1)))) == {"bad_template": 1}


def test_data_held_for_a_template():
    assert discards(*[message(*[(256, b"\1")] * 10_001)] * 2) == {"no_template": 2}
    assert discards(*[message((256, b"\1" * 64_000))] * 263) == {"no_template": 1}


def test_templates_and_domains_in_all():
    full = [message(*(template(256 + n, (2, 4)) for n in range(512)), domain=domain) for domain in range(32)]
    assert discards(*full, message(template(256, (2, 4)), domain=32)) == {"too_many_templates": 1}
    decoder = Decoder()
    for sender in range(9):
        decoded(decoder, ((START * f.SECOND, message(domain=n)) for n in range(512)), (0, 0xFFFF7F000001 + sender))
    assert decoder.discarded() == {"too_many_exporters": 512}


def test_the_interfaces_and_blocks_of_a_capture(tmp_path):
    assert read(tmp_path, pcapng(interfaces=1024)).shape[1] == 1
    assert read(tmp_path, pcapng(interfaces=1024) * 2).shape[1] == 2
    with pytest.raises(InputError, match="may have 1024 interfaces"):
        read(tmp_path, pcapng(interfaces=1025))
    with pytest.raises(InputError, match="corrupt"):
        read(tmp_path, pcapng() + struct.pack("<3I", 6, (1 << 24) + 4, 0))


@pytest.mark.parametrize("stamp", [f.SECOND << 32, 1 << 63])
def test_a_capture_with_an_impossible_time_is_corrupt(tmp_path, stamp):
    with pytest.raises(InputError, match="byte 48: the capture is corrupt"):
        read(tmp_path, pcapng(stamp))


@pytest.mark.parametrize("milliseconds", [0, -5000, 1 << 50])
def test_an_ipfix_record_with_an_impossible_time_takes_that_of_its_message(tmp_path, milliseconds):
    layout = template(256, (8, 4), (12, 4), (4, 1), (2, 1), (1, 1), (323, 8))
    records = b"".join(PACKET[12:20] + struct.pack("!3Bq", 17, 1, 99, t) for t in (milliseconds, START * 1000 - 1000))
    assert (read(tmp_path, message(layout, (256, records)))[f.ARRIVAL] // f.SECOND).tolist() == [START - 1, START]
