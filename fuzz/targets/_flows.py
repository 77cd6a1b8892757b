"""What the two flow targets share: seeds, and a way for coverage feedback to see inside the decoding kernels."""

import struct
import zlib
from contextlib import contextmanager
from types import FunctionType
from unittest.mock import patch

import numpy as np
from numba.core.dispatcher import Dispatcher

from netreeve.lab.exporter import Exporter, _set
from netreeve.lab.traffic import dns_amplification, sample, syn_flood, web_server
from netreeve.model.protection import Protected
from netreeve.observe.flows import capture, dispatch, headers, netflow5, records, sflow, unwrap, wire

START = 1_780_000_000
PROTECTED = Protected("198.51.100.0/24"), Protected("2001:db8::/48")
STREAMS = [
    web_server("198.51.100.80", 1e5),
    dns_amplification("198.51.100.53", 3e5, 0),
    syn_flood("2001:db8::1", 2e5, 0),
]
FLOWS = sample(STREAMS, START, 0, 1, 100_000)
MODULES = wire, headers, netflow5, records, sflow, dispatch, unwrap, capture


def _load(data, at, width):
    return np.uint64(int.from_bytes(data[at : at + width].tobytes())).astype(np.int64)


def _plain_copies():
    """By module and name: each kernel as plain Python that calls the other copies."""
    spaces = {module.__name__: dict(vars(module)) for module in MODULES}
    spaces[wire.__name__] |= {f"_load{8 * n}": lambda data, at, n=n: _load(data, at, n) for n in (2, 4, 8)}
    copies = {
        kernel: FunctionType(kernel.py_func.__code__, spaces[kernel.__module__])
        for space in spaces.values()
        for kernel in space.values()
        if isinstance(kernel, Dispatcher) and kernel.__module__ in spaces
    }
    for space in spaces.values():
        space |= {name: copies.get(value, value) for name, value in space.items() if isinstance(value, Dispatcher)}
    plain_wire = type(wire)(wire.__name__)
    vars(plain_wire).update(spaces[wire.__name__])
    for space in spaces.values():
        space["w"] = plain_wire
    spaces[dispatch.__name__]["exporter_key"] = dispatch.exporter_key
    return spaces


PLAIN = _plain_copies()


class _Row:
    """A kernel reads a record's fields as attributes."""

    def __init__(self, record):
        vars(self)["record"] = record

    def __getattr__(self, name):
        value = self.record[name]
        return value if value.ndim or value.dtype == bool else np.int64(value)

    def __setattr__(self, name, value):
        self.record[name] = value


class _Rows:
    def __init__(self, array):
        self._array = array

    def __getitem__(self, index):
        return _Row(self._array[index])


def is_thorough(data):
    """One input in 32 gets the slow treatment."""
    return zlib.crc32(data) % 32 == 0


@contextmanager
def interpreted():
    def decode(data, table, position, only, known, exporters, facts, plans, *others):
        exporters, plans = _Rows(exporters), _Rows(plans)
        stop = PLAIN[dispatch.__name__]["decode"](data, table, position, only, known, exporters, facts, plans, *others)
        return tuple(map(int, stop))

    def plain(module, *names):
        def call(name):
            return lambda *arguments: tuple(map(int, PLAIN[module.__name__][name](*arguments)))

        return patch.multiple(module, **{name: call(name) for name in names})

    with (
        np.errstate(all="ignore"),
        patch.object(dispatch, "decode", decode),
        plain(unwrap, "_unwrap"),
        plain(capture, "_index_pcap", "_index_pcapng"),
    ):
        yield


def _ipfix(*sets):
    body = b"".join(_set(*each) for each in sets)
    return struct.pack("!2H3I", 10, 16 + len(body), START, 0, 1) + body


def _template(number, *fields):
    return struct.pack(f"!{2 + 2 * len(fields)}H", number, len(fields), *(n for field in fields for n in field))


def exchanges(frame):
    """Lists of datagrams, in which templates come before their data, or after it."""
    for protocol in ("ipfix", "netflow9", "sflow"):
        datagrams = [payload for _, payload in Exporter(protocol).export(FLOWS)]
        yield datagrams
        yield datagrams[::-1]
    addresses = bytes([192, 0, 2, 1, 198, 51, 100, 53])
    record = addresses + struct.pack("!I2H4I2H4B", 0, 1, 2, 900_000, 9 * 10**8, 1000, 2000, 53, 999, 0, 0, 17, 0)
    yield [struct.pack("!2H4I2H", 5, 2, 3000, START, 0, 0, 0, 100) + (record + bytes(8)) * 2] * 3
    for first, last, width in ((150, 151, 4), (154, 155, 8), (158, 159, 4), (161, 162, 4), (323, 322, 8), (22, 21, 4)):
        fields = (8, 4), (12, 4), (4, 1), (96, 65535), (first, width), (last, width), (2, 8), (1, 8), (299, 8), (48, 2)
        data = addresses + b"\6\3abc" + START.to_bytes(width) * 2 + struct.pack("!3QH", 10**6, 10**9, 5, 7)
        options = struct.pack("!13H", 300, 5, 1, 302, 2, 305, 4, 306, 4, 160, 8, 10, 4)
        rates = struct.pack("!H2IQI", 7, 1, 99, START * 1000, 1)
        yield [_ipfix((2, _template(256, *fields)), (3, options), (300, rates)), _ipfix((256, data * 2))]
    yield [_ipfix((2, _template(256, (34, 4), (315, 65535))), (256, struct.pack("!IB", 9999, len(frame)) + frame))]
    for kind, body in ((3, addresses), (4, bytes.fromhex("20010db8" + "00" * 11 + "01") * 2)):
        parsed = struct.pack("!2I", 1500, 17) + body + struct.pack("!4I", 53, 999, 0, 0)
        expanded = struct.pack("!13I", 1, 0, 1, 10**6, 0, 0, 0, 1, 0, 2, 1, kind, len(parsed)) + parsed
        yield [struct.pack("!2I16s6I", 5, 2, b"\1", 1, 1, 1000, 1, 3, len(expanded)) + expanded] * 3
