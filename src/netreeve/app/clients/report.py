"""`netreeve clients`: the client guard over finished logs."""

from collections.abc import Sequence
from pathlib import Path
from zoneinfo import ZoneInfo

from msgspec import Struct

from netreeve.app.clients.settings import Settings
from netreeve.decide.clients.guard import MOST_VERDICTS, Guard
from netreeve.model.prefixes import overlap, parse_prefix
from netreeve.model.verdicts import ClientVerdict, Tally
from netreeve.observe.requests.files import merged, read
from netreeve.observe.requests.parser import Dialect, Parser

PRIVATE = [parse_prefix(text) for text in ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7")]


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


def _is_private(client: str) -> bool:
    return any(overlap(parse_prefix(client), prefix) for prefix in PRIVATE)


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
    inside = (v.client for v in found if v.source == "log" and not v.spared and _is_private(v.client))
    if suspect := next(inside, None):
        warnings.append(f"{suspect} is a private address; if it is a proxy, name it with --proxy to judge its clients")
    return ClientReport(
        [verdict for verdict in found if not verdict.spared], [verdict for verdict in found if verdict.spared],
        sum(tally.requests for tally in tallies), sum(tally.unparsed for tally in tallies),
        tallies, guard.limits(), warnings,
    )  # fmt: skip
