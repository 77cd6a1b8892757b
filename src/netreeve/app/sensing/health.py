"""What is arriving, and the alerts that follow when it is not, or is thrown away."""

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec import Struct

from netreeve.model.units import span
from netreeve.observe.flows.exporters import ExporterHealth

CLEAR_AFTER, FORGET_EXPORTER, MOST_NAMED = 300.0, 86400.0, 8
ADVICE = {
    "socket_full": "; raise net.core.rmem_max",
    "queue_full": "; detection cannot keep up, so sample more coarsely",
    "shed": " by sampling, since more arrives than can be read; the rest is weighted up, and floods are still found",
    "not_forwarded": " to NATS, which is down or too slow",
    "lost_in_transit": " between a collector and a detector",
    "no_template": "; make the exporter resend its templates every minute",
}


class IntakeStatus(Struct):
    flows: int
    discarded: dict[str, int]
    refused: dict[str, int]
    exporters: list[ExporterHealth]
    listen: list[str]


class WatchStatus(Struct):
    protected_flows: int
    duplicates: int
    inbound_pps: float
    inbound_bps: float
    outbound_pps: float
    outbound_bps: float
    discarded: dict[str, int]


class FlowStatus(WatchStatus):
    """The sum of all watches and intakes."""

    at: float
    flows: int
    refused: dict[str, int]
    exporters: list[ExporterHealth]
    listen: list[str]


def flow_status(now: float, intakes: Sequence[IntakeStatus], watches: Sequence[WatchStatus]) -> FlowStatus:
    """An exporter that several intakes know is listed as the one that heard it last has it."""
    heard = sorted((e for intake in intakes for e in intake.exporters), key=lambda e: e.last_seen * bool(e.datagrams))
    exporters = {(e.address, e.protocol, e.domain): e for e in heard}
    return FlowStatus(
        at=now,
        flows=sum(intake.flows for intake in intakes),
        discarded=_total([*(intake.discarded for intake in intakes), *(watch.discarded for watch in watches)]),
        refused=_total(intake.refused for intake in intakes),
        exporters=[exporters[key] for key in sorted(exporters)],
        listen=list(dict.fromkeys(address for intake in intakes for address in intake.listen)),
        **{name: sum(getattr(watch, name) for watch in watches) for name in WatchStatus.__struct_fields__[:-1]},
    )


def _total(counts: Iterable[dict[str, int]]) -> dict[str, int]:
    return dict(sum(map(Counter, counts), Counter[str]()))


class FlowAlerts:
    def __init__(self, started: float, inherits: bool = False) -> None:
        self._old_until = started + 2 if inherits else 0  # what is already counted by then is no news
        self._changed: dict[str, tuple[int, float]] = {"flows": (0, started), "protected_flows": (0, started)}

    def _still_for(self, key: str, count: int, now: float) -> float:
        """Since it last rose. A count falls when a member of a cluster goes."""
        before, since = self._changed.get(key, (count, 0.0) if now < self._old_until else (-1, now))
        self._changed[key] = count, now if count > before else since
        return now - self._changed[key][1]

    def current(self, status: FlowStatus, silence: float) -> dict[str, str]:
        alerts, now = {}, status.at
        quiet, foreign = (self._still_for(key, getattr(status, key), now) for key in ("flows", "protected_flows"))
        if quiet > silence:
            alerts["silent"] = f"no flows have arrived for {span(silence)}: floods would go unseen"
        elif foreign > silence:
            alerts["foreign"] = "flows arrive, but none has a protected address; check the protected prefixes"
        last_seen: dict[str, float] = {}
        for exporter in (exporter for exporter in status.exporters if exporter.datagrams):
            last_seen[exporter.address] = max(exporter.last_seen, last_seen.get(exporter.address, 0))
        for address in [a for a, at in last_seen.items() if quiet <= silence < now - at < FORGET_EXPORTER][:MOST_NAMED]:
            alerts[f"silent:{address}"] = f"exporter {address} has sent nothing for {span(silence)}"
        for address, count in list(status.refused.items())[:MOST_NAMED]:
            if self._still_for(f"refused:{address}", count, now) < CLEAR_AFTER:
                fix = f'pass --exporter {address}, or add [[exporter]] with prefix = "{address}"'
                alerts[f"refused:{address}"] = f"refused datagrams from {address}; if it is yours, {fix}"
        for reason, count in status.discarded.items():
            if reason not in ("not_ip", "refused_sender") and self._still_for(reason, count, now) < CLEAR_AFTER:
                alerts[reason] = f"input is being discarded: {reason.replace('_', ' ')}{ADVICE.get(reason, '')}"
        return alerts
