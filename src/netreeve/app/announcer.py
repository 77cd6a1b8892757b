"""Tells the world what happens: events to subscribers, alerts once each, and people once per incident."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from netreeve.act.notify import Notifier
from netreeve.model.changes.mitigation import Filter
from netreeve.model.incident import Incident, Rule
from netreeve.model.proposal import Entry
from netreeve.model.units import bits, packets, share, span

Event = dict[str, Any]
MOST_REMEMBERED, MOST_ALERTS, REPEAT_ALERT_AFTER = 4096, 256, 3600.0


def as_rule(entry: Entry, since: float | None = None) -> Rule | None:
    """A filter's entry, shaped as in the report."""
    proposal, change = entry.proposal, entry.proposal.change
    if not isinstance(change, Filter):
        return None
    return Rule(
        id=entry.id, incident=proposal.incident or "", state=entry.state, since=since or entry.proposed_at,
        until=entry.ended_at, action=change.action, rate_bps=change.rate_bps, match=change.match,
        expected=proposal.expected, note=entry.note,
    )  # fmt: skip


def with_states(incident: Incident, entries: Sequence[Entry]) -> Incident:
    """The incident with its rules as the supervisor has them."""
    since = {rule.id: rule.since for rule in incident.rules}
    known = {entry.id: rule for entry in entries if (rule := as_rule(entry, since.get(entry.id)))}
    return replace(incident, rules=list(({rule.id: rule for rule in incident.rules} | known).values()))


class Announcer:
    def __init__(self, urls: Sequence[str]) -> None:
        loop = asyncio.get_running_loop()
        self.subscribers: list[Callable[[Event], None]] = []
        self.alerts: dict[str, str] = {}
        self.notifier = Notifier(urls, lambda problem: _call(loop, self._note_notifier, problem))
        self.issued_at: dict[str, float] = {}  # by rule: when its engine decided on it
        self._told: dict[str, object] = {}

    def emit(self, event: str, body: object) -> None:
        fields = {"event": event, **msgspec.json.decode(msgspec.json.encode(body))}
        for subscriber in list(self.subscribers):
            subscriber(fields)

    def _is_news(self, key: str, value: object = True) -> bool:
        news = self._told.pop(key, None) != value
        self._told[key] = value
        if len(self._told) > MOST_REMEMBERED:
            del self._told[next(iter(self._told))]
        return news

    def alert(self, key: str, message: str | None, page: bool = True) -> None:
        if self.alerts.get(key) == message or (key not in self.alerts and len(self.alerts) >= MOST_ALERTS):
            return
        if message is None:
            self.emit("alert", {"key": key, "message": self.alerts.pop(key), "cleared": True})
            return
        self.alerts[key] = message
        self.emit("alert", {"key": key, "message": message, "cleared": False})
        if page and self._is_news(f"alert {key}", time.monotonic() // REPEAT_ALERT_AFTER):
            self.notifier.send("netreeve needs attention", message, "warning")

    def _note_notifier(self, problem: str | None) -> None:
        self.alert("notify", problem, page=False)

    def incident(self, incident: Incident) -> None:
        """A flood that comes back is the same incident, and pages nobody again."""
        self.emit("incident", incident)
        size = f"{packets(incident.peak_pps)}, {bits(incident.peak_bps)}"
        where = f"{'against' if incident.direction == 'inbound' else 'from'} {incident.target}"
        if incident.ended_at is None and self._is_news(f"start {incident.id}"):
            rules = [
                f"{r.action} {r.match} (stops {share(r.expected.stopped)}, harm {share(r.expected.harm)})"
                for r in incident.rules
            ]
            body = "\n".join([f"{', '.join(incident.vectors)}: {size} so far", *incident.evidence, *rules])
            self.notifier.send(f"Flood {incident.id} {where}", body, "failure")
        elif incident.ended_at is not None and self._is_news(f"end {incident.id}"):
            lasted = span((incident.last_seen or incident.ended_at) - incident.detected_at)
            body = f"It lasted {lasted} and peaked at {size}."
            if any(rule.state == "active" for rule in incident.rules):
                body += " A filter in front of the exporter may be hiding it, so each stays until it proves unneeded."
            self.notifier.send(f"Flood {incident.id} {where} is over", body, "success")

    def entry(self, entry: Entry) -> None:
        """One event for each change of state or verdict. Being handed to the actuators is not yet one."""
        if entry.note == "being applied" or not self._is_news(f"entry {entry.id}", (entry.state, entry.verdict)):
            return
        proposal = entry.proposal
        since = self.issued_at.pop(entry.id, None) if entry.ended_at else self.issued_at.get(entry.id)
        if rule := as_rule(entry, since):
            self.emit("rule", msgspec.to_builtins(rule) | {"engine": proposal.engine, "verdict": entry.verdict})
        else:
            self.emit("change", {"id": entry.id, "text": str(proposal.change)} | msgspec.to_builtins(entry))
        if (
            entry.state == "pending"
            and not entry.running
            and self._is_news(f"approve {proposal.incident or proposal.engine}")
        ):
            body = f"{proposal.reason}\n{proposal.change}\nWhy it waits: {entry.note}\n"
            body += f"To apply it: netreeve approve {entry.id}"
            self.notifier.send(f"{entry.id} waits for approval", body, "warning")


def _call(loop: asyncio.AbstractEventLoop, function: Callable[[str | None], None], value: str | None) -> None:
    if not loop.is_closed():
        loop.call_soon_threadsafe(function, value)
