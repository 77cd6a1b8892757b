"""Is the excess a flood? Volume never decides: a crowd is answered and opens real connections, and a flood is not."""

import math
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

import numpy as np

from netreeve.decide.ddos.strands import Comparison, Side, Strand
from netreeve.model.kernel import Array
from netreeve.model.protocols import ACK, PSH, RST, TCP, UDP
from netreeve.twin import classes as c
from netreeve.twin.meters import TICKS
from netreeve.twin.services import EPHEMERAL
from netreeve.twin.traffic import LONGEST_LAG, Window

FEWEST_SAMPLES, MANY_PEERS, LONE_SENDER_FLOORS = 10, 8, 5
BULK_LENGTH, BARE_LENGTH, LARGE_ANSWER = 600, 80, 700
TUNNELS = (4, 41, 47, 50)
CALL_LENGTH, SHOWS_SESSIONS = 400, 150  # bytes; samples in which the same flow would come up twice
ECHO_REQUESTS = (8, 128)
SLIGHT_PROOF, FAIR_PROOF, STRONG_PROOF, COMMON_TIMEOUT = 4.0, 8.0, 16.0, 65.0


class Verdict(Enum):
    HARMLESS = 0
    UNSURE = 1  # replies may still be on their way from the exporter
    FLOOD = 2


class Setting(NamedTuple):
    direction: int
    tick: int
    floor_pps: float
    watching: float  # seconds since the excess was first noticed
    one_way_pps: float  # the network's TCP rate this way, if exporters show none the other way


@dataclass
class Assessment:
    flood: Window
    total_pps: float
    total_bps: float
    usual_pps: float
    vectors: dict[str, float] = field(default_factory=dict)
    evidence: dict[str, str] = field(default_factory=dict)
    unsure_pps: float = 0.0
    watching: float = 0.0
    busiest_host_pps: float = 0.0

    @property
    def pps(self) -> float:
        return float(self.flood.pps.sum())

    @property
    def pressing_pps(self) -> float:
        """Port scans look like small TCP floods, so TCP must be well above the floor."""
        return float(self.flood.pps @ np.where(self.flood.rows["proto"] == TCP, 0.4, 1))

    @property
    def bps(self) -> float:
        return 8 * float(self.flood.pps @ self.flood.rows["length"])


def assess(now: Window, before: Window, setting: Setting) -> Assessment:
    comparison = Comparison(now, before, setting.direction)
    judge, forward = _Judge(comparison, setting), comparison.now.window
    excess, vectors, evidence = np.zeros(len(forward.pps)), dict[str, float](), dict[str, str]()
    unsure, slight = 0.0, []
    # Fragments are judged last, by the company that they keep.
    for strand in sorted(comparison.strands(), key=lambda strand: strand.kind == c.FRAGMENTS):
        verdict, reason = judge.verdict(strand)
        if verdict is Verdict.FLOOD and strand.samples >= FEWEST_SAMPLES:
            name = vector_name(strand)
            excess[strand.indexes] = strand.excess * ~judge.customers(strand)
            vectors[name] = vectors.get(name, 0) + float(excess[strand.indexes].sum())
            evidence.setdefault(name, reason)
        elif verdict is Verdict.FLOOD or (verdict is Verdict.UNSURE and not strand.known):
            slight.append(strand)
        if verdict is Verdict.UNSURE:
            unsure += strand.pps
        if verdict is not Verdict.FLOOD and strand.proto != TCP and strand.samples >= FEWEST_SAMPLES:
            judge.harmless_datagram_pps += strand.pps
    confirmed = excess.sum()
    for strand in slight:  # beside a proven flood, small new strands that nothing answers are part of it
        if strand.pps < confirmed and strand.samples >= 2 and strand.usual_pps < 0.2 * strand.pps:
            excess[strand.indexes] = strand.excess * ~judge.customers(strand)
    flood = Window(forward.rows, excess).where(excess > 0)
    total_bps = 8 * float(forward.pps @ forward.rows["length"])
    hosts = np.cumsum(np.diff(forward.rows["near_low"], prepend=0) != 0)  # the rows are sorted by host
    return Assessment(
        flood, float(forward.pps.sum()), total_bps, float(comparison.before.pps.sum()), vectors, evidence, unsure,
        setting.watching, float(np.bincount(hosts, forward.pps).max(initial=0)),
    )  # fmt: skip


def vector_name(strand: Strand) -> str:
    if strand.kind == c.REFLECTED and strand.sport in c.REFLECTORS:
        return f"{c.REFLECTORS[strand.sport]}-amplification"
    if strand.kind == c.CLOSING:
        return "rst-flood" if strand.now.rows["flags"][strand.excess.argmax()] & RST else "tcp-flag-flood"
    return {
        c.OPENING: "syn-flood", c.ACCEPTING: "syn-ack-reflection", c.STREAM: "tcp-flood", c.FRAGMENTS: "fragments",
        c.CONTROL: "icmp-flood", c.OTHER: "gre-flood" if strand.proto == 47 else "ip-protocol-flood",
    }.get(strand.kind, "udp-flood")  # fmt: skip


class _Judge:
    def __init__(self, comparison: Comparison, setting: Setting) -> None:
        self._traffic, self._setting = comparison, setting
        self.harmless_datagram_pps = 0.0

    def verdict(self, strand: Strand) -> tuple[Verdict, str]:
        if strand.kind == c.FRAGMENTS:
            is_flood = strand.pps > 1.5 * self.harmless_datagram_pps
            return Verdict(2 * is_flood), "fragments far outnumber the datagrams that could have been split"
        if strand.kind == c.CONTROL:
            asks = strand.now.rows["icmp_type"][0] in ECHO_REQUESTS
            return Verdict(2 * (asks or not self._provoked(strand, None))), "far more ICMP than the other way explains"
        if strand.kind in (c.OPENING, c.ACCEPTING, c.CLOSING):
            return Verdict(2 * self._is_bare_signalling(strand)), "TCP signalling with no connections to go with it"
        return self._by_replies(strand)

    def customers(self, strand: Strand) -> Array:
        """The rows of peers that are being answered, in the middle of a flood that is not."""
        replies, peers = self._traffic.replies, self._traffic.now.peer[strand.indexes]
        answers = (replies.proto == strand.proto) & (replies.ports == strand.ports) & (replies.kind != c.CLOSING)
        if strand.kind not in (c.STREAM, c.DATAGRAM) or not answers.any():
            return np.zeros(len(peers), np.bool_)
        _, peer = np.unique(np.concatenate([peers, replies.peer[answers]]), return_inverse=True)
        answered = np.bincount(peer[len(peers) :], replies.pps[answers], peer.max() + 1)
        asked = np.bincount(peer[: len(peers)], strand.now.pps, peer.max() + 1)
        served: Array = (answered >= 0.3 * asked)[peer[: len(peers)]]
        return served

    def _provoked(self, strand: Strand, kinds: tuple[int, ...] | None) -> bool:
        """The other direction has grown enough to have caused it."""
        now, before = (
            side.rate(np.isin(side.kind, kinds)) if kinds else float(side.pps.sum())
            for side in (self._traffic.replies, self._traffic.replies_before)
        )
        return now - before >= 0.3 * strand.pps

    def _is_bare_signalling(self, strand: Strand) -> bool:
        if strand.kind != c.OPENING:
            inbound = self._setting.direction == c.INBOUND
            if self._provoked(strand, (c.OPENING,) if inbound else (c.OPENING, c.ACCEPTING, c.STREAM, c.CLOSING)):
                return False
        now, before = (
            side.rate((side.kind == c.STREAM) & (side.ports == strand.ports))
            for side in (self._traffic.now, self._traffic.before)
        )
        # Even the shortest real connection sends several packets after its SYN.
        share = 0.5 if strand.samples >= 100 else 1.0
        return strand.pps > share * (now - before) and (strand.pps > 0.15 * now or strand.samples >= 100)

    def _reply_mask(self, side: Side, strand: Strand) -> Array:
        """A few peers are followed by address, since a tunnel's replies need not mirror its ports."""
        same = (side.proto == strand.proto) & (side.kind != c.CLOSING)
        few = len(strand.peers) < MANY_PEERS and not strand.known
        mask: Array = same & (np.isin(side.peer, strand.peers) if few else side.ports == strand.ports)
        return mask

    def _by_replies(self, strand: Strand) -> tuple[Verdict, str]:
        traffic, many = self._traffic, len(strand.peers) >= MANY_PEERS
        if _is_transfer(strand, many):
            return Verdict.HARMLESS, ""
        mask = self._reply_mask(traffic.replies, strand)
        replies, replies_before = (
            traffic.replies.rate(mask),
            traffic.replies_before.rate(self._reply_mask(traffic.replies_before, strand)),
        )
        signature = _signature(strand, self._setting.direction)
        if self._setting.direction == c.OUTBOUND and _answers_only(strand):
            asked = float(traffic.replies.pps[mask] @ traffic.replies.window.rows["length"][mask])
            amplified = strand.mean_length > 400 and strand.pps * strand.mean_length > 8 * asked
            return Verdict(2 * amplified), "answers are many times larger than the requests"
        if self._is_blind(strand, replies, replies_before):
            return (
                (Verdict.FLOOD, signature)
                if signature
                else _by_one_direction(strand, many, len(traffic.before.pps) >= 100)
            )
        ratio = _least_reply_ratio(strand, replies_before)
        crowd = many and self._setting.direction == c.INBOUND
        if replies - replies_before >= 0.4 * ratio * strand.pps:
            return Verdict.HARMLESS, ""
        scattered = strand.proto == UDP and strand.sprays_ports and strand.repeats < 0.1
        if not (signature or crowd or scattered or strand.pps >= LONE_SENDER_FLOORS * self._setting.floor_pps):
            return Verdict.HARMLESS, ""
        # Every busy service is tested again and again, so chance must be ruled out. Stranger traffic needs less proof.
        unheard_of = not strand.known and not replies and len(traffic.before.pps) >= 100
        odd = (strand.uniform or (strand.sprays_ports and strand.sport == EPHEMERAL)) and not strand.alike
        needed = SLIGHT_PROOF if crowd and (unheard_of or (odd and (strand.known or not replies))) else STRONG_PROOF
        if crowd and strand.known and not strand.alike:
            needed = min(needed, FAIR_PROOF)
        if not signature:
            if _surprise(strand, replies, replies_before + ratio * strand.pps) < needed:
                return Verdict.UNSURE, ""
            if (
                strand.sprays_ports
                and not strand.known
                and not len(traffic.replies.pps)
                and strand.mean_length <= CALL_LENGTH
            ):
                if strand.samples < SHOWS_SESSIONS and not unheard_of:  # it may yet prove to be calls, exported one way
                    return Verdict.UNSURE, ""
            if not (crowd and unheard_of) and self._replies_may_lag(strand):
                return Verdict.UNSURE, ""
        share = max(replies - replies_before, 0) / strand.pps
        return Verdict.FLOOD, f"{signature + '; ' if signature else ''}{share:.0%} of it is answered"

    def _is_blind(self, strand: Strand, replies: float, replies_before: float) -> bool:
        """Whether replies would not show even if they were sent: export in one direction, or asymmetric routes."""
        if strand.known:
            return replies_before < 0.01 * strand.usual_pps and len(strand.before.pps) >= 30
        if len(self._traffic.replies.pps) or len(self._traffic.replies_before.pps):
            return False
        return (
            len(self._traffic.before.pps) >= 30
            or self._setting.one_way_pps >= 0.05 * strand.pps
            or _looks_ordinary(strand)
        )

    def _replies_may_lag(self, strand: Strand) -> bool:
        """A long flow's replies are exported only once they, too, reach the active timeout."""
        rows, grown = strand.now.rows, strand.excess > 0
        duration = float(strand.excess @ rows["duration"]) / strand.pps
        if strand.alike and strand.excess @ (rows["seen"] > 1) >= 0.3 * strand.pps:
            # The usual kind of sessions. The timeout may never have shown, and only a rate limit is at stake.
            return self._setting.watching + duration < COMMON_TIMEOUT
        if duration <= 1:
            return False
        waited = (self._setting.tick - rows["tick"][grown]) / TICKS
        # Replies to full packets are the lighter flow, and never leave the exporter later.
        timeout = export_lag(self._traffic.replies_before.window) if strand.mean_length < BULK_LENGTH else 0
        return bool(waited.max() < 0.5 or (waited + rows["duration"][grown]).max() < timeout + 0.5)


def _surprise(strand: Strand, replies: float, expected: float) -> float:
    """Minus the log of the chance that real traffic shows so few replies (a Chernoff bound on the binomial)."""
    total = float(strand.now.pps.sum())
    due, seen = expected / (expected + total), replies / (replies + total)
    if seen >= due:
        return 0.0
    # The packets of one flow are exported together, so they are not independent draws.
    draws = np.minimum(strand.now.rows["seen"], 3 if replies else 1000).sum() / (1 - seen)
    divergence = (1 - seen) * math.log((1 - seen) / (1 - due)) + (seen * math.log(seen / due) if seen else 0)
    return float(draws * divergence)


def export_lag(window: Window) -> float:
    """About the exporters' active timeout, in seconds."""
    durations = window.rows["duration"]
    return min(float(np.quantile(durations, 0.995)), LONGEST_LAG / 2) if len(durations) else 0.0


def _is_transfer(strand: Strand, many: bool) -> bool:
    """Full packets or a tunnel from a few peers: a download, a backup, a speed test."""
    if strand.proto in TUNNELS:
        return not many
    streams = strand.proto == TCP or 443 in (strand.sport, strand.dport)
    return (
        streams and strand.mean_length >= BULK_LENGTH and len(strand.peers) < 3 * MANY_PEERS and not strand.sprays_ports
    )


def _answers_only(strand: Strand) -> bool:
    """It comes from a service that sends one answer to each request."""
    return strand.proto == UDP and strand.sport in c.REFLECTORS and strand.sport not in c.SESSION_PORTS


def _least_reply_ratio(strand: Strand, replies_before: float) -> float:
    """Replies per packet that real traffic of this kind would at least draw."""
    usual = min(replies_before / strand.usual_pps, 1.0) if strand.known else 1.0
    if _answers_only(strand) and not strand.alike:
        return max(usual, 0.05)
    return max(min(usual, 0.4 if strand.mean_length < 400 else 0.12), 0.05)


def _signature(strand: Strand, direction: int) -> str:
    """What marks a strand as forged whether or not replies are seen."""
    if strand.proto == TCP or strand.alike or direction == c.OUTBOUND:
        return ""
    if strand.dport in c.TCP_ONLY_PORTS and not strand.known:
        return f"UDP to port {strand.dport}, which serves TCP"
    if strand.sport not in c.REFLECTORS:
        return ""
    if strand.sport in c.SESSION_PORTS:
        forged = strand.uniform and strand.mean_length < 1000 and len(strand.peers) >= MANY_PEERS
    elif strand.sport >= 1024 and len(strand.peers) < 3:  # a client may have drawn that port by chance
        forged = strand.mean_length > 300
    else:
        forged = strand.mean_length > {53: LARGE_ANSWER, 123: 130}.get(strand.sport, 0)
    return f"unasked {c.REFLECTORS[strand.sport]} answers from {len(strand.peers)} reflectors" if forged else ""


def _looks_ordinary(strand: Strand) -> bool:
    """Traffic that is unremarkable wherever replies cannot be seen: calls, and plain DNS or NTP."""
    if strand.proto != UDP or strand.mean_length > CALL_LENGTH:
        return False
    return not {53, 123}.isdisjoint((strand.sport, strand.dport)) or (strand.sprays_ports and strand.in_light_sessions)


def _by_one_direction(strand: Strand, many: bool, has_record: bool) -> tuple[Verdict, str]:
    """Weaker marks of forgery, for when replies cannot be seen."""
    reason = ""
    if strand.kind == c.OTHER:
        reason = "an IP protocol that the target does not use" * (many and not strand.alike)
    elif strand.proto == TCP:
        flags = strand.now.rows["flags"]
        counts = np.bincount(flags, strand.excess)
        bare = strand.mean_length <= BARE_LENGTH or counts.argmax() & (ACK | PSH) != ACK
        # The acknowledgements of real downloads are alike too, but come again and again from the same peers.
        strange = (not strand.known and has_record) or (strand.repeats < 0.1 and strand.pps > 3 * strand.usual_pps)
        if many and bare and strange and counts.max() >= 0.95 * strand.pps:
            reason = "identical TCP packets outside any connection"
    elif not strand.alike and not _looks_ordinary(strand):
        if strand.sprays_ports and strand.sport == EPHEMERAL and not strand.in_light_sessions:
            reason = "random ports on both ends"
        elif (
            many
            and strand.uniform
            and strand.sport != 443
            and not (strand.in_light_sessions and strand.mean_length <= CALL_LENGTH)
        ):
            reason = "many senders, one packet length"
    if not reason:
        return Verdict.HARMLESS, ""
    return Verdict.FLOOD if strand.samples >= SHOWS_SESSIONS or strand.kind == c.OTHER else Verdict.UNSURE, reason
