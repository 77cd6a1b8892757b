"""Replay files through detection."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from netreeve.app.detection import Detection
from netreeve.model.errors import InputError
from netreeve.model.flows import ARRIVAL, SECOND
from netreeve.model.incident import Incident, Surge
from netreeve.model.protection import Protected
from netreeve.observe.flows.decoder import HOLD_FOR
from netreeve.observe.flows.exporters import ExporterHealth
from netreeve.observe.flows.files import FlowFiles


class Input(Struct):
    flows: int
    protected_flows: int
    duplicates: int
    start: float
    end: float
    discarded: dict[str, int]
    exporters: list[ExporterHealth]


class Report(Struct):
    incidents: list[Incident]
    surges: list[Surge]
    input: Input
    warnings: list[str]


def analyze(
    paths: Sequence[Path], protected: Sequence[Protected], files: FlowFiles | None = None, shards: int = 1
) -> Report:
    files, detection = files or FlowFiles(), Detection(protected, shards)
    engine, start, end = detection.engine, 0, 0
    incidents: dict[str, Incident] = {}
    surges: dict[tuple[str, str, float], Surge] = {}

    def collect(findings: Sequence[object]) -> None:
        for finding in findings:
            if isinstance(finding, Incident):
                incidents[finding.id] = finding
            elif isinstance(finding, Surge):
                surges[finding.target, finding.direction, finding.detected_at] = finding

    for flows, count in files.in_time_order(paths):
        last = int(flows[ARRIVAL, count - 1])
        if last < end - 2 * HOLD_FOR:
            raise InputError(f"the capture's clock goes back by {(end - last) // SECOND} s; sort it with reordercap")
        start, end = start or int(flows[ARRIVAL, 0]), max(end, last)
        detection.step(flows, count)
        collect(engine.take())
    engine.advance(end + SECOND)  # a verdict may wait a moment for replies
    collect([*engine.take(), *engine.open_incidents(), *engine.surges.open.values()])
    files.finish()
    decoder, warnings, ours = files.decoder, files.warnings, engine.traffic.flows_seen
    if not detection.flows:
        raise InputError("; ".join([f"no flows found in {', '.join(map(str, paths))}", *warnings]))
    if not ours:
        warnings.append(f"none of the {detection.flows} flows has a protected address, so nothing was examined")
        if files.guessed_packets:
            warnings.append("the capture was read as mirrored packets; if you meant exports, check its filter's ports")
    if engine.turned_away:
        warnings.append("more targets were attacked at once than can be followed; some floods are not listed")
    summary = Input(
        detection.flows, ours, detection.duplicates.marked, start / SECOND, end / SECOND, decoder.discarded(),
        decoder.exporters.health(),
    )  # fmt: skip
    return Report(list(incidents.values()), list(surges.values()), summary, warnings)
