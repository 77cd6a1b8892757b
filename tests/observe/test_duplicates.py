import numpy as np
import pytest
from support.flows import PROTECTED, START

from netreeve.lab.traffic import Stream, sample, syn_flood, web_server
from netreeve.model import flows as f
from netreeve.model.coverage import Coverage
from netreeve.observe.flows.duplicates import Duplicates

HOST = "198.51.100.1"
TRAFFIC = [web_server(HOST, 20_000), syn_flood(HOST, 100_000, 30)]


def view(streams, exporter, seed, marks=0):
    flows = sample(streams, START, 0, 40, 500, seed)
    flows[f.EXPORTER], flows[f.MARKS] = exporter, marks
    return flows


def counted_share(*views):
    flows = np.concatenate(views, axis=1)
    flows = flows.take(np.argsort(flows[f.ARRIVAL], kind="stable"), axis=1)
    Duplicates().mark(flows, flows.shape[1], Coverage(PROTECTED))
    return (flows[f.MARKS, flows[f.ARRIVAL] > (START + 30) * f.SECOND] & f.DUPLICATE == 0).mean()


@pytest.mark.parametrize(
    ("exporter", "seed", "marks"),
    [(1, 0, 0), (1, 1, 0), (0, 1, f.EGRESS)],
    ids=["same samples", "own samples", "egress"],
)
def test_traffic_seen_twice_is_counted_once(exporter, seed, marks):
    assert counted_share(view(TRAFFIC, 0, 0), view(TRAFFIC, exporter, seed, marks)) == pytest.approx(0.5, abs=0.02)


def test_two_borders_with_their_own_traffic_add_up():
    other = [Stream(HOST, 6, 0, 8443, 20_000, ((1, 52, 52, 16),)), TRAFFIC[1]]
    assert counted_share(view(TRAFFIC, 0, 0), view(other, 1, 1)) == 1


def test_a_flood_that_only_the_second_router_sees_is_counted():
    assert counted_share(view(TRAFFIC[:1], 0, 0), view(TRAFFIC, 1, 1)) == pytest.approx(148 / 196, abs=0.05)
