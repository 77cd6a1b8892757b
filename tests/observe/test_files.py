import gzip
import json
import struct
import subprocess

import numpy as np
import polars as pl
import pytest
from support.daemon import netreeve
from support.flows import START, collected
from support.machine import require

from netreeve.lab.exporter import Exporter, frames, in_udp, pcap
from netreeve.lab.traffic import sample, web_server
from netreeve.model import flows as f
from netreeve.model.errors import InputError
from netreeve.observe.flows import ordering
from netreeve.observe.flows.files import FlowFiles

FLOWS = sample([web_server("198.51.100.1", 20_000)], START, 0, 4, 500)
DATAGRAMS = Exporter().export(FLOWS)
CAPTURE = pcap(in_udp(DATAGRAMS))
KEY = [f.SRC_HIGH, f.SRC_LOW, f.DST_HIGH, f.DST_LOW, f.PROTO, f.SPORT, f.DPORT, f.TCP_FLAGS, f.PACKETS, f.BYTES]


@pytest.fixture
def read(tmp_path):
    def reading(*contents, **options):
        paths = [tmp_path / f"file{number}" for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        reading.files = FlowFiles(**options)
        return collected(reading.files.in_time_order(paths))

    return reading


def test_captures_of_exports_and_of_packets_and_ipfix_files_are_told_apart(read):
    packets = pcap(zip(FLOWS[f.ARRIVAL].tolist(), map(bytes, frames(FLOWS, False)), strict=True))
    for content in (CAPTURE, gzip.compress(CAPTURE), packets, b"".join(payload for _, payload in DATAGRAMS)):
        assert (read(content)[KEY] == FLOWS[KEY]).all()


@pytest.mark.parametrize("form", ["pcapng", "nsecpcap"])
def test_wiresharks_formats(read, form):
    require("editcap")
    converted = subprocess.run(["editcap", "-F", form, "-", "-"], input=CAPTURE, capture_output=True, check=True).stdout
    assert (read(converted) == read(CAPTURE)).all()


def test_rotated_captures_share_templates_in_any_order(read):
    assert (read(pcap(in_udp(DATAGRAMS[4:])), pcap(in_udp(DATAGRAMS[:4]))) == read(CAPTURE)).all()


def test_fragmented_exports_are_reassembled(read):
    def split(time, frame, number):
        for offset in (608, 0) if len(frame) > 700 else (0,):
            piece = frame[34:][offset : 608 if len(frame) > 700 and not offset else None]
            more = 0x2000 * (len(frame) > 700 and not offset)
            yield (
                time,
                frame[:16] + struct.pack("!3H", 20 + len(piece), number, offset // 8 | more) + frame[22:34] + piece,
            )

    pieces = [piece for number, datagram in enumerate(in_udp(DATAGRAMS)) for piece in split(*datagram, number)]
    assert (read(pcap(pieces)) == read(CAPTURE)).all()


@pytest.mark.parametrize("content", [CAPTURE[:-700], gzip.compress(CAPTURE)[:-300]], ids=["plain", "gzip"])
def test_a_capture_cut_short_gives_what_it_holds_with_a_warning(read, content):
    back = read(content)
    assert FLOWS.shape[1] / 2 < back.shape[1] < FLOWS.shape[1]
    assert (back[KEY] == FLOWS[KEY, : back.shape[1]]).all()
    assert "cut short" in read.files.warnings[0]


CLEAN = """start,end,src,dst,proto,sport,dport,packets,bytes
2026-05-28 20:26:40.5,2026-05-28 20:26:42,192.0.2.1,198.51.100.1,17,53,4000,1200,1500000
2026-05-28 20:26:41,2026-05-28 20:26:43,2001:db8::1,2001:db8:1::2,6,443,4001,2,104
"""


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";").replace("40.5", "40,5").replace("1500000", "1.500.000"),
        CLEAN.replace(",", "\t").replace("\n", "\r\n"),
        "\ufeffFlows of Thursday\n\n" + CLEAN.upper().replace("\n", "\n,,,\n"),
        CLEAN.replace(",", " , ").replace("17 ", "udp").replace("1200", '"1,200"'),
        CLEAN.replace("2026-05-28 ", "28/05/2026 "),
        CLEAN.replace("2026-05-28 20:", "5/28/2026 8:")
        .replace(",5/", " PM,5/")
        .replace(":42,", ":42 PM,")
        .replace(":43,", ":43 PM,"),
        CLEAN.replace("2026-05-28 20:26:4", "178000000"),
        CLEAN.replace(" 20:", "T22:")
        .replace(",2026", "+02:00,2026")
        .replace(":42,", ":42+02:00,")
        .replace(":43,", ":43+02:00,"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, text):
    clean = read(CLEAN)
    assert clean[[f.START, f.PACKETS, f.BYTES], 0].tolist() == [START * f.SECOND + 500_000, 1200, 1_500_000]
    assert (read(text) == clean).all()


def test_our_own_json_lines_and_parquet_read_back(read, tmp_path):
    (tmp_path / "capture").write_bytes(CAPTURE)
    lines = netreeve("flows", tmp_path / "capture", "--json").stdout
    pl.read_ndjson(lines.encode()).write_parquet(tmp_path / "table")
    for content in (lines, (tmp_path / "table").read_bytes(), gzip.compress((tmp_path / "table").read_bytes())):
        assert (read(content)[[*KEY, f.END, f.SAMPLING]] == read(CAPTURE)[[*KEY, f.END, f.SAMPLING]]).all()


def test_nfdump_columns(read):
    back = read("""ts,te,td,sa,da,sp,dp,pr,flg,ipkt,ibyt,opkt,obyt
2026-05-28 20:26:40,2026-05-28 20:26:41,1.250,192.0.2.1,198.51.100.1,5228,443,TCP,...AP.S.,2,104,0,0
2026-05-28 20:26:42,2026-05-28 20:26:42,0.000,192.0.2.1,198.51.100.1,0,3.1,ICMP,........,1,56,0,0
Summary
flows,bytes,packets,avg_bps,avg_pps,avg_bpp
2,160,3,1,1,53
""")
    assert back[f.TCP_FLAGS].tolist() == [26, 0]
    assert back[f.ICMP_TYPE].tolist() == [0, 3]
    assert (back[f.END] - back[f.START]).tolist() == [1_250_000, 0]


def test_goflow2_columns(read):
    row = {
        "time_flow_start_ns": START * 10**9,
        "time_flow_end_ns": START * 10**9 + 10**8,
        "sampling_rate": 1000,
        "bytes": 1500,
    }
    row |= {
        "packets": 1,
        "src_addr": "192.0.2.1",
        "dst_addr": "198.51.100.1",
        "proto": "UDP",
        "fragment_offset": 185,
        "as_path": [1],
    }
    back = read(json.dumps(row))[:, 0]
    assert back[[f.PROTO, f.SAMPLING, f.END]].tolist() == [17, 1000, START * f.SECOND + 100_000]
    assert back[f.MARKS] & f.FRAGMENT


def test_cicflowmeter_columns_count_payload_and_both_directions(read):
    back = read(""" Source IP, Source Port, Destination IP, Destination Port, Protocol, Timestamp, Flow Duration, Total Fwd Packets, Total Backward Packets,Total Length of Fwd Packets, SYN Flag Count,Flow Bytes/s
192.0.2.1,4000,198.51.100.1,80,6,2026-05-28 20:26:40.000000,250000,3,2,12.0,1,Infinity
""")[:, 0]
    assert back[[f.PACKETS, f.REPLY_PACKETS, f.OVERHEAD, f.TCP_FLAGS]].tolist() == [3, 2, -40, 2]
    assert back[f.END] - back[f.START] == 250_000


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("192.0.2.1", "192.0.2.256"), "line 2: src '192.0.2.256' is not an IP address"),
        ("\n" + CLEAN.replace(",2,104", ",-2,104"), "line 4: packets '-2' is not between"),
        (CLEAN.replace("4001", "70000"), "line 3: dport '70000' is not between 0 and 65535"),
        (CLEAN.replace("2026-05-28 ", "03/04/2026 "), "could be day/month or month/day"),
        (CLEAN.replace("20:26:43", "late"), "line 3: end '2026-05-28 late' is not a time"),
        (CLEAN.replace("1500000", "1,500,000"), "line 2: more cells than the header"),
        (CLEAN.replace("dst,", "where,"), "has a column for dst"),
        ("src,dst,packets\n192.0.2.1,192.0.2.2,1\n", "no start or end times"),
        ('{"src": "192.0.2.1", "dst": "192.0.2.2", "packets": 1}\n{"src": ', "line 2: not one whole JSON object"),
        (CAPTURE[:24] + bytes(8) + b"\xff" * 8, "byte 24: the capture is corrupt"),
        ("start,src,dst,packets\n46170.85,192.0.2.1,192.0.2.2,1\n", "may be a spreadsheet's day number"),
        (CLEAN + "2026-05-28 20:26:44,2026-05-28 20:2", "line 4: src is empty"),
        (CLEAN.replace("proto", "kind"), "no protocol column"),
        (b"PAR1 and no more", "damaged Parquet file"),
        (b"", "the file is empty"),
        (bytes(range(256)), "not a known format"),
    ],
    ids=range(16),
)
def test_a_bad_file_gets_one_line_with_the_place_and_the_cause(read, content, message):
    with pytest.raises(InputError, match=r"\A[^\n]*file0: [^\n]*\Z") as raised:
        read(content)
    assert message in str(raised.value)


def test_a_table_larger_than_memory_is_sorted_through_runs(monkeypatch):
    monkeypatch.setattr(ordering, "RUN_ROWS", 5000)
    flows = f.new_flows(32_000)
    flows[f.ARRIVAL], flows[f.BYTES] = np.random.default_rng(0).integers(9000, size=32_000), np.arange(32_000)
    back = np.concatenate(list(ordering.sort(np.split(flows, 32, axis=1))), axis=1)
    assert (np.diff(back[f.ARRIVAL]) >= 0).all()
    assert (back[:, np.argsort(back[f.BYTES])] == flows).all()


def on_any(link, sightings):
    """What `tcpdump -i any` writes of (time, interface, outgoing, Ethernet frame)."""

    def cooked(interface, outgoing):
        if link == 113:
            return struct.pack("!3H8xH", 4 * outgoing, 1, 6, 0x800)
        return struct.pack("!H2xIH2B8x", 0x800, interface, 1, 4 * outgoing, 6)

    content = pcap((time, cooked(interface, outgoing) + frame[14:]) for time, interface, outgoing, frame in sightings)
    return content[:20] + struct.pack("<I", link) + content[24:]


@pytest.mark.parametrize("link", [113, 276])
def test_an_export_that_passes_a_port_a_bridge_and_a_container_counts_once(read, link):
    def passing(time, frame):
        rewritten = (
            frame[:22] + b"\x3f" + frame[23:30] + bytes([172, 17, 0, 2]) + frame[34:36] + b"\x27\x0b" + frame[38:]
        )
        return (time, 2, False, frame), (time, 3, False, frame), (time + 40, 4, True, rewritten)

    content = on_any(link, (seen for datagram in in_udp(DATAGRAMS) for seen in passing(*datagram)))
    assert np.array_equal(read(content), read(CAPTURE))


@pytest.mark.parametrize("link", [113, 276])
def test_a_flood_of_equal_packets_on_two_interfaces_keeps_its_rate(read, link):
    frame = bytes(frames(FLOWS[:, FLOWS[f.SRC_HIGH] == 0], False)[0])
    sightings = ((START * f.SECOND + 10 * n, interface, False, frame) for n in range(500) for interface in (2, 3))
    assert read(on_any(link, sightings)).shape[1] == 500


def test_a_capture_that_missed_the_exports_says_so(tmp_path):
    later_fragments = ((time, frame[:20] + b"\0\xb9" + frame[22:]) for time, frame in in_udp(DATAGRAMS))
    (capture := tmp_path / "capture").write_bytes(pcap(later_fragments))
    assert "check its filter's ports" in netreeve("analyze", capture, "--protect", "198.51.100.0/24").stderr
    capture.write_bytes(pcap([]))
    assert "no flows found" in netreeve("flows", capture).stderr


def test_a_message_names_the_column_as_the_file_does(read):
    with pytest.raises(InputError, match="line 2: Dst Port 'http' is not a whole number"):
        read("Start,Src IP,Dst IP,Protocol,Dst Port,Packets\n1780000000,192.0.2.1,192.0.2.2,6,http,1\n")
