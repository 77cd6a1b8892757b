"""Lines per CPU-second beside `fail2ban-regex` (Debian's fail2ban), and memory with a million clients.

Usage: speed.py FOLDER, where the made-up logs (350 MB) are written once and kept.
"""

import json
import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from netreeve.lab.clients import teaching, visitors
from netreeve.model import requests as r

NETREEVE = [sys.executable, "-m", "netreeve", "clients", "--json"]
LINES, PEER_LINES = 1_000_000, 20_000


def cost(*command: object) -> tuple[float, float, bytes]:
    """CPU-seconds, peak megabytes and output."""
    with subprocess.Popen([str(word) for word in command], stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000, output


def as_caddy(line: str, number: int) -> str:
    words = line.split()
    headers = {"User-Agent": [line.split('"')[5]], "Accept": ["*/*"]}
    request = {"remote_ip": words[0], "method": "GET", "host": "example.org", "uri": words[6], "headers": headers}
    return json.dumps({"ts": visitors.START + number / 100, "request": request, "status": int(words[8])}) + "\n"


def write(folder: Path) -> None:
    lines = list(visitors.log_lines(teaching.web_sample(1, 3500, 120).rows[:LINES]))
    for name, count in (("tiny", 100), ("peer", PEER_LINES), ("large", LINES)):
        (folder / name).write_text("".join(lines[:count]))
    (folder / "caddy").write_text("".join(map(as_caddy, lines[:300_000], range(LINES))))
    rows = visitors.sent_by(visitors.requests_at(np.arange(LINES) / 5000), 0)
    rows[:, r.CLIENT] = visitors.client_number(np.arange(LINES))  # the worst case: as many subnets as clients
    (folder / "million").write_text("".join(visitors.log_lines(rows)))


def main(folder: Path) -> None:
    if not (folder / "million").exists():
        folder.mkdir(exist_ok=True)
        writer = multiprocessing.Process(target=write, args=[folder])  # apart, since children inherit peak memory
        writer.start()
        writer.join()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # both programs run from byte code, as installed ones do
    cost(*NETREEVE, folder / "peer", folder / "caddy")  # compiles
    start_up, _, _ = cost("fail2ban-regex", folder / "tiny", "^<HOST> ")
    seconds, _, output = cost("fail2ban-regex", folder / "peer", "^<HOST> ")
    assert f"{PEER_LINES} matched".encode() in output
    peer = PEER_LINES / (seconds - start_up)
    print(f"fail2ban-regex: {peer:,.0f} lines per CPU-second, without its start-up of {start_up:.2f} s")
    for log in ("large", "million", "peer", "caddy"):
        seconds, megabytes, output = cost(*NETREEVE, folder / log)
        lines = json.loads(output)["requests"]
        print(
            f"netreeve, {log}: {lines:,} lines in {seconds:.2f} s with start-up, {lines / seconds:,.0f} a second, "
            f"{lines / seconds / peer:.1f}x, {megabytes:.0f} MB"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
