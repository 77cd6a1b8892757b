"""The client guard's engine: requests in, verdicts out. It has no clock but the requests' own times."""

import json
from functools import lru_cache
from pathlib import Path

import numpy as np

from netreeve.decide.clients import table
from netreeve.decide.clients.evidence import FLOORS, SITE
from netreeve.decide.clients.judges import METHODS
from netreeve.decide.clients.loop import BLOCK, EVENT, WHOLE_SUBNET, judge
from netreeve.decide.clients.policy import Method, Policy
from netreeve.model import requests as r
from netreeve.model.flows import SECOND
from netreeve.model.kernel import Array
from netreeve.model.prefixes import Prefix
from netreeve.model.verdicts import ClientVerdict, Source

WEIGHTS = Path(__file__).with_name("weights.json")
MOST_VERDICTS = 100_000
LIKELY_PROXY = "it seems to be a proxy"
CAUSES = {
    "burst": "a burst of pages without their images and scripts",
    "pages": "a sustained run of pages",
    "volume": "a sustained run of requests",
    "probing": "many different paths that fail",
    "errors": "repeated failing requests",
    "subnet": "steady requests together with others of its subnet",
    "rotation": "requests from ever new addresses of one subnet",
}
SOURCES: dict[int, Source] = {r.FORWARDED: "proxy", r.FLOW: "flow", r.MESSAGE: "message"}


def shipped_weights(method: Method) -> Array:
    return np.array([] if method == "limits" else json.loads(WEIGHTS.read_bytes())[method], np.float64)


@lru_cache(maxsize=8192)
def _named(client: int, subnet: bool) -> tuple[Prefix, str]:
    prefix = r.client_prefix(client, subnet)
    return prefix, r.client_name(prefix)


class Guard:
    def __init__(self, policy: Policy, weights: Array | None = None, salt: int = 0) -> None:
        self.policy, self._method = policy, METHODS.index(policy.method)
        self._weights = shipped_weights(policy.method) if weights is None else weights
        self.verdicts: dict[str, ClientVerdict] = {}  # spared clients too
        self.unlisted = 0  # verdicts for which there was no room
        self._tables = [np.zeros(table.SMALLEST, table.RECORD) for _ in range(2)]
        self._sites, self._blank = np.zeros(1, SITE), np.zeros(1, table.RECORD)
        self._events = np.zeros((1024, EVENT), np.int64)
        site = self._site = self._sites[0]
        site["limits"], site["tolerance"], site["salt"] = FLOORS * policy.tolerance, policy.tolerance, salt
        site["throttle_for"], site["block_after"] = policy.throttle_for, policy.block_after
        site["block_for"] = policy.block_for * policy.block

    def step(self, rows: r.Requests, trace: Array | None = None) -> None:
        """`rows` are in order of time, or nearly. `trace` gets each row's evidence and score."""
        done, trace = 0, np.zeros((1, table.KINDS + 1)) if trace is None else trace
        while done < len(rows):
            for which, largest in enumerate((table.MOST_CLIENTS, table.MOST_SUBNETS)):
                if len(records := self._tables[which]) < largest and 2 * self._site["used"][which] > len(records):
                    fresh = table.rebuilt(records, rows[done, r.TIME] // SECOND, self._site["salt"], largest)
                    self._tables[which], self._site["used"][which] = fresh
            clients, subnets = self._tables
            done, count = judge(
                rows, done, clients, subnets, self._sites, self._method, self._weights, self._blank, trace, self._events
            )
            for index, level, cause, percent, until, proxy in self._events[:count].tolist():
                self._note(rows[index].tolist(), level == BLOCK, cause, percent, until, proxy)

    def _note(self, row: list[int], block: bool, cause: int, percent: int, until: int, proxy: int) -> None:
        prefix, name = _named(row[r.CLIENT], cause == WHOLE_SUBNET)
        at, word = row[r.TIME] / SECOND, list(CAUSES)[cause]
        reason = f"{CAUSES[word]}, at {percent}% of this site's limit"
        if not (found := self.verdicts.get(name)):
            if len(self.verdicts) >= MOST_VERDICTS:
                self.unlisted += 1
                return
            found = self.verdicts[name] = ClientVerdict(
                client=name, verdict="throttle", at=at, until=until, cause=word, reason=reason,
                source=next((source for mark, source in SOURCES.items() if row[r.MARKS] & mark), "log"),
                spared=self.policy.spares(prefix),
            )  # fmt: skip
        if found.spared in (None, LIKELY_PROXY):
            found.spared = LIKELY_PROXY if proxy and self.policy.spare_likely_proxies else None
        found.until = max(found.until, until)
        if cause >= table.SUBNET and not found.subnet:
            found.subnet = str(r.client_prefix(row[r.CLIENT], subnet=True))
        if block and found.blocked_at is None:
            found.verdict, found.blocked_at, found.cause = "block", at, word
            found.reason = f"{reason}, and it went on after the throttle"

    def expire(self, now: float) -> None:
        self.verdicts = {name: found for name, found in self.verdicts.items() if found.until > now}

    @property
    def tracked(self) -> int:
        return int(self._site["used"][0])

    @property
    def ordinary_requests(self) -> int:
        return int(self._site["ordinary"])

    def limits(self) -> dict[str, float]:
        return dict(zip(CAUSES, self._site["limits"].round(1).tolist(), strict=False))
