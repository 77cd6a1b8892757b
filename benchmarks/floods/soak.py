"""Every engine on, in the demo's city: finds the peak rate, runs at half of it, and then at twice.

The daemon has one core and the sender another. The argument is the soak's length in minutes.
"""

import asyncio
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

import httpx
from support.gnmi import Target
from support.load import NETWORK, Blaster, cpu_seconds, megabytes
from support.machine import background

from netreeve.app.daemon import running
from netreeve.app.heap import settle_heap
from netreeve.app.operations import Operations
from netreeve.app.settings import load
from netreeve.lab.demo import plan
from netreeve.lab.demo.story import staged
from netreeve.lab.exporter import Exporter
from netreeve.lab.traffic import dns_amplification, sample
from netreeve.model.flows import SECOND
from netreeve.web.server import serving

STEP, VICTIM = 4, "198.18.3.7"


async def serve(config):
    async with (
        running(load(config)) as daemon,
        staged(daemon, config, lambda *_: None, 0) as story,
        serving(Operations(daemon)) as url,
    ):
        settle_heap()  # as `netreeve run` does
        await story.one_by_one()
        print(url, daemon.floods.sensing.addresses()[0].rpartition(":")[2], flush=True)
        await asyncio.Event().wait()


def settings(folder, router):
    config = plan.write_settings(folder, 0, False)
    text = config.read_text().replace("protect = [", f'protect = [{{ prefix = "{NETWORK}" }}, ')
    config.write_text(text + router.table(folder))
    return config


def soak(stack, folder, minutes):
    config, cores = settings(folder, stack.enter_context(Target(folder))), sorted(os.sched_getaffinity(0))
    command = ["taskset", "-c", cores[0], sys.executable, __file__, "--serve", config]
    daemon = stack.enter_context(background(command, stdout=subprocess.PIPE, text=True))
    os.sched_setaffinity(0, cores[1:])
    url, port = daemon.stdout.readline().split()
    token = (folder / "state/viewer.token").read_text().strip()
    api = httpx.Client(base_url=url, headers={"Authorization": f"Bearer {token}"}, trust_env=False, timeout=60)
    senders = [stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)) for _ in range(2)]
    for number, sender in enumerate(senders, 2):
        sender.bind((f"127.0.0.{number}", 0))
        sender.connect(("127.0.0.1", int(port)))
    blaster = stack.enter_context(Blaster(senders[0]))

    def status():
        return api.get("/api/status").json()

    def missing():
        """Records that were sent and not decoded."""
        time.sleep(2)
        return blaster.sent - sum(e["records"] for e in status()["flows"]["exporters"] if e["address"] == "127.0.0.2")

    def loses_at(rate, seconds, each_minute=None):
        before, blaster.rate = missing(), rate
        for minute in range(1, seconds // 60 + 1):
            time.sleep(60)
            each_minute(minute)
        time.sleep(seconds % 60)
        blaster.rate = 0
        return missing() - before

    print("Engines:", *status()["modes"])
    loses_at(500_000, 20)
    peak = 1e6
    while not all(loses_at(peak * 1.1, STEP) for _ in range(3)):  # one stall of the machine is no limit
        peak *= 1.1
    print(f"Peak, with nothing shed for {STEP} s in one of three tries: {peak / 1e6:.2f} M records/s", flush=True)

    shown = []

    def report(minute):
        shown.append(status()["flows"]["inbound_pps"])
        print(f"  minute {minute:2}: {megabytes(daemon.pid):.0f} MB, {status()['flows']['discarded']}", flush=True)

    sent, used = blaster.sent, cpu_seconds(daemon.pid)
    lost = loses_at(peak / 2, 60 * minutes, report)
    sent, used = blaster.sent - sent, cpu_seconds(daemon.pid) - used
    print("  discarded in all:", status()["flows"]["discarded"])
    print(f"At half the peak: {sent:,} records sent, {lost:,} lost, {used / 60 / minutes:.0%} of a core")
    print(
        "  incidents in that traffic:", sum(i["target"].startswith("198.18.") for i in api.get("/api/incidents").json())
    )

    before, sent, began, blaster.rate = missing(), blaster.sent, time.time(), 2 * peak
    time.sleep(40)
    start, exporter = time.time(), Exporter("ipfix")
    for due, payload in exporter.export(sample([dns_amplification(VICTIM, 400_000, 0)], start, 0, 10, 100)):
        time.sleep(max(due / SECOND - time.time(), 0))
        senders[1].send(payload)
    found, rate, blaster.rate = status(), (blaster.sent - sent) / (time.time() - began), 0
    print(
        f"At {rate / peak:.2f} times the peak: {(missing() - before) / (blaster.sent - sent):.0%} of the records shed"
    )
    print(f"  it shows {found['flows']['inbound_pps'] / shown[-1] * peak / 2 / rate:.0%} of the true packet rate")
    print("  it says:", *(text for key, text in found["alerts"].items() if key.startswith("flows:")), sep="\n    ")
    for incident in (incident for incident in found["incidents"] if incident["target"].startswith("198.18.")):
        delay = incident["detected_at"] - start
        print(f"  {incident['target']}: found after {delay:.1f} s, with {len(incident['rules'])} rules")


if __name__ == "__main__" and sys.argv[1:2] == ["--serve"]:  # the learner's trainer imports this file again
    asyncio.run(serve(Path(sys.argv[2])))
elif __name__ == "__main__":
    with ExitStack() as stack:
        soak(stack, Path(stack.enter_context(tempfile.TemporaryDirectory())), int((sys.argv[1:] or [20])[0]))
