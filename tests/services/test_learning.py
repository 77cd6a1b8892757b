import numpy as np
import pytest

from netreeve.decide.services.problem import value_iteration
from netreeve.decide.services.qlearning import Training, q_learning
from netreeve.decide.services.recommender import Recommender, judge
from netreeve.lab import papers
from netreeve.lab.papers import service_classes
from netreeve.lab.sensor_load import WEEK, best_fixed, follow, made_up_load
from netreeve.model.devices import PRESETS, Limits, Sample, Service, Setting
from netreeve.twin import radio
from netreeve.twin.quality import Meter

SOLAR = PRESETS["http"]


def test_the_model_agrees_with_a_simulation_of_single_frames():
    setting, rng = Setting("delay-tolerant", 300, 0.18, 2, 0.09), np.random.default_rng(1)
    service = Service("s", "t", 0.3, 0.1, link_loss=0.3)
    ahead = radio.forecast(service, radio.Fleet(1), [setting], np.array([0.05]))
    tries = rng.geometric(0.7, 200_000)
    delays = (rng.uniform(0, 0.18, len(tries)) + (tries - 1) * 0.09 + 0.015 + 0.02)[tries <= 3]
    assert ahead.loss.item() == pytest.approx((tries > 3).mean(), rel=0.05)
    assert ahead.late.item() == pytest.approx((delays > 0.3).mean(), rel=0.05)
    assert ahead.current.item() == pytest.approx(0.7 + 6.4 / 0.09 + 0.05 * tries.clip(max=3).mean() * 54.5, rel=0.002)


def test_learning_nears_the_optimum_and_beats_every_fixed_setting():
    load, fleet = made_up_load("solar", 3)[: 2 * WEEK], radio.Fleet(40)
    optimum, learned = follow(
        SOLAR, fleet, load, [value_iteration, lambda problem: q_learning(problem, Training()).table]
    )
    assert learned.years == pytest.approx(optimum.years, rel=0.02)
    assert learned.met >= 0.99
    assert learned.years > 1.2 * best_fixed(SOLAR, fleet, load)[1].years


def test_the_recommender_follows_load_limits_and_bans():
    agent = Recommender(Service("s", "t", 0.3, 0.1, limits=Limits(sleep=(0.09, 0.135, 0.27))), 3)

    def advise(rate):
        if lesson := agent.step(rate * 40, radio.Fleet(40), 0):
            agent.learned(lesson, lesson.learn("value-iteration"))
        return agent.recommendation()

    assert "1 of the 3" in advise(0.01)
    assert agent.step(0, radio.Fleet(0), 0) is None and len(agent.history) == 1
    quiet = [advise(0.01) for _ in range(2)][-1]
    assert (quiet.sleep, quiet.retries) == (0.27, 0)
    busy = advise(0.25)
    assert busy.retries and busy.sleep in (0.09, 0.135)
    assert "no setting" in advise(50)
    agent.ban(quiet, 0)
    assert isinstance(other := advise(0.01), Setting) and other != quiet


def test_delay_loss_and_activity_are_measured():
    meter, setting = Meter(SOLAR, 10), Setting("delay-tolerant", 60, 0, 0, 1)
    counters = [*range(50), 51, 50, *range(55, 98), 0, 1]  # three lost, one overtaken, and a restart
    for counter in counters:
        meter.stored("d", [Sample({"counter": counter}, 1000 - counter / 1000)], 1000, 1000)
    meter.messages["d"] = len(counters)
    assert (meter.active_count(), meter.silent_for("d", 0.5), meter.silent_for("e", 0.5)) == (1, 0, None)
    meter.tick(1)
    assert (meter.active_count(), meter.silent_for("d", 1.5)) == (1, 0.5)
    quality = meter.quality()
    assert (quality.loss, quality.met, quality.delay_p95) == (0.03, True, pytest.approx(0.093, abs=0.002))
    assert judge(SOLAR, setting, quality, 1).verdict == "helped"
    assert judge(SOLAR, setting, quality, 181).verdict == "harmed"
    meter.stored("d", [Sample({}, 999.0)] * 20, 1000, 1000)
    meter.tick(2)
    assert "took over 0.3 s" in judge(SOLAR, setting, meter.quality(1), 0).reason
    assert list(meter.active) == ["d"]
    meter.tick(13)
    assert not meter.active and meter.quality().met is None


def test_reproduce(tmp_path):
    claims = service_classes.reproduce(papers.Run(quick=True, plots=tmp_path))
    assert [claim.paper for claim in claims if claim.paper] == [0.387, 0.5, 0.198, 0.07, 0.07, 0.07]
    assert all(claim.holds == (claim.measured >= claim.paper) for claim in claims[:3])
    assert len(list(tmp_path.glob("*.png"))) == 3
