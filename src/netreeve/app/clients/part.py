"""The client guard in the running loop."""

import asyncio
import glob
import secrets
import time
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import cast

import numpy as np
from msgspec.structs import replace

from netreeve.act.nginx import Nginx
from netreeve.app.clients import sharing
from netreeve.app.clients.remedies import ENGINE, MOST_SERVERS, Remedies, Wish
from netreeve.app.clients.report import dialect_of, proxy_hint
from netreeve.app.clients.settings import IdentitySettings, Peer, Settings
from netreeve.app.part import Host, InForce, Part
from netreeve.decide.clients.guard import Guard
from netreeve.decide.clients.identity import doubts
from netreeve.decide.clients.load import LoadKeeper, Rates
from netreeve.decide.clients.throttle import Throttle
from netreeve.model import requests as r
from netreeve.model.changes.mitigation import Filter
from netreeve.model.errors import InputError
from netreeve.model.flows import SECOND, Flows
from netreeve.model.identities import Doubt
from netreeve.model.incident import Expected
from netreeve.model.prefixes import parse_prefix
from netreeve.model.proposal import Measurement, Proposal
from netreeve.model.verdicts import ClientVerdict
from netreeve.observe.requests.files import by_time
from netreeve.observe.requests.flows import connections
from netreeve.observe.requests.follow import Follower
from netreeve.observe.requests.identities import neighbours, read_identities

MOST_QUEUED, MOST_HELD, MOST_LOGS = 4096, 5000, 500
ENOUGH_ORDINARY = 20  # requests on record, before a verdict is acted on unasked
SHARE_EVERY, IDENTIFY_EVERY, IGNORED_AFTER, SILENT_AFTER = 5, 10, 20, 3600  # seconds


def _news(verdict: ClientVerdict) -> tuple[str | None, ...]:
    return verdict.verdict, verdict.cause, verdict.spared


class Clients(Part):
    name = ENGINE

    def __init__(self, settings: Settings, host: Host) -> None:
        self._settings, self._host = settings, host
        if settings.nginx:
            self.actuators = [Nginx(settings.nginx, settings.trusted, host.ledger("nginx"))]
        self.guard, self._remedies = Guard(settings, salt=secrets.randbits(62)), Remedies(settings, host)
        load = settings.load
        self.keeper = LoadKeeper(Throttle(load.low, load.high, load.delay, least=0.1), load.routers) if load else None
        self.rates = Rates.of(r.new_requests(0), 1)
        self.verdicts: dict[str, ClientVerdict] = {}
        self.doubts: list[Doubt] = []
        self.followers: dict[str, Follower] = {}
        self._queue: deque[r.Requests] = deque()
        self._dropped, self._matched, self._last_request = 0, 0, time.monotonic()
        self._adopted: dict[str, list[ClientVerdict]] = {}  # by peer, and from the identity check
        self._forwarded: set[int] = set()  # the capped clients that came through a proxy
        self._obeyed_at: dict[str, float] = {}

    def count_messages(self, counts: Mapping[str, int]) -> None:
        """Messages that each IP address sent since the last call. Call it about once a second, from any thread.

        A device that sends too much gets a verdict like any client, and a filter on all its traffic to the servers.
        """
        rows = r.new_requests(len(counts))
        rows[:, r.TIME], rows[:, r.MARKS] = round(time.time() * SECOND), r.MESSAGE
        rows[:, r.CLIENT] = [r.client_of(parse_prefix(address.partition("%")[0])) for address in counts]
        rows[:, r.COUNT] = list(counts.values())
        self._enqueue(rows[rows[:, r.COUNT] > 0])

    def _enqueue(self, rows: r.Requests) -> None:
        if len(self._queue) >= MOST_QUEUED:
            self._dropped += len(rows)
        elif len(rows):
            self._queue.append(rows)

    def _tap(self, flows: Flows, count: int) -> None:
        settings = self._settings
        self._enqueue(connections(flows[:, :count], self._remedies.servers(), settings.ports, settings.trusted))

    async def run(self) -> None:
        taps = self._host.floods.sensing.taps
        if self._settings.flows and self._tap not in taps:
            taps.append(self._tap)
        async with asyncio.TaskGroup() as group:
            group.create_task(self._watch())
            for peer in self._settings.peer:
                group.create_task(self._adopt(peer))
            if self._settings.identity:
                group.create_task(self._identify(self._settings.identity))

    async def _watch(self) -> None:
        await asyncio.to_thread(self._observe, time.time(), True)
        before = time.monotonic()
        while True:
            await asyncio.sleep(before + self._settings.interval - time.monotonic())
            moment, now = time.monotonic(), time.time()
            rows = await asyncio.to_thread(self._observe, now)
            self.rates, before = Rates.of(rows, moment - before), moment
            self._keep_load(rows)
            self._propose(now)
            self._report_input(len(rows))
            if nginx := self._settings.nginx:
                self._host.alert("clients:nginx", nginx.why_unwritable())

    def _observe(self, now: float, first: bool = False) -> r.Requests:
        """Returns the requests that make up the load, of which a log's backlog is no part."""
        dialect, logs = dialect_of(self._settings), self._settings.logs
        paths = {path for pattern in logs for path in glob.glob(pattern) or [pattern]}  # noqa: PTH207
        known, self._matched = self.followers, len(paths)
        self.followers = {p: known.get(p) or Follower(Path(p), dialect) for p in sorted(paths)[:MOST_LOGS]}
        for path in known.keys() - self.followers.keys():
            known[path].close()
        polled = {path: follower.poll(now) for path, follower in self.followers.items()}
        queued = [self._queue.popleft() for _ in range(len(self._queue))]
        rows = np.concatenate([r.new_requests(0), *polled.values(), *queued])
        # With nothing to read yet, a row that is skipped gets the kernels compiled.
        self.guard.step(by_time(rows) if len(rows) or not first else r.new_requests(1) + r.PROXY)
        self.guard.expire(now)
        return np.concatenate([r.new_requests(0), *(polled[p] for p in polled if p in known)]) if logs else rows

    def _keep_load(self, rows: r.Requests) -> None:
        if self.keeper:
            active = {entry.id for entry in self._host.entries() if entry.state == "active"}
            self.keeper.step(self.rates, any(w.by_load and key in active for key, w in self._remedies.wishes.items()))
            forwarded = rows[rows[:, r.MARKS] & r.FORWARDED != 0, r.CLIENT] if self.keeper.capped else np.zeros(0)
            self._forwarded = self.keeper.capped & {*self._forwarded, *np.unique(forwarded).tolist()}

    def _propose(self, now: float) -> None:
        keeper, cap = self.keeper, self.keeper and self.keeper.throttle.cap
        adopted = (verdict for found in self._adopted.values() for verdict in found if verdict.until > now)
        found = [*adopted, *self.guard.verdicts.values()]
        latest = {verdict.client: replace(verdict) for verdict in sorted(found, key=lambda v: v.verdict == "block")}
        for key in keeper.capped if keeper else ():
            name = r.client_name(r.client_prefix(key))
            if name not in latest:
                latest[name] = ClientVerdict(
                    client=name, verdict="throttle", at=self.verdicts[name].at if name in self.verdicts else now,
                    until=now + self._settings.throttle_for, cause="load",
                    reason="more than its fair share of an overloaded server",
                    source="proxy" if key in self._forwarded else "load",
                )  # fmt: skip
                latest[name].spared = self._settings.spares(parse_prefix(name))
        kept = sorted(latest.values(), key=lambda verdict: -verdict.until)[:MOST_HELD]
        self._remedies.mark_spared(kept)
        wishes = [Wish(None, cap, True)] if cap and keeper and keeper.routers else []
        for verdict in kept:
            before = self.verdicts.get(verdict.client)
            if not before or _news(before) != _news(verdict):
                self._host.emit("client", verdict)
            if verdict.spared:
                continue
            if verdict.verdict == "block":
                wishes.append(Wish(verdict, 0))
            elif cap and keeper and keeper.heavy(r.client_of(parse_prefix(verdict.client))):
                wishes.append(Wish(verdict, round(cap, 1), True))
            else:
                wishes.append(Wish(verdict, self._settings.rate))
        self.verdicts = {verdict.client: verdict for verdict in kept}
        self._host.alert("clients:proxy", proxy_hint(sorted(kept, key=lambda v: v.at), "in clients.proxies"))
        self._host.propose(ENGINE, self._remedies.proposals(wishes, self.guard.ordinary_requests >= ENOUGH_ORDINARY))

    def _report_input(self, requests: int) -> None:
        now = time.monotonic()
        self._last_request = now if requests or not self._settings.logs else self._last_request
        problem = next((follower.problem for follower in self.followers.values() if follower.problem), None)
        silence = "no request was logged for an hour" if now - self._last_request > SILENT_AFTER else None
        full = "flows or messages come faster than they can be judged" if len(self._queue) >= MOST_QUEUED else None
        many = f"only {MOST_LOGS} of the {self._matched} logs are followed" if self._matched > MOST_LOGS else None
        self._host.alert("clients:input", problem or many or silence or full)

    async def _adopt(self, peer: Peer) -> None:
        while True:
            try:
                found = await asyncio.to_thread(sharing.fetch, peer, time.time() + self._settings.block_for)
                self._adopted[peer.url] = [v if self._settings.block else replace(v, verdict="throttle") for v in found]
                self._host.alert(f"clients:{peer.url}", None)
            except InputError as error:
                self._host.alert(f"clients:{peer.url}", str(error))
            await asyncio.sleep(SHARE_EVERY)

    async def _identify(self, settings: IdentitySettings) -> None:
        def check() -> list[Doubt]:
            if not (register := read_identities(Path(settings.register))):  # as while it is being rewritten
                raise InputError(f"{settings.register} lists no device")
            seen = [device for path in settings.seen for device in read_identities(Path(path))]
            return doubts(register, seen if settings.seen else neighbours())

        while True:
            try:
                known, self.doubts, now = set(self.doubts), await asyncio.to_thread(check), time.time()
                for doubt in set(self.doubts) - known:
                    self._host.emit("identity", doubt)
                self._adopted["identity"] = [
                    ClientVerdict(
                        client=doubt.address, verdict="block", at=now, until=now + self._settings.throttle_for,
                        cause="identity", reason=f"{doubt.finding} device {doubt.mac}: {doubt.reason}",
                        source="identity",
                    )
                    for doubt in self.doubts if doubt.address and getattr(settings, doubt.finding) == "refuse"
                ]  # fmt: skip
                problem = f"{len(self.doubts)} unknown or changed devices" if self.doubts else None
            except InputError as error:
                problem = str(error)
            self._host.alert("clients:identity", problem)
            await asyncio.sleep(IDENTIFY_EVERY)

    async def rehearse(self, proposal: Proposal) -> Expected | str:
        """On the last interval's requests. Harm is to clients with no verdict, whom only a router's cap touches."""
        if not (wish := self._remedies.wishes.get(proposal.id)):
            return "its verdict has ended"
        if wish.verdict is None:
            lost = max(1 - wish.rate * cast(LoadKeeper, self.keeper).routers / max(self.rates.load, 1e-9), 0)
            return Expected(lost, lost, "all clients")
        offered, _ = self.rates.client(r.client_of(parse_prefix(wish.verdict.client)))
        stopped = max(1 - wish.rate / offered, 0) if offered else None
        return Expected(stopped, 0.0 if self.guard.ordinary_requests >= ENOUGH_ORDINARY else None)

    async def measure(self, changes: Sequence[InForce]) -> Mapping[str, Measurement]:
        now, measurements = time.monotonic(), {}
        self._obeyed_at = {entry.id: self._obeyed_at.get(entry.id, now) for entry, _ in changes}
        for entry, _ in changes:
            if not (wish := self._remedies.wishes.get(entry.id)):
                measurements[entry.id] = Measurement("unknown", "gone", "its verdict has ended")
                continue
            if wish.verdict:
                offered, served = self.rates.client(r.client_of(parse_prefix(wish.verdict.client)))
                seen = f"{served:.3g} of its {offered:.3g} requests a second are served"
            else:
                served = self.rates.load / cast(LoadKeeper, self.keeper).routers
                seen = f"the load is {self.rates.load:.0f} requests a second"
            if served <= 1.5 * wish.rate + 2:
                self._obeyed_at[entry.id] = now
                measurements[entry.id] = Measurement("helped", "present", seen)
                continue
            # A filter counts bytes, not requests, and flows may be metered before it.
            ignored = now - self._obeyed_at[entry.id] > IGNORED_AFTER and not isinstance(entry.proposal.change, Filter)
            measurements[entry.id] = Measurement("no-effect" if ignored else "unknown", "present", seen)
        return measurements

    def status(self) -> Mapping[str, object]:
        held = [verdict.verdict for verdict in self.verdicts.values() if not verdict.spared]
        tallies = [follower.tally for follower in self.followers.values()]
        return {
            "throttled": held.count("throttle"),
            "blocked": held.count("block"),
            "tracked": self.guard.tracked,
            "load": round(self.rates.load, 1),
            "cap": self.keeper.throttle.cap if self.keeper else None,
            "requests": sum(tally.requests for tally in tallies),
            "unparsed": sum(tally.unparsed for tally in tallies),
            "dropped": self._dropped,
            "doubtful_devices": len(self.doubts),
        }

    def warnings(self) -> list[str]:
        settings, servers = self._settings, self._remedies.servers()
        found = [f"no log matches {pattern}" for pattern in settings.logs if not glob.glob(pattern)]  # noqa: PTH207
        if settings.proxies and not settings.nginx:
            found.append("those behind a proxy can be held back only by [clients.nginx]")
        if not servers and not settings.nginx:
            found.append("nothing can hold them back: add [clients.nginx], or a [[protect]] table for the servers")
        if settings.nginx and (problem := settings.nginx.why_unwritable()):
            found.append(problem)
        if len(servers) > MOST_SERVERS:
            found.append(f"filters guard only the first {MOST_SERVERS} prefixes; name them in `servers`")
        if settings.identity:
            read_identities(Path(settings.identity.register))
        return [f"clients: {text}" for text in found]
