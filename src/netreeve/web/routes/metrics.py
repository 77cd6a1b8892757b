"""The status as Prometheus metrics."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, PROCESS_COLLECTOR, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from netreeve.app.operations import Status
from netreeve.web.typed import Ops

router = APIRouter()
Rows = Iterable[tuple[Sequence[object], float]]


def _family(name: str, text: str, labels: Sequence[str], rows: Rows) -> Metric:
    family = (CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily)(
        f"netreeve_{name}", text, labels=labels
    )
    for values, number in rows:
        family.add_metric([str(value) for value in values], number)
    return family


def _by_key(counts: Mapping[str, float]) -> Rows:
    return (((key,), count) for key, count in counts.items())


class StatusMetrics(Collector):
    def __init__(self, status: Status) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        status, flows = self._status, self._status.flows
        for name, text, value in (
            ("flows_total", "Flow records decoded", flows.flows),
            ("protected_flows_total", "Flow records with a protected address", flows.protected_flows),
            ("duplicate_flows_total", "Flow records that another vantage had already counted", flows.duplicates),
            ("open_incidents", "Incidents that have not ended", len(status.incidents)),
            ("alerts", "Problems with netreeve's own input or reach", len(status.alerts)),
            ("paused", "1 from `withdraw --all` until `resume`", status.paused),
        ):
            yield _family(name, text, [], [((), value)])
        yield _family("discarded_total", "Input thrown away", ["reason"], _by_key(flows.discarded))
        for unit, text in (("pps", "Packets"), ("bps", "Bits")):
            rates = {way: getattr(flows, f"{way}_{unit}") for way in ("inbound", "outbound")}
            yield _family(
                f"traffic_{unit}", f"{text} a second for the protected prefixes", ["direction"], _by_key(rates)
            )
        for name, field, text in (
            ("records_total", "records", "Flow records from an exporter"),
            ("missed_total", "missed", "Gaps in an exporter's sequence numbers"),
            ("last_seen_seconds", "last_seen", "When an exporter was last heard"),
        ):
            rows = (((e.address, e.protocol, e.domain), getattr(e, field)) for e in flows.exporters)
            yield _family(f"exporter_{name}", text, ["address", "protocol", "domain"], rows)
        changes = Counter((change.entry.proposal.engine, change.entry.state) for change in status.changes)
        yield _family("changes", "Open changes", ["engine", "state"], changes.items())
        healthy = {actuator.name: actuator.problem is None for actuator in status.actuators}
        yield _family("actuator_up", "1 if an actuator follows the plan", ["actuator"], _by_key(healthy))
        figures = (((name, key), value) for name, part in status.engines.items() for key, value in part.items())
        numbers = ((labels, value) for labels, value in figures if isinstance(value, int | float))
        yield _family("engine", "The other engines' own figures", ["engine", "figure"], numbers)
        yield from PROCESS_COLLECTOR.collect()


@router.get("/metrics", response_class=Response)
async def metrics(ops: Ops) -> Response:
    """Prometheus metrics."""
    return Response(generate_latest(StatusMetrics(await ops.status())), media_type=CONTENT_TYPE_LATEST)
