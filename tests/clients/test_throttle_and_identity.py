import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.daemon import Running, netreeve

from netreeve.decide.clients.identity import doubts
from netreeve.decide.clients.throttle import Throttle, fair_share
from netreeve.lab.clients.scenarios import throttled
from netreeve.lab.papers import Run, client_guard
from netreeve.model import flows as f
from netreeve.model import requests as r
from netreeve.model.errors import InputError
from netreeve.model.prefixes import parse_prefix
from netreeve.observe.requests.flows import connections
from netreeve.observe.requests.identities import read_identities

OFFERED = np.array([25, 0.5, 15, 18, 1, 0.5])


@given(st.lists(st.floats(0, 1000), min_size=1, max_size=30), st.floats(0.01, 0.99))
def test_the_fair_share_fills_the_total(rates, part):
    rates = np.array(rates)
    assert np.minimum(rates, fair_share(rates, part * rates.sum())).sum() == pytest.approx(part * rates.sum())


def test_the_cap_is_halved_raised_held_and_lifted():
    throttle = Throttle(18, 21)
    throttle.cap = 10
    assert [throttle.step(np.minimum(OFFERED, throttle.cap).sum(), OFFERED) for _ in range(4)] == [5, 6, 6, 6]
    assert [throttle.step(6, OFFERED / 10) for _ in range(3)][-1] is None


def test_a_cap_that_is_not_in_force_is_not_cut():
    throttle = Throttle(18, 22)
    assert {throttle.step(OFFERED.sum(), OFFERED, obeyed=False) for _ in range(9)} == {6}


@pytest.mark.parametrize(("delay", "per_client"), [(0, False), (3, False), (3, True)])
def test_load_always_settles(delay, per_client):
    runs = [throttled(np.random.default_rng(seed), 30, delay, per_client) for seed in range(20)]
    assert all(settled is not None and settled < 100 for settled, _ in runs)
    assert np.mean([kept for _, kept in runs]) > (0.97 if per_client else 0.6)


def test_the_paper_is_reproduced(tmp_path):
    claims = {claim.claim: claim for claim in client_guard.reproduce(Run(quick=True, plots=tmp_path))}
    assert claims["dynamic: ROC area, 7 servers"].measured > 0.85
    assert claims["accuracy of flagging nobody"].measured == 0.94
    assert (tmp_path / "client-guard-roc.png").stat().st_size > 5000


def test_only_new_connections_to_the_service_count():
    flows, mapped = f.new_flows(5), 0xFFFF << 32
    flows[f.SRC_LOW], flows[f.DST_LOW] = mapped + np.arange(1, 6), mapped + (10 << 24) + np.array([1, 1, 1, 1, 256])
    flows[f.PROTO], flows[f.DPORT], flows[f.TCP_FLAGS] = 6, [80, 80, 22, 80, 80], [2, 16, 2, 27, 2]
    flows[f.SAMPLING, 0] = 1000
    rows = connections(flows, [parse_prefix("10.0.0.0/24")], [80], [parse_prefix("0.0.0.4")])
    assert rows[:, [r.CLIENT, r.COUNT, r.MARKS]].tolist() == [
        [mapped + 1, 8, r.FLOW],
        [mapped + 4, 1, r.FLOW | r.PROXY],
    ]


def test_unknown_and_changed_devices(tmp_path):
    register, seen = tmp_path / "register.csv", tmp_path / "seen.csv"
    register.write_text(
        "Our devices\n\nMAC Address;IP;Interface;Band\n02-00-00-00-00-0A;192.0.2.1;wlan0;2,4\n0200.0000.000b;;eth0;\n2:0:0:0:0:b;;eth1;\n"
    )
    rows = ["0a,192.0.2.1,WLAN0,2.40", "0b,192.0.2.2,eth1,5", "0a,192.0.2.1,wlan0,5", "0b,192.0.2.1,eth0,", "0c,,eth0,"]
    seen.write_text("mac,address,dev,band\n" + "".join(f"02:00:00:00:00:{row}\n" for row in rows))
    assert [(d.mac[-2:], d.finding, d.reason) for d in doubts(read_identities(register), read_identities(seen))] == [
        ("0a", "changed", "band is 5, not 2.4"),
        ("0b", "changed", "192.0.2.1 is registered to 02:00:00:00:00:0a"),
        ("0c", "unknown", "not in the register"),
    ]
    seen.write_text("mac\n02:00:00\n")
    with pytest.raises(InputError, match=r"line 2: .* not a MAC"):
        read_identities(seen)


@pytest.mark.parametrize(
    ("column", "spellings", "other"),
    [
        ("band", ["2.4", "2,4 GHz", "2.4ghz", "2.4G", "2400 MHz"], "5 GHz"),
        ("frequency", ["2412", "2.412 GHz", "2,412 MHz", "2412.0", "2\xa0412"], "2.437"),
        ("width", ["80", "80 MHz", "80.0", "8e+01"], "160MHz"),
        ("vendor", ["Müller AG", "MU\u0308LLER\xa0AG", "müller  ag"], "Muller AG"),
    ],
)
def test_spelling_does_not_change_a_device(tmp_path, column, spellings, other):
    def device(cell):
        (tmp_path / "table").write_text(f"mac;{column}\n02:00:00:00:00:01;{cell}\n")
        return read_identities(tmp_path / "table")

    for spelling in spellings:
        assert not doubts(device(spellings[0]), device(spelling))
        assert doubts(device(other), device(spelling))


def test_a_folder_that_cannot_be_written_is_named_and_leaves_nothing_behind(tmp_path):
    include = tmp_path / "missing" / "netreeve.conf"
    with Running(
        tmp_path, f'[clients.nginx]\ninclude = "{include}"\n[supervisor]\nallow_lasting = ["nginx"]'
    ) as daemon:
        assert "cannot write in" in netreeve("check", "--config", daemon.config, "--json").stdout
        daemon.wait("alert", key="clients:nginx")
    assert not [alert for alert in daemon.seen("alert") if "left" in alert["message"]]
