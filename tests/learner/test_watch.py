import copy
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from netreeve.decide.learner.training import Plan
from netreeve.decide.learner.watch import Watch, study
from netreeve.lab.counter_replay import Flood, play, replay_recording, samples_to_flag
from netreeve.model.errors import InputError
from netreeve.model.sensors import Sensors
from netreeve.observe.counters.recorded import Recording
from netreeve.store import router_models
from netreeve.twin.counters import DISCONTINUITY, IN_PACKETS, RouterCounters

SENSORS, USUAL = Sensors(), np.array([400e3, 300e3, 200e3, 100e3])


class Router:
    """Four ports with 1% noise and 900-byte packets."""

    def __init__(self, method="forest"):
        self.watch, self.random, self.at = Watch(SENSORS, 10, Plan(method)), np.random.default_rng(1), 1.7e9
        self.totals = {}

    def burst(self, packets=USUAL, flood=0, size=64, sent=1.0, **others):
        self.at += 10
        packets, flood = packets * self.random.normal(1, 0.01, 4), np.array([0, flood, 0, 0])
        received, octets = packets + flood, packets * 900 + flood * size
        rates = {
            "in-packets": received,
            "in-octets": octets,
            "out-packets": received * sent,
            "out-octets": octets * sent,
        }
        rates |= {
            name: np.array([0, 0, others.get(name.replace("-", "_"), 0), 0])
            for name in ("in-errors", "carrier-transitions")
        }
        self.totals = {name: self.totals.get(name, 0) + 10 * rate for name, rate in rates.items()}
        return {
            (f"e{port}", SENSORS.column[name]): (round(total[port]), self.at)
            for name, total in self.totals.items()
            for port in range(4)
        }

    def run(self, samples, train=False, **traffic):
        """All conditions that were seen."""
        seen = set()
        for _ in range(samples):
            self.watch.step(self.burst(**traffic))
            seen |= set(self.watch.conditions)
            if train and self.watch.why_train():
                self.watch.adopt(study(self.watch.homework()))
        return seen


@pytest.fixture(scope="module")
def trained():
    router = Router()
    assert router.run(40, train=True) == set()
    return router


@pytest.fixture
def router(trained):
    return copy.deepcopy(trained)


def rates(values, times=None, cleared=None):
    counters, found = RouterCounters(SENSORS, 10), []
    for number, value in enumerate(values):
        at = times[number] if times else 10.0 * number
        readings = {("e0", IN_PACKETS): (value, at)} | (
            {("e0", DISCONTINUITY): (cleared[number], at)} if cleared else {}
        )
        frame = counters.update(readings)
        found.append(frame.rates[0, IN_PACKETS] if frame else None)
    return found


@given(st.sampled_from([32, 64]), st.integers(10**5, 10**8), st.floats(1.1, 3.9))
def test_a_wrap_keeps_the_rate(bits, step, steps_left):
    values = [(2**bits - int(steps_left * step) + n * step) % 2**bits for n in range(6)]
    assert rates(values)[1:] == pytest.approx([step / 10] * 5, rel=0.03)


def test_resets_gaps_and_repeats_give_no_rate():
    assert rates([10**9, 10**9 + 1000, 50, 1050]) == [None, 100, None, 100]
    assert rates([0, 1000, 10**6, 10**6 + 1000], cleared=[1, 1, 2, 2]) == [None, 100, None, 100]
    assert rates([0, 1000, 3000, 9 * 10**6, 9 * 10**6 + 1000], [0, 10, 30, 900, 910]) == [None, 100, 100, None, 100]
    assert rates([0, 1000, 1000, 2000, 3000], [100, 110, 110, 20, 30]) == [None, 100, None, None, 100]


def test_the_sensor_groups_have_the_papers_sizes(tmp_path):
    assert [len({name for path in group for name in path.leaves}) for group in SENSORS.groups.values()] == [37, 55]
    (tmp_path / "s").write_text('[[g]]\nmodel="ietf"\npath="a b"')
    with pytest.raises(InputError, match=r"path"):
        Sensors(tmp_path / "s")


@pytest.mark.parametrize(("size", "sent"), [(64, 1), (900, 1), (1400, 1 / 1.1)])
def test_a_flood_is_named_and_ends(router, size, sent):
    assert router.run(2, flood=100e3, size=size, sent=sent) == {("flood", "e1")}
    assert router.watch.flood[0].excess_pps == pytest.approx(100e3, rel=0.2)
    assert router.watch.flood[0].reasons
    router.run(80, flood=100e3, size=size, sent=sent)
    assert router.watch.flood, "a flood must not become the baseline"
    router.run(4)
    assert not router.watch.conditions


@pytest.mark.parametrize(
    ("traffic", "expected"),
    [
        ({"packets": USUAL * [1, 1, 0, 3]}, {("down", "e2"), ("imbalance", "")}),
        ({"packets": USUAL * [0.5, 1, 1, 1]}, {("traffic-loss", ""), ("imbalance", "")}),
        ({"sent": 0.8}, {("black-hole", "")}),
        ({"in_errors": 500}, {("errors", "e2")}),
        ({"carrier_transitions": 0.2}, {("flapping", "e2")}),
    ],
)
def test_faults_and_their_repair_are_no_floods(router, traffic, expected):
    assert router.run(8, **traffic) == expected
    router.run(50, **traffic)
    assert "flood" not in {kind for kind, _ in router.run(100)}
    assert not router.watch.conditions


def test_a_lost_carrier_is_down_in_the_same_sample_and_its_return_is_not(router):
    assert router.run(1, packets=USUAL * [1, 1, 0.9, 1], carrier_transitions=0.1) == {("down", "e2")}
    assert ("down", "e2") in router.run(1, packets=USUAL * [1, 1, 0, 3])
    assert ("down", "e2") not in router.run(1, carrier_transitions=0.1)


def test_after_a_loss_a_rise_that_is_not_sent_on_is_no_return(router):
    left = USUAL * [0.5, 1, 1, 1]
    router.run(30, packets=left)
    assert ("flood", "e1") in router.run(3, packets=left, flood=100e3, size=900, sent=8 / 9)


def test_a_dismissed_surge_is_not_flagged_again_but_a_flood_is(router, tmp_path):
    watch, surge = router.watch, {"flood": 150e3, "size": 900}
    assert router.run(3, **surge)
    old = watch.model
    watch.tell(watch.last_flood, attack=False)
    assert watch.why_train() == "feedback"
    assert not router.run(3, train=True, **surge)
    assert watch.previous is old
    router.run(5)
    watch._loss = None  # so that only the model can tell the surge's return from a flood
    assert not router.run(5, **surge)
    router.run(5)
    assert ("flood", "e1") in router.run(3, flood=150e3)
    router_models.save(tmp_path / "r", router_models.Kept(watch.model, watch.previous, watch.answers))
    kept = router_models.load(tmp_path / "r")
    assert (kept.model.card, kept.previous.card, kept.answers.labels.tolist()) == (watch.model.card, old.card, [0])


def test_drift_starts_a_training_and_a_worse_model_is_refused(router):
    router.run(25, train=True)
    assert router.watch.why_train() is None
    for step in range(250):  # a slow swell is no flood
        assert not router.run(1, packets=USUAL * 1.002**step)
    assert router.watch.why_train() == "drift"
    work, old = router.watch.homework(), router.watch.model
    good = study(work._replace(model=None)).model
    renewal = study(work._replace(model=good))  # `good` knows these very rows, so nothing held back beats it
    router.watch.adopt(renewal)
    assert (renewal.better, router.watch.model) == (False, old)


def test_the_papers_pipeline_flags_a_flood():
    router = Router("paper")
    assert router.run(25, train=True) == set()
    card = router.watch.model.card
    assert card.kind.startswith("perceptron/")
    assert len(card.features) == 10
    assert router.run(3, flood=200e3) == {("flood", "e1")}


def test_a_recording_is_replayed(tmp_path, command):
    router, lines = (
        Router(),
        ["Export of r1", "Time;Producer;EncodingPath;interface-name;packets-received;bytes-received"],
    )
    path = "Cisco-IOS-XR-infra-statsd-oper:infra-statistics/interfaces/interface/latest/generic-counters"
    for number in range(30):
        burst = router.burst(flood=100e3 * (number >= 25))
        when = datetime.fromtimestamp(router.at, UTC).strftime("%d.%m.%Y %H:%M:%S")
        lines += [f"{when};r1;{path};e{p};{burst[f'e{p}', 0][0]};{burst[f'e{p}', 2][0]}" for p in range(4)]
    (tmp_path / "r.csv").write_text("\n".join(lines))
    found = command("routers", "replay", tmp_path, "--method", "forest")
    assert [(e["router"], e["interface"], e["since"]) for e in found["floods"]] == [("r1", "e1", 1.7e9 + 270)]
    assert found["health"] == []


@pytest.mark.parametrize(
    ("run", "fault"),
    [
        ("S-200122_1729_iflap_ifdown", ("down", "HundredGigE0/0/0/4")),
        ("S-200122_1624_blackhole_big", ("traffic-loss", "")),
    ],
)
def test_recorded_faults_and_added_floods(data, run, fault):
    recording = Recording(sorted((data / "telemetry" / run).glob("leaf4*")), SENSORS)
    assert [(e.kind, e.interface) for e in replay_recording(recording, SENSORS, Plan("forest"), 1000, print)] == [fault]
    bursts, watch = recording.bursts()["leaf4"], Watch(SENSORS, 10, Plan("forest"))
    number = next(number for number in play(watch, bursts) if watch.samples == 45)
    assert samples_to_flag(watch, bursts[number + 1 :], Flood(), 3)[1]


@pytest.mark.parametrize("seed", [126, 241])  # with these, as with about one in 90, the first new model loses
def test_a_dismissal_outlasts_an_unlucky_training(router, seed):
    assert router.run(3, flood=500e3)
    router.watch.tell(router.watch.last_flood, attack=False)
    work = router.watch.homework()
    assert study(work._replace(plan=work.plan._replace(seed=seed))).better
