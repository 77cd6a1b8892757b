import random

import pytest
from msgspec.structs import replace

from netreeve.model.changes.mitigation import Filter
from netreeve.model.errors import InputError
from netreeve.model.incident import Expected
from netreeve.model.match import Match
from netreeve.model.proposal import Measurement, Proposal
from netreeve.model.protection import Protected
from netreeve.supervise.policy import Budget, Policy
from netreeve.supervise.safety import Safety
from netreeve.supervise.supervisor import Now, Rules, Supervisor


def proposal(number, port=None, harm=0.0, **fields):
    port = port or number
    change = Filter(Match(dst="198.51.100.7/32", proto=(17,), sport=((port, port),)))
    base = Proposal(
        id=f"r-{number}",
        engine="ddos",
        change=change,
        key=str(port),
        subject="host",
        reason="a flood",
        expected=Expected(1, harm),
    )
    return replace(base, **fields)


class Bench:
    def __init__(self, mode="auto", **policy):
        self.supervisor = Supervisor(
            Rules(Policy(**policy), {"ddos": mode}, Safety([Protected("198.51.100.0/24")]), lambda _: None)
        )
        self.now, self.entries, self.alerts = Now(100, 1e9), {}, []

    def want(self, *proposals):
        self.supervisor.want("ddos", proposals, self.now)
        return self.after(0)

    def after(self, seconds, measurement=None, wall=0):
        """The ids in force after that long."""
        for second in [0] + [1] * seconds:
            self.now = Now(self.now.steady + second, self.now.wall + second + wall)
            for waiting in self.supervisor.to_rehearse():
                self.supervisor.rehearsed(waiting.id, waiting.expected, self.now)
            for lease in self.supervisor.leases() if measurement else ():
                self.supervisor.measured(lease.proposal.id, Measurement(*measurement, "measured"), self.now)
            self.supervisor.step(self.now)
            assert all(lease.until > self.now.steady for lease in self.supervisor.leases())
        steps, alerts = self.supervisor.take()
        self.entries |= {step.entry.id: step.entry for step in steps}
        self.alerts += [alert.message for alert in alerts if alert.message]
        return [lease.proposal.id for lease in self.supervisor.leases()]


def test_approval_names_who_and_rehearses_again():
    bench = Bench("approve")
    assert bench.want(proposal(1), proposal(2)) == []
    with pytest.raises(InputError, match="would now harm 30%"):
        bench.supervisor.approve("r-1", "night-shift", Expected(1, 0.3), bench.now)
    with pytest.raises(InputError, match="its flood is over"):
        bench.supervisor.approve("r-2", "night-shift", "its flood is over", bench.now)
    assert bench.after(0) == []
    bench.supervisor.approve("r-1", "night-shift", Expected(1, 0.3), bench.now)
    assert bench.after(0) == ["r-1"]
    assert bench.entries["r-1"].approved_by == "night-shift"


def test_a_pending_approval_expires_and_is_not_asked_again():
    bench = Bench("approve", approval_timeout=10)
    bench.want(proposal(1))
    bench.after(11)
    bench.want(proposal(1))
    assert (bench.entries["r-1"].state, bench.entries["r-1"].note) == ("ended", "nobody approved it in time")


def test_auto_waits_when_harm_is_unknown_unless_a_fixed_limit_applies():
    bench = Bench()
    assert bench.want(proposal(1, harm=None)) == []
    assert bench.entries["r-1"].state == "pending"
    assert bench.want(proposal(1, harm=None, by_fixed_limit=True)) == ["r-1"]


def test_budgets_admit_the_best_first_and_the_rest_when_there_is_room():
    bench = Bench(budgets={"ddos": Budget(at_once=2, per_minute=3)})
    wishes = [proposal(number, expected=Expected(number / 10, 0)) for number in range(1, 6)]
    assert set(bench.want(*wishes)) == {"r-4", "r-5"}
    assert bench.want(*wishes[:3]) == ["r-3"]
    assert bench.after(60) == ["r-3", "r-2"]


def test_of_two_conflicting_proposals_the_higher_is_in_force():
    bench = Bench()
    bench.want(proposal(1, key="k"))
    assert bench.want(proposal(1, key="k"), proposal(2, key="k")) == ["r-1"]
    assert "conflicts with r-1" in bench.entries["r-2"].note
    assert bench.want(proposal(1, key="k"), proposal(3, key="k", priority=1)) == ["r-3"]


@pytest.mark.parametrize("verdict", ["harmed", "no-effect"])
def test_what_did_not_help_is_undone_and_needs_approval_to_return(verdict):
    bench = Bench()
    bench.want(proposal(1))
    assert bench.after(1, (verdict, "present")) == []
    assert (bench.entries["r-1"].verdict, bench.entries["r-1"].note) == (verdict, "undone: measured")
    assert bench.want(proposal(2, port=1)) == []
    assert bench.entries["r-2"].state == "pending"


def test_silence_renews_a_change_up_to_the_cap_and_alerts():
    bench = Bench(unknown_cap=600)
    bench.want(proposal(1))
    bench.after(1, ("unknown", "unknown"))
    bench.want()
    assert bench.after(590, ("unknown", "unknown")) == ["r-1"]
    assert len(bench.alerts) == 1
    assert bench.after(20, ("unknown", "unknown")) == []


def test_a_change_that_hides_its_cause_is_held_twice_as_long_at_each_relapse():
    bench = Bench(hidden_hold=100)
    for number, hold in ((1, 100), (2, 200), (3, 400)):
        bench.want(proposal(number))
        bench.after(1, ("helped", "hidden"))
        bench.want()
        assert bench.after(hold - 2, ("helped", "hidden")) == [f"r-{number}"]
        assert bench.after(3, ("helped", "hidden")) == []


def test_a_held_change_is_continued_without_a_gap_or_a_second_approval():
    bench = Bench("approve")
    bench.want(proposal(1))
    bench.supervisor.approve("r-1", "night-shift", Expected(1, 0), bench.now)
    bench.after(1, ("helped", "hidden"))
    bench.want()
    assert bench.want(proposal(2, port=1)) == ["r-2"]


@pytest.mark.parametrize("step", [-86400, 86400])
def test_a_step_of_the_wall_clock_moves_no_lease(step):
    bench = Bench("auto", lease=60)
    bench.want(proposal(1))
    [before] = bench.supervisor.leases()
    assert bench.after(1, wall=step) == ["r-1"]
    assert bench.supervisor.leases() == [before]


@pytest.mark.parametrize(("down_for", "lasts"), [(20, 40), (-86400, 60), (61, 0)])
def test_after_a_restart_a_change_has_at_most_the_rest_of_its_lease(down_for, lasts):
    before, after = Bench(lease=60), Bench(lease=60)
    before.want(proposal(1))
    after.now = Now(5, before.now.wall + down_for)
    after.supervisor.restore(before.entries["r-1"], after.now)
    assert after.after(max(lasts - 1, 0)) == ["r-1"] * bool(lasts)
    assert after.after(2) == []


def test_after_withdrawing_all_auto_asks_first():
    bench = Bench()
    bench.want(proposal(1))
    assert bench.supervisor.withdraw_all("night-shift", bench.now) == ["r-1"]
    assert bench.want(proposal(1), proposal(2)) == []
    bench.supervisor.paused = False
    assert bench.after(0) == ["r-2"]


@pytest.mark.parametrize("seed", range(10))
def test_leases_budgets_and_states_agree_with_the_entries_whatever_happens(seed):
    chance, bench = random.Random(seed), Bench(budgets={"ddos": Budget(at_once=3, per_minute=1000)})
    supervisor, wanted = bench.supervisor, []
    for number in range(200):
        wanted = [p for p in wanted if chance.random() < 0.8]
        wanted.append(proposal(number, key=f"key {chance.randrange(8)}", priority=chance.randrange(3)))
        in_force = bench.want(*wanted)
        held = {name: set(chance.sample(in_force, chance.randint(0, len(in_force)))) for name in ("bgp", "nftables")}
        held = {name: ids for name, ids in held.items() if ids}  # as if a reload took the others away
        supervisor.enforced(held, bench.now)
        running = [entry for entry in (tracked.entry for tracked in supervisor.open.values()) if entry.running]
        assert sorted(in_force) == sorted(entry.id for entry in running)
        assert len({entry.proposal.key for entry in running}) == len(running) <= 3
        assert len(running) == 3 or not any("budget" in t.entry.note for t in supervisor.open.values())
        assert all(entry.enforced_by == [name for name in held if entry.id in held[name]] for entry in running)
        bench.after(chance.randrange(3))
