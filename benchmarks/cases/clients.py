"""Access logs, finished and followed."""

import gzip
import time
from functools import partial

from support.daemon import Running
from support.machine import wait_for

from cases.bench import Job, ask
from netreeve.lab.clients import teaching, visitors
from netreeve.model import requests as r
from netreeve.model.flows import SECOND

SECONDS = 60


def judging(log):
    from netreeve.app.clients.report import judge_logs
    from netreeve.app.clients.settings import Settings

    return partial(judge_logs, [log], Settings())


def clients(bench):
    rows = teaching.web_sample(bench.seed, bench.pick(10, 300), SECONDS).rows
    rows[:, r.TIME] += (int(time.time()) - SECONDS - 5 - visitors.START) * SECOND
    text, job = "".join(visitors.log_lines(rows)).encode(), Job(len(rows), "lines")
    log, followed = bench.write("access.log", text), bench.write("followed.log", "")
    bench.command("clients", job, "clients", log, "--json")
    bench.command("clients, gzipped", job, "clients", bench.write("access.log.gz", gzip.compress(text, 1)), "--json")
    bench.python("clients", job, judging, log)
    settings = f'[clients]\nlogs = ["{followed}"]\ninterval = 0.2'
    with bench.running("clients", Job(1, "log"), Running(bench.folder, settings)) as daemon:

        def append(lines, goal):
            with followed.open("ab") as file:
                file.write(lines)
            wait_for(lambda: sum(each["requests"] for each in ask(daemon, "clients/state")["logs"]) >= goal, 120, 0.1)

        append(text[: text.index(b"\n") + 1], 1)
        bench.live("clients, followed log", job, daemon, partial(append, text, 1 + len(rows)))
        bench.api("clients, state", job, daemon, "clients/state")
