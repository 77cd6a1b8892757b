"""Incidents and events as text for a person."""

from collections.abc import Sequence
from typing import Any

import msgspec
import typer

from netreeve.cli.output import clean, print_table
from netreeve.model.changes.mitigation import Filter
from netreeve.model.incident import Incident, Rule, Surge
from netreeve.model.units import bits, moment, packets, share, span


def rule_text(rule: Rule) -> str:
    return str(Filter(rule.match, rule.action, rule.rate_bps))


def headline(incident: Incident) -> str:
    where = ", ".join([incident.target, *incident.other_targets])
    way = "against" if incident.direction == "inbound" else "from"
    return f"{incident.id}  {', '.join(incident.vectors)} {way} {where}"


def print_incident(incident: Incident) -> None:
    typer.secho(clean(headline(incident)), fg="red" if incident.ended_at is None else "yellow", bold=True)
    lasted = span((incident.last_seen or incident.detected_at) - incident.detected_at)
    end = f"for {lasted}" + (" so far, and not known to be over" if incident.ended_at is None else "")
    usual = "" if incident.usual_pps is None else f" (usually {packets(incident.usual_pps)})"
    peers = f"; at least {incident.sources} remote addresses" if incident.sources > 1 else ""
    print(f"  When   {moment(incident.detected_at)}, {end}")
    print(f"  Peak   {packets(incident.peak_pps)}{usual}, {bits(incident.peak_bps)}{peers}")
    for number, line in enumerate(incident.evidence):
        print(f"  {'Why' if number == 0 else '':6} {clean(line)}")
    if incident.rules:
        print()
        rows = (
            (
                r.id,
                r.state,
                f"+{r.since - incident.detected_at:.1f} s",
                share(r.expected.stopped),
                share(r.expected.harm),
                rule_text(r),
            )
            for r in incident.rules
        )
        print_table(("rule", "state", "from", "stops", "harm", "what"), rows, "  ")
    for rule in incident.rules:
        worst = f"The worst-hit service is {rule.expected.worst_hit}." if (rule.expected.harm or 0) >= 0.01 else ""
        if notes := " ".join(filter(None, [rule.note, worst])):
            print(f"  {rule.id}: {clean(notes)}")
    if any(rule.expected.harm is None for rule in incident.rules):
        print("  Harm is unknown where too little normal traffic is on record to rehearse a rule.")
    print()


def print_surges(surges: Sequence[Surge]) -> None:
    print("Unusual volume with nothing wrong in its shape, so no rule:")
    rows = ((moment(s.detected_at), s.target, s.direction, packets(s.peak_pps), packets(s.usual_pps)) for s in surges)
    print_table(("when", "address", "direction", "peak", "usually"), rows, "  ")
    print()


def event_text(event: dict[str, Any]) -> str:
    match event["event"]:
        case "ready" if "role" in event:
            ports = "".join(f"; flows on {address}" for address in event["listen"])
            return f"ready as a {event['role']}{ports}; state in {event['state']}"
        case "role":
            return (
                f"this controller now acts; API at {event['api']}" if event["active"] else "this controller stands by"
            )
        case "partition":
            return f"partition {event['number']} is {'now' if event['held'] else 'no longer'} watched here"
        case "ready":
            ports = ", ".join(event["listen"]) or "no port"
            return f"ready: flows on {ports}; API at {event['api']}; state in {event['state']}"
        case "incident":
            incident = msgspec.convert(event, Incident)
            over = "over; it peaked at " if incident.ended_at else ""
            return f"{headline(incident)}: {over}{packets(incident.peak_pps)}"
        case "rule":
            rule = msgspec.convert(event, Rule)
            effect = f"stops {share(rule.expected.stopped)}, harm {share(rule.expected.harm)}"
            details = "; ".join(filter(None, [effect, event["verdict"] and f"verdict: {event['verdict']}", rule.note]))
            return f"{rule.id}  {rule.state}: {rule_text(rule)} ({details})"
        case "change":
            details = event["note"] or event["verdict"]
            return f"{event['id']}  {event['state']}: {event['text']}" + f" ({details})" * bool(details)
        case "surge":
            size = f"{packets(event['peak_pps'])} {event['direction']}"
            return f"surge at {event['target']}: {size}, with nothing wrong in its shape"
        case "reloaded":
            return "the settings were reloaded"
        case "stopping":
            return "stopping"
        case "alert":
            return f"{'cleared' if event['cleared'] else 'ALERT'}: {event['message']}"
    return (
        f"{event['event']}: {event.get('message') or ', '.join(f'{k}={v}' for k, v in event.items() if k != 'event')}"
    )
