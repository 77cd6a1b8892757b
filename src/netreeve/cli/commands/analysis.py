"""Commands that read files of flows."""

import importlib
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from netreeve.cli.output import Config, Json, Protect, print_json, warn, write_new

if TYPE_CHECKING:
    from netreeve.app.analysis import Report
    from netreeve.model.match import Match

LARGE = 100 << 20


class Dialect(StrEnum):
    nftables = "nftables"
    bird = "bird"
    exabgp = "exabgp"
    junos = "junos"
    iosxr = "iosxr"


class Holds(StrEnum):
    auto = "auto"
    exports = "exports"
    packets = "packets"


Files = Annotated[list[Path], typer.Argument(metavar="FILE...", help="Captures, IPFIX files or flow tables.")]
Capture = Annotated[Holds, typer.Option("--holds", help="What a capture holds, if it is not told rightly.")]
DayFirst = Annotated[bool | None, typer.Option("--day-first/--month-first", help="How to read a date like 03/04/2026.")]
Rules = Annotated[Dialect | None, typer.Option("--rules", help="Print only the rules, as text for this system.")]


@contextmanager
def _progress(paths: Sequence[Path]) -> Iterator[Callable[[Path, int], None]]:
    total = sum(path.stat().st_size for path in paths if path.is_file())
    if total < LARGE or not sys.stderr.isatty():
        yield lambda path, position: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task, done = bar.add_task("Reading", total=total), dict[Path, int]()

        def advance(path: Path, position: int) -> None:
            bar.advance(task, position - done.get(path, 0))
            done[path] = position

        yield advance


def analyze(
    files: Files,
    protect: Protect = None,
    config: Config = None,
    as_json: Json = False,
    rules: Rules = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a report to pass on, in one new file.")
    ] = None,
    allow: Annotated[
        list[str] | None, typer.Option(metavar="PREFIX", help="A remote prefix never to filter. Repeats.")
    ] = None,
    sampling_rate: Annotated[
        int | None, typer.Option(min=1, max=1 << 24, help="One in this many, whatever the file says.")
    ] = None,
    holds: Capture = Holds.auto,
    day_first: DayFirst = None,
    shards: Annotated[int, typer.Option(min=1, max=16, help="Split the flow state; the result is the same.")] = 1,
) -> None:
    """Find the floods in files, and the rules that would stop them."""
    if not protect and not config:
        raise typer.BadParameter("name the prefixes to protect, such as --protect 192.0.2.0/24")
    if rules and as_json:
        raise typer.BadParameter("--rules and --json exclude each other")
    from netreeve.app import analysis
    from netreeve.app.settings import Settings, load
    from netreeve.model.errors import InputError
    from netreeve.model.exemptions import exempt_pairs
    from netreeve.model.protection import Protected
    from netreeve.observe.flows.files import FlowFiles

    settings = load(config) if config else Settings()
    protected = [*settings.protect, *(Protected(prefix, tuple(allow or ())) for prefix in protect or ())]
    if not protected:
        raise InputError(f"{config}: no [[protect]] table; add one, or pass --protect")
    with _progress(files) as progress:
        reader = FlowFiles(settings.exporter, holds.value, day_first, progress, sampling_rate)
        report = analysis.analyze(files, protected, reader, shards)
    show(report, as_json, rules, exempt_pairs(protected, settings.management))
    if html:
        from netreeve.act.render.html_report import render

        write_new(html, render(report.incidents).encode())


def show(report: "Report", as_json: bool, rules: Dialect | None, exempt: Sequence["Match"]) -> None:
    from netreeve.cli.report import print_incident, print_surges
    from netreeve.model.changes.mitigation import Filter
    from netreeve.model.units import moment, span

    for warning in report.warnings:
        warn(warning)
    if as_json:
        print_json(report)
    elif rules:
        changes = (Filter(r.match, r.action, r.rate_bps) for incident in report.incidents for r in incident.rules)
        print(
            importlib.import_module(f"netreeve.act.render.{rules}").render(list(dict.fromkeys(changes)), exempt), end=""
        )
    else:
        seen, count = report.input, len(report.incidents)
        found = f"{count} flood{'s' * (count > 1)}" if count else "No floods"
        print(f"{found} in {seen.flows:,} flows over {span(seen.end - seen.start)} from {moment(seen.start)}.\n")
        for incident in report.incidents:
            print_incident(incident)
        if report.surges:
            print_surges(report.surges)
        if any(incident.rules for incident in report.incidents):
            print(f"Nothing was changed. For these rules as text, add --rules {'|'.join(Dialect)}.")


def flows(files: Files, as_json: Json = False, holds: Capture = Holds.auto, day_first: DayFirst = None) -> None:
    """Print the flows in files, with their counts as exported."""
    from netreeve.cli.flow_listing import write_flows
    from netreeve.observe.flows.files import FlowFiles

    reader = FlowFiles((), holds.value, day_first)
    batches = (flows[:, :count] for path in files for flows, count in reader.as_written(path))
    written = write_flows(batches, as_json, sys.stdout.buffer)
    reader.finish()
    for warning in reader.warnings + ["no flows found"] * (not written):
        warn(warning)


def example(
    file: Annotated[Path | None, typer.Argument(help="Keep the capture here, and do not analyse it.")] = None,
    as_json: Json = False,
    rules: Rules = None,
) -> None:
    """Make a capture of a small network under a flood, and analyse it."""
    import tempfile

    from netreeve.app import analysis
    from netreeve.lab.example import NETWORK, example_capture
    from netreeve.model.protection import Protected

    if file:
        write_new(file, example_capture())
        print(f"Now run: netreeve analyze {file} --protect {NETWORK}")
        return
    with tempfile.NamedTemporaryFile(suffix=".pcap") as capture:
        Path(capture.name).write_bytes(example_capture())
        show(analysis.analyze([Path(capture.name)], [Protected(NETWORK)]), as_json, rules, [])


def register(app: typer.Typer) -> None:
    for command in (analyze, flows, example):
        app.command()(command)
