"""Times every feature through every interface, on made-up inputs of a small, a usual and a tenfold size.

    python benchmarks/everything.py --markdown table.md
    python benchmarks/everything.py twin flows:html     # whole suites, or a suite's rows that contain a word

It needs the dev dependencies, `mosquitto` and `openssl`, and sends only to loopback. It exits with 1 if a case
failed, or if a cost grows faster than its job. A suite with such a cost runs twice, and the cheaper runs count.
"""

import argparse
import os
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

HERE = Path(__file__).parent
sys.path += [str(folder) for folder in (HERE.parent / "tests", HERE / "floods", HERE / "services", HERE / "console")]
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed program runs from byte code
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def suites():
    from cases import clients, control, flows, iot, learner, overlay, routing

    listed = (
        control.start, flows.flows, flows.live, control.queries, routing.twin, routing.route, learner.learn,
        learner.routers, clients.clients, overlay.overlay, iot.iot,
    )  # fmt: skip
    return {suite.__name__: suite for suite in listed}


def main():
    from cases.bench import SIZES, Bench
    from cases.table import markdown, outgrows

    known, parser = (
        suites(),
        argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter),
    )
    parser.add_argument("only", nargs="*", metavar="SUITE[:WORD]", help=", ".join(known))
    parser.add_argument("--seed", type=int, default=int.from_bytes(os.urandom(2)), help="by default a new one")
    parser.add_argument("--markdown", type=Path, metavar="FILE", help="also write the table here")
    options, rows, failed = parser.parse_args(), {}, []
    wanted = [text.partition(":")[::2] for text in options.only or known]
    if unknown := {name for name, _ in wanted} - known.keys():
        parser.error(f"no suite is named {', '.join(unknown)}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    started = time.monotonic()

    def measure(name):
        words, found = [word for suite, word in wanted if suite == name], {}
        for size in SIZES:
            print(f"{time.monotonic() - started:4.0f} s  {name}, {size}", file=sys.stderr, flush=True)
            with tempfile.TemporaryDirectory() as folder:
                try:
                    known[name](Bench(Path(folder), size, options.seed, words, found))
                except Exception:  # the other suites' figures are still worth having
                    traceback.print_exc()
                    failed.append(f"{name}, {size}")
        return found

    for name in dict(wanted):
        rows |= (found := measure(name))
        if any(map(outgrows, found.values())):  # the line magnifies a stall in a small size tenfold
            for key, again in measure(name).items():
                for size in again.keys() & rows.get(key, {}).keys():
                    rows[key][size] = min(rows[key][size], again[size], key=lambda pair: pair[1].cpu)
    notes = [f"Seed {options.seed}; {time.monotonic() - started:.0f} s in all.", *(f"Failed: {x}." for x in failed)]
    print(text := f"{markdown(rows)}\n\n{' '.join(notes)}")
    if options.markdown:
        options.markdown.write_text(text + "\n")
    return int(bool(failed) or any(map(outgrows, rows.values())))


if __name__ == "__main__":
    sys.exit(main())
