"""Numbers, protocols, times and addresses from table cells. What is wrong or ambiguous is refused, naming the row."""

import socket

import numpy as np
import polars as pl

from netreeve.model.kernel import Array
from netreeve.model.prefixes import V4_MAPPED
from netreeve.model.protocols import PROTOCOL_NAMES
from netreeve.observe.text_tables import Piece, plain

GROUPED = r"^[1-9]\d{0,2}(?:(?:,\d{3})+|(?:\.\d{3})+|(?:[ '’\u{a0}\u{202f}]\d{3})+)$"  # noqa: RUF001
NUMERIC_DATE = r"^(\d{1,2})([/.-])(\d{1,2})[/.-](\d{4}|\d{2})\b,?"
DATES = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y")
CLOCK_TIMES = (" %H:%M:%S%.f", " %H:%M:%S%.f%#z", " %H:%M", " %I:%M:%S%.f %p", " %I:%M %p", " %H:%M:%S%.f %#z")
LATEST = 4_102_444_800 * 10**6  # the year 2100
# IANA's keywords without their punctuation, from 0 on. A number that has none has a dot.
_KEYWORDS = """hopopt icmp igmp ggp ipv4 st tcp cbt egp igp bbnrccmon nvpii pup argus emcon xnet chaos udp mux dcnmeas
hmp prm xnsidp trunk1 trunk2 leaf1 leaf2 rdp irtp isotp4 netblt mfensp meritinp dccp 3pc idpr xtp ddp idprcmtp tp il
ipv6 sdrp ipv6route ipv6frag idrp rsvp gre dsr bna esp ah inlsp swipe narp mobile tlsp skip ipv6icmp ipv6nonxt ipv6opts
. cftp . satexpak kryptolan rvd ippc . satmon visa ipcv cpnx cphb wsn pvp brsatmon sunnd wbmon wbexpak isoip vmtp
securevmtp vines iptm nsfnetigp dgp tcf eigrp ospfigp spriterpc larp mtp ax25 . micp sccsp etherip encap . gmtp ifmp
pnni pim aris scps qnx an ipcomp snp compaqpeer ipxinip vrrp pgm . l2tp ddx iatp stp srp uti smp sm ptp isis fire crtp
crudp sscopmce iplt sps pipe sctp fc rsvpe2eignore mobilityheader udplite mplsinip manet hip shim6 wesp rohc ethernet"""
PROTOCOLS = (
    {name: number for number, name in enumerate(_KEYWORDS.split()) if name != "."}
    | {name: number for number, name in PROTOCOL_NAMES.items()}
    | {"icmpv6": 58, "frag6": 44, "unknowntransport": 255, "other": 255}
)


def counts(piece: Piece, cells: pl.Series, highest: int = (1 << 53) - 1) -> pl.Series:
    """Whole numbers, with or without thousands separators. Blank cells stay null."""
    values = cells.cast(pl.Int64, strict=False) if cells.dtype == pl.String or cells.dtype.is_integer() else None
    if values is None or values.null_count() > cells.null_count():
        text = cells.cast(pl.String)
        if cells.dtype == pl.String:
            piece.refuse(text.str.contains(r"^[1-9]\d{0,2}\.000$"), cells, "is ambiguous; write it without a point")
            grouped = text.str.contains(GROUPED).fill_null(False)
            text = text.str.replace_all(r"\D", "").zip_with(grouped, text.str.replace(",", ".", literal=True))
        real = text.cast(pl.Float64, strict=False)
        piece.refuse(cells.is_not_null() & (real % 1 != 0).fill_null(True), cells, "is not a whole number")
        values = real.clip(-1, 2.0**62).cast(pl.Int64)
    piece.refuse((values < 0) | (values > highest), cells, f"is not between 0 and {highest}")
    return values


def decimals(piece: Piece, cells: pl.Series) -> pl.Series:
    """Finite numbers, with a decimal point or comma. Blank cells stay null."""
    values = cells.cast(pl.Float64, strict=False)
    if cells.dtype == pl.String and values.null_count() > cells.null_count():
        if piece.separator != ";":
            piece.refuse(cells.str.contains(r"^[1-9]\d{0,2},\d{3}$"), cells, "is ambiguous; write it like 1500 or 1.5")
        text = cells.str.replace_all(r"[ '\u{a0}\u{202f}]", "")
        comma_last = text.str.contains(r"^[^,]*,\d*$").fill_null(False)
        as_comma = text.str.replace_all(".", "", literal=True).str.replace(",", ".", literal=True)
        values = as_comma.zip_with(comma_last, text.str.replace_all(",", "")).cast(pl.Float64, strict=False)
    piece.refuse(cells.is_not_null() & ~values.is_finite().fill_null(False), cells, "is not a number")
    return values


def protocols(piece: Piece, cells: pl.Series) -> pl.Series:
    """By number or by name. Blank cells stay null."""
    if cells.dtype == pl.String:
        words = {word: PROTOCOLS.get(plain(word)) for word in cells.unique().drop_nulls()}
        unknown = [word for word, number in words.items() if number is None and word[0].isalpha()]
        piece.refuse(cells.is_in(unknown), cells, "is not a known protocol; use its number")
        cells = cells.replace({word: str(number) for word, number in words.items() if number is not None})
    return counts(piece, cells, 255)


class Times:
    """Reads times as Unix microseconds. Times without a zone are UTC. It remembers the order of day and month."""

    def __init__(self, day_first: bool | None = None) -> None:
        self._day_first = day_first

    def read(self, piece: Piece, cells: pl.Series) -> pl.Series:
        if isinstance(cells.dtype, pl.Datetime):
            return cells.dt.epoch("us")
        if cells.dtype != pl.String or cells.drop_nulls().head(20).str.contains(r"^[\d.,]+(?:[eE]\+?\d+)?$").all():
            values = self._from_numbers(piece, cells)
        else:
            values = self._from_text(piece, cells)
        wrong = cells.is_not_null() & ~values.is_between(0, LATEST).fill_null(False)
        piece.refuse(wrong, cells, "is not a time from 1970 to 2100, such as 2026-05-28 14:30:00 or Unix seconds")
        return values

    def _from_numbers(self, piece: Piece, cells: pl.Series) -> pl.Series:
        """The size of a Unix time tells its unit."""
        if cells.dtype == pl.String:
            piece.refuse(cells.str.contains(r"^\d[.,]\d{1,6}E\+\d+$"), cells, "was rounded by a spreadsheet")
        values = decimals(piece, cells)
        if values.drop_nulls().is_between(30_000, 60_000).all():
            piece.refuse(values % 1 > 0, cells, "may be a spreadsheet's day number; save the column as dates")
        number = pl.lit(values)
        scale = (
            pl.when(number < 1e11).then(1e6).when(number < 1e14).then(1e3).when(number < 1e17).then(1).otherwise(1e-3)
        )
        return pl.select((number * scale).round().cast(pl.Int64, strict=False)).to_series()

    def _from_text(self, piece: Piece, cells: pl.Series) -> pl.Series:
        text = cells.str.replace(r"(\d)[Tt](\d)", "$1 $2").str.replace(r"\s*(?:[Zz]|UTC|GMT)$", "")
        text = text.str.replace(r"(:\d\d),(\d)", "$1.$2")
        if text.str.contains(NUMERIC_DATE).any():
            order = "${4}-${3}-${1}" if self._is_day_first(piece, cells) else "${4}-${1}-${3}"
            text = text.str.replace(NUMERIC_DATE, order).str.replace(r"^(\d\d-\d{1,2}-)", "20$1")
        values = pl.Series(cells.name, [None] * len(cells), pl.Int64)
        for form in (date + time for date in DATES for time in CLOCK_TIMES):
            parsed = text.str.to_datetime(form, time_unit="us", time_zone="UTC", strict=False, cache=False)
            values = values.fill_null(parsed.dt.epoch("us"))
            if values.null_count() == cells.null_count():
                break
        return values

    def _is_day_first(self, piece: Piece, cells: pl.Series) -> bool:
        first, second = (cells.str.extract(NUMERIC_DATE, group).cast(pl.Int64) for group in (1, 3))
        if self._day_first is None:
            if (first > 12).any() or (cells.str.extract(NUMERIC_DATE, 2) == ".").any():
                self._day_first = True
            elif (second > 12).any():
                self._day_first = False
            else:
                piece.refuse(
                    first != second, cells, "could be day/month or month/day; pass --day-first or --month-first"
                )
        return bool(self._day_first)


def addresses(piece: Piece, cells: pl.Series) -> tuple[Array, Array]:
    """Both halves of each address. An IPv4 address may be given as its number."""
    text = cells.cast(pl.String)
    octets = text.str.split_exact(".", 4).struct.unnest()
    *parts, surplus = (octets[name] for name in octets.columns)
    number = pl.Series([0], dtype=pl.Int64)
    for part in parts:
        number = number * 256 + part.cast(pl.UInt8, strict=False).cast(pl.Int64)
    number = number.set(surplus.is_not_null(), None).fill_null(text.cast(pl.UInt32, strict=False).cast(pl.Int64))
    high, low = np.zeros(len(text), np.int64), number.fill_null(0).to_numpy() | V4_MAPPED
    rest = number.is_null()
    if rest.any():
        packed = []
        for cell in text.filter(rest).to_list():
            try:
                packed.append(socket.inet_pton(socket.AF_INET6, (cell or "").strip("[]")))
            except (OSError, ValueError):
                piece.refuse(rest & text.eq_missing(cell), cells, "is not an IP address")
        rows = rest.to_numpy()
        high[rows], low[rows] = np.frombuffer(b"".join(packed), ">i8").reshape(-1, 2).T
    return high, low
