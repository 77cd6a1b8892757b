"""Models on flow tables, and routers' counters."""

import os
from functools import partial

import numpy as np
import polars as pl
from support.daemon import Running, netreeve
from support.machine import wait_for

from cases.bench import Job

GENERIC = "Cisco-IOS-XR-infra-statsd-oper:infra-statistics/interfaces/interface/latest/generic-counters"
PORTS, SAMPLES, INTERVAL = 24, 10, 0.2


def labelled_table(random, count):
    """Floods overlap with normal flows, so that the trees have work to do."""
    attack = random.random(count) < 0.4
    packets, replies = random.geometric(np.where(attack, 0.3, 0.05)), random.geometric(np.where(attack, 0.8, 0.05)) - 1
    return pl.DataFrame({
        "PROTOCOL": np.where(random.random(count) < 0.2 + 0.5 * attack, 17, 6),
        "L4_SRC_PORT": random.integers(1024, 65536, count),
        "L4_DST_PORT": random.choice([53, 80, 123, 443, 8080], count),
        "FLOW_DURATION_MILLISECONDS": random.exponential(np.where(attack, 300, 4000)).astype(int),
        "IN_PKTS": packets, "IN_BYTES": packets * random.integers(40, 1500, count),
        "OUT_PKTS": replies, "OUT_BYTES": replies * random.integers(40, 1500, count),
        "Attack": np.where(attack, "DDoS", "Benign"),
    })  # fmt: skip


def prediction(table, model):
    from netreeve.app.flow_learning import unlabelled_rows
    from netreeve.store import models

    loaded = models.load(model)
    return partial(loaded.flags, unlabelled_rows(table, loaded))


def learn(bench):
    count, table, model = bench.pick(1000, 30_000), bench.folder / "flows.csv", bench.folder / "model"
    labelled_table(bench.random, count).write_csv(table)
    job, training = Job(count, "rows"), ("learn", "train", table, "--model", model)
    if not bench.command("learn train", job, *training):
        netreeve(*training)
    bench.command("learn predict", job, "learn", "predict", table, "--model", model, "--json")
    bench.python("learn predict", job, prediction, table, model)


def recording(random, samples):
    packets = (random.uniform(1e4, 1e6, PORTS) * random.normal(1, 0.01, (samples, PORTS))).cumsum(axis=0).astype(int)
    columns = {
        "time": np.repeat(1_780_000_000 + 10.0 * np.arange(samples), PORTS),
        "interface-name": [f"HundredGigE0/0/0/{port}" for port in range(PORTS)] * samples,
    }
    for way in ("received", "sent"):
        columns |= {f"packets-{way}": packets.ravel(), f"bytes-{way}": 900 * packets.ravel()}
    idle = dict.fromkeys(("input-drops", "input-errors", "output-drops", "output-errors", "carrier-transitions"), 0)
    return pl.DataFrame(columns).with_columns(Producer=pl.lit("core1"), EncodingPath=pl.lit(GENERIC), **idle)


def routers(bench):
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    from support.gnmi import Target

    samples, file = bench.pick(70, 360), bench.folder / "counters.csv"
    recording(bench.random, samples).write_csv(file)
    bench.command("routers replay", Job(samples, f"samples of {PORTS} ports"), "routers", "replay", file, "--json")

    ports = bench.pick(4, 24)
    with Target(bench.folder) as target:
        target.rates = {f"eth{n}": rate for n, rate in enumerate(bench.random.integers(1000, 10**5, ports).tolist())}
        settings = f"""[learner]\ninterval = {INTERVAL}\nmethod = "forest"
            [[learner.router]]\nname = "edge"\nprotocol = "gnmi"
            host = "127.0.0.1"\nport = {target.port}\nca_file = "{target.certificate}"
            password_file = "{bench.write("password", "sesame")}" """
        with bench.running("learner", Job(ports, "ports"), Running(bench.folder, settings)) as daemon:

            def listen():
                goal = daemon.get("learner/routers")[0]["samples"] + SAMPLES
                wait_for(lambda: daemon.get("learner/routers")[0]["samples"] >= goal, 60, INTERVAL)

            daemon.wait("model", 180)
            job = Job(ports, "ports")
            bench.live(f"gNMI, {SAMPLES} samples", job, daemon, listen)
            bench.api("routers show ROUTER", job, daemon, "learner/routers/edge/interfaces")
            bench.command("routers show ROUTER", job, "routers", "show", "edge", "--state", daemon.state)
