"""Flow tables: our own columns, and those of nfdump, goflow2, CICFlowMeter, nProbe and Zeek."""

from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import polars as pl

from netreeve.model import flows as f
from netreeve.model.kernel import Array
from netreeve.model.protocols import FLAG_NAMES, ICMP, ICMP6, TCP, UDP
from netreeve.observe import cells
from netreeve.observe.text_tables import LINE, Piece, read_pieces

PAYLOAD_ONLY = "totallengthoffwdpackets totlenfwdpkts totallengthoffwdpacket fwdpacketslengthtotal"
DURATION_UNITS = {
    "duration": 1e6, "td": 1e6, "dur": 1e6, "flowdurationmilliseconds": 1e3, "durationms": 1e3, "flowduration": 1.0,
}  # fmt: skip
_NAMES = {
    "src": "src sa srcaddr srcip sourceip source sourceaddress src4addr src6addr ipv4srcaddr ipv6srcaddr idorigh "
    "sourceipv4address sourceipv6address ipsrc",
    "dst": "dst da dstaddr dstip destinationip destination destinationaddress dst4addr dst6addr ipv4dstaddr "
    "ipv6dstaddr idresph destinationipv4address destinationipv6address ipdst destip",
    "proto": "proto pr protocol protocolidentifier ipproto",
    "sport": "sport sp srcport sourceport l4srcport idorigp sourcetransportport portsrc",
    "dport": "dport dp dstport destinationport l4dstport idrespp destinationtransportport portdst destport",
    "packets": "packets ipkt pkt pkts inpkts inpackets totalfwdpackets totfwdpkts totalfwdpacket origpkts srcpkts "
    "packetdeltacount",
    "bytes": f"bytes ibyt byt inbytes octets origipbytes srcipbytes octetdeltacount {PAYLOAD_ONLY}",
    "reply_packets": "replypackets opkt outpkts outpackets totalbackwardpackets totbwdpkts totalbwdpackets resppkts "
    "dstpkts",
    "reply_bytes": "replybytes obyt outbytes totallengthofbwdpackets totlenbwdpkts totallengthofbwdpacket "
    "bwdpacketslengthtotal respipbytes dstipbytes",
    "start": "start ts first firstseen timeflowstartns timeflowstartms timeflowstart timestamp flowstartmilliseconds "
    "starttime time",
    "end": "end te last lastseen timeflowendns timeflowendms timeflowend flowendmilliseconds endtime",
    "received": "timereceivedns timereceived",
    "duration": " ".join(DURATION_UNITS),
    "flags": "clienttcpflags tcpflags flg flags tcpcontrolbits",
    "icmp_type": "icmpipv4type icmptype",
    "fragment": "fragment fragmentoffset",
    "sampling_rate": "samplingrate samplinginterval",
    "exporter": "exporter ra sampleraddress ip4router",
    "input": "input in inif inputsnmp",
    "direction": "dir flowdirection",
}
NAMES = {field: names.split() for field, names in _NAMES.items()}
FLAG_COUNTS = {
    f"{name}flag{ending}": bit for bit, name in [*FLAG_NAMES.items(), (128, "cwe")] for ending in ("count", "cnt")
}
WANTED = {name for names in NAMES.values() for name in names} | set(FLAG_COUNTS)
_COUNTS = "proto sport dport packets bytes reply_packets reply_bytes flags icmp_type sampling_rate input"
COUNTED = {name for field in _COUNTS.split() for name in NAMES[field]} | set(FLAG_COUNTS)
FLAG_LETTERS = "FSRPAUEC"


def _lacking(names: set[str]) -> str | None:
    missing = [field for field in ("src", "dst") if names.isdisjoint(NAMES[field])]
    if names.isdisjoint(NAMES["packets"] + NAMES["bytes"]):
        missing.append("packets")
    return "a column for " + ", ".join(missing) if missing else None


def read_table(stream: BinaryIO, day_first: bool | None) -> Iterator[f.Flows]:
    times, exporters = cells.Times(day_first), dict[str | None, int]()
    for piece in read_pieces(stream, WANTED, _lacking, counted=COUNTED):
        rows = _before_summary(piece.rows)
        if len(rows):
            yield _Columns(piece._replace(rows=rows)).flows(times, exporters)


def _before_summary(rows: pl.DataFrame) -> pl.DataFrame:
    """nfdump ends its CSV with three lines: "Summary", a header and the totals."""
    if "ts" not in rows.columns or rows["ts"].dtype != pl.String:
        return rows
    marks = rows.filter(pl.col("ts").str.to_lowercase().is_in(["summary", "no matching flows"]))[LINE]
    return rows.filter(~pl.col(LINE).is_in([line + after for line in marks for after in range(3)]))


class _Columns:
    def __init__(self, piece: Piece) -> None:
        self._piece = piece

    def column(self, field: str) -> pl.Series | None:
        """The first column for a field; of addresses, the first filled one in each row."""
        found = [self._piece.rows[name] for name in NAMES[field] if name in self._piece.rows.columns]
        if len(found) > 1 and field in ("src", "dst"):
            return pl.select(pl.coalesce(column.cast(pl.String) for column in found)).to_series()
        return found[0] if found else None

    def counts(self, column: pl.Series | None, highest: int = (1 << 53) - 1) -> tuple[Array, Array]:
        """The values, and where they are absent."""
        if column is None:
            return np.zeros(len(self._piece.rows), np.int64), np.ones(len(self._piece.rows), np.bool_)
        values = cells.counts(self._piece, column, highest)
        return values.fill_null(0).to_numpy(), values.is_null().to_numpy()

    def flows(self, times: cells.Times, exporters: dict[str | None, int]) -> f.Flows:
        flows = f.new_flows(len(self._piece.rows))
        for field, column in (("src", f.SRC_HIGH), ("dst", f.DST_HIGH)):
            addresses = self.column(field)
            assert addresses is not None  # the header was checked
            present = addresses.is_not_null()
            if self._piece.separator:  # as in a row that was cut short
                self._piece.refuse(~present, addresses, "")
            flows[column : column + 2] = cells.addresses(self._piece, addresses.cast(pl.String).fill_null("::"))
            flows[f.MARKS] |= ~present.to_numpy() * f.NO_ADDRESSES
        for field, column, mark in (
            ("packets", f.PACKETS, f.NO_PACKETS), ("bytes", f.BYTES, f.NO_BYTES), ("sampling_rate", f.SAMPLING, 0),
            ("reply_packets", f.REPLY_PACKETS, 0), ("reply_bytes", f.REPLY_BYTES, 0),
        ):  # fmt: skip
            flows[column], absent = self.counts(self.column(field))
            flows[f.MARKS] |= absent * mark
        self._transport(flows)
        self._times(flows, times)
        self._vantage(flows, exporters)
        if (counted := self.column("bytes")) is not None and counted.name in PAYLOAD_ONLY.split():
            flows[f.OVERHEAD] = -np.where(flows[f.PROTO] == TCP, 40, 28) - 20 * (flows[f.SRC_HIGH] != 0)
        return flows

    def _transport(self, flows: f.Flows) -> None:
        proto = self.column("proto")
        flows[f.PROTO], absent = self.counts(None if proto is None else cells.protocols(self._piece, proto))
        flows[f.MARKS] |= absent * f.NO_PROTO
        icmp = np.isin(flows[f.PROTO], (ICMP, ICMP6))
        dport = self.column("dport")
        if dport is not None and not dport.dtype.is_integer() and icmp.any():  # nfdump writes ICMP as type.code
            kind = dport.cast(pl.String).str.extract(r"^(\d{1,3})[.,]\d+$").cast(pl.Int64) * 256
            coded = pl.Series(icmp) & (kind < 65536).fill_null(False)
            dport = kind.cast(pl.String).zip_with(coded, dport.cast(pl.String))
        flows[f.SPORT], no_sport = self.counts(self.column("sport"), 65535)
        flows[f.DPORT], no_dport = self.counts(dport, 65535)
        flows[f.MARKS] |= (no_sport & no_dport) * f.NO_PORTS
        kind_or_code, absent = self.counts(self.column("icmp_type"), 65535)
        kinds = np.where(absent, flows[f.DPORT] >> 8, np.where(kind_or_code > 255, kind_or_code >> 8, kind_or_code))
        flows[f.ICMP_TYPE], flows[f.TCP_FLAGS] = kinds * icmp, self._flags()
        if (fragment := self.column("fragment")) is None:
            later = (flows[f.PROTO] == UDP) & (flows[f.SPORT] == 0) & (flows[f.DPORT] == 0) & ~no_sport & ~no_dport
        else:
            words = fragment.cast(pl.String).str.to_lowercase().replace({"true": "1", "false": "0"})
            later = self.counts(words)[0] > 0
        flows[f.MARKS] |= later * f.FRAGMENT

    def _flags(self) -> Array:
        column, rows = self.column("flags"), self._piece.rows
        flags = np.zeros(len(rows), np.int64)
        if column is None:
            for name in FLAG_COUNTS.keys() & rows.columns:
                flags |= (self.counts(rows[name])[0] > 0) * FLAG_COUNTS[name]
            return flags
        if column.dtype == pl.String:
            column = column.str.to_uppercase()
            lettered = column.str.contains(f"^[.{FLAG_LETTERS}]+$").fill_null(False)
            for bit, letter in enumerate(FLAG_LETTERS):
                flags |= (lettered & column.str.contains(letter, literal=True)).to_numpy().astype(np.int64) << bit
            hexadecimal = column.str.extract("^0X([0-9A-F]{1,4})$").str.to_integer(base=16).cast(pl.String)
            column = hexadecimal.fill_null(column).set(lettered, None)
        return flags | self.counts(column, 65535)[0] & 255

    def _times(self, flows: f.Flows, times: cells.Times) -> None:
        def read(field: str) -> Array:
            column = self.column(field)
            return flows[f.ARRIVAL] if column is None else times.read(self._piece, column).fill_null(0).to_numpy()

        start, end, duration = read("start"), read("end"), flows[f.ARRIVAL]
        if (column := self.column("duration")) is not None:
            duration = (cells.decimals(self._piece, column) * DURATION_UNITS[column.name]).clip(0, 1e15).fill_null(0)
            duration = duration.round().cast(pl.Int64).to_numpy()
        # nfdump cuts both times to whole seconds, and only the duration keeps the fraction.
        coarse = (duration > 0) & (start % f.SECOND == 0) & (end % f.SECOND == 0) & (abs(end - start - duration) < 1e6)
        end = np.where((start > 0) & ((end == 0) | coarse), start + duration, end)
        flows[f.END] = np.where(end > 0, end, read("received"))
        flows[f.START] = np.where(start > 0, start, np.maximum(flows[f.END] - duration, 0))
        timed = next((column for field in ("end", "start") if (column := self.column(field)) is not None), None)
        if timed is not None and flows[f.END].any():
            self._piece.refuse(pl.Series(flows[f.END] == 0), timed, "is not a time")

    def _vantage(self, flows: f.Flows, exporters: dict[str | None, int]) -> None:
        if (column := self.column("exporter")) is not None:
            names = column.cast(pl.String).fill_null("")
            for name in names.unique(maintain_order=True).head(4096 - len(exporters)):
                exporters.setdefault(name, len(exporters))
            flows[f.EXPORTER] = names.replace_strict(exporters, default=0, return_dtype=pl.Int64).to_numpy()
        if (column := self.column("input")) is not None:
            flows[f.INPUT] = column.cast(pl.Int64, strict=False).fill_null(0).to_numpy()
        if (column := self.column("direction")) is not None:
            egress = column.cast(pl.String).str.to_lowercase().is_in(["1", "e", "egress"]).fill_null(False)
            flows[f.MARKS] |= egress.to_numpy() * f.EGRESS
