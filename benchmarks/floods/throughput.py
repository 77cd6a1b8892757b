"""Records per CPU-second beside FastNetMon and nfcapd, interleaved in one run.

Run as root: uv run python benchmarks/floods/throughput.py. It enters namespaces of its own, and sends only to loopback.
"""

import argparse
import contextlib
import json
import os
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

from support.load import NETWORK, PACE, SOURCES, cpu_seconds, traffic

from netreeve.lab.exporter import Exporter, in_udp, pcap

BURST = 64
CASES = [
    ("ipfix", "burst"),
    ("ipfix", "paced"),
    ("netflow9", "burst"),
    ("netflow9", "paced"),
    ("sflow", "burst"),
    ("sflow", "paced"),
]
FASTNETMON = """disable_usage_report=on logging_level=info enable_ban=on process_incoming_traffic=on
process_outgoing_traffic=on networks_list_path={0}/nets white_list_path={0}/white enable_connection_tracking=off
ban_for_pps=on ban_for_bandwidth=on ban_for_flows=off threshold_pps=2000000000 threshold_mbps=2000000000 check_period=1
netflow=on netflow_host=127.0.0.1 netflow_port=2055 netflow_sampling_ratio=1
sflow=on sflow_host=127.0.0.1 sflow_port=6343
average_calculation_time=5 speed_calculation_delay=1 monitor_local_ip_addresses=off pid_path={0}/pid enable_api=off
cli_stats_file_path={0}/v4 cli_stats_ipv6_file_path={0}/v6
prometheus=on prometheus_host=127.0.0.1 prometheus_port=9209"""


def queued_and_dropped(port):
    rows = (line.split() for line in Path("/proc/net/udp").read_text().splitlines())
    return next(((int(r[4].split(":")[1], 16), int(r[-1])) for r in rows if r[1].endswith(f":{port:04X}")), None)


def metric(url, name, token=""):
    request = urllib.request.Request(url + "/metrics", headers={"Authorization": f"Bearer {token}"})
    text = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).read().decode()
    return round(float(re.search(rf"(?m)^{name} (\S+)", text)[1]))


@contextlib.contextmanager
def collector(name, port):
    """Yields the process, and a function that says how many records it took."""
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        Path(folder, "nets").write_text(NETWORK + "\n")
        Path(folder, "white").touch()
        Path(folder, "conf").write_text("\n".join(FASTNETMON.format(folder).split()).replace("=", " = "))
        command = {
            "fastnetmon": f"fastnetmon --configuration_file {folder}/conf --log_file {folder}/log --disable_pid_logic",
            "nfcapd": f"nfcapd -w {folder} -b 127.0.0.1 -p {port} -B 4000000 -t 3600",
            "netreeve": f"{sys.executable} -m netreeve run --json --protect {NETWORK} --listen {port} --state {folder}",
        }[name]
        process = stack.enter_context(
            subprocess.Popen(command.split(), stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        )
        stack.callback(process.kill)
        if name == "netreeve":
            api, token = json.loads(process.stdout.readline())["api"], Path(folder, "viewer.token").read_text().strip()
            yield process, lambda: metric(api, "netreeve_flows_total", token)
            return
        while queued_and_dropped(port) is None:
            time.sleep(0.05)
        time.sleep(0.3)
        if name == "fastnetmon":
            yield process, lambda: metric("http://127.0.0.1:9209", "fastnetmon_total_simple_packets_processed")
        else:
            yield process, lambda: process.terminate() or int(re.search(rb"Flows: (\d+)", process.stdout.read())[1])


def measure(name, protocol, pattern, datagrams, records):
    port = 6343 if protocol == "sflow" else 2055
    with collector(name, port) as (process, taken), socket.socket(type=socket.SOCK_DGRAM) as sender:
        sender.connect(("127.0.0.1", port))
        before, start, gap = cpu_seconds(process.pid), time.perf_counter(), records / len(datagrams) / PACE
        for number, payload in enumerate(datagrams):
            while pattern == "paced" and time.perf_counter() < start + number * gap:
                pass
            sender.send(payload)
            while pattern == "burst" and number % BURST == BURST - 1 and queued_and_dropped(port)[0]:
                pass
        time.sleep(0.15)
        used = cpu_seconds(process.pid) - before
        if (count := taken()) < 0.999 * records:
            print(f"  {name} took only {count} of {records} records", file=sys.stderr)
        return count / used


def analyze_rate(protocol):
    """The command on a capture: the cost of a further million records, and of a small file."""
    seconds = []
    for records in (1000, 2_000_000):
        with tempfile.NamedTemporaryFile() as capture:
            capture.write(pcap(in_udp(Exporter(protocol).export(traffic(records, protocol == "sflow")))))
            capture.flush()
            command = [sys.executable, "-m", "netreeve", "analyze", capture.name, "--protect", NETWORK, "--json"]
            runs = (os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)[2] for _ in range(3))
            seconds.append(min(usage.ru_utime + usage.ru_stime for usage in runs))
    return 1_999_000 / (seconds[1] - seconds[0]), seconds[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="such as ipfix-burst, or analyze")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--records", type=int, default=SOURCES)
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.inside:
        os.execvp("unshare", ["unshare", "-n", "-m", sys.executable, *sys.argv, "--inside"])
    subprocess.run("ip link set lo up && mount -t tmpfs tmpfs /var/log", shell=True, check=True)
    print("Million records per CPU-second: median (least to most)")
    for protocol, pattern in (case for case in CASES if not options.only or "-".join(case) in options.only):
        datagrams = [payload for _, payload in Exporter(protocol).export(traffic(options.records, protocol == "sflow"))]
        rates = {name: [] for name in ("netreeve", "fastnetmon", *["nfcapd"] * (protocol != "sflow"))}
        for name in [*rates] * options.rounds:
            rates[name].append(measure(name, protocol, pattern, datagrams, options.records) / 1e6)
        cells = (f"{name} {statistics.median(r):.2f} ({min(r):.2f} to {max(r):.2f})" for name, r in rates.items())
        ratio = statistics.median(rates["netreeve"]) / statistics.median(rates["fastnetmon"])
        print(f"{protocol:8} {pattern}", *cells, f"{ratio:.2f}x FastNetMon", sep="  ", flush=True)
    for protocol in ("ipfix", "sflow") if not options.only or "analyze" in options.only else ():
        rate, small = analyze_rate(protocol)
        print(f"{protocol:8} analyze  netreeve {rate / 1e6:.2f}; a small file takes {small:.2f} CPU-seconds")


if __name__ == "__main__":
    main()
