"""The controller's part, fed by a stand-in agent on loopback."""

import asyncio
import socket
from contextlib import closing
from pathlib import Path

import pytest
from support.overlay import table

from netreeve.app.daemon import Daemon
from netreeve.app.overlay_view import view
from netreeve.app.settings import parse
from netreeve.links.agents.keys import read_keys
from netreeve.links.agents.messages import LinkReport, Reading, Report
from netreeve.links.agents.wire import CONTROLLER, Wire
from netreeve.store.journal import Journal


def test_reports_reach_the_twin_and_forged_ones_do_not(tmp_path, stack):
    sock = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
    sock.bind(("127.0.0.1", 0))
    port = sock.getsockname()[1] + 1
    (tmp_path / "net.csv").write_text("source,target,delay\na,z,50\n")
    text = f'state = "."\n[routing]\ntopology = "{tmp_path / "net.csv"}"\n'
    text += table(tmp_path, ["az"], [["127.0.0.1", "127.0.0.2"]], {}, f'controller = "127.0.0.1"\nport = {port - 1}')
    settings = parse(text, tmp_path)

    async def scenario(journal, sock):
        daemon = Daemon(settings, journal)
        overlay, loop = daemon.parts["overlay"], asyncio.get_running_loop()
        overlay.fleet.listen()
        (key,) = read_keys(Path(settings.parts["overlay"].key_file))
        real, forger = (Wire(0, overlay.layout.checksum, [secret]) for secret in (key.secret, bytes(32)))

        def send(wire, delay):
            report = Report("", "", 0, (LinkReport(0, True, delay, 0.25, 1e6, Reading(delay, 0, 0)),))
            sock.send(wire.seal(CONTROLLER, report))

        send(real, 1.0)
        real.open(await loop.sock_recv(sock, 2000), CONTROLLER)
        send(real, 7.0)
        send(forger, 99.0)
        while not overlay.status()["refused_packets"]:
            await asyncio.sleep(0.01)
        overlay.feed_twin()
        await overlay.fleet.close()
        twin = daemon.parts["routing"].topology
        (link,) = twin.between(twin.node("a"), twin.node("z"))
        assert (twin.delay[link], twin.loss[link]) == pytest.approx((7, 0.25))
        assert [agent.heard for agent in view(overlay).agents] == [True, False]
        assert "signature" in daemon.announcer.alerts["overlay:refused"]

    with closing(Journal(tmp_path)) as journal:
        sock.setblocking(False)
        sock.connect(("127.0.0.1", port))
        asyncio.run(asyncio.wait_for(scenario(journal, sock), 20))
