"""Agents' cores on a made-up wire, with clocks that disagree."""

import heapq
import itertools
import re
from functools import partial
from random import Random

import msgspec
import pytest
from support.overlay import table

from netreeve.app.agent import saved
from netreeve.app.agent.settings import Layout, load
from netreeve.decide.overlay.core import Core, Tuning
from netreeve.decide.overlay.estimates import Estimates
from netreeve.decide.overlay.flow import Flow
from netreeve.decide.overlay.mesh import Mesh
from netreeve.decide.overlay.pins import FlowKey
from netreeve.decide.overlay.rnn import Reinforcement
from netreeve.decide.overlay.router import DEFAULT_KEYS
from netreeve.links.agents.messages import Grant, Orders, Reading, Smart
from netreeve.model.errors import InputError

DIAMOND, UPPER, LOWER = Mesh(4, [(0, 1), (1, 3), (0, 2), (2, 3)]), (0, 2), (4, 6)
ANY = Tuning(partial(Estimates, resolution=2), needs_grants=False)


class World:
    def __init__(self, mesh=DIAMOND, tuning=ANY, goals=((1 / 3,) * 3,), seed=1):
        self.mesh, self.now, self.random, self.last = mesh, 0.0, Random(seed), mesh.size - 1
        self.cores = [Core(mesh, n, goals, [self.last] * (n == 0), tuning, {}, seed) for n in range(mesh.size)]
        self.delay, self.loss = [0.005] * len(mesh.head), [0.0] * len(mesh.head)
        self.bits = [0] * len(mesh.head)
        self._order = itertools.count()
        self._due = [(self.random.random() / 10, next(self._order), node, None) for node in range(mesh.size)]
        heapq.heapify(self._due)

    def route(self, traffic_class=0):
        return self.cores[0].flows[traffic_class, self.last].route

    def clock(self, node):
        return self.now + 1000 * (node + 1)

    def run(self, seconds, check=lambda: None):
        end = self.now + seconds
        while self._due[0][0] < end:
            self.now, _, node, arrival = heapq.heappop(self._due)
            core, sending = self.cores[node], []
            if arrival:
                assert core.hear(*arrival, self.clock(node))
            else:
                sending = [(h.arc, h) for meter in core.meters.values() for h in meter.burst(self.clock(node))]
                core.tick(self.clock(node))
                heapq.heappush(self._due, (self.now + core.interval, next(self._order), node, None))
            for arc, message in sending + core.take():
                self.bits[arc] += 8 * (len(msgspec.msgpack.encode(message)) + 62)
                if self.random.random() >= self.loss[arc]:
                    event = self.now + self.delay[arc], next(self._order), self.mesh.head[arc], (node, message)
                    heapq.heappush(self._due, event)
            check()
        self.now = end
        return self


def test_delay_and_one_way_loss_are_measured_without_a_common_clock():
    world = World()
    world.loss[0] = 0.1
    world.run(40)
    there, back = world.cores[0].meters[0].report, world.cores[1].meters[1].report
    assert (there.delay_ms, back.loss) == (pytest.approx(5), 0)
    assert there.loss == pytest.approx(0.1, abs=0.04)


@pytest.mark.parametrize("learner", [ANY.new_learner, Reinforcement])
@pytest.mark.parametrize(("arc", "seconds"), [(0, 0.8), (1, 0.8), (2, 0.8), (3, 0.8)])
def test_a_route_that_is_dead_either_way_is_left(learner, arc, seconds):
    world = World(tuning=ANY._replace(new_learner=learner)).run(15)
    used = world.route()
    world.loss[used[arc // 2] ^ arc % 2] = 1
    assert world.run(seconds).route() == (LOWER if used == UPPER else UPPER)


def test_a_relay_that_cannot_steer_is_avoided():
    world = World().run(5)
    used = world.route()
    world.cores[world.mesh.head[used[0]]].can_steer = False
    assert world.run(1).route() == (LOWER if used == UPPER else UPPER)


def test_a_spare_that_was_dead_is_soon_known_to_be_back():
    world = World()
    world.loss[6] = 1
    assert world.run(5).route() == UPPER
    world.loss[6] = 0
    world.run(3).loss[2] = 1
    assert world.run(0.8).route() == LOWER


def test_each_class_follows_its_own_goal_and_a_new_one():
    world = World(goals=[(1, 0, 0), (0, 1, 0)])
    world.loss[2], world.delay[6] = 0.1, 0.08
    assert (world.run(20).route(0), world.route(1)) == (UPPER, LOWER)
    assert world.cores[0].obey(Orders((), {0: (0, 1, 0)}), world.clock(0))
    assert world.run(5).route(0) == LOWER


def test_equally_lossy_routes_do_not_flap():
    world = World()
    world.loss[2] = world.loss[6] = 0.02
    before = world.run(30).cores[0].flows[0, 3].switches
    assert world.run(120).cores[0].flows[0, 3].switches - before <= 1


def test_traffic_that_fills_any_route_does_not_swing():
    flow, idle, full = Flow(0, 3), Reading(1, 0, 1), Reading(30, 20, 100, full_at=1e7)
    for tenth in range(1000):
        mailbox = {arc: full if arc in flow.route else idle for arc in UPPER + LOWER}
        flow.arrived(flow.rival, tenth / 10)
        flow.move(flow.choose([UPPER, LOWER], mailbox, (1 / 3,) * 3, 2, tenth / 10), mailbox, tenth / 10)
    assert flow.switches == 1


@pytest.mark.parametrize("seed", range(4))
def test_next_hops_never_loop_while_links_come_and_go(seed):
    world, used = (
        World(Mesh(6, [pair for pair in itertools.combinations(range(6), 2) if pair != (0, 5)]), seed=seed),
        set(),
    )

    def every_pin_leads_to_the_destination():
        hops = {c.node: world.mesh.head[pin.arc] for c in world.cores if (pin := c.pins.held.get(FlowKey(0, 5, 0)))}
        for node in hops:
            for _ in range(6):
                node = hops.get(node, node)
            assert node == 5

    for _ in range(10):
        world.loss = [world.random.choice([0, 0, 0.3]) for _ in world.loss]
        world.loss[world.random.choice(world.route() or [0])] = 1
        world.delay = [world.random.uniform(0.001, 0.06) for _ in world.delay]
        used.add(world.run(2, every_pin_leads_to_the_destination).route())
    assert len(used) >= 3


def test_only_granted_routes_are_used_and_only_for_the_lease(tmp_path):
    world = World(tuning=ANY._replace(needs_grants=True))
    world.delay[4] = 0.05
    assert world.run(3).route() == ()
    assert not any(core.pins.held for core in world.cores)
    assert not world.cores[0].obey(Grant(3, ((0, 6),), 10, 1), world.clock(0))
    assert world.cores[0].obey(Grant(3, (LOWER,), 10, 1), world.clock(0))
    assert world.run(3).route() == LOWER
    saved.save(tmp_path, world.cores[0], 7, world.clock(0))
    assert world.run(8).route() == ()
    for layout, expected in ((8, ()), (7, LOWER)):
        saved.restore(tmp_path, world.cores[0], layout, world.clock(0))
        assert world.run(1).route() == expected


def test_safe_mode_holds_a_worse_route_but_not_a_dead_one():
    world = World()
    world.delay[4] = 0.05
    assert world.run(10).route() == UPPER
    world.cores[0].obey(Orders((), {}, safe_for=60), world.clock(0))
    world.delay[2] = 0.2
    assert world.run(10).route() == UPPER
    world.loss[2] = 1
    assert world.run(1).route() == LOWER


def test_a_route_that_begins_to_lose_a_tenth_is_left_within_two_seconds_and_the_budget():
    for seed in range(1, 21):
        world = World(seed=seed)
        world.delay = [0.0002] * len(world.delay)
        used = world.run(8).route()
        world.loss[used[1]], world.bits = 0.1, [0] * len(world.bits)
        assert world.run(2).route() != used
        assert max(world.run(4).bits) / 6 <= ANY.budget_bps


def test_probing_keeps_to_its_budget():
    world = World(tuning=ANY._replace(budget_bps=32_000), goals=[(1, 0, 0)] * 8).run(60)
    assert 16_000 < max(world.bits) / 60 <= 32_000
    assert all(world.route(traffic_class) for traffic_class in range(8))


@pytest.mark.parametrize(
    "fields",
    [{"route": (999,)}, {"route": (4,)}, {"plan": (0, 6)}, {"back": 1}, {"destination": 9}, {"traffic_class": 3},
     {"readings": ()}, {"arrived": True}],
)  # fmt: skip
def test_a_packet_that_does_not_fit_the_mesh_changes_nothing(fields):
    core, good = World().cores[1], Smart(1, "pin", 0, 3, 0, DEFAULT_KEYS, UPPER, (0,), (Reading(1, 1, 1),))
    assert not core.hear(0, msgspec.structs.replace(good, **fields), 0)
    assert not (core.router.mailbox or core.router.outbox or core.pins.held)
    assert core.hear(0, good, 0)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("10.2.0.0/24", "10.1.0.0/16", "overlap"),
        ("10.2.0.0/24", "2001:db8::/32", "`other_addresses` to carry IPv6"),
        ("['b', 'z']", "['b', 'y']", "there is no node 'y'"),
        ("['b', 'z']", "['a', 'b']", "two links are called a-b"),
        ("10.0.1.2", "10.0.0.1", "given to two nodes"),
        ("10.0.1.2", "ten", "not an IP address"),
        ('name = "b"', 'name = "a"', "node a is listed twice"),
        ('name = "x"', 'name = "y"\n[[overlay.class]]\nname = "x"', "only one class may go without `dscp`"),
        ("delay = 1", "delay = 0", "a weight above 0"),
        ("delay = 1", "dleay = 1", "line 21: overlay.class[1].goal.dleay: unknown key; did you mean delay?"),
    ],
)
def test_mistakes_in_the_settings_are_named(tmp_path, old, new, message):
    text = table(
        tmp_path, [("a", "b"), ("b", "z")], [["10.0.0.1", "10.0.0.2"], ["10.0.1.1", "10.0.1.2"]],
        {"a": ["10.1.0.0/24"], "z": ["10.2.0.0/24"]}, tail='[[overlay.class]]\nname = "x"\ngoal = {delay = 1}',
    )  # fmt: skip
    (path := tmp_path / "overlay.toml").write_text("\ufeff" + text.replace("\n", "\r\n"))
    assert Layout(load(path)).route("z", "a", ["b-z", "a-b"]) == (3, 1)
    path.write_text(text.replace(old, new))
    with pytest.raises(InputError, match=re.escape(message)):
        load(path)
