from pathlib import Path

import pytest

from netreeve.act.actuator import ActuatorError
from netreeve.act.kernel_routes import Hop, KernelRoutes, Route


@pytest.mark.parametrize("table", [254, 1000])
def test_only_our_routes_follow_the_wanted_set(namespace, table):
    here, there = namespace(), namespace()
    here.link("left", "10.0.1.1/24", there, "left", "10.0.1.2/24")
    here.link("right", "10.0.2.1/24", there, "right", "10.0.2.2/24")
    here.run("ip address add fd00::1/64 dev left nodad")
    here.run(f"ip route add 192.0.2.0/24 via 10.0.1.2 metric 5 table {table}")
    routes = KernelRoutes(201, table, here.name)
    wanted = [
        Route("0.0.0.0/0", (Hop("10.0.1.2", "left"),)),
        Route("198.51.100.0/24", (Hop("10.0.1.2", "left", 3), Hop("10.0.2.2", "right", 1))),
        Route("203.0.113.7/32", (Hop(None, "right"),)),
        Route("2001:db8::/32", (Hop("fd00::2", "left"),)),
    ]
    foreign, astray = Route("192.0.2.0/24", (Hop("10.0.2.2"),)), Route("10.9.0.0/16", (Hop(None, "absent"),))
    assert routes.sync([*wanted, foreign, astray]).keys() == {foreign.prefix, astray.prefix}
    assert sorted(routes.read()) == sorted(wanted)
    assert "weight 3" in here.run(f"ip route show table {table}")
    assert routes.sync([Route("198.51.100.0/24", (Hop("10.0.2.2"),))]) == {}
    assert routes.read() == [Route("198.51.100.0/24", (Hop("10.0.2.2", "right"),))]
    assert routes.sync([]) == {} and routes.read() == []
    assert "192.0.2.0/24 via 10.0.1.2" in here.run(f"ip route show table {table}")
    assert routes.egress(["10.0.2.2"])["10.0.2.2"].device == "right"


def test_a_missing_namespace_is_an_error_and_is_not_made(namespace):
    name = namespace().name + "-absent"
    with pytest.raises(ActuatorError, match=name):
        KernelRoutes(201, namespace=name).sync([])
    assert not Path("/run/netns", name).exists()
