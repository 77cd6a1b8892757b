"""The agents' wire: raw datagrams, and bodies sealed with a valid key, through the agents and the controller."""

from types import SimpleNamespace

import msgspec

from netreeve.app.agent.settings import Link, Node, Settings, TrafficClass
from netreeve.app.overlay_view import view
from netreeve.app.parts.overlay import Overlay
from netreeve.decide.overlay.candidates import candidates
from netreeve.decide.overlay.core import Core
from netreeve.links.agents import wire
from netreeve.links.agents.messages import Grant, Orders, Report
from netreeve.model.changes.overlay import Paths
from targets import NEXT, steps

NODES = Node("a", ("10.1.0.0/24",)), Node("b"), Node("c"), Node("z", ("10.2.0.0/24",))
LINKS = tuple(Link(tuple(ends), (f"127.0.{n}.1", f"127.0.{n}.2")) for n, ends in enumerate(("ab", "ac", "bz", "cz")))
SETTINGS = Settings("/keys", NODES, LINKS, (TrafficClass("bulk"), TrafficClass("voice", dscp=(46,))))
KEYS, ROUTES = [bytes(32)], ((0, 4), (2, 6))
# A step's first byte: the arc that it comes by, who it is from or for, and whether a round follows.
FROM_CONTROLLER, TO_CONTROLLER, UNSEALED, THEN_A_ROUND = 8, 16, 24, 32
TUNINGS = [
    msgspec.structs.replace(SETTINGS, learner=learner, steer=steer).tuning()
    for steer in ("any", "approved")
    for learner in ("estimates", "rnn")
]
HOST = SimpleNamespace(ledger=lambda _: SimpleNamespace(read=dict), alert=lambda *_: None, parts={})


class World:
    def __init__(self, tuning):
        self.overlay, self.now, self.heard = Overlay(SETTINGS, HOST), 100.0, []
        layout = self.layout = self.overlay.layout
        self.cores = [
            Core(layout.mesh, node, layout.goals, [3 - node] * (node in layout.sites), tuning, {}, 1)
            for node in range(len(NODES))
        ]
        self.cores[0].obey(Grant(3, ROUTES, 60, 1), self.now)
        for _ in range(2):
            self.round()

    def round(self):
        self.now += 0.1
        for core in self.cores:
            self.deliver([(hello.arc, hello) for meter in core.meters.values() for hello in meter.burst(self.now)[-2:]])
            core.tick(self.now)
            self.deliver(core.take())

    def deliver(self, waiting):
        for _ in range(10_000):
            if not waiting:
                return
            arc, message = waiting.pop()
            self.heard.append((arc, msgspec.msgpack.encode(message)))
            core = self.cores[self.layout.mesh.head[arc]]
            core.hear(self.layout.mesh.tail[arc], message, self.now + 0.001)
            waiting += core.take()
        raise AssertionError("a packet circles for ever")

    def report(self, node):
        core = self.cores[node]
        return Report("", "", 0, tuple(meter.report for meter in core.meters.values()), tuple(core.route_reports()))


def opened(body, sealed):
    receiver, sender = wire.Wire(1, 7, KEYS), wire.Wire(0, 7, KEYS)
    if sealed:
        datagram = sender._sealed(0, 1, (receiver._peer(0).highest + 1) % wire.COUNTERS, body)
    else:  # its header is free too
        receiver.open(body, 0)
        datagram = body + wire._tag(KEYS[0], body)
    result = receiver.open(datagram, 0)
    return None if isinstance(result, str) else result.message


def seeds():
    encode = msgspec.msgpack.encode
    for number, tuning in enumerate(TUNINGS):
        world = World(tuning)
        for _ in range(12):
            world.round()
        kinds = {(body[:2], len(body) // 16, body[-2:]): (arc, body) for arc, body in world.heard}
        told = [bytes([arc | THEN_A_ROUND]) + body for arc, body in kinds.values()]
        told += [bytes([TO_CONTROLLER | 1]) + encode(world.report(0))]
        orders = Grant(3, ROUTES, 5, 2), Orders((3,), {0: (1.0, 0.0, 0.0)}, 5.0), Orders((), {}, 0.0, True)
        told += [bytes([FROM_CONTROLLER | THEN_A_ROUND | 1]) + encode(order) for order in orders]
        told += [bytes([UNSEALED]) + wire.Wire(0, 7, KEYS)._sealed(kind, 1, 5, bytes(8))[:-16] for kind in (0, 1)]
        yield from (bytes([number]) + step for step in told)
        yield bytes([number]) + NEXT.join(told[-8:])


def run(data):
    messages = [(how, opened(body, how & UNSEALED != UNSEALED)) for how, body in steps(data[1:])]
    if not (messages := [(how, message) for how, message in messages if message]):
        return
    world = World(TUNINGS[data[0] % len(TUNINGS)])
    overlay, mesh = world.overlay, world.layout.mesh
    for how, message in messages:
        node = mesh.head[how & 7]
        if how & TO_CONTROLLER:
            if isinstance(message, Report):
                for other in range(len(NODES)):
                    overlay.fleet._take(other, message if other == node else world.report(other))
                msgspec.json.encode([view(overlay), overlay.status()])
                candidates(mesh, 0, 3, overlay.readings(), overlay.goals)
                overlay._verdict("o-1", Paths("a", "z", (("a-b", "b-z"),)), overlay.readings())
        elif how & FROM_CONTROLLER:
            world.cores[node].obey(message, world.now)
        else:
            world.deliver([(how & 7, message)])
        if how & THEN_A_ROUND:
            world.round()
    world.round()
