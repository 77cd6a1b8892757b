"""Sockets to a ring of datagrams, on a thread that never takes the GIL and so never waits for detection."""

import socket
import threading
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numba
import numpy as np
from numba import types

from netreeve.model.clock import SteadyClock
from netreeve.model.errors import InputError
from netreeve.model.kernel import Array, inlined, int64, kernel, mix
from netreeve.model.memory import claim, fence
from netreeve.model.prefixes import V4_MAPPED
from netreeve.model.shedding import sampling_for
from netreeve.observe.flows import wire as w
from netreeve.observe.flows.headers import ETHERNET, RAW
from netreeve.observe.flows.wire import u16, u32, u64

RING_BYTES, RING_ROWS = 32 << 20, 1 << 17
BURST, SLOT, NAME, SNAP = 64, 65536 + 192, 128, 256
WANTED_BUFFER, LONGEST_PAUSE = 32 << 20, 20_000
SO_RCVBUFFORCE, SO_MEMINFO, MEMINFO_DROPS = 33, 55, 8
SOL_PACKET, PACKET_ADD_MEMBERSHIP, PACKET_MR_PROMISC, ETH_P_ALL = 263, 1, 1, 3
POLLIN, MSG_DONTWAIT, CLOCK_MONOTONIC, AF_INET6 = 1, 0x40, 1, 10
ARPHRD_ETHER, ARPHRD_LOOPBACK = 1, 772

# Words shared by the two threads. Rows and bytes are counted from the start, and never wrap.
WRITTEN, OVERFLOWED, SHED, SHED_AT, READ, STOP, DRAINING = 0, 1, 2, 3, 8, 9, 10
SHEDDING_LASTS = 1_000_000

_pointer, _int = types.intp, types.int32
_recvmmsg = types.ExternalFunction("recvmmsg", _int(_int, _pointer, _int, _int, _pointer))
_poll = types.ExternalFunction("poll", _int(_pointer, types.intp, _int))
_usleep = types.ExternalFunction("usleep", _int(_int))
_clock_gettime = types.ExternalFunction("clock_gettime", _int(_int, _pointer))
_memmove = types.ExternalFunction("memmove", _pointer(_pointer, _pointer, types.intp))

# struct mmsghdr and struct pollfd of 64-bit Linux
MESSAGE = np.dtype(
    {
        "names": ["name", "name_size", "vector", "vectors", "size"],
        "formats": [np.int64, np.int32, np.int64, np.int64, np.int32],
        "offsets": [0, 8, 16, 24, 56],
        "itemsize": 64,
    }
)
POLLED = np.dtype([("fd", np.int32), ("events", np.int16), ("ready", np.int16)])


class Lost(NamedTuple):
    """Datagrams."""

    queue_full: int
    socket_full: int
    shed: int  # left out by sampling, and made up for by the weight of the rest


@inlined
def _has_templates(slots: Array, at: int, end: int) -> bool:
    version = u16(slots, at)
    at += 20 if version == 9 else 16
    while (version == 9 or version == 10) and at + 4 <= end and u16(slots, at + 2) >= 4:
        if u16(slots, at) < 256:
            return True
        at += u16(slots, at + 2)
    return False


_sampling = inlined(sampling_for)


@inlined
def _store(
    messages: Array,
    count: int,
    names: Array,
    slots: Array,
    link: int,
    now: int,
    shared: Array,
    data: Array,
    table: Array,
) -> int:
    """Copy received datagrams into the ring, and return the socket memory that they took."""
    written, read, load = shared[WRITTEN], shared[READ], 0
    previous = table[(written - 1) & (RING_ROWS - 1)]
    at = previous[w.AT] + previous[w.SIZE]
    oldest = table[read & (RING_ROWS - 1), w.AT] if read < written else -1
    taken = max((at - oldest) % RING_BYTES / RING_BYTES, (written - read) / RING_ROWS) if oldest >= 0 else 0.0
    rate = _sampling(1 - taken) if shared[DRAINING] else 1
    if rate > 1:
        shared[SHED_AT] = now
    for i in range(count):
        size, name = max(int64(messages[i].size), 1), i * NAME  # no row is empty, so that full and idle differ
        messages[i].name_size = NAME
        load += 2 * size + 1024
        weight = rate * (now - shared[SHED_AT] < SHEDDING_LASTS)
        if rate > 1 and link == w.EXPORT and _has_templates(slots, i * SLOT, i * SLOT + size):
            weight = 1
        elif rate > 1 and mix(written, shared[SHED] + shared[OVERFLOWED]) & (rate - 1):
            shared[SHED] += 1
            continue
        place = at if at + size <= RING_BYTES else 0
        overtakes = at <= oldest < at + size + 1 or (place < at and (oldest >= at or oldest <= size))
        if written - read >= RING_ROWS - 1 or (oldest >= 0 and overtakes):
            shared[OVERFLOWED] += 1
            continue
        _memmove(data.ctypes.data + place, slots.ctypes.data + i * SLOT, size)
        row = table[written & (RING_ROWS - 1)]
        row[w.AT], row[w.SIZE], row[w.TIME], row[w.LINK], row[w.WEIGHT] = place, size, now, link, weight
        row[w.SENDER_HIGH], row[w.SENDER_LOW] = 0, V4_MAPPED | u32(names, name + 4)
        if link == w.EXPORT and names[name] == AF_INET6:
            row[w.SENDER_HIGH], row[w.SENDER_LOW] = u64(names, name + 8), u64(names, name + 16)
        at, written = place + size, written + 1
    fence()
    shared[WRITTEN] = written
    return load


@kernel
def _receive(
    polled: Array, links: Array, messages: Array, names: Array, slots: Array, clock: Array, origin: int, room: int,
    shared: Array, data: Array, table: Array,
) -> None:  # fmt: skip
    """Each wake-up costs more than a datagram does, so pause between reads, until they fill a batch or the buffer."""
    pause = 0
    while not shared[STOP]:
        load, full = 0, False
        if _poll(polled.ctypes.data, len(polled), 200) <= 0:
            continue
        for s in range(len(polled)):
            batch = messages[0 if links[s] == w.EXPORT else 1]
            for _ in range(64 if polled[s].ready else 0):
                count = _recvmmsg(polled[s].fd, batch.ctypes.data, BURST, MSG_DONTWAIT, 0)
                _clock_gettime(CLOCK_MONOTONIC, clock.ctypes.data)
                now = origin + clock[0] * 1_000_000 + clock[1] // 1000
                load += _store(batch, count, names, slots, links[s], now, shared, data, table)
                if count < BURST:
                    break
                full = True
        longest = min(LONGEST_PAUSE, room // 800)  # a sudden 800 MB/s still fits
        pause = pause // 2 if full or load > room // 8 else min(longest, pause * 2 + 50)
        if pause:
            _usleep(pause)


def _enlarge(sock: socket.socket) -> None:
    try:
        sock.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, WANTED_BUFFER)
    except PermissionError:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, WANTED_BUFFER)  # capped by net.core.rmem_max


def listen(host: str, port: int, shared: bool = False) -> socket.socket:
    try:
        family, kind, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)[0]
        sock = socket.socket(family, kind)
        _enlarge(sock)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, shared)
        sock.bind(address)
    except OSError as error:
        raise InputError(f"cannot listen on {host} port {port}: {error.strerror}") from None
    return sock


def listen_shared(host: str, port: int, count: int) -> list[socket.socket]:
    """Sockets on one port. The kernel gives all datagrams of one sender's socket to the same one."""
    first = listen(host, port)  # unshared, so that a port in use is noticed
    if count == 1:
        return [first]
    with first:
        port = first.getsockname()[1]
    return [listen(host, port, shared=True) for _ in range(count)]


def mirror(interface: str) -> socket.socket:
    try:
        sock = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
        _enlarge(sock)
        sock.bind((interface, ETH_P_ALL))
        request = np.array([socket.if_nametoindex(interface), PACKET_MR_PROMISC, 0, 0], np.int32)
        sock.setsockopt(SOL_PACKET, PACKET_ADD_MEMBERSHIP, request.tobytes())
    except OSError as error:
        hint = " (it needs CAP_NET_RAW)" if isinstance(error, PermissionError) else ""
        raise InputError(f"cannot mirror {interface}: {error.strerror}{hint}") from None
    return sock


def _link_of(sock: socket.socket) -> int:
    if sock.family != socket.AF_PACKET:
        return w.EXPORT
    return ETHERNET if sock.getsockname()[3] in (ARPHRD_ETHER, ARPHRD_LOOPBACK) else RAW


class Receiver:
    def __init__(self, sockets: Sequence[socket.socket]) -> None:
        self.sockets = list(sockets)
        self.buffer = min((s.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF) for s in sockets), default=WANTED_BUFFER)
        self.now = SteadyClock()
        self._shared = np.zeros(16, np.int64)
        self._data = np.zeros(RING_BYTES, np.uint8)
        self._table = np.zeros((RING_ROWS, w.WEIGHT + 1), np.int64)
        self._thread: threading.Thread | None = None

    @classmethod
    def compile(cls) -> None:
        """Do it before any socket is open, so that nothing arrives while there is nobody to read it."""
        _receive.compile(tuple(map(numba.typeof, cls([])._arguments())))  # type: ignore[attr-defined]

    def start(self) -> None:
        claim(self._data, self._table)
        self._thread = threading.Thread(target=_receive, args=self._arguments(), name="receiver", daemon=True)
        self._thread.start()

    def _arguments(self) -> tuple[object, ...]:
        names, slots = np.zeros(BURST * NAME, np.uint8), np.zeros(BURST * SLOT, np.uint8)
        self._vectors = np.zeros((2, BURST, 2), np.int64)  # for exports, and for the first bytes of mirrored frames
        self._vectors[:, :, 0] = slots.ctypes.data + SLOT * np.arange(BURST)
        self._vectors[:, :, 1] = [[65535], [SNAP]]
        messages = np.zeros((2, BURST), MESSAGE)
        messages["name"], messages["name_size"] = names.ctypes.data + NAME * np.arange(BURST), NAME
        messages["vector"], messages["vectors"] = (
            self._vectors.ctypes.data + 16 * np.arange(2 * BURST).reshape(2, -1),
            1,
        )
        polled = np.array([(sock.fileno(), POLLIN, 0) for sock in self.sockets], POLLED)
        links = np.array([_link_of(sock) for sock in self.sockets], np.int64)
        return (
            polled, links, messages, names, slots, np.zeros(2, np.int64), self.now.origin, self.buffer,
            self._shared, self._data, self._table,
        )  # fmt: skip

    def stop(self) -> None:
        self._shared[STOP] = 1
        if self._thread:
            self._thread.join()
        for sock in self.sockets:
            sock.close()

    def drain(self) -> Iterator[w.Datagrams]:
        """What has arrived so far. Each table's space is given back at the next step."""
        read, written = int(self._shared[READ]), int(self._shared[WRITTEN])
        while read < written:
            first = read & (RING_ROWS - 1)
            rows = min(written - read, RING_ROWS - first, 1024)
            try:
                yield w.Datagrams(self._data, self._table[first : first + rows])
            finally:
                self._shared[READ] = read = read + rows
        self._shared[DRAINING] = 1  # the backlog of a slow start is no overload

    def addresses(self) -> list[str]:
        names = ((sock.family, *sock.getsockname()[:2]) for sock in self.sockets)
        forms = {socket.AF_INET: "{}:{}", socket.AF_INET6: "[{}]:{}", socket.AF_PACKET: "{}"}
        return [forms[family].format(host, port) for family, host, port in names]

    def lost(self) -> Lost:
        reports = (sock.getsockopt(socket.SOL_SOCKET, SO_MEMINFO, 36) for sock in self.sockets)
        dropped = sum(int(np.frombuffer(report, np.uint32)[MEMINFO_DROPS]) for report in reports)
        return Lost(int(self._shared[OVERFLOWED]), dropped, int(self._shared[SHED]))
