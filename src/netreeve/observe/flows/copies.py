"""A capture on several interfaces holds a packet once for each that it passed, such as a port and its bridge."""

import numpy as np

from netreeve.model.flows import SECOND
from netreeve.model.kernel import Array, inlined, kernel, mix
from netreeve.observe.flows import wire as w
from netreeve.observe.flows.headers import COOKED, COOKED2, addresses, find_ip, find_transport
from netreeve.observe.flows.wire import u8, u16, u32, u64

SLOTS, WITHIN, COMPARED = 1 << 14, SECOND // 10, 96
SIGHTING = np.dtype([("key", np.int64), ("place", np.int64), ("time", np.int64)])


@inlined
def _place(data: Array, at: int, link: int) -> int:
    """The interface and the direction, as far as a Linux cooked header tells them."""
    return u32(data, at + 4) << 8 | u8(data, at + 10) if link == COOKED2 else u16(data, at) if link == COOKED else 0


@kernel
def _originals(data: Array, frames: Array, exports: bool, seen: Array, kept: Array) -> None:
    for i in range(len(frames)):
        start, link, time = frames[i, w.AT], frames[i, w.LINK], frames[i, w.TIME]
        end = start + frames[i, w.SIZE]
        ip = find_ip(data, start, end, link)
        at, proto, length, fragment = find_transport(data, ip, end)
        if length == 0:
            continue
        high, low, far_high, far_low = addresses(data, ip)
        key = mix(mix(high, low), mix(length << 8 | proto, fragment))
        if exports:  # on the way into a container, the address and port are rewritten
            at += 8
        else:
            key = mix(key, mix(far_high, far_low))
        for word in range(at, min(end, ip + length, at + COMPARED) - 7, 8):
            key = mix(key, u64(data, word))
        # Mirrored packets on the interfaces of a pcapng file are vantages, which `duplicates` weighs.
        place = mix(_place(data, start, link), frames[i, w.SENDER_LOW] * exports)
        first = seen[key >> 8 & (SLOTS - 1)]
        # The older cooked header names no interface, but the kernel stamps a packet only once.
        elsewhere = first.place != place or (link == COOKED and time == first.time)
        if first.key == key and elsewhere and abs(time - first.time) < WITHIN:
            kept[i] = False
        else:
            first.key, first.place, first.time = key, place, time


class Copies:
    def __init__(self) -> None:
        self._seen = np.zeros(SLOTS, SIGHTING)

    def removed(self, frames: w.Datagrams, exports: bool) -> w.Datagrams:
        table = frames.table
        if not np.isin(table[:, w.LINK], (COOKED, COOKED2)).any() and not (exports and table[:, w.SENDER_LOW].any()):
            return frames
        kept = np.ones(len(table), np.bool_)
        _originals(frames.data, table, exports, self._seen, kept)
        return w.Datagrams(frames.data, table[kept])
