"""Verdicts become proposals: by the web server where it can tell the client, and by filters where packets can."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from netreeve.app.clients.settings import Settings
from netreeve.app.part import Host
from netreeve.model.changes import Change
from netreeve.model.changes.clients import ClientLimit
from netreeve.model.changes.mitigation import Filter
from netreeve.model.match import Match
from netreeve.model.prefixes import Prefix, overlap, parse_prefix
from netreeve.model.proposal import Proposal
from netreeve.model.protocols import TCP, UDP
from netreeve.model.verdicts import ClientVerdict
from netreeve.supervise.safety import LEAST_RATE, MOST_RATE

ENGINE, MOST_SERVERS = "clients", 8


class Wish(NamedTuple):
    verdict: ClientVerdict | None  # None for the cap on every router
    rate: float  # requests a second; 0 blocks
    by_load: bool = False


class Remedies:
    def __init__(self, settings: Settings, host: Host) -> None:
        self._settings, self._host = settings, host
        self.wishes: dict[str, Wish] = {}  # by proposal id
        self._proposals: dict[tuple[Change, bool, bool], Proposal] = {}

    def servers(self) -> list[Prefix]:
        named = [parse_prefix(text) for text in self._settings.servers]
        return named or [entry.network for entry in self._host.settings.protect]

    def exempt(self) -> list[Prefix]:
        whole = self._host.settings
        return [*map(parse_prefix, {*whole.management, *(text for entry in whole.protect for text in entry.allow)})]

    def mark_spared(self, verdicts: Sequence[ClientVerdict]) -> None:
        exempt = self.exempt()
        for verdict in verdicts:
            client = parse_prefix(verdict.client)
            if verdict.source in ("peer", "load", "identity"):  # the guard has checked its own
                verdict.spared = self._settings.spares(client)
            if any(overlap(client, prefix) for prefix in exempt):
                verdict.spared = "allow-listed or management traffic"

    def proposals(self, wishes: Sequence[Wish], rehearsable: bool) -> list[Proposal]:
        """A proposal is made anew once it can be rehearsed, so that it no longer waits for approval."""
        known, self._proposals, self.wishes, servers = self._proposals, {}, {}, self.servers()[:MOST_SERVERS]
        for wish in wishes:
            fixed = wish.by_load or bool(wish.verdict and wish.verdict.source == "identity")
            subject = wish.verdict.client if wish.verdict else "all clients"
            for place, change in self._changes(wish, servers):
                reason = wish.verdict.reason if wish.verdict else "the servers' load is above its limit"
                proposal = known.get(key := (change, fixed, fixed or rehearsable)) or Proposal(
                    id=self._host.next_id("c"), engine=ENGINE, change=change, key=f"client {subject} at {place}",
                    subject=subject, reason=reason, predicted={"requests_per_second": wish.rate},
                    priority=float(not wish.rate), by_fixed_limit=fixed,
                )  # fmt: skip
                self._proposals[key], self.wishes[proposal.id] = proposal, wish
        return list(self._proposals.values())

    def _changes(self, wish: Wish, servers: list[Prefix]) -> Iterator[tuple[str, Change]]:
        settings, whole = self._settings, self._host.settings
        client, source = (parse_prefix(wish.verdict.client), wish.verdict.source) if wish.verdict else (None, "flow")
        servers = [server for server in servers if not client or server.version == client.version]
        # A packet filter is the cheaper block, and the web server the more exact throttle.
        filter_first = source == "log" and not wish.rate and (whole.nftables.enabled or whole.bgp)
        web = source == "proxy" or (source in ("log", "load", "peer") and settings.nginx and not filter_first)
        if client and (web or not servers):
            yield "nginx", ClientLimit(str(client), round(wish.rate * 60))
            return
        ports = None if source in ("message", "identity") else tuple((port, port) for port in settings.ports)
        for server in servers:
            match = Match(str(server), str(client) if client else None, (TCP, UDP) if ports else None, dport=ports)
            bits = min(max(round(wish.rate * settings.request_bytes * 8), LEAST_RATE), MOST_RATE)
            yield str(server), Filter(match, "rate-limit", bits) if wish.rate else Filter(match)
