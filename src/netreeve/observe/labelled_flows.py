"""CICFlowMeter, ToN_IoT, Zeek conn.log and NetFlow-feature tables, as the same few measurements of a flow."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from netreeve.model.errors import InputError
from netreeve.model.examples import UNLABELLED
from netreeve.model.kernel import Array
from netreeve.observe.cells import PROTOCOLS, counts, decimals, protocols
from netreeve.observe.table_files import opened
from netreeve.observe.text_tables import LINE, Piece, plain, read_pieces

# By measurement: the plain names of the columns that can hold it. Nothing else is read, so nothing else can leak.
SOURCES = {
    "proto": "protocol proto pr",
    "sport": "sourceport srcport l4srcport idorigp sport sp",
    "dport": "destinationport dstport l4dstport idrespp dport dp",
    "duration": "flowduration flowdurationmilliseconds duration td dur",
    "packets": "totalfwdpackets totalfwdpacket totfwdpkts srcpkts origpkts inpkts ipkt pkt packets",
    "replies": "totalbackwardpackets totalbwdpackets totbwdpkts dstpkts resppkts outpkts opkt",
    "payload": "totallengthoffwdpackets totallengthoffwdpacket totlenfwdpkts fwdpacketslengthtotal srcbytes origbytes",
    "reply_payload": "totallengthofbwdpackets totallengthofbwdpacket totlenbwdpkts bwdpacketslengthtotal dstbytes "
    "respbytes",
    "bytes": "srcipbytes origipbytes inbytes ibyt byt bytes",
    "reply_bytes": "dstipbytes respipbytes outbytes obyt",
    "window": "initwinbytesforward initfwdwinbyts fwdinitwinbytes initfwdwinbytes tcpwinmaxin",
    "reply_window": "initwinbytesbackward initbwdwinbyts bwdinitwinbytes initbwdwinbytes tcpwinmaxout",
    "state": "connstate",
}
SECONDS = {"flowduration": 1e-6, "flowdurationmilliseconds": 1e-3}
STATES = ["s0", "rej", "rstos0", "rstrh", "sh", "shr", "oth", "s1", "s2", "s3", "rsto", "rstr", "sf"]
LABELS = ("type", "attack", "attackcat", "label", "class")  # a column that names the attack comes before a 0 or 1
NORMAL = r"^(benign|normal|background|legit|no[nt]?[ _-]?(an? )?(attack|d?dos|flood|malicious))|"
NORMAL += r"^(good|clean|ok|negative|false|no?|0([.,]0*)?)$"
UNDECIDED = r"^(unknown|unlabell?ed|unsure|suspicious|\?+)$"
COUNTS = ("packets", "replies", "payload", "reply_payload", "bytes", "reply_bytes", "sport", "dport")
NOT_A_FLOOD = (
    "scan|backdoor|inject|password|xss|ransom|mitm|recon|theft|^bot|infil|patator|brute|heartbleed|exploit|fuzz|spam|"
    "blacklist|shellcode|worm|analysis|generic|web.?attack|probe|sweep|nmap|malware|phish|exfil|keylog|spoof|c&c"
)
FLOOD = (
    r"dos|flood|amplif|reflect|slowloris|slowhttp|slowread|goldeneye|hulk|[hl]oic|smurf|neptune|teardrop|mirai|"
    r"^(syn|ack|udp|udp.?lag|icmp|ntp|dns|c?ldap|mssql|netbios|snmp|ssdp|tftp|portmap|chargen|memcached)"
    r"([ _-]attack)?$|"
    r"^(attack|malicious|anomal(y|ous)|abnormal|bad|positive|true|y|yes|1([.,]0*)?)$"
)
IDENTITY = r"^(unnamed\d*|flowid|uid|ts|timestamp|inbound|simillarhttp|dataset|(source|destination|src|dst)ip|"
IDENTITY += r"ipv[46](src|dst)addr|id(orig|resp)h)$"
OTHER_ATTACK, MOST_ROWS = 2, 50_000_000
WANTED = {name for names in SOURCES.values() for name in names.split()}


class FlowTable(NamedTuple):
    columns: dict[str, Array]  # the measurements that the file has
    labels: Array  # as in `Examples`, or OTHER_ATTACK
    prints: Array  # equal for rows that differ only in addresses, ports and time


def read_table(path: Path, labelled: bool, keep: Sequence[str] = ()) -> FlowTable:
    """`keep` names further columns to take as numbers. Without `labelled`, no label is read and no print is made."""
    keep = [plain(name) for name in keep]
    if labelled and "label" in keep:
        raise InputError("the label is what a model must find out, so it cannot be kept as a feature")

    def lacking(names: set[str]) -> str | None:
        needs = {
            "a packet count (such as Total Fwd Packets, src_pkts, orig_pkts or IN_PKTS)": SOURCES["packets"],
            "a byte count (such as Total Length of Fwd Packets, src_bytes, orig_ip_bytes or IN_BYTES)": (
                f"{SOURCES['payload']} {SOURCES['bytes']}"
            ),
        }
        if labelled:
            needs |= {"a label column (Label, type or Attack)": " ".join(LABELS)} | {f"the column {n}": n for n in keep}
        return next((what for what, choices in needs.items() if names.isdisjoint(choices.split())), None)

    parts, rows = [], 0
    with opened(path) as stream:
        for piece in read_pieces(stream, None if labelled else {*WANTED, *keep}, lacking):
            parts.append(_measurements(piece, keep).with_columns(_truth(piece) if labelled else []))
            if (rows := rows + len(piece.rows)) > MOST_ROWS:
                raise InputError(f"more than {MOST_ROWS:,} rows; split it")
    table = pl.concat(parts, how="diagonal") if parts else pl.DataFrame(schema={"packets": pl.Float32})
    columns = {name: table[name].to_numpy() for name in table.columns}
    labels, prints = columns.pop("label", np.full(rows, UNLABELLED, np.int8)), columns.pop("print", np.arange(rows))
    if "state" in columns:  # Zeek leaves out the duration of a single packet
        columns["duration"] = np.nan_to_num(columns.get("duration", np.zeros(rows, np.float32)))
    return FlowTable(columns, labels, prints)


def _measurements(piece: Piece, keep: Sequence[str]) -> pl.DataFrame:
    found = {}
    for name, choices in (SOURCES | {f"column:{name}": name for name in keep}).items():
        source = next((choice for choice in choices.split() if choice in piece.rows.columns), None)
        if source is None:
            continue
        cells = piece.rows[source]
        if name == "proto":
            values = protocols(piece, cells).cast(pl.Float64)
        elif name == "state":
            text = cells.cast(pl.String).str.to_lowercase()
            values = text.replace_strict(STATES, range(len(STATES)), default=None, return_dtype=pl.Float64)
            piece.refuse(text.is_not_null() & values.is_null(), cells, f"is none of {', '.join(STATES).upper()}")
        else:
            values = _numbers(piece, cells, name in COUNTS) * SECONDS.get(source, 1)
        found[name] = values.clip(-1e30, 1e30).cast(pl.Float32)
    return pl.DataFrame(found)


def _numbers(piece: Piece, cells: pl.Series, whole: bool) -> pl.Series:
    """`Infinity` is unknown. So is 0.0.0.0, which ToN_IoT has in a byte column."""
    values = cells.cast(pl.Float64, strict=False)
    if values.null_count() > cells.null_count():
        unknown = cells.str.contains(r"(?i)^([+-]?(inf|infinity|∞)|nan|0\.0\.0\.0)$").fill_null(False)
        cells = cells.set(unknown, None)
    else:
        cells = cells.set(~values.is_finite().fill_null(True), None)
    return counts(piece, cells).cast(pl.Float64) if whole else decimals(piece, cells)


def _label_of(text: pl.Series) -> pl.Series:
    """Null for a blank, and for a word that is not known."""
    meanings = (NORMAL, 0), (UNDECIDED, UNLABELLED), (NOT_A_FLOOD, OTHER_ATTACK), (FLOOD, 1)
    found = (pl.when(text.str.contains(words)).then(pl.lit(label, pl.Int8)) for words, label in meanings)
    return pl.select(pl.coalesce(found)).to_series()


def _truth(piece: Piece) -> list[pl.Series]:
    rows = piece.rows
    given = {name: rows[name].cast(pl.String).str.to_lowercase() for name in LABELS if name in rows.columns}
    kinds = {name: _label_of(text) for name, text in given.items()}
    if "type" in given and len(given) > 1:  # it may be about something else, such as the address family
        vague = kinds["type"].is_null() | given["type"].is_in(list(PROTOCOLS))
        backed = pl.select(pl.any_horizontal(text.is_not_null() for name, text in given.items() if name != "type"))
        given["type"] = given["type"].set(vague & backed.to_series(), None)
    text = pl.select(pl.coalesce(given.values()).alias("label")).to_series()
    piece.refuse(text.str.contains(r"^-\d"), text, "could mean normal or attack; write 0 for normal and 1 for attack")
    label = _label_of(text)
    if "label" in kinds:
        label = label.set(kinds["label"].eq_missing(0), 0)
    cause = "is not a known label; write normal, ddos, unknown, or for other attacks a word such as scan or exploit"
    piece.refuse(text.is_not_null() & label.is_null(), text, cause)
    ports = f"{SOURCES['sport']} {SOURCES['dport']}".split()
    content = rows.select(sorted(rows.columns)).drop(LINE).select(pl.exclude(IDENTITY, *ports, *LABELS))
    numbers = (pl.col(name).cast(pl.Float64, strict=False) for name in content.columns)
    # One file writes 440 where another writes 440.0.
    hashes = (
        pl.when(number.is_null()).then(pl.col(name).hash()).otherwise(number.cast(pl.Float32).hash()).alias(name)
        for name, number in zip(content.columns, numbers, strict=True)
    )
    return [
        label.fill_null(UNLABELLED).alias("label"),
        content.select(hashes).hash_rows().alias("print"),
    ]
