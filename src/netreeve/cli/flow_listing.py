"""Flows as JSON Lines or as aligned text, a whole batch at a time."""

import io
import socket
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import numpy as np
import polars as pl

from netreeve.model import flows as f
from netreeve.model.kernel import Array
from netreeve.model.prefixes import address_of

ROWS = 50_000
WIDTHS = {
    "start": 23,
    "seconds": 8,
    "proto": 5,
    "src": 24,
    "sport": 5,
    "dst": 24,
    "dport": 5,
    "packets": 9,
    "bytes": 12,
    "sampling_rate": 0,
}


def _addresses(high: Array, low: Array) -> pl.Series:
    octets = [pl.Series(low >> shift & 255).cast(pl.String) for shift in (24, 16, 8, 0)]
    text = pl.select(pl.concat_str(octets, separator=".")).to_series()
    v6 = np.flatnonzero((high != 0) | (low >> 32 != 0xFFFF))
    packed = np.stack([high[v6], low[v6]], axis=1).astype(">i8").view("V16").ravel().tolist()
    written = (socket.inet_ntop(socket.AF_INET6, address) for address in packed)
    # The C library writes some IPv6 addresses with an IPv4 tail.
    plain = [str(address_of(high[i], low[i])) if "." in name else name for i, name in zip(v6, written, strict=True)]
    return text.scatter(v6, plain) if len(v6) else text


def _frame(flows: f.Flows) -> pl.DataFrame:
    def unless(mark: int, values: Array | pl.Series) -> pl.Series:
        return pl.Series(values).scatter(np.flatnonzero(flows[f.MARKS] & mark), None)

    def if_set(values: Array) -> pl.Series:
        return pl.Series(values).scatter(np.flatnonzero(values == 0), None)

    return pl.DataFrame(
        {
            "start": if_set(flows[f.START] / f.SECOND),
            "end": if_set(flows[f.END] / f.SECOND),
            "src": unless(f.NO_ADDRESSES, _addresses(flows[f.SRC_HIGH], flows[f.SRC_LOW])),
            "dst": unless(f.NO_ADDRESSES, _addresses(flows[f.DST_HIGH], flows[f.DST_LOW])),
            "proto": unless(f.NO_PROTO, flows[f.PROTO]),
            "sport": unless(f.NO_PORTS, flows[f.SPORT]),
            "dport": unless(f.NO_PORTS, flows[f.DPORT]),
            "packets": unless(f.NO_PACKETS, flows[f.PACKETS]),
            "bytes": unless(f.NO_BYTES, flows[f.BYTES]),
            "sampling_rate": if_set(flows[f.SAMPLING]),
            "tcp_flags": flows[f.TCP_FLAGS] & 255,
            "icmp_type": flows[f.ICMP_TYPE],
            "fragment": flows[f.MARKS] & f.FRAGMENT != 0,
            "reply_packets": if_set(flows[f.REPLY_PACKETS]),
            "reply_bytes": if_set(flows[f.REPLY_BYTES]),
        }
    )


def _larger(batches: Iterable[f.Flows]) -> Iterator[f.Flows]:
    held: list[f.Flows] = []
    try:
        for flows in batches:
            held.append(flows.copy())
            if sum(part.shape[1] for part in held) >= ROWS:
                yield np.concatenate(held, axis=1)
                held = []
    except ValueError:  # what came before a bad place is still printed
        yield from [np.concatenate(held, axis=1)] if held else []
        raise
    yield from [np.concatenate(held, axis=1)] if held else []


def write_flows(batches: Iterable[f.Flows], as_json: bool, out: BinaryIO) -> int:
    """Returns how many there were."""
    written = 0
    for number, flows in enumerate(_larger(batches)):
        frame, text = _frame(flows), io.BytesIO()
        if as_json:
            frame.write_ndjson(text)
        else:
            out.write(("  ".join(name.ljust(width) for name, width in WIDTHS.items()) + "\n").encode() * (number == 0))
            start = (pl.col("start").clip(0, 4e9) * 1000).round().cast(pl.Int64).cast(pl.Datetime("ms"))
            frame = frame.with_columns(seconds=(pl.col("end") - pl.col("start")).round(3), start=start)
            cells = (pl.col(name).cast(pl.String).fill_null("-").str.pad_end(width) for name, width in WIDTHS.items())
            frame.select(pl.concat_str(cells, separator="  ")).write_csv(
                text, include_header=False, quote_style="never"
            )
        out.write(text.getbuffer())
        written += len(frame)
    out.flush()
    return written
