"""From flow samples to the packets that they probably held. A filter sees packets, not a flow's flags and mean."""

import numpy as np

from netreeve.model.kernel import Array
from netreeve.model.packets import PACKET, Packets
from netreeve.model.protocols import ACK, CWR, ECE, FIN, PSH, RST, SYN, TCP
from netreeve.twin.classes import ACCEPTING, FRAGMENTS, OUTBOUND, STREAM
from netreeve.twin.samples import GUESSED_LENGTH, Samples, join
from netreeve.twin.traffic import Window

MTU, FEWEST_SINGLES = 1500, 20
HANDSHAKE_LENGTHS = (52, 60, 64)  # over IPv4, by common operating systems
BARE_LENGTHS = (40, 52)


def unpack(window: Window) -> tuple[Packets, Array]:
    """Return the packets, and for each the index of the sample that it came from."""
    rows = window.rows
    packets = np.zeros(len(rows), PACKET)
    outbound, kind = rows["kind"] >> 4 == OUTBOUND, rows["kind"] & 15
    for half in ("high", "low"):
        near, far = rows[f"near_{half}"], rows[f"far_{half}"]
        packets[f"src_{half}"], packets[f"dst_{half}"] = np.where(outbound, near, far), np.where(outbound, far, near)
    for name in ("proto", "sport", "dport", "flags", "icmp_type"):
        packets[name] = rows[name]
    packets["fragment"], packets["pps"], packets["samples"] = kind == FRAGMENTS, window.pps, 1
    extra = 20 * (rows["near_high"] != 0)
    mean, seen = rows["length"], rows["seen"]
    _spread_lengths(packets, mean, seen, 28 + extra)
    _bound_by_single_packets(packets, rows)
    packets["shortest"][mean == GUESSED_LENGTH], packets["longest"][mean == GUESSED_LENGTH] = 20, MTU
    origin = np.arange(len(rows))
    mixed = (rows["proto"] == TCP) & (seen > 1) & ((kind == STREAM) | (kind == ACCEPTING))
    mixed &= (packets["shortest"] != packets["longest"]) | (rows["flags"] & (RST | FIN) != 0) | (kind == STREAM)
    mixed &= (packets["shortest"] != packets["longest"]) | (rows["flags"] & (SYN | RST | FIN) != 0)
    if not mixed.any():
        return packets, origin
    parts, origins = [packets.compress(~mixed)], [origin[~mixed]]
    for part, kept in _split_connections(packets.compress(mixed), seen[mixed], mean[mixed], extra[mixed]):
        parts.append(part)
        origins.append(origin[mixed][kept])
    return join(parts), np.concatenate(origins)


def _spread_lengths(packets: Packets, mean: Array, seen: Array, least: Array) -> None:
    """A mean is taken as every packet's length only if it is whole, and too unlikely to be so by chance."""
    whole = np.rint(mean).astype(np.int64)
    is_whole = mean == whole
    repeated = np.bincount(whole[is_whole], minlength=65536 if not is_whole.all() else 0)[whole] >= max(
        3, len(mean) // 20
    )
    exact = (seen == 1) | (is_whole & ((seen >= 8) | repeated))
    reach = np.clip(np.minimum(whole - least, np.where(whole <= MTU, MTU, 9000) - whole), 0, None) * ~exact
    packets["shortest"], packets["longest"] = whole - reach, whole + reach


def _bound_by_single_packets(packets: Packets, rows: Samples) -> None:
    """Where sampling gave many single packets of a kind, its longer flows hardly have lengths beyond theirs."""
    single, mean = rows["seen"] == 1, rows["length"]
    for kind in np.unique(rows["kind"][~single]).tolist():
        alike = rows["kind"] == kind
        if np.count_nonzero(alike & single) >= FEWEST_SINGLES:
            low, high = np.quantile(mean[alike & single], (0.02, 0.98)).astype(int)
            between = alike & ~single & (mean >= low) & (mean <= high)
            packets["shortest"][between] = np.maximum(packets["shortest"][between], low)
            packets["longest"][between] = np.minimum(packets["longest"][between], high)


def _split_connections(whole: Packets, seen: Array, mean: Array, extra: Array) -> list[tuple[Packets, Array]]:
    """One packet for each of SYN, FIN and RST among the flags; the rest are data and bare acknowledgements."""
    flags, parts = whole["flags"].copy(), []

    def add(share: Array, new_flags: Array | int, length: int | None) -> None:
        part = whole.copy()
        part["flags"], part["pps"], part["samples"] = new_flags, whole["pps"] * share, np.minimum(share * seen, 1)
        if length is not None:
            part["shortest"] = part["longest"] = length + extra
            part["samples"] /= 2
        parts.append((part.compress(share > 0), share > 0))

    opening, closing, resetting = (flags & bit != 0 for bit in (SYN, FIN, RST))
    each = 1 / np.maximum(seen, opening.astype(int) + closing + resetting)
    client = whole["sport"] > whole["dport"]
    for length in HANDSHAKE_LENGTHS:
        add(opening * each / len(HANDSHAKE_LENGTHS), np.where(client, SYN, SYN | ACK), length)
    add(closing * each, FIN | ACK, BARE_LENGTHS[1])
    add(resetting * each, RST, BARE_LENGTHS[0])
    rest = np.maximum(1 - each * (opening.astype(int) + closing + resetting), 0)
    bare = rest * (whole["shortest"] != whole["longest"]) * np.clip(1 - mean / 1000, 0, 0.5)
    for length in BARE_LENGTHS:
        add(bare / len(BARE_LENGTHS), flags & ACK, length)
    data, pushed = flags & ~(SYN | FIN | RST | ECE | CWR), flags & PSH != 0
    add((rest - bare) * np.where(pushed, 0.5, 1), data, None)
    add((rest - bare) * pushed * 0.5, data & ~PSH, None)
    return parts
