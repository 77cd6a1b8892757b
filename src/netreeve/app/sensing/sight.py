"""Questions about mitigations, answered from the twin. They run on the detection thread."""

from collections.abc import Sequence

from netreeve.decide.ddos.case import Case, expected_effect
from netreeve.decide.ddos.engine import FloodEngine
from netreeve.decide.ddos.shape import export_lag
from netreeve.model.changes.mitigation import Filter
from netreeve.model.incident import Expected
from netreeve.model.match import Match
from netreeve.model.packets import matched
from netreeve.model.prefixes import parse_prefix
from netreeve.model.proposal import MANUAL, Proposal
from netreeve.supervise.effects import Sight
from netreeve.twin.classes import INBOUND, OUTBOUND
from netreeve.twin.meters import TICKS
from netreeve.twin.rehearsal import Normal
from netreeve.twin.replies import Replies, ServiceKey, replies
from netreeve.twin.unpack import unpack

REPLY_WINDOW, SILENT_AFTER, GONE_WITH_INPUT = 5.0, 10.0, 1.0


def _case_of(engine: FloodEngine, proposal: Proposal) -> Case | None:
    cases = (engine.cases.get((parse_prefix(proposal.subject), direction)) for direction in (INBOUND, OUTBOUND))
    return next((case for case in cases if case and proposal.incident in (None, case.incident.id)), None)


def rehearse(engine: FloodEngine, proposal: Proposal) -> Expected | str:
    change, case = proposal.change, _case_of(engine, proposal)
    if case is None and proposal.engine != MANUAL:
        return "its flood is over"
    if not isinstance(change, Filter):
        return proposal.expected
    if case and case.flood is not None:
        return expected_effect(change.match, change.rate_bps, case.flood, case.normal)
    if proposal.engine != MANUAL:
        return proposal.expected  # a fixed limit, which is aimed at no flood in particular
    direction = INBOUND if change.match.dst == proposal.subject else OUTBOUND
    normal = Normal.on_record(engine.traffic, parse_prefix(proposal.subject), direction)
    return Expected(None, *normal.harm(normal.shares(change.match)))


def sights(engine: FloodEngine, proposals: Sequence[Proposal]) -> list[Sight]:
    traffic, found = engine.traffic, []
    answered: dict[Case, tuple[dict[ServiceKey, Replies], dict[ServiceKey, Replies], float]] = {}
    for proposal in proposals:
        case, quiet = _case_of(engine, proposal), (traffic.tick - traffic.last_input) / TICKS
        if case is None:
            found.append(Sight(quiet > SILENT_AFTER, 0.0, 0.0, {}, {}, 0.0))
            continue
        if case not in answered:
            now, usual = (
                replies(w, case.usual, case.direction) for w in (traffic.recent(case.target, REPLY_WINDOW), case.usual)
            )
            answered[case] = now, usual, max(export_lag(case.usual), case.longest_flow)
        pps = dropped = 0.0
        if case.latest and len(case.latest.flood.pps):
            packets, origin = unpack(case.latest.flood)
            caught = packets["pps"] * matched(
                proposal.change.match if isinstance(proposal.change, Filter) else Match(), packets
            )
            pps, dropped = float(caught.sum()), float(caught @ case.latest.flood.rows["dropped"][origin])
        elif case.latest:
            pps = case.latest.total_pps
        # A flood that stops showing together with all other input has not been seen to stop.
        silent = quiet > (SILENT_AFTER + answered[case][2] if pps else GONE_WITH_INPUT)
        found.append(Sight(silent, pps, dropped / (pps or 1), *answered[case]))
    return found
