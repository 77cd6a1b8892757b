from functools import partial

import pytest

from netreeve.decide.overlay.clusters import activation, inhibition_for, slope
from netreeve.decide.overlay.estimates import Estimates
from netreeve.decide.overlay.memory import LongTermMemory
from netreeve.decide.overlay.mesh import Mesh
from netreeve.decide.overlay.rnn import RandomNeuralNetwork
from netreeve.decide.overlay.router import DEFAULT_KEYS
from netreeve.lab.overlay import recovery, tables
from netreeve.lab.overlay.simulator import Simulator, grid
from netreeve.links.agents.messages import DEAD, Reading


def test_the_printed_tables_come_out():
    claims = [*tables.route_tables(3), *tables.management(3)]
    assert len(claims) == 18
    assert [claim for claim in claims if not claim.holds] == []


def test_the_network_matches_the_worked_example():
    network = RandomNeuralNetwork(4, 0.9)
    assert network.excitation == pytest.approx([0.145497] * 4, abs=1e-6)
    network.reinforce(0, 1 / 130)
    assert network.excitation[:2] == pytest.approx([0.146093, 0.145133], abs=1e-6)
    network.shift(0, 1 / 150, False)
    assert network.excitation[:2] == pytest.approx([0.145800, 0.145375], abs=1e-6)


@pytest.mark.parametrize("x", [0.01, 0.3, 2])
def test_slope_and_inverse_fit_the_activation(x):
    assert inhibition_for(activation(x)) == pytest.approx(x)
    assert slope(x) == pytest.approx((activation(x + 1e-6) - activation(x - 1e-6)) / 2e-6, rel=1e-5)


@pytest.mark.parametrize(("side", "most"), [(3, 4), (4, 12), (5, 16)])
def test_the_default_learner_recovers_from_the_swap(side, most):
    case = recovery.swap(side)
    assert recovery.repeat(lambda _: case, "default", range(5)).median <= most
    noisy = recovery.repeat(lambda _: case, "default", range(5), 0.05)
    assert noisy.found == 1
    assert noisy.excess < 0.03


def test_the_papers_learner_recovers_only_without_noise():
    case = recovery.swap(3)
    assert recovery.repeat(lambda _: case, "rnn", range(3)).median < 12
    assert recovery.repeat(lambda _: case, "rnn", range(3), 0.05).found == 0


@pytest.mark.parametrize("improve", [False, True])
def test_changes_are_found_where_costs_belong_to_links(improve):
    links = [(n, (n + step) % 14) for n in range(14) for step in (1, 3)]
    delays = [1 + 7 * number % 11 for number in range(len(links)) for _ in range(2)]
    case = partial(recovery.on_links, Mesh(14, links), delays, improve=improve)
    assert recovery.repeat(case, "default", range(8), 0.05).settled == 1


def test_an_unused_node_that_improves_is_noticed():
    assert recovery.repeat(lambda _: recovery.unused_node_improves(4), "default", range(5), 0.05).settled == 1


def test_safe_mode_keeps_the_remembered_route_leaves_it_dead_and_expires():
    simulator = Simulator(before := grid(3), Estimates, 1)
    simulator.start_up(60)
    simulator.follow(before.best(), tables.altered(DEFAULT_KEYS, 1, 1))
    after = simulator.network = grid(3, swapped=True)
    assert {simulator.packet() for _ in range(30)} == {before.best()}
    dead = [Reading(DEAD, DEAD, DEAD) if arc == before.best()[1] else old for arc, old in enumerate(after.readings)]
    simulator.network = after._replace(readings=dead)
    assert simulator.packet() == ()
    assert after.mesh.nodes(simulator.packet()) == [0, 4, 8]  # the second gate
    simulator.now += 301
    assert after.best() in [simulator.packet() for _ in range(10)]


def test_a_record_ages_so_that_a_lasting_slowdown_is_learned():
    memory = LongTermMemory([0, 2])
    memory.observe((0,), [Reading(3000, 0, 0)], 0)
    for now, first in ((10, (0,)), (400, (2,))):
        memory.observe((2,), [Reading(4500, 0, 0)], now)
        assert memory.recall((1, 0, 0), True)[1][0] == first
