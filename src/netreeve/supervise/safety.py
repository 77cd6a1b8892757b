"""What may never be done, whoever asks. Each check returns its reason for refusing, or None."""

from collections.abc import Sequence

from netreeve.model.changes import Change
from netreeve.model.changes.mitigation import Blackhole, Divert, Filter
from netreeve.model.coverage import Coverage
from netreeve.model.errors import InputError
from netreeve.model.exemptions import BGP_PORT, exempt_pairs, exempt_parts
from netreeve.model.match import Match
from netreeve.model.prefixes import Prefix, parse_prefix
from netreeve.model.protection import Protected
from netreeve.model.protocols import TCP, UDP

MOST_RANGES, LEAST_RATE, MOST_RATE = 16, 8000, 10**13
HEADER = {4: 20, 6: 40}
LONGEST_PACKET = 9216  # no link carries more, so a rule that needs more is a mistake
_IPV4_MAPPED = parse_prefix("::ffff:0:0/96")


class Safety:
    def __init__(
        self, protected: Sequence[Protected], management: Sequence[str] = (), speakers: Sequence[str] = ()
    ) -> None:
        self._coverage = Coverage(protected)
        self.exempt = exempt_pairs(protected, management)
        self._exempt_to: dict[Prefix | None, list[Match]] = {}
        for pair in self.exempt:
            self._exempt_to.setdefault(parse_prefix(pair.dst) if pair.dst else None, []).append(pair)
        self._must_reach = {*map(parse_prefix, speakers), *self._exempt_to}
        self._lengths = {prefix.prefixlen for prefix in self._must_reach if prefix}

    def _supernets(self, prefix: Prefix) -> list[Prefix]:
        return [prefix.supernet(new_prefix=length) for length in self._lengths if length <= prefix.prefixlen]

    def refusal(self, change: Change) -> str | None:
        try:
            if isinstance(change, Filter):
                return impossibility(change) or self._filter_refusal(change)
            if isinstance(change, Blackhole | Divert):
                return self._route_refusal(change, _prefix(change.prefix))
        except InputError as error:
            return str(error)
        return None  # other kinds are checked by their engine's rehearsal

    def _filter_refusal(self, change: Filter) -> str | None:
        match = change.match
        owners = (self._coverage.around(parse_prefix(prefix)) for prefix in (match.dst, match.src) if prefix)
        if not (owner := next(filter(None, owners), None)):
            return "neither its destination nor its source lies within a protected prefix"
        holders = [None, *(self._supernets(parse_prefix(match.dst)) if match.dst else ())]
        if match in exempt_parts(match, [pair for dst in holders for pair in self._exempt_to.get(dst, ())]):
            return "it would touch only allow-listed or management traffic"
        if match.protocols == (TCP,) and ((BGP_PORT, BGP_PORT),) in (match.sport, match.dport):
            return "it would touch only BGP"
        if change.action == "discard" and _takes_everything(match) and not owner.blackhole:
            return f"it would drop everything, and blackholing is not allowed for {owner.prefix}"
        return None

    def _route_refusal(self, change: Blackhole | Divert, prefix: Prefix) -> str | None:
        if not (owner := self._coverage.around(prefix)):
            return f"{prefix} does not lie within a protected prefix"
        if isinstance(change, Divert):
            return None if owner.divert else f"diverting is not allowed for {owner.prefix}"
        if not owner.blackhole:
            return f"blackholing is not allowed for {owner.prefix}"
        if prefix.num_addresses > 1:
            return "only single hosts are blackholed"
        # Management traffic to any other host is lost with the host; that is what the opt-in accepts.
        if not self._must_reach.isdisjoint(self._supernets(prefix)):
            return "a blackhole cannot spare the allow-listed, management or BGP traffic of this address"
        return None


def _prefix(text: str) -> Prefix:
    prefix = parse_prefix(text)
    if text != str(prefix) or (prefix.version == 6 and prefix.network_address in _IPV4_MAPPED):
        raise InputError(f"{text!r} is not a prefix in its plain form, such as 192.0.2.1/32")
    return prefix


def _takes_everything(match: Match) -> bool:
    """No condition really narrows it."""
    if match.dst and match.src and parse_prefix(match.dst).prefixlen and parse_prefix(match.src).prefixlen:
        return False
    if match.fragment or match.icmp_type or (match.tcp_flags and match.tcp_flags.set | match.tcp_flags.clear):
        return False
    if match.protocols is not None and not {TCP, UDP} <= set(match.protocols):
        return False
    spans = ((match.sport, 1, 65535), (match.dport, 1, 65535), (match.length, 60, 1500))
    return all(ranges is None or any(a <= low and high <= b for a, b in ranges) for ranges, low, high in spans)


def impossibility(change: Filter) -> str | None:
    """Routers have crashed on rules that no packet can match, and turned empty fields into wildcards."""
    match = change.match
    families = {_prefix(prefix).version for prefix in (match.dst, match.src) if prefix is not None}
    if len(families) != 1:
        return "its addresses are of two families" if families else "it has no address"
    if change.action not in ("discard", "rate-limit") or (change.action == "discard") != (change.rate_bps is None):
        return "a rate goes with rate-limit, and only with that"
    if change.rate_bps is not None and not LEAST_RATE <= change.rate_bps <= MOST_RATE:
        return f"a rate must be from {LEAST_RATE} to {MOST_RATE} bit/s"
    header = HEADER[match.version]
    for name, least, most in (
        ("sport", 0, 65535),
        ("dport", 0, 65535),
        ("icmp_type", 0, 255),
        ("length", header, 65535),
    ):
        ranges = getattr(match, name)
        if ranges is not None and not (
            1 <= len(ranges) <= MOST_RANGES and all(least <= a <= b <= most for a, b in ranges)
        ):
            return f"{name} needs 1 to {MOST_RANGES} ranges, each from {least} to {most}"
    if match.length and max(low for low, _ in match.length) > LONGEST_PACKET:
        return f"no packet is longer than {LONGEST_PACKET} bytes"
    if match.proto is not None and not all(0 <= proto <= 255 for proto in match.proto):
        return "a protocol is a number from 0 to 255"
    if (flags := match.tcp_flags) and (flags.set & flags.clear or not 0 < flags.set | flags.clear <= 255):
        return "its TCP flags are empty or contradict each other"
    if match.protocols == () or (match.fragment and match.needs_transport):
        return "no packet has all of its fields"
    return None
