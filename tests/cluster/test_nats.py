"""Leases, logs and the journal's copies, against real servers."""

import asyncio
import contextlib
import itertools
import random
import signal
import socket
import time
import zlib

import pytest
from support.machine import background, free_port, require, wait_for

from netreeve.app.cluster import replica
from netreeve.app.cluster.replica import Replica
from netreeve.links.nats import lease as leases
from netreeve.links.nats.bus import Bus, ConflictError
from netreeve.links.nats.lease import Lease
from netreeve.links.nats.log import FORMAT, HEADER, PART_BYTES, Log
from netreeve.links.nats.settings import ClusterSettings
from netreeve.model.errors import InputError
from netreeve.model.incident import Incident
from netreeve.store.journal import Journal


@pytest.fixture
def server(tmp_path, stack):
    require("nats-server")
    port = free_port()
    command = ["nats-server", "-js", "-a", "127.0.0.1", "-p", port, "-sd", tmp_path, "-l", tmp_path / "log"]
    process = stack.enter_context(background([*command, "--user", "us", "--pass", "sesame"]))
    wait_for(lambda: stack.enter_context(socket.socket()).connect_ex(("127.0.0.1", port)) == 0)
    process.settings = ClusterSettings((f"127.0.0.1:{port}",), user="us", password="sesame")
    return process


class Trio:
    """Three servers on loopback, as a cluster."""

    def __init__(self, folder, stack):
        require("nats-server")
        self._folder, self._stack, self._ports = folder, stack, [(free_port(), free_port()) for _ in range(3)]
        self.processes = [self.start(number) for number in range(3)]
        self.settings = ClusterSettings(tuple(f"127.0.0.1:{port}" for port, _ in self._ports))

    def start(self, number):
        routes, place = [f"nats://127.0.0.1:{port}" for _, port in self._ports], self._folder / f"nats{number}"
        command = [
            "nats-server",
            "-js",
            "-a",
            "127.0.0.1",
            "-p",
            self._ports[number][0],
            "-sd",
            place,
            "-n",
            place.name,
        ]
        command += ["--cluster_name", "trio", "--cluster", routes[number], "--routes", ",".join(routes)]
        return self._stack.enter_context(background([*command, "-l", f"{place}.log"]))

    def kill(self, number):
        self.processes[number].kill()
        self.processes[number].wait()


def with_buses(settings, count, scenario):
    async def main():
        alerts = {}
        buses = [Bus(settings, f"member-{number}", alerts.__setitem__) for number in range(count)]
        tasks = [asyncio.create_task(bus.run()) for bus in buses]
        try:
            await asyncio.wait_for(scenario(*buses, alerts), 120)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    asyncio.run(main())


async def until(condition):
    while not condition():
        await asyncio.sleep(0.02)


def test_a_wrong_password_is_named_and_not_shown(server):
    async def scenario(_, alerts):
        await until(lambda: alerts.get("cluster:connection"))
        assert "Authorization" in alerts["cluster:connection"] and "wrong" not in alerts["cluster:connection"]

    with_buses(ClusterSettings(server.settings.servers, user="us", password="wrong"), 1, scenario)


def test_a_dead_server_is_passed_over_and_named_if_there_is_no_other(server):
    dead = tuple(f"127.0.0.1:{free_port()}" for _ in range(8))

    async def finds_the_live_one(bus, _):
        await asyncio.wait_for(until(lambda: bus.is_connected), 30)

    async def says_so(_, alerts):
        await asyncio.wait_for(until(lambda: alerts.get("cluster:connection")), 30)
        assert f"cannot join NATS at {dead[0]}" in alerts["cluster:connection"]

    with_buses(
        ClusterSettings(dead + server.settings.servers, replicas=1, user="us", password="sesame"), 1, finds_the_live_one
    )
    with_buses(ClusterSettings(dead[:1]), 1, says_so)


def test_a_lease_has_one_holder_through_stalls_of_holders_and_of_the_server(server, monkeypatch):
    for name, seconds in {"LASTS": 0.5, "MARGIN": 0.1, "RENEW_EVERY": 0.1, "AFTER_OUTAGE": 0.1}.items():
        monkeypatch.setattr(leases, name, seconds)
    chance, spells = random.Random(1), []

    async def contend(bus):
        lease = Lease(bus, "it")
        while len(spells) < 12:
            await asyncio.sleep(0.01)
            if await lease.free_for() >= 0 and await lease.take():
                began, keeping = time.monotonic(), asyncio.create_task(lease.keep())
                asyncio.get_running_loop().call_later(chance.uniform(0, 0.8), keeping.cancel)
                with contextlib.suppress(TimeoutError):
                    async with lease.guard():
                        await asyncio.Event().wait()  # it would go on for ever
                spells.append((began, time.monotonic(), bus.member))
                keeping.cancel()
                await asyncio.sleep(0.3)

    async def scenario(*members):
        for delay, number in ((2, signal.SIGSTOP), (4.5, signal.SIGCONT)):
            asyncio.get_running_loop().call_later(delay, server.send_signal, number)
        await asyncio.gather(*map(contend, members[:-1]))

    with_buses(server.settings, 3, scenario)
    assert len({member for _, _, member in spells}) > 1
    assert all(first[1] < second[0] for first, second in itertools.pairwise(sorted(spells)))


def test_a_cancellation_that_comes_with_the_answer_is_not_lost(server):
    async def scenario(bus, _):
        log, chance = Log(bus, "it"), random.Random(0)
        await log.last()

        async def read_for_ever():
            while True:
                await log.last()

        for _ in range(200):
            reading = asyncio.create_task(read_for_ever())
            for _ in range(chance.randrange(1, 80)):
                await asyncio.sleep(0)
            reading.cancel()
            assert (await asyncio.wait([reading], timeout=10))[0]

    with_buses(server.settings, 1, scenario)


def test_a_log_keeps_whole_records_of_any_size_and_shuts_a_former_writer_out(server):
    large = random.Random(0).randbytes(3 * PART_BYTES)

    async def scenario(first, second, _):
        old, new, other = Log(first, "it"), Log(second, "it"), Log(second, "other")
        assert await old.last() is None
        await old.append(b"small")
        await other.append(b"between")
        kept, write = await old.append(large), old._write

        async def die_after_one_part(message):
            await write(message)
            raise EOFError

        old._write = die_after_one_part
        with pytest.raises(EOFError):
            await old.append(large[::-1])
        old._write = write
        assert await new.last() == kept
        await new.append(b"mine")
        with pytest.raises(ConflictError):
            await old.append(b"late")
        assert (await new.after(0)).data == b"small"
        assert (await new.after(kept.last)).data == b"mine"
        await new.forget_before(kept.first)
        assert (await new.after(0), (await other.last()).data) == (kept, b"between")

    with_buses(server.settings, 2, scenario)


@pytest.mark.parametrize("packed", [zlib.compress(b"record")[:-5], zlib.compress(b"record")[:-1] + b"?"])
def test_a_damaged_record_is_named_and_not_taken_for_a_shorter_one(server, packed):
    async def scenario(bus, _):
        log = Log(bus, "it")
        await log._write(HEADER.pack(FORMAT, 0, 1, 0) + packed)
        with pytest.raises(InputError, match="damaged"):
            await log.last()

    with_buses(server.settings, 1, scenario)


def test_cutting_a_log_short_costs_no_other_record_when_the_servers_crash(tmp_path, stack):
    trio = Trio(tmp_path, stack)

    async def scenario(bus, _):
        cut, other = Log(bus, "cut"), Log(bus, "other")
        await cut.last()
        untouched, _, kept = await other.append(b"untouched"), await cut.append(b"old"), await cut.append(b"kept")
        await cut.forget_before(kept.first)
        await other.append(b"later")
        await asyncio.sleep(1.5)  # until the followers have all of it
        for number in range(3):
            trio.kill(number)
        trio.processes = [trio.start(number) for number in range(3)]
        await other.append(b"after the crash")
        assert (await other.after(0), await cut.after(0)) == (untouched, kept)

    with_buses(trio.settings, 1, scenario)


def test_a_standby_has_the_journal_from_before_the_cluster_and_since(server, tmp_path, monkeypatch):
    monkeypatch.setattr(replica, "SNAPSHOT_AFTER", 5)
    folders = [tmp_path / name for name in ("first", "second", "late")]

    def add(journal, name):
        journal.record([], [Incident(id=name, target="192.0.2.1/32", detected_at=time.time())], {})

    def names(journal):
        return [incident.id for incident in reversed(journal.incidents(100))]

    for folder, name in zip(folders, ("before", "foreign", None), strict=True):
        folder.mkdir()
        with contextlib.closing(Journal(folder)) as journal:
            if name:
                add(journal, name)

    async def scenario(*members):
        alerts = members[-1]
        first, second, late = (
            Replica(bus, folder, alerts.__setitem__) for bus, folder in zip(members, folders, strict=False)
        )
        await first.promote()
        leading, following = asyncio.create_task(first.lead()), asyncio.create_task(second.follow())
        for number in range(30):
            add(first.journal, f"i-{number}")
            await first.flushed.wait()
            await asyncio.sleep(0.12)
        expected = ["before", *(f"i-{number}" for number in range(30))]
        await until(lambda: names(second.journal) == expected)
        assert (await Log(members[0], "journal").after(0)).first > 5  # the log has been cut short
        following.cancel()
        await late.promote()
        assert names(late.journal) == expected
        add(first.journal, "too late")
        await leading
        assert not first.flushed.is_set()
        first.demote()
        following = asyncio.create_task(first.follow())
        await until(lambda: names(first.journal) == expected)
        following.cancel()

        # NATS loses its data. Whoever acts next brings its copy, and the others follow that.
        with members[0].jetstream() as js:
            await js.delete_stream("netreeve-log")
            await js.add_stream(name="netreeve-log", subjects=["netreeve.log.>"])
        late.demote()
        following = asyncio.create_task(second.follow())
        await first.promote()
        leading = asyncio.create_task(first.lead())
        add(first.journal, "after")
        await until(lambda: names(second.journal) == [*expected, "after"])
        await late.promote()
        assert names(late.journal) == [*expected, "after"]
        following.cancel()
        leading.cancel()
        assert str(next(folders[1].glob("journal.sqlite.before-*"))) in alerts["cluster:journal"]

    with_buses(server.settings, 3, scenario)
    assert not list(folders[0].glob("*.before-*")) and not list(folders[2].glob("*.before-*"))
