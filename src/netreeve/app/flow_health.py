"""What is arriving, and the alerts that follow when it is not, or is thrown away."""

from msgspec import Struct

from netreeve.app.detector import Detector
from netreeve.model.flows import SECOND
from netreeve.model.units import span
from netreeve.observe.flows.exporters import ExporterHealth
from netreeve.twin.classes import INBOUND, OUTBOUND
from netreeve.twin.ingest import UNMETERED

CLEAR_AFTER, FORGET_EXPORTER, MOST_NAMED = 300.0, 86400.0, 8
ADVICE = {
    "socket_full": "; raise net.core.rmem_max",
    "queue_full": "; detection cannot keep up, so sample more coarsely",
    "no_template": "; make the exporter resend its templates every minute",
}


class FlowStatus(Struct):
    at: float
    flows: int
    protected_flows: int
    duplicates: int
    inbound_pps: float
    inbound_bps: float
    outbound_pps: float
    outbound_bps: float
    discarded: dict[str, int]
    refused: dict[str, int]
    exporters: list[ExporterHealth]
    listen: list[str]


def flow_status(detector: Detector) -> FlowStatus:
    """Call it on the detection thread."""
    detection, traffic = detector.detection, detector.detection.engine.traffic
    overflow = {
        "too_many_meters": sum(int(shard.totals[UNMETERED]) for shard in traffic.shards),
        "too_many_incidents": detection.engine.turned_away,
    }
    return FlowStatus(
        detector.receiver.now() / SECOND, detection.flows, traffic.flows_seen, detection.duplicates.marked,
        *traffic.rates(INBOUND), *traffic.rates(OUTBOUND),
        detector.discarded() | {reason: count for reason, count in overflow.items() if count},
        dict(detector.decoder.refused), detector.decoder.exporters.health(), detector.receiver.addresses(),
    )  # fmt: skip


class FlowAlerts:
    def __init__(self, started: float) -> None:
        self._changed: dict[str, tuple[int, float]] = {"flows": (0, started), "protected_flows": (0, started)}

    def _still_for(self, key: str, count: int, now: float) -> float:
        if self._changed.get(key, (None, 0))[0] != count:
            self._changed[key] = count, now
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
