"""Start-up, settings, and the questions and orders that a running daemon takes."""

from stored import store_history
from support.daemon import Running

from cases.bench import Job, ask, fetch
from cases.flows import PROTECT, everyday, floods, host
from netreeve.store.history import DAY


def start(bench):
    if bench.size == "small":
        bench.command("--help", Job(1, "call"), "--help")
    count = bench.pick(1, 500)
    prefixes = (f"10.{n >> 8}.{n & 255}.0/24" for n in bench.random.choice(1 << 16, count, replace=False))
    settings = "".join(f'[[protect]]\nprefix = "{prefix}"\nallow = ["192.0.2.0/24"]\n' for prefix in prefixes)
    job, daemon = Job(count, "prefixes"), Running(bench.folder, settings)
    bench.command("check", job, "check", "--config", daemon.config)
    with bench.running("floods", job, daemon):
        bench.api("reload", job, daemon, "reload", {})


def queries(bench):
    days, changes, attacked = bench.pick(1, 8), bench.pick(10, 50), bench.pick(1, 10)
    store_history(bench.folder / "state", days, bench.random)
    settings = f"""{PROTECT}hook = [{{ name = "idle", command = ["true"], kinds = ["filter"] }}]
        [supervisor]\nallow_lasting = ["hook:idle"]\nbudgets.manual = {{ at_once = 10000, per_minute = 100000 }}"""
    with Running(bench.folder, settings) as daemon:

        def both(name, job, path, *words):
            bench.api(name, job, daemon, path)
            bench.command(name, job, *words, "--state", daemon.state)

        for name, path in (("by host", ""), ("by remote, one port", "&by=remote&port=443")):
            bench.api(f"traffic {name}", Job(days, "days"), daemon, f"traffic?seconds={(days + 1) * DAY}{path}")
        bench.api("traffic, the last hour", Job(1, "hour", f"{days} days"), daemon, "traffic")

        def attack():
            daemon.play(everyday(20_000) + floods(bench.random, attacked, 0, 2), 2.5, sampling=200)
            daemon.wait("incident")

        bench.live("floods for 2 s", Job(attacked, "floods"), daemon, attack)
        job = Job(len(ask(daemon, "incidents?limit=1000")), "incidents")
        both("incidents", job, "incidents?limit=1000", "incidents", "--limit", 1000)

        def order():
            for number in range(changes):
                match = {"dst": f"{host(2000 + number)}/32", "proto": [17], "sport": [[123, 123]]}
                fetch(daemon, "changes", {"change": {"kind": "filter", "match": match}})

        job = Job(changes, "open changes")
        bench.live("block, one by one", job, daemon, order, "API")
        both("status", job, "status", "status")
        bench.api("metrics", job, daemon, "/metrics")
        bench.live("withdraw --all", job, daemon, lambda: fetch(daemon, "withdraw-all", {}), "API")
        both("journal", Job(10, "entries", f"{changes}"), "changes?limit=10", "journal", "--limit", 10)
