"""Catch times and false verdicts on the public request logs, for each method and for fail2ban's rule.

Usage: detection.py DATA/requests
"""

import csv
import gzip
import sys
from collections import Counter
from pathlib import Path

import numpy as np

from netreeve.decide.clients.guard import Guard
from netreeve.decide.clients.judges import METHODS
from netreeve.decide.clients.policy import Policy
from netreeve.model import requests as r
from netreeve.model.flows import SECOND
from netreeve.model.prefixes import parse_prefix
from netreeve.observe.requests.files import by_time, read
from netreeve.observe.requests.parser import Dialect, Parser

ATTACKER = r.client_of(parse_prefix("198.51.100.1"))
DEADLINES = {"scans": 10, "flood": 30, "subnet": 60}


def load(path: Path) -> tuple[r.Requests, dict[int, str]]:
    with gzip.open(str(path).replace(".log", ".labels.csv"), "rt") as table:
        labels = {r.client_of(parse_prefix(row["client"])): row["label"] for row in csv.DictReader(table)}
    return by_time(np.concatenate(list(read(path, Parser(path.name, Dialect()))))), labels


def attacks(log: r.Requests, scans: list[r.Requests]) -> list[tuple[str, r.Requests, int]]:
    """Each with the time that its deadline runs from. They start in the middle of the log."""
    start, rng, found = log[len(log) // 2, r.TIME], np.random.default_rng(1), []
    for scan in scans:
        rows = scan.copy()
        rows[:, r.TIME] += start - rows[0, r.TIME]
        rows[:, r.CLIENT] = ATTACKER
        found.append(("scans", rows, rows[19, r.TIME]))
    pages = log[(log[:, r.STATUS] == 200) & (log[:, r.MARKS] & r.STATIC == 0)]
    for kind, clients, rate in (("flood", 1, 10), ("subnet", 50, 50 / 3)):
        order = np.arange(round(120 * rate))
        rows = rng.choice(pages, len(order))
        rows[:, r.TIME], rows[:, r.CLIENT] = start + order // rate * SECOND, ATTACKER + order % clients
        found.append((kind, rows, start))
    return found


def by_guard(method: str):
    def judge(rows: r.Requests) -> dict[int, tuple[float, str]]:
        guard = Guard(Policy(method=method))
        guard.step(rows)
        return {r.client_of(parse_prefix(name)): (v.at, v.verdict) for name, v in guard.verdicts.items()}

    return judge


def by_count(maxretry: int, findtime: int):
    """fail2ban's rule, with a pattern that matches every line: a ban at `maxretry` lines within `findtime`."""

    def judge(rows: r.Requests) -> dict[int, tuple[float, str]]:
        rows = rows[np.argsort(rows[:, r.CLIENT], kind="stable")]
        first, last = rows[: 1 - maxretry], rows[maxretry - 1 :]
        hits = last[
            (first[:, r.CLIENT] == last[:, r.CLIENT]) & (last[:, r.TIME] - first[:, r.TIME] <= findtime * SECOND)
        ]
        clients, earliest = np.unique(hits[:, r.CLIENT], return_index=True)
        return {int(c): (at / SECOND, "block") for c, at in zip(clients, hits[earliest, r.TIME], strict=True)}

    return judge


def score(judge, logs, mixes) -> dict[str, object]:
    wrong, delays = Counter(), {kind: [] for kind in DEADLINES}
    for rows, labels in logs:
        wrong.update((labels.get(client), verdict) for client, (_, verdict) in judge(rows).items())
    for kind, rows, attackers, since in mixes:
        found = judge(rows)
        delays[kind].append(max(found.get(client, [np.inf])[0] for client in attackers) - since / SECOND)
    return {
        "missed": sum(int(delay > DEADLINES[kind]) for kind in delays for delay in delays[kind]),
        "ordinary throttled": wrong["ordinary", "throttle"],
        "ordinary blocked": wrong["ordinary", "block"],
        "probes held": wrong["probe", "throttle"] + wrong["probe", "block"],
        **{f"worst delay, {kind}": float(max(found)) for kind, found in delays.items()},
    }


def main(folder: Path) -> None:
    loaded = {path.name: load(path) for path in sorted(folder.glob("*.log.gz")) if "elastic" not in path.name}
    scans = [
        rows[rows[:, r.CLIENT] == client][:1000]
        for rows, labels in loaded.values()
        for client, label in labels.items()
        if label == "abusive"
    ]
    logs = [log for name, log in loaded.items() if not name.startswith("scan")]
    mixes = [
        (kind, by_time(np.concatenate([rows, added])), np.unique(added[:, r.CLIENT]).tolist(), since)
        for rows, _ in logs
        for kind, added, since in attacks(rows, scans)
    ]
    print(
        sum(list(labels.values()).count("ordinary") for _, labels in logs), "ordinary clients,", len(mixes), "attacks"
    )
    for method in METHODS:
        print(method, score(by_guard(method), logs, mixes))
    tried = {(n, t): score(by_count(n, t), logs, mixes) for n in range(5, 41) for t in (2, 5, 10, 30, 60)}
    for title, order in (
        ("fewest mistakes", lambda s: s["missed"] + s["ordinary blocked"]),
        ("no attack missed", lambda s: (s["missed"], s["ordinary blocked"])),
    ):
        best = min(tried, key=lambda setting: order(tried[setting]))
        print(f"fail2ban's rule, {title}: maxretry {best[0]}, findtime {best[1]}", tried[best])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
