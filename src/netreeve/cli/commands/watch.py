"""Commands that look at the running daemon for a while."""

import time
from typing import Annotated, Any

import typer

from netreeve.cli.output import Config, Json, State, clean, print_json

WATCH = 3.0


def top(config: Config = None, state: State = None, once: Annotated[bool, typer.Option("--once")] = False) -> None:
    """Show the status and the busiest hosts, live. Ctrl-C ends it."""
    from netreeve.cli.client import Client
    from netreeve.cli.commands.control import print_status
    from netreeve.cli.output import print_table
    from netreeve.model.units import bits, packets

    client = Client(config, state)
    try:
        while True:
            status, busiest = client.call("GET", "/api/status"), client.call("GET", "/api/traffic/busiest")
            if not once:
                print("\x1b[H\x1b[J", end="")
            print_status(status)
            print()
            print_table(
                ("host", "inbound", "packets"), ((h["host"], bits(h["bps"]), packets(h["pps"])) for h in busiest)
            )
            if once:
                return
            time.sleep(1)
    except KeyboardInterrupt:
        return


def doctor(config: Config = None, state: State = None, as_json: Json = False) -> None:
    """Explain why no data is arriving."""
    from netreeve.cli.client import Client, NoApiError, NotRunningError

    client = Client(config, state)
    try:
        before = client.call("GET", "/api/status")
        time.sleep(WATCH)
        findings = diagnose(before["flows"], client.call("GET", "/api/status"))
    except NotRunningError as error:
        findings = [f"{error}. Start it with `netreeve run`."]
    except NoApiError as error:
        findings = [f"{error}."]
    if as_json:
        print_json({"findings": findings})
    else:
        print("\n".join(f"- {clean(finding)}" for finding in findings))


def diagnose(before: dict[str, Any], status: dict[str, Any]) -> list[str]:
    flows, findings = status["flows"], [text for key, text in status["alerts"].items() if "silent" not in key]
    if "collectors" in (cluster := status["engines"].get("ddos", {})):
        unwatched = cluster["partitions"] - cluster["partitions_watched"]
        missing = ["No collector is running, or none reaches NATS."] * (not cluster["collectors"])
        if missing := missing + [f"No detector watches {unwatched} of the partitions."] * (unwatched > 0):
            return missing + findings
    arrived, ours = (flows[key] - before[key] for key in ("flows", "protected_flows"))
    if not flows["exporters"] and not flows["refused"] and not flows["flows"] and not flows["discarded"]:
        findings.append(
            f"No datagram has ever reached {', '.join(flows['listen']) or 'netreeve, which has no listener'}."
        )
        if all(address.startswith(("127.", "[::1]")) for address in flows["listen"]):
            findings.append("Routers cannot reach loopback: set flows.listen to an address of this machine.")
        else:
            findings.append("Check the routers' destination and port, this machine's firewall, and rp_filter.")
    for exporter in flows["exporters"]:
        name = f"{exporter['address']} ({exporter['protocol']})"
        if not exporter["datagrams"] or flows["at"] - exporter["last_seen"] > 90:
            findings.append(f"{name} used to send, but is silent.")
        elif not exporter["records"]:
            cause = (
                "it sends only counters" if exporter["protocol"] == "sflow" else "its template may not have come yet"
            )
            findings.append(f"{name} sends datagrams but no flows: {cause}, or no interface is sampled.")
        elif exporter["sampling_rate"] is None:
            findings.append(f"{name} names no sampling rate. If it samples, set sampling_rate on its [[exporter]].")
        if exporter["missed"] > 0.01 * max(exporter["records"], 1000):
            findings.append(f"{name} has gaps in its sequence numbers: datagrams are lost on the way.")
    if arrived and not ours:
        findings.append("Flows arrive, but none has a protected address: check the protected prefixes.")
    elif flows["inbound_pps"] > 1 and flows["outbound_pps"] < 0.01 * flows["inbound_pps"]:
        findings.append("Only inbound traffic is exported. With both directions, more kinds of flood are found.")
    return findings + [f"Flows are arriving: {arrived / WATCH:.0f} a second."] * bool(ours) or [
        "No flow came just now."
    ]


def register(app: typer.Typer) -> None:
    for command in (top, doctor):
        app.command()(command)
