"""Flows from files and from sockets."""

import os
import socket
import time
from functools import partial

import polars as pl
from support.daemon import Running
from support.machine import wait_for
from throughput import queued_and_dropped

from cases.bench import Job, ask
from netreeve.lab.exporter import Exporter, frames, in_udp, pcap
from netreeve.lab.traffic import dns_amplification, resolver, sample, syn_flood, web_server
from netreeve.model import flows as f

NETWORKS = ["198.18.0.0/20", *(f"198.18.{16 + n}.0/24" for n in range(100))]
START, SAMPLING, BURST, SLICE = 1_780_000_000, 100, 48, 50_000
PROTECT = "protect = [" + ", ".join(f'{{ prefix = "{prefix}" }}' for prefix in NETWORKS) + "]\n"


def host(number):
    """Each in a protected prefix of its own, so that floods on them are not taken for one."""
    return f"198.18.{16 + number % 100}.{1 + number // 100}"


def everyday(pps):
    """About `pps` packets a second, with the replies."""
    return [web_server("198.18.0.0/21", 0.35 * pps), resolver("198.18.8.0/28", 0.08 * pps)]


def floods(random, count, since, seconds):
    kinds, starts = random.choice([dns_amplification, syn_flood], count), since + random.uniform(0, seconds / 4, count)
    return [kind(host(n), 20_000, at, at + seconds) for n, (kind, at) in enumerate(zip(kinds, starts, strict=True))]


def table(flows):
    def dotted(column):
        octets = (pl.Series(flows[column] >> shift & 255) for shift in (24, 16, 8, 0))
        return pl.concat_str(*(pl.lit(octet) for octet in octets), separator=".")

    columns = {"proto": f.PROTO, "sport": f.SPORT, "dport": f.DPORT, "packets": f.PACKETS, "bytes": f.BYTES}
    columns |= {"flags": f.TCP_FLAGS, "sampling_rate": f.SAMPLING}
    rows = pl.DataFrame({name: flows[column] for name, column in columns.items()})
    times = {"start": flows[f.START] / f.SECOND, "end": flows[f.END] / f.SECOND}
    return rows.with_columns(src=dotted(f.SRC_LOW), dst=dotted(f.DST_LOW), **times)


def analysis(path):
    from netreeve.app.analysis import analyze
    from netreeve.model.protection import Protected

    def work():
        assert analyze([path], list(map(Protected, NETWORKS))).incidents

    return work


def flows(bench):
    settings = bench.write("netreeve.toml", PROTECT)

    def analyze(name, job, path, *more, **options):
        bench.command(f"analyze {name}", job, "analyze", path, "--config", settings, "--json", *more, **options)

    def capture(name, streams, seconds, protocol="ipfix"):
        made = sample(streams, START, 0, seconds, SAMPLING, bench.seed)
        return made, bench.write(name, pcap(in_udp(Exporter(protocol).export(made))))

    made, path = capture("ipfix", everyday(bench.pick(5000, 50_000)) + floods(bench.random, 2, 100, 10), 120)
    job, report = Job(made.shape[1], "flows"), bench.folder / "report.html"
    bench.command("flows, IPFIX capture", job, "flows", path, "--json")
    analyze("IPFIX capture", job, path)
    bench.python("analyze IPFIX capture", job, analysis, path)
    analyze("sFlow capture", job, bench.write("sflow", pcap(in_udp(Exporter("sflow").export(made)))))
    mirrored = zip(made[f.ARRIVAL].tolist(), map(bytes, frames(made, False)), strict=True)
    analyze("mirrored packets", job, bench.write("mirror", pcap(mirrored)))
    rows = table(made)
    for form, write in (("CSV", rows.write_csv), ("JSON Lines", rows.write_ndjson), ("Parquet", rows.write_parquet)):
        write(path := bench.folder / form)
        analyze(f"{form} table", job, path)
    bench.command("flows, CSV table", job, "flows", bench.folder / "CSV")

    seconds = bench.pick(120, 1800)
    analyze("a long quiet capture", Job(seconds, "seconds"), capture("long", everyday(2000), seconds)[1])
    count = bench.pick(1, 10)
    _, path = capture("many", everyday(20_000) + floods(bench.random, count, 60, 10), 90)
    analyze("many floods", Job(count, "floods"), path)
    analyze("many floods, --html", Job(count, "floods"), path, "--html", report, makes=report)


def feed(daemon, slices):
    """Each slice waits until the one before is counted, so that nothing is shed however slow the machine is.

    The cost includes asking for that count; floods/throughput.py measures without.
    """
    goal = ask(daemon, "status")["flows"]["flows"]
    with daemon.flow_socket() as sock:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32 << 20)  # the daemon gets at least as much
        room = sock.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF) // 2 if os.geteuid() else 8 << 20
        for records, datagrams in slices:
            for number, (_, payload) in enumerate(datagrams):
                sock.send(payload)
                while number % BURST == 0 and queued_and_dropped(sock.getpeername()[1])[0] > room:
                    time.sleep(0.001)
            goal += records
            wait_for(lambda goal=goal: ask(daemon, "status")["flows"]["flows"] >= goal, 20, 0.06)


def live(bench):
    records = bench.pick(10_000, 100_000)
    with bench.running("flows", Job(len(NETWORKS), "prefixes"), Running(bench.folder, PROTECT)) as daemon:
        for domain, protocol in enumerate(("ipfix", "netflow9", "sflow"), 1):
            made = sample(everyday(records), time.time() - 1, 0, 1, 1, bench.seed + domain)
            exporter, count = Exporter(protocol, domain), made.shape[1]
            parts = (made[:, first : first + SLICE] for first in range(0, count, SLICE))
            slices = [(part.shape[1], exporter.export(part)) for part in parts]
            bench.live(f"receive {protocol}", Job(count, "flows"), daemon, partial(feed, daemon, slices))
