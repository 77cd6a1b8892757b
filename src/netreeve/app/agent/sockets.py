"""An agent's UDP sockets, with the kernel's times of arrival, and the load on their interfaces."""

import contextlib
import select
import socket
import struct
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from netreeve.links.agents.wire import MOST_BYTES
from netreeve.model.errors import InputError

SO_TIMESTAMPNS, IP_FREEBIND = 35, 15
MOST_AT_ONCE = 256  # datagrams from one socket, so that a flood cannot hold up the rounds
_TIME = struct.Struct("@ll")


def bound(address: str, port: int) -> socket.socket:
    sock = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_DGRAM)
    sock.setblocking(False)
    sock.setsockopt(socket.IPPROTO_IP, IP_FREEBIND, 1)  # an uplink may be down when we start
    try:
        sock.bind((address, port))
    except OSError as error:
        sock.close()
        raise InputError(f"cannot listen on {address} port {port}: {error.strerror}") from None
    return sock


class Sockets:
    def __init__(self, addresses: Iterable[str], port: int) -> None:
        self._by_address = {address: bound(address, port) for address in addresses}
        self._by_number = {sock.fileno(): (address, sock) for address, sock in self._by_address.items()}
        self._poll = select.poll()
        for sock in self._by_address.values():
            sock.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
            self._poll.register(sock, select.POLLIN)

    def receive(self, timeout: float) -> Iterator[tuple[bytes, str, tuple[str, int], float]]:
        """Each datagram with our address, the sender's, and its arrival on the monotonic clock."""
        for number, _ in self._poll.poll(max(timeout, 0) * 1000):
            address, sock = self._by_number[number]
            offset = time.monotonic() - time.time()
            for _ in range(MOST_AT_ONCE):
                try:
                    datagram, extras, _, sender = sock.recvmsg(MOST_BYTES + 1, 64)
                except OSError:
                    break
                seconds, nanoseconds = _TIME.unpack(extras[0][2])
                arrived, now = seconds + nanoseconds / 1e9 + offset, time.monotonic()
                yield (
                    datagram,
                    address,
                    sender[:2],
                    arrived if now - 5 < arrived < now else now,
                )  # unless the clock was set

    def send(self, datagram: bytes, own: str, to: tuple[str, int]) -> None:
        with contextlib.suppress(OSError):  # it is measured as loss
            self._by_address[own].sendto(datagram, to)

    def any_address_is_here(self) -> bool:
        for address, sock in self._by_address.items():
            with contextlib.suppress(OSError), socket.socket(sock.family, socket.SOCK_DGRAM) as trial:
                trial.bind((address, 0))
                return True
        return False

    def close(self) -> None:
        for sock in self._by_address.values():
            sock.close()


def sent_bytes() -> dict[str, int]:
    """By interface."""
    rows = (line.partition(":") for line in Path("/proc/net/dev").read_text().splitlines()[2:])
    return {name.strip(): int(counters.split()[8]) for name, _, counters in rows}


def filters_strictly(device: str) -> bool:
    """Whether the kernel drops what arrives here from a source that it would reach another way."""
    files = (Path("/proc/sys/net/ipv4/conf", name, "rp_filter") for name in ("all", device))
    return max((file.read_text().strip() for file in files if file.exists()), default="0") == "1"


def forwards(version: int) -> bool:
    return (
        Path("/proc/sys/net", "ipv4/ip_forward" if version == 4 else "ipv6/conf/all/forwarding").read_text()[0] != "0"
    )
