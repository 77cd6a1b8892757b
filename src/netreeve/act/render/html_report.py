"""Incidents as one page that needs nothing else, to send to a customer or an upstream."""

from collections.abc import Iterable, Sequence
from html import escape

from netreeve.model.changes.mitigation import Filter
from netreeve.model.incident import Incident
from netreeve.model.units import bits, moment, packets, share, span

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 56rem; margin: 2rem auto; padding: 0 1rem; color: #1b2430 }
h2 { border-top: 1px solid #ccd; padding-top: 1.5rem } table { border-collapse: collapse; width: 100% }
th, td { text-align: left; vertical-align: top; padding: .3rem .8rem .3rem 0; border-bottom: 1px solid #e3e6ec }
th, small { color: #5b6778; font-weight: 500 }
svg { width: 100%; font-size: 12px } polyline { fill: none; stroke-width: 2 }"""
WIDTH, HEIGHT = 800, 180


def _table(rows: Iterable[Sequence[str]], header: Sequence[str] = ()) -> str:
    lines = ["".join(f"<th>{escape(cell)}</th>" for cell in header)] * bool(header)
    lines += ["".join(f"<td>{escape(cell)}</td>" for cell in row) for row in rows]
    return "<table>" + "".join(f"<tr>{line}</tr>" for line in lines) + "</table>"


def _chart(incident: Incident) -> str:
    points = incident.timeline
    if len(points) < 2:
        return ""
    start, length = points[0][0], max(points[-1][0] - points[0][0], 1)
    top = max(1, incident.usual_pps or 0, *(point[1] for point in points))
    series = {"#1f63c6": [p[1] for p in points], "#c0281f": [p[2] for p in points]}
    series |= {"#8893a3": [incident.usual_pps] * len(points)} if incident.usual_pps is not None else {}
    lines = "".join(
        f'<polyline stroke="{colour}" points="'
        + " ".join(
            f"{WIDTH * (p[0] - start) / length:.1f},{HEIGHT * (1 - v / top):.1f}"
            for p, v in zip(points, values, strict=True)
        )
        + '"/>'
        for colour, values in series.items()
    )
    labels = f'<text y="-6">{packets(top)}</text>'
    labels += f'<text x="{WIDTH}" y="{HEIGHT + 16}" text-anchor="end">+{span(length)}</text>'
    legend = "<small>Packets a second: all traffic in blue, the flood in red, the usual rate in grey.</small>"
    return f'<svg viewBox="0 -20 {WIDTH} {HEIGHT + 40}" role="img">{lines}{labels}</svg>{legend}'


def _incident(incident: Incident) -> str:
    way = "against" if incident.direction == "inbound" else "from"
    title = f"{', '.join(incident.vectors)} {way} {', '.join([incident.target, *incident.other_targets])}"
    last = moment(incident.last_seen or incident.detected_at) + " (not known to be over)" * (incident.ended_at is None)
    facts = [("First seen", moment(incident.detected_at)), ("Last seen", last)]
    facts += [
        ("Peak", f"{packets(incident.peak_pps)}, {bits(incident.peak_bps)}"),
        ("Remote addresses", f"at least {incident.sources}"),
    ]
    facts += [("Evidence", line) for line in incident.evidence]
    profile = (
        (name, ", ".join(f"{value} ({share(part)})" for value, part in values.items()) or "spread widely")
        for name, values in incident.profile.items()
    )
    rules = (
        (moment(r.since), str(Filter(r.match, r.action, r.rate_bps)), share(r.expected.stopped), share(r.expected.harm))
        for r in incident.rules
    )
    return (
        f"<h2>{escape(title)}</h2>{_table(facts)}{_chart(incident)}<h3>What it looks like</h3>{_table(profile)}"
        f"<h3>Filters that stop it</h3>{_table(rules, ('From', 'Filter', 'Stops', 'Harm to the worst-hit service'))}"
    )


def render(incidents: Sequence[Incident]) -> str:
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f"<title>Flood report</title><style>{STYLE}</style><h1>Flood report</h1>"
        "<p>Rates are estimated from flow samples. Source addresses may be forged.</p>"
        f"{''.join(map(_incident, incidents)) or '<p>No flood was found.</p>'}</html>\n"
    )
