"""Prediction beside scikit-learn, one retraining, and 1,000 routers over gNMI. All in CPU time.

NETREEVE_DATA=... OPENBLAS_NUM_THREADS=1 python benchmarks/learner/speed.py [models|routers]
"""

import asyncio
import multiprocessing
import os
import sys
import tempfile
import time
from pathlib import Path

import grpc
import numpy as np
from pygnmi.spec.v080 import gnmi_pb2 as pb

from netreeve.app.flow_learning import Reading, labelled_rows, train_on_flows
from netreeve.app.learner.collecting import collect
from netreeve.decide.learner.training import Plan
from netreeve.decide.learner.watch import WINDOW, Watch, study
from netreeve.model.routers import Router
from netreeve.model.sensors import SensorPath, Sensors

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from support.gnmi import certificate, path

ROUTERS, INTERVAL, SENSORS = int(os.environ.get("ROUTERS", 1000)), 10, Sensors()
PULLED = [name for name in SENSORS.names if name != "discontinuity"]  # 91, and it makes 92


def cpu(function, repeats=3):
    times = []
    for _ in range(repeats):
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return min(times)


def values(sample, random):
    found = {name: 50 if name in SENSORS.gauges else 10**7 * sample + int(random.integers(10**5)) for name in PULLED}
    return found | {"discontinuity": 1, "carrier-transitions": 0}


def warmed(plan, start=0.0):
    watch, random = Watch(SENSORS, INTERVAL, plan), np.random.default_rng(1)
    for sample in range(WINDOW + 1):
        at = start + sample * INTERVAL
        watch.step({("e0", SENSORS.column[name]): (value, at) for name, value in values(sample, random).items()})
    return watch


def models():
    from sklearn.ensemble import RandomForestClassifier

    files = sorted(Path(os.environ["NETREEVE_DATA"], "flow-tables").glob("cicddos2019_*"))
    rows = labelled_rows(files, Reading(), print)
    model = train_on_flows(rows, Plan()).model
    for count in (100, 48):
        peer = RandomForestClassifier(count, random_state=1).fit(rows.values, rows.labels)
        for part in (rows[:100], rows):
            ours, theirs = cpu(lambda p=part: model.flags(p)), cpu(lambda p=part, f=peer: f.predict(p.values))
            print(
                f"{len(part)} rows: ours {ours * 1e3:.2f} ms, {count} trees {theirs * 1e3:.2f} ms, {theirs / ours:.1f}x"
            )
    for method in ("best", "paper"):
        print(f"a router's retraining, {method}: {cpu(lambda m=method: study(warmed(Plan(m)).homework()), 1):.2f} s")


def serve(key, chain, ports):
    random = np.random.default_rng(2)
    samples = [
        [
            pb.Update(path=path(name), val=pb.TypedValue(uint_val=value))
            for name, value in values(WINDOW + 1 + n, random).items()
        ]
        for n in range(60)
    ]

    async def subscribe(requests, context):
        await anext(aiter(requests))
        for number, updates in enumerate(samples, WINDOW + 1):
            prefix, at = path("interfaces/interface/state", name="e0"), number * INTERVAL * 10**9
            yield pb.SubscribeResponse(update=pb.Notification(timestamp=at, prefix=prefix, update=updates))
            await asyncio.sleep(INTERVAL)

    async def main():
        handler = grpc.stream_stream_rpc_method_handler(
            subscribe, response_serializer=pb.SubscribeResponse.SerializeToString
        )
        server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("gnmi.gNMI", {"Subscribe": handler})])
        ports.put(
            server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([(key.read_bytes(), chain.read_bytes())]))
        )
        await server.start()
        await server.wait_for_termination()

    asyncio.run(main())


async def routers(port, chain):
    """Each router has its own TLS connection, a full window of samples, and a model."""
    import copy

    first = warmed(Plan("forest"))
    first.adopt(study(first.homework()))
    watches = [copy.deepcopy(first) for _ in range(ROUTERS)]
    leaves = {name: name for name in SENSORS.names}
    SENSORS.groups = {
        "all": [SensorPath("openconfig", "openconfig-interfaces:interfaces/interface[name]/state", gauges=leaves)]
    }
    router = Router("r", "gnmi", "127.0.0.1", port, ca_file=str(chain))
    tasks = [
        asyncio.create_task(collect(router, SENSORS, INTERVAL, w.step, lambda _, text: text and print(text)))
        for w in watches
    ]
    while min(watch.samples for watch in watches) == first.samples:  # until all are connected
        await asyncio.sleep(1)
    start, before = time.process_time(), sum(watch.samples for watch in watches)
    await asyncio.sleep(2 * INTERVAL)
    used, samples = time.process_time() - start, sum(watch.samples for watch in watches) - before
    print(f"{samples} samples of {len(leaves)} sensors in {2 * INTERVAL} s: {used / (2 * INTERVAL):.3f} of a core")
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


if __name__ == "__main__":
    if "routers" not in sys.argv:
        models()
    if "models" not in sys.argv:
        with tempfile.TemporaryDirectory() as folder:
            (key, chain), context = certificate(Path(folder)), multiprocessing.get_context("spawn")
            ports = context.Queue()
            context.Process(target=serve, args=(key, chain, ports), daemon=True).start()
            asyncio.run(routers(ports.get(timeout=120), chain))
