"""Datagrams admitted by HMAC and a replay window. It does no I/O.

A receiver opens each sender's window at a random place among 2**64 counters whenever it starts, and tells the sender
where. So what was recorded before a restart stays void, with no disk and no clock.
"""

import hmac
import secrets
import struct
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from netreeve.links.agents.messages import AnyMessage

FORMAT, CONTROLLER = 1, 0xFFFF
MOST_BYTES, TAG_BYTES = 1400, 16
WINDOW, MOST_AHEAD, COUNTERS = 1024, 1 << 20, 1 << 64
_MESSAGE, _RESUME = 0, 1
_HEADER = struct.Struct("!BBHHIQ")  # format, kind, sender, receiver, the layout's checksum, counter
_ENCODER, _DECODER = msgspec.msgpack.Encoder(), msgspec.msgpack.Decoder(AnyMessage)


class Opened(NamedTuple):
    sender: int
    message: AnyMessage | None
    answer: bytes | None = None  # to send back


class _Peer:
    def __init__(self) -> None:
        self.first = self.sent = secrets.randbits(64)  # our counters since we last moved them
        self.highest, self.seen = secrets.randbits(64), (1 << WINDOW) - 1


class Wire:
    def __init__(self, own: int, layout: int, keys: Sequence[bytes]) -> None:
        self._own, self._layout, self.keys = own, layout, keys
        self._peers: dict[int, _Peer] = {}
        self.refused: Counter[str] = Counter()

    def seal(self, receiver: int, message: AnyMessage) -> bytes:
        peer = self._peer(receiver)
        peer.sent = (peer.sent + 1) % COUNTERS
        return self._sealed(_MESSAGE, receiver, peer.sent, _ENCODER.encode(message))

    def open(self, datagram: bytes, expected: int) -> Opened | str:
        """`expected` is the sender that the source address belongs to. Text is the reason for refusing."""
        opened = self._open(datagram, expected)
        if isinstance(opened, str):
            self.refused[opened] += 1
        return opened

    def _open(self, datagram: bytes, expected: int) -> Opened | str:
        if not _HEADER.size + TAG_BYTES < len(datagram) <= MOST_BYTES:
            return "it is too short or too long"
        signed, tag = datagram[:-TAG_BYTES], datagram[-TAG_BYTES:]
        if not any(hmac.compare_digest(_tag(key, signed), tag) for key in self.keys):
            return "its signature is wrong; give every machine the same key file"
        version, kind, sender, receiver, layout, counter = _HEADER.unpack_from(signed)
        if version != FORMAT or layout != self._layout:
            return "it comes from another release, or from other nodes, links or classes; use one [overlay] table"
        if (sender, receiver) != (expected, self._own):
            return "it was signed for another pair of machines"
        peer, body = self._peer(sender), signed[_HEADER.size :]
        if kind == _RESUME:
            self._resume(peer, counter, int.from_bytes(body))
            return Opened(sender, None)
        if 0 < (ahead := (counter - peer.highest) % COUNTERS) <= MOST_AHEAD:
            peer.highest, peer.seen = counter, (peer.seen << min(ahead, WINDOW) | 1) & ((1 << WINDOW) - 1)
        elif (behind := -ahead % COUNTERS) >= WINDOW:  # one side has restarted, or this is an old recording
            return Opened(sender, None, self._sealed(_RESUME, sender, counter, peer.highest.to_bytes(8)))
        elif peer.seen >> behind & 1:
            return "it is a replay"
        else:
            peer.seen |= 1 << behind
        try:
            message: AnyMessage = _DECODER.decode(body)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return "it is signed, but malformed"
        return Opened(sender, message)

    def _resume(self, peer: _Peer, refused: int, highest: int) -> None:
        """Only an answer to something just sent, by a peer that would refuse our next, moves us."""
        is_recent = (peer.sent - refused) % COUNTERS < min((peer.sent - peer.first) % COUNTERS, WINDOW)
        if is_recent and (peer.sent - highest + WINDOW) % COUNTERS >= MOST_AHEAD + WINDOW:
            peer.first = peer.sent = (highest + WINDOW) % COUNTERS

    def _peer(self, number: int) -> _Peer:
        if number not in self._peers:
            self._peers[number] = _Peer()
        return self._peers[number]

    def _sealed(self, kind: int, receiver: int, counter: int, body: bytes) -> bytes:
        signed = _HEADER.pack(FORMAT, kind, self._own, receiver, self._layout, counter) + body
        return signed + _tag(self.keys[0], signed)


def _tag(key: bytes, signed: bytes) -> bytes:
    return hmac.digest(key, signed, "sha256")[:TAG_BYTES]
