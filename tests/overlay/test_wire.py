import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.daemon import netreeve

from netreeve.decide.overlay.router import DEFAULT_KEYS
from netreeve.links.agents import messages as m
from netreeve.links.agents.keys import read_keys
from netreeve.links.agents.wire import MOST_BYTES, Wire
from netreeve.model.errors import InputError

KEY, ORDERS = b"k" * 32, m.Orders((1,), {})


def message(opened):
    return None if isinstance(opened, str) else opened.message


def introduce(sender, receiver):
    answer = receiver.open(sender.seal(1, ORDERS), 0).answer
    assert sender.open(answer, 1).message is None
    return answer


def pair(first=(KEY,), second=(KEY,)):
    sender, receiver = Wire(0, 7, first), Wire(1, 7, second)
    introduce(sender, receiver)
    return sender, receiver


@given(st.permutations([*range(12), *range(12)]))
def test_each_datagram_is_admitted_once_in_any_order(order):
    sender, receiver = pair()
    sent = [sender.seal(1, m.Orders((number,), {})) for number in range(12)]
    admitted = [got.keep[0] for number in order if (got := message(receiver.open(sent[number], 0)))]
    assert sorted(admitted) == list(range(12))


def test_no_altered_cut_or_grown_datagram_is_admitted():
    sender, receiver = pair()
    good = sender.seal(1, ORDERS)
    bad = [good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :] for at in range(len(good))]
    bad += [good[:at] for at in range(len(good))] + [good + b"\0", good + bytes(MOST_BYTES)]
    bad += [Wire(0, 7, [b"x" * 32]).seal(1, ORDERS), Wire(0, 8, [KEY]).seal(1, ORDERS), sender.seal(2, ORDERS)]
    assert all(isinstance(receiver.open(datagram, 0), str) for datagram in bad)
    assert isinstance(sender.open(good, 1), str)  # reflected
    assert receiver.refused.total() == len(bad)
    assert message(receiver.open(good, 0)) == ORDERS


@pytest.mark.parametrize("restarts", ["receiver", "sender", "both"])
def test_recordings_stay_void_after_a_restart(restarts):
    sender, receiver = Wire(0, 7, [KEY]), Wire(1, 7, [KEY])
    old_answer = introduce(sender, receiver)
    recorded = [sender.seal(1, ORDERS) for _ in range(5)]
    assert all(message(receiver.open(datagram, 0)) for datagram in recorded)
    sender = sender if restarts == "receiver" else Wire(0, 7, [KEY])
    receiver = receiver if restarts == "sender" else Wire(1, 7, [KEY])
    assert not any(message(receiver.open(datagram, 0)) for datagram in recorded)
    introduce(sender, receiver)
    for datagram in recorded:
        opened = receiver.open(datagram, 0)
        assert not message(opened)
        sender.open(getattr(opened, "answer", None) or old_answer, 1)
        assert message(receiver.open(sender.seal(1, ORDERS), 0)) == ORDERS


@pytest.mark.parametrize("cost", [float("nan"), float("inf"), -1.0])
def test_a_signed_but_impossible_reading_is_refused(cost):
    sender, receiver = pair()
    packet = m.Smart(1, "learn", 0, 1, 0, DEFAULT_KEYS, (), (0,), (m.Reading(cost, 0, 0),))
    assert "malformed" in receiver.open(sender.seal(1, packet), 0)


def test_the_largest_messages_fit_a_datagram():
    route, reading = (65535,) * m.MOST_HOPS, m.Reading(0.1, 0.1, 0.1, 0.1, 0.1)
    link, flow = m.LinkReport(65535, True, 0.1, 0.1, 0.1, reading), m.RouteReport(7, 199, route, 2**40, 2**32)
    report = m.Report("x" * 80, "x" * 200, 2**40)
    for largest in (
        m.Smart(2**62, "random", 199, 199, 7, DEFAULT_KEYS, route, route, (reading,) * m.MOST_HOPS),
        m.Grant(199, (route,) * m.MOST_PATHS, 0.1, 2**32),
        m.Orders(tuple(range(m.MOST_NODES)), dict.fromkeys(range(8), (0.1, 0.1, 0.1))),
        msgspec.structs.replace(report, links=(link,) * 10),
        msgspec.structs.replace(report, routes=(flow,) * 10),
    ):
        sender, receiver = pair()
        assert message(receiver.open(sender.seal(1, largest), 0)) == largest


def test_machines_one_rotation_step_apart_understand_each_other(tmp_path):
    path, steps = tmp_path / "keys", []
    for command in ("keygen", "rotate", "rotate", "rotate"):
        netreeve("overlay", command, path)
        steps.append([key.secret for key in read_keys(path)])
    for step in range(3):
        sender, receiver = pair(steps[step], steps[step + 1])
        assert message(receiver.open(sender.seal(1, ORDERS), 0))
    assert "signature" in Wire(1, 7, steps[3]).open(Wire(0, 7, steps[0]).seal(1, ORDERS), 0)
    path.chmod(0o644)
    with pytest.raises(InputError, match="chmod 600"):
        read_keys(path)
