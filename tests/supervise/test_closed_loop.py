"""Engine, escalation, supervisor and measuring together, on a simulated clock, with the exporter on either side."""

import numpy as np
import pytest
from support.flows import NETWORK, START

from netreeve.app.detection import Detection
from netreeve.app.sensing.sight import rehearse, sights
from netreeve.decide.ddos.escalation import Escalation, Escalator, Ladder, Uplink
from netreeve.decide.ddos.fronts import front_of
from netreeve.lab.traffic import Stream, as_packets, dns_amplification, resolver, sample, syn_flood, web_server
from netreeve.model import flows as f
from netreeve.model.changes.mitigation import Filter
from netreeve.model.match import Match
from netreeve.model.packets import matched
from netreeve.model.protection import Protected
from netreeve.supervise.effects import Effect, Sight
from netreeve.supervise.policy import Policy
from netreeve.supervise.safety import Safety
from netreeve.supervise.supervisor import Now, Rules, Supervisor

HOST, ONSET, END = "198.51.100.7", 100, 260
NORMAL = [web_server(HOST, 12_000), resolver(HOST, 8000)]
FLOOD = syn_flood(HOST, 100_000, ONSET, END)


def run(exporter, seconds, counts=False, kinds=("filter",), flood=FLOOD, uplinks=(), spoil=None, effective=True):
    """The journal's entries by id, with times counted from the start."""
    protected = [Protected(NETWORK, blackhole=True, divert=True)]
    detection, ladders, effects, dropped, entries = Detection(protected), {}, {}, {}, {}
    supervisor = Supervisor(
        Rules(Policy(hidden_hold=60), {"ddos": "auto"}, Safety(protected), lambda c: None if c.kind in kinds else "no")
    )
    engine, escalator = (
        detection.engine,
        Escalator(
            Escalation(after=10), uplinks, lambda change: not supervisor.refusal(change), detection.engine.book.next_id
        ),
    )
    for second in range(seconds):
        now, flows = Now(second + 1, second + 1), sample([*NORMAL, flood], START, second, second + 1, 1000)
        lost, packets = np.zeros(flows.shape[1], bool), as_packets(flows)
        for proposal, _ in supervisor.leases():
            match = proposal.change.match if isinstance(proposal.change, Filter) else Match(dst=proposal.change.prefix)
            hit = (matched(match, packets) > 0) & effective & (proposal.change.kind != "divert")
            lost, dropped[proposal.id] = lost | hit, dropped.get(proposal.id, 0) + int(hit.sum()) * 1000
        flows[f.MARKS] |= lost * f.DROPPED * (exporter == "reports drops")
        flows = flows[:, ~lost] if exporter == "behind" else flows
        flows = np.ascontiguousarray(spoil(flows) if spoil and supervisor.leases() else flows)
        detection.step(flows, flows.shape[1])
        engine.advance((START + second + 1) * f.SECOND)
        load = engine.traffic.rates()[1]
        cases = ((case, ladders.setdefault(case, Ladder())) for case in engine.cases.values())
        wanted = (
            escalator.proposals(front_of(case), case.incident, ladder, load, engine.now) for case, ladder in cases
        )
        supervisor.want("ddos", [proposal for proposals in wanted for proposal in proposals], now)
        for proposal in supervisor.to_rehearse():
            supervisor.rehearsed(proposal.id, rehearse(engine, proposal), now)
        supervisor.step(now)
        running = [lease.proposal for lease in supervisor.leases()]
        for proposal, sight in zip(running, sights(engine, running), strict=True):
            effect = effects.setdefault(proposal.id, Effect(proposal.change, now.steady, sight.replies))
            sight = sight._replace(dropped=dropped.get(proposal.id, 0), all_count=True) if counts else sight
            supervisor.measured(proposal.id, effect.measure(sight, now.steady), now)
        entries |= {step.entry.id: step.entry for step in supervisor.take()[0]}
    return [entry for entry in entries.values() if entry.applied_at]


@pytest.mark.parametrize(
    ("exporter", "counts", "verdict"),
    [
        ("before", False, "unknown"),
        ("before", True, "helped"),
        ("reports drops", False, "helped"),
        ("behind", True, "helped"),
    ],
)
def test_one_rule_lasts_the_whole_flood_wherever_the_exporter_is(exporter, counts, verdict):
    [entry] = run(exporter, END + 45, counts)
    assert (entry.applied_at, entry.verdict) == (ONSET + 1, verdict)
    assert END < entry.ended_at <= END + 40


def test_behind_a_filter_that_cannot_count_probes_come_ever_more_rarely():
    first, second = run("behind", END + 120)
    assert first.verdict == "helped"
    assert second.applied_at - first.ended_at <= 1
    assert second.ended_at - second.applied_at > first.ended_at - first.applied_at + 50
    assert second.ended_at > END


def test_a_filter_that_matches_nothing_is_undone():
    [entry] = run("before", ONSET + 40, counts=True, effective=False)
    assert (entry.verdict, entry.ended_at < ONSET + 30) == ("no-effect", True)


def test_a_filter_is_undone_when_the_service_it_touches_falls_quiet():
    [entry] = run("before", ONSET + 25, spoil=lambda flows: flows[:, flows[f.SPORT] != 443])
    assert entry.verdict == "harmed"
    assert "tcp to port 443" in entry.note


def test_silent_input_withdraws_nothing():
    [entry] = run("before", ONSET + 200, spoil=lambda flows: flows[:, :0])
    assert entry.ended_at is None


BIG = dns_amplification(HOST, 100_000, ONSET)
UPLINK = [Uplink("transit", 1e9)]


def test_a_network_with_blackholing_alone_uses_it_only_when_the_uplink_is_in_danger():
    assert run("behind", ONSET + 30, kinds=("blackhole",), uplinks=UPLINK) == []
    [entry] = run("behind", ONSET + 60, kinds=("blackhole",), uplinks=UPLINK, flood=BIG)
    assert str(entry.proposal.change) == f"blackhole {HOST}/32"
    assert (entry.applied_at <= ONSET + 3, entry.ended_at) == (True, None)


def test_each_step_gets_its_time_before_the_next():
    entries = run("before", ONSET + 30, kinds=("filter", "divert", "blackhole"), uplinks=UPLINK, flood=BIG)
    *filters, divert, blackhole = entries
    assert {entry.proposal.change.kind for entry in filters} == {"filter"}
    assert (str(divert.proposal.change), blackhole.proposal.change.kind) == (
        "divert 198.51.100.0/24 to the scrubber",
        "blackhole",
    )
    assert divert.applied_at - filters[0].applied_at >= 10 <= blackhole.applied_at - divert.applied_at


@pytest.mark.parametrize("exporter", ["behind", "reports drops"])
def test_filters_that_relieve_the_uplink_end_the_escalation(exporter):
    entries = run(exporter, ONSET + 30, kinds=("filter", "blackhole"), uplinks=UPLINK, flood=BIG)
    assert {entry.proposal.change.kind for entry in entries} == {"filter"}


def test_a_carpet_is_never_blackholed():
    carpet = Stream("198.51.101.0/24", 17, 123, 0, 300_000, ((1, 468, 468, 0),), since=ONSET)
    assert run("before", ONSET + 20, kinds=("blackhole",), uplinks=UPLINK, flood=carpet) == []


@pytest.mark.parametrize("lost", ["everything", "the victim's"])
def test_a_gap_in_the_input_does_not_stay_on_record_as_help(lost):
    seconds = iter(range(1000))

    def gap(flows):
        if not 3 <= next(seconds) < 9:
            return flows
        return flows[:, :0] if lost == "everything" else flows[:, flows[f.PROTO] == 17]

    [entry] = run("before", ONSET + 40, spoil=gap)
    assert entry.verdict == "unknown"


def test_a_block_that_never_met_a_flood_has_not_helped():
    calm = Sight(False, 0.0, 0.0, {}, {}, 0.0)
    assert Effect(Filter(Match(dst=f"{HOST}/32")), 0, {}, aimed=False).measure(calm, 1).verdict == "unknown"
