"""`netreeve clients`: the client guard over finished logs."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from zoneinfo import ZoneInfo

from msgspec import Struct

from netreeve.app.clients.settings import Settings
from netreeve.decide.clients.guard import LIKELY_PROXY, MOST_VERDICTS, Guard
from netreeve.model.prefixes import parse_prefix
from netreeve.model.requests import client_of, is_private
from netreeve.model.verdicts import ClientVerdict, Tally
from netreeve.observe.requests.files import merged, read
from netreeve.observe.requests.parser import Dialect, Parser


class ClientReport(Struct):
    clients: list[ClientVerdict]
    spared: list[ClientVerdict]
    requests: int
    unparsed: int
    logs: list[Tally]
    limits: dict[str, float]
    warnings: list[str]


def dialect_of(settings: Settings) -> Dialect:
    zone = ZoneInfo(settings.timezone) if settings.timezone else None
    return Dialect(settings.trusted, settings.haproxy_capture, zone)


def proxy_hint(verdicts: Iterable[ClientVerdict], how: str) -> str | None:
    """`how` is the way to name a proxy."""
    inside = None
    for found in verdicts:
        if found.spared == LIKELY_PROXY:
            return f"{found.client} seems to be a proxy, and is spared; name it {how} to judge its clients"
        if not (inside or found.spared) and found.source == "log" and is_private(client_of(parse_prefix(found.client))):
            inside = found.client
    return inside and f"{inside} is a private address; if it is a proxy, name it {how} to judge its clients"


def judge_logs(paths: Sequence[Path], settings: Settings) -> ClientReport:
    dialect = dialect_of(settings)
    parsers = {path: Parser(str(path), dialect) for path in {path.resolve(): path for path in paths}.values()}
    guard = Guard(settings)
    for rows in merged([read(path, parser) for path, parser in parsers.items()]):
        guard.step(rows)
    tallies = [parser.tally for parser in parsers.values()]
    warnings = [tally.complaint() for tally in tallies if tally.unparsed]
    warnings += [f"{tally.log} is empty" for tally in tallies if not tally.requests]
    warnings += [f"only the first {MOST_VERDICTS} clients are listed"] * bool(guard.unlisted)
    found = sorted(guard.verdicts.values(), key=lambda verdict: verdict.at)
    warnings += filter(None, [proxy_hint(found, "with --proxy")])
    return ClientReport(
        [verdict for verdict in found if not verdict.spared], [verdict for verdict in found if verdict.spared],
        sum(tally.requests for tally in tallies), sum(tally.unparsed for tally in tallies),
        tallies, guard.limits(), warnings,
    )  # fmt: skip
