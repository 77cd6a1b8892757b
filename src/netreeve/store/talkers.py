"""Who sent and received most, from the traffic history."""

from typing import TYPE_CHECKING, Literal, NamedTuple

from msgspec import Struct

from netreeve.model.prefixes import base_and_mask, parse_prefix, prefix_of
from netreeve.model.protocols import PROTOCOL_NAMES
from netreeve.store.history import History
from netreeve.twin.samples import Samples

if TYPE_CHECKING:
    import polars as pl

Group = Literal["host", "prefix", "port", "remote"]
MOST_LISTED, MOST_POINTS = 20, 800


class Question(NamedTuple):
    since: float
    until: float
    by: Group
    outbound: bool
    prefix: str | None = None
    remote: str | None = None
    port: int | None = None


class Talker(Struct):
    name: str
    value: str | None  # what to filter by
    packets: float
    bytes: float


class Talkers(Struct):
    times: list[int] = []
    bps: list[float] = []
    bytes: float = 0
    top: list[Talker] = []


def _inside(side: str, text: str, kept: dict[int, int]) -> "pl.Expr":
    """`kept` is how many bits of such addresses are stored, by IP version."""
    import polars as pl

    prefix = parse_prefix(text)
    high, low, high_mask, low_mask = base_and_mask(
        prefix.supernet(new_prefix=min(prefix.prefixlen, kept[prefix.version]))
    )
    return (pl.col(f"{side}_high") & high_mask == high) & (pl.col(f"{side}_low") & low_mask == low)


def talkers(history: History, unsaved: Samples | None, question: Question) -> Talkers:
    import polars as pl

    wanted = [pl.col("outbound") == question.outbound]
    wanted += [_inside("near", question.prefix, {4: 32, 6: 128})] if question.prefix else []
    wanted += [_inside("far", question.remote, {4: 24, 6: 48})] if question.remote else []
    wanted += [pl.col("port") == question.port] if question.port is not None else []
    rows, step = history.scan(question.since, question.until, unsaved)
    if rows is None:
        return Talkers()
    rows, step = rows.filter(wanted), step * (1 + int((question.until - question.since) / step) // MOST_POINTS)
    near_block = pl.when(pl.col("near_high") == 0).then(pl.col("near_low") // 256 * 256).otherwise(0).alias("near_low")
    groupings: dict[Group, list[str | pl.Expr]] = {
        "host": ["near_high", "near_low"], "prefix": ["near_high", near_block], "port": ["proto", "port"],
        "remote": ["far_high", "far_low"],
    }  # fmt: skip
    keys = groupings[question.by]
    series, top = pl.collect_all(
        [
            rows.group_by(pl.col("time") // step * step).agg(pl.col("bytes").sum()),
            rows.group_by(keys).agg(pl.col("packets", "bytes").sum()).sort("bytes", descending=True).head(MOST_LISTED),
        ]
    )
    volumes = dict(series.rows())
    times = list(range(min(volumes, default=0), max(volumes, default=-1) + 1, step))
    rates = [8 * volumes.get(time, 0) / min(step, max(question.until - time, 1)) for time in times]
    listed = [Talker(*_named(question.by, first, second), *totals) for first, second, *totals in top.rows()]
    return Talkers(times, rates, sum(volumes.values()), listed)


def _named(by: Group, first: int | None, second: int | None) -> tuple[str, str | None]:
    if first is None or second is None:
        return "smaller ones, summed", None
    if by == "port":
        protocol = PROTOCOL_NAMES.get(first, f"protocol {first}")
        return (f"{protocol} {second}", str(second)) if second else (f"{protocol}, no service port", None)
    lengths = {"host": (128, 128), "prefix": (120, 64), "remote": (120, 48)}[by]
    name = str(prefix_of(first, second, lengths[first != 0]))
    return name, name
