import socket

import numpy as np
from support.machine import wait_for

from netreeve.observe.flows import receiver, wire


def test_the_ring_wraps_without_damage_and_sheds_by_sampling(stack):
    source = receiver.Receiver([receiver.listen("127.0.0.1", 0)])
    source.start()
    stack.callback(source.stop)
    sender = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
    sender.connect(source.sockets[0].getsockname())
    random, sent, received, weighted = np.random.default_rng(0), 0, 0, 0
    for burst in (900, 300, 500, 2000, 200, 500):
        for number, size in enumerate(random.integers(30_000, 65_000, burst).tolist(), 1):
            sender.send(bytes([size % 251]) * size)
            sent += 1
            if number == burst or sent % max(source.buffer // 300_000, 1) == 0:
                wait_for(lambda sent=sent: source._shared[receiver.WRITTEN] + sum(source.lost()) == sent, every=0.0002)
        for data, table in source.drain():
            for at, size in table[:, [wire.AT, wire.SIZE]].tolist():
                assert (data[at : at + size] == size % 251).all()
            received, weighted = received + len(table), weighted + np.maximum(table[:, wire.WEIGHT], 1).sum()
        if burst == 900:  # nothing is shed before the first drain
            assert (source.lost().shed, 150 < source.lost().queue_full < 250) == (0, True)
    assert source.lost().shed > 1000
    assert 0.85 < weighted / (sent - source.lost().queue_full) < 1.15
    assert received + sum(source.lost()) == sent
