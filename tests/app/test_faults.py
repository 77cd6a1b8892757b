"""Crashes, a full disk and a hanging hook."""

import contextlib
import json
import random
import re
import subprocess
import sys
import threading
import time
from pathlib import Path

from support.daemon import Running
from support.machine import require, require_namespaces, wait_for

from netreeve.lab.traffic import Stream
from netreeve.store.journal import Journal

HOST = "198.51.100.7"
FLOOD = [Stream(HOST, 17, 123, 0, 50_000, ((1, 468, 468, 0),))]


def settings(script, nftables=False, timeout=10):
    return f"""
[[protect]]
prefix = "198.51.100.0/24"
limit_pps = 20000
[modes]
ddos = "auto"
[supervisor]
allow_lasting = ["hook:test"]
budgets.manual = {{ at_once = 1000, per_minute = 100000 }}
[nftables]
enabled = {str(nftables).lower()}
[[hook]]
name = "test"
kinds = ["filter"]
timeout = {timeout}
command = ["sh", "-c", {json.dumps(script)}, "hook"]
"""


def test_after_fifty_kills_nothing_is_orphaned_doubled_or_missing(tmp_path, namespace):
    require("nft")
    host, choose, made = namespace(), random.Random(3), tmp_path / "made"
    made.mkdir()
    script = f"""port=$(grep -o '"sport":..[0-9]*' | tr -dc 0-9); if [ $1 = apply ]; then : > {made}/$port; else rm -f {made}/$port; fi"""
    (tmp_path / "netreeve.toml").write_text(settings(script, nftables=True))
    worker = [sys.executable, Path(__file__).parent.parent / "support/churn.py", tmp_path]

    def outside():
        kernel = re.findall(r"udp sport (\d+) ip frag-off .* counter", host.run("nft list ruleset"))
        assert len(kernel) == len(set(kernel))
        return {int(port) for port in kernel}, {int(path.name) for path in made.iterdir()}

    def journalled():
        with contextlib.closing(Journal(tmp_path / "state")) as journal:
            entries = [story.entry for story in journal.stories(100_000)]
        ports = [(entry.proposal.change.match.sport[0][0], entry.running) for entry in entries if entry.applied_at]
        assert len(ports) == len(dict(ports))
        return set(dict(ports)), {port for port, running in ports if running}

    with host.start(worker, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as lives:
        for _ in range(50):
            print("start", file=lives.stdin)
            assert lives.stdout.readline() == "reconciled\n"
            running = journalled()[1]
            assert outside() == (running, running)
            print(choose.uniform(0, 0.25), file=lives.stdin)
            confirmed = {int(port) for port in lives.stdout.readline().split()}
            assert confirmed | set.union(*outside()) <= journalled()[0]
    ever, running = journalled()
    assert len(ever) > 20
    assert running
    daemon = Running(tmp_path, "this file is beyond repair", host)
    assert len(daemon.command("withdraw", "--all")["withdrawn"]) == len(running)
    assert (outside(), journalled()[1]) == ((set(), set()), set())


def test_a_hanging_hook_holds_up_neither_detection_nor_nftables(tmp_path, namespace):
    require("nft")
    with Running(tmp_path, settings("[ $1 = withdraw ] || sleep 600", nftables=True, timeout=3), namespace()) as daemon:
        daemon.play(FLOOD, 1)
        daemon.wait("rule", state="active")
        daemon.play([Stream("198.51.100.8", 17, 19, 0, 50_000, ((1, 900, 900, 0),))], 1)
        daemon.wait("rule", state="active", incident="i-2")
        assert "did not finish in 3 s" in daemon.wait("alert", key="actuator:hook:test")["message"]


def test_with_a_full_disk_detection_goes_on_and_only_withdrawals_are_made(tmp_path, stack):
    require_namespaces()
    state, log = tmp_path / "state", tmp_path / "log"
    state.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", state], check=True)
    stack.callback(subprocess.run, ["umount", "--lazy", state], check=True)
    daemon = stack.enter_context(Running(tmp_path, settings(f"echo $1 >> {log}")))
    daemon.command("block", HOST, "--proto", "udp", "--sport", "19")
    with contextlib.suppress(OSError), (state / "filler").open("wb", buffering=0) as filler:
        while filler.write(bytes(4096)):
            pass
    player = threading.Thread(target=daemon.play, args=(FLOOD, 4))
    player.start()
    stack.callback(player.join)
    daemon.wait("rule", id="r-1")
    assert "no new change" in daemon.wait("alert", key="journal")["message"]
    daemon.command("withdraw", "m-1")
    time.sleep(1)
    assert log.read_text().split() == ["apply", "withdraw"]
    (state / "filler").unlink()
    daemon.wait("rule", id="r-1", state="active")
    assert wait_for(lambda: daemon.command("journal", "m-1")["changes"][0]["entry"]["ended_at"])
