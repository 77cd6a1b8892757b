"""CPU time of whole commands, and how near `balance` comes to its bound. Name `balance` to run every REPETITA case."""

import json
import resource
import subprocess
import sys

import numpy as np
from timing import DATA, EXPECTED


def command(*words):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run(
        [sys.executable, "-m", "netreeve", *words, "--json"], cwd=DATA, capture_output=True, check=True
    )
    return json.loads(done.stdout), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


if sys.argv[1:] == ["balance"]:
    command("balance", "repetita/Nsfnet.graph", "--demands", "repetita/Nsfnet.0000.demands")  # compiles
    rows = []
    for name, case in EXPECTED["repetita"].items():
        free, seconds = command("balance", case["graph"], "--demands", name)
        capped, more = command("balance", case["graph"], "--demands", name, "--max-changes", "5%")
        gains = [result["peak_before"] - result["peak_utilisation"] for result in (capped, free)]
        rows.append(
            (100 * (free["peak_utilisation"] / free["lower_bound"] - 1), 100 * gains[0] / gains[1], max(seconds, more))
        )
        print("{}: {:.3f}% above the bound, {:.1f}% of the gain kept, {:.2f} s".format(name, *rows[-1]), flush=True)
    print("least, median, most:", np.percentile(rows, [0, 50, 100], axis=0).T.round(3).tolist())
else:
    large = "repetita/Cogentco.graph", "--demands", "repetita/Cogentco.0000.demands"
    for words in (("route", "rcsp/rcsp21.txt"), ("twin", "load", *large), ("twin", "sweep", *large)):
        print(f"{' '.join(words)}: {min(command(*words)[1] for _ in range(2)):.2f} s", flush=True)
