"""The console in Chromium, with 30 days of history, 10,000 incidents and a map of 1,000 nodes."""

import json
import shutil
import statistics
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import msgspec
import numpy as np
from playwright.sync_api import sync_playwright

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

from stored import store_history
from support.daemon import Running, netreeve
from support.load import cpu_seconds

from netreeve.model.incident import Incident
from netreeve.store.history import DAY
from netreeve.store.journal import Journal

DAYS, INCIDENTS, NODES, CONSOLES = 30, 10_000, 1000, 10
MONTH = f"traffic?seconds={DAYS * DAY}"
ROW = "table:not(.u-legend) tbody tr"  # a chart and its legend are there before any data
PAGES = {"overview": ".tile", "incidents": ROW, "incidents/i-5000": ROW, MONTH: ROW}
PAGES |= {f"{MONTH}&by=remote&port=443": ROW, "twin": ".map canvas"}
QUIET = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
OPEN = """async ([name, shown]) => {
  const start = performance.now();
  location.hash = `#/${name}`;
  do await new Promise(requestAnimationFrame); while (!document.querySelector(`main ${shown}`));
  return performance.now() - start;
}"""
random = np.random.default_rng(1)


def store_incidents(folder):
    netreeve("example", folder / "flows.pcap")
    report = json.loads(netreeve("analyze", folder / "flows.pcap", "--protect", "203.0.113.0/24", "--json").stdout)
    model, times = (
        msgspec.convert(report["incidents"][0], Incident),
        time.time() - np.linspace(DAYS * DAY, 99, INCIDENTS),
    )
    copies = (
        msgspec.structs.replace(model, id=f"i-{number}", detected_at=at, ended_at=at + 60)
        for number, at in enumerate(times.tolist(), 1)
    )
    with closing(Journal(folder / "state")) as journal:
        journal.record([], copies, {"i": INCIDENTS})


def core_share(pid, page):
    before = cpu_seconds(pid)
    page.wait_for_timeout(8000)
    return (cpu_seconds(pid) - before) / 8


with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
    folder = Path(name)
    store_history(folder / "state", DAYS, random)
    store_incidents(folder)
    links = {(max(node - step, 0), node) for node in range(1, NODES) for step in random.integers(1, 30, 2)}
    (folder / "net").write_text("".join(f"n{a} -- n{b} capacity=10G\n" for a, b in links))
    with Running(folder, f'protect = [{{ prefix = "198.18.0.0/20" }}]\n[routing]\ntopology = "{folder}/net"') as daemon:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET).new_context()
        page, url = browser.new_page(), daemon.ready["api"]
        address = f"{url}/sign-in#token={(daemon.state / 'viewer.token').read_text().strip()}"
        idle = core_share(daemon.process.pid, page)
        page.goto(address)
        page.wait_for_selector("main canvas")
        for name, shown in PAGES.items():
            taken = []
            for _ in range(5):
                page.evaluate(OPEN, ["journal", "h1"])
                page.wait_for_timeout(200)
                taken.append(page.evaluate(OPEN, [name, shown]))
            print(f"{name}: first {taken[0]:.0f} ms, median {statistics.median(taken):.0f} ms", flush=True)
        page.mouse.move(640, 300)
        page.wait_for_timeout(1000)
        start = time.perf_counter()
        for _ in range(30):
            page.mouse.wheel(0, -30)
            page.evaluate("new Promise(requestAnimationFrame)")
        print(f"zooming the map: {30 / (time.perf_counter() - start):.0f} steps a second", flush=True)
        page.goto("about:blank")
        for _ in range(CONSOLES):  # a profile each, since a browser opens only six connections to one server
            page = browser.browser.new_page()
            page.goto(address)
            page.wait_for_selector("main canvas")
        print(f"{CONSOLES} open overviews: {core_share(daemon.process.pid, page) - idle:.1%} of a core")
