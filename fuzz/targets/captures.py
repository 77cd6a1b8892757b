"""pcap, pcapng and IPFIX files, plain and gzipped, of exports or of mirrored frames, through `analyze`."""

import contextlib
import gzip
import struct

import msgspec

from netreeve.app.analysis import analyze
from netreeve.lab.exporter import frames, in_udp, pcap
from netreeve.model import flows as f
from netreeve.model.errors import InputError
from netreeve.observe.flows.capture import PCAP_MAGIC, PCAPNG_MAGIC
from netreeve.observe.flows.files import FlowFiles
from targets import as_file
from targets._flows import FLOWS, PROTECTED, START, exchanges, interpreted, is_thorough

PLAIN, ZIPPED, ZIPPED_AND_CUT = b"\0", b"\1", b"\2"


def pcapng(timed_frames, order="<", link=1):
    def block(kind, body):
        body += bytes(-len(body) % 4)
        return struct.pack(order + "2I", kind, len(body) + 12) + body + struct.pack(order + "I", len(body) + 12)

    options = struct.pack(order + "2HB3x2Hq2H", 9, 1, 6, 14, 8, 5, 0, 0)
    head = block(0x0A0D0D0A, struct.pack(order + "I2Hq", 0x1A2B3C4D, 1, 0, -1))
    head += block(1, struct.pack(order + "2HI", link, 0, 0) + options)
    return head + b"".join(
        block(6, struct.pack(order + "5I", 0, *divmod(time, 1 << 32), len(frame), len(frame)) + frame)
        for time, frame in timed_frames
    )


def timed(payloads):
    return [(START * f.SECOND + step * f.SECOND // 2, payload) for step, payload in enumerate(payloads)]


def fragments(frame):
    for offset, word, piece in ((0, 0x2000, frame[34:98]), (8, 0, frame[98:])):
        yield frame[:16] + struct.pack("!3H", 20 + len(piece), 7, word | offset) + frame[22:34] + piece


def seeds():
    four, six = ([row[:74].tobytes() for row in frames(FLOWS[:, (FLOWS[f.DST_HIGH] != 0) == v6], v6)] for v6 in (0, 1))
    tags = "81000001" + "88a80002" + "0800", "8847" + "00001040" + "00002140", "8864" + "110000010000" + "0021"
    mirrored = [*four[:3], *six[:2], *(four[0][:12] + bytes.fromhex(tag) + four[0][14:] for tag in tags)]
    files = [pcap(timed(mirrored)), pcapng(timed(mirrored)), pcapng(timed(mirrored), ">")]
    for link, head in ((0, bytes(4)), (101, b""), (113, bytes(14) + b"\10\0"), (276, b"\10" + bytes(19))):
        files.append(pcapng(timed([head + frame[14:] for frame in four[:2]]), link=link))
    for datagrams in exchanges(four[0]):
        carried = list(in_udp(timed(datagrams)))
        files.append(pcap(carried) if len(files) % 2 else pcapng(carried))
        files += [b"".join(datagrams)] * datagrams[0].startswith(b"\0\12")
    bridged = [(time, struct.pack("!H2xI12x", 0x800, port) + frame[14:]) for time, frame in carried for port in (2, 3)]
    files.append(pcapng(bridged, link=276))
    files.append(pcap((time, piece) for time, frame in carried for piece in fragments(frame)))
    yield from (PLAIN + file for file in files)
    yield from (ZIPPED + files[0], ZIPPED_AND_CUT + files[1], PLAIN + gzip.compress(files[-1], mtime=0))


def run(data):
    how, content = data[:1], data[1:]
    if content[:4] not in (*PCAP_MAGIC, PCAPNG_MAGIC) and content[:2] not in (b"\0\12", b"\x1f\x8b"):
        return  # tables have a target of their own
    if how in (ZIPPED, ZIPPED_AND_CUT):
        content = gzip.compress(content, 1)[: -20 if how == ZIPPED_AND_CUT else None]
    path = as_file(content)
    if not is_thorough(data):
        list(FlowFiles().in_time_order([path]))
        return
    with contextlib.suppress(InputError):
        msgspec.json.encode(analyze([path], PROTECTED))
    with interpreted():
        list(FlowFiles().as_written(path))
