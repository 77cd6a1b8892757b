from ipaddress import ip_network

from hypothesis import find, given, settings
from hypothesis import strategies as st

from netreeve.model.changes.mitigation import Blackhole, Divert, Filter
from netreeve.model.incident import Expected
from netreeve.model.match import Match, TcpFlags
from netreeve.model.proposal import Proposal
from netreeve.model.protection import Protected
from netreeve.supervise.policy import Policy
from netreeve.supervise.safety import Safety
from netreeve.supervise.supervisor import Now, Rules, Supervisor

OURS = [ip_network(text) for text in ("198.51.100.0/24", "203.0.113.0/24", "2001:db8::/48")]
PROTECTED = [
    Protected(str(OURS[0]), ("192.0.2.0/25",)),
    Protected(str(OURS[1]), blackhole=True),
    Protected(str(OURS[2]), divert=True),
]
SAFETY = Safety(PROTECTED, ["203.0.113.1"])
PREFIXES = st.sampled_from([
    *["198.51.100.7/32", "203.0.113.9/32", "2001:db8::1/128", "203.0.113.0/24", "2001:db8::/48"] * 3, "203.0.113.1/32",
    "192.0.2.5/32", "198.51.100.0/23", "0.0.0.0/0", "::/0", "::ffff:c633:6407/128", "3fff::/20", "", "198.51.100.7/24",
    "198.51.100.7/32; flush ruleset", " 198.51.100.7/32\n", "198.51.100.7",
])  # fmt: skip
NUMBERS = st.sampled_from([-1, 0, 8, 53, 60, 179, 1500, 65535, 65536, 99971])
RANGES = st.lists(st.tuples(NUMBERS, NUMBERS), max_size=2).map(tuple)


def rarely(strategy):
    return st.one_of(st.none(), st.none().map(lambda x: x), st.none().map(lambda y: y), strategy)


MATCHES = st.builds(
    Match, dst=PREFIXES | st.none(), src=rarely(PREFIXES), proto=rarely(st.lists(st.sampled_from([1, 6, 17, 58, 256]), max_size=2).map(tuple)),
    sport=rarely(RANGES), dport=rarely(RANGES), length=rarely(RANGES), icmp_type=rarely(RANGES), fragment=rarely(st.booleans()),
    tcp_flags=rarely(st.builds(TcpFlags, st.sampled_from([0, 2, 18, 512]), st.sampled_from([0, 16]))),
)  # fmt: skip
CHANGES = st.one_of(
    st.builds(Filter, MATCHES), st.builds(Filter, MATCHES, st.sampled_from(["discard", "rate-limit"]), st.sampled_from([None, -1, 0, 10**6])),
    st.builds(Blackhole, PREFIXES), st.builds(Divert, PREFIXES),
)  # fmt: skip


def in_force(change, harm=0.0, mode="auto"):
    supervisor, now = Supervisor(Rules(Policy(), {"ddos": mode}, SAFETY, lambda _: None)), Now(1, 1)
    supervisor.want("ddos", [Proposal(id="r-1", engine="ddos", change=change, key="k", subject="s", reason="")], now)
    supervisor.rehearsed("r-1", Expected(1, harm), now)
    supervisor.step(now)
    return bool(supervisor.leases())


def inside(text, networks):
    return text is not None and any(
        ip_network(text).version == n.version and ip_network(text).subnet_of(n) for n in networks
    )


@settings(max_examples=1500)
@given(CHANGES, st.sampled_from([0.0, 0.0, 0.5, None, float("nan")]))
def test_no_unsafe_change_gets_past_the_supervisor(change, harm):
    if not in_force(change, harm):
        return
    assert harm is not None
    if isinstance(change, Blackhole):
        assert change.prefix == "203.0.113.9/32"
    elif isinstance(change, Divert):
        assert inside(change.prefix, OURS[2:])
    else:
        match = change.match
        ends = [text for text in (match.dst, match.src) if text is not None]
        assert inside(match.dst, OURS) or inside(match.src, OURS)
        assert all(str(ip_network(text)) == text for text in ends)
        assert len({ip_network(text).version for text in ends}) == 1
        assert "203.0.113.1/32" not in ends
        assert set(ends) != {"198.51.100.7/32", "192.0.2.5/32"}
        for ranges, least, most in (
            (match.sport, 0, 65535),
            (match.dport, 0, 65535),
            (match.length, 20, 65535),
            (match.icmp_type, 0, 255),
        ):
            assert ranges is None or (ranges and all(least <= low <= high <= most for low, high in ranges))
        assert match.proto is None or (match.proto and max(match.proto) < 256)
        assert not (match.fragment and (match.sport or match.dport or match.tcp_flags or match.icmp_type))
        assert (change.action, change.rate_bps) in (("discard", None), ("rate-limit", 10**6))
        assert change.action == "rate-limit" or harm <= 0.02
        assert change != Filter(Match(dst=match.dst)) or inside(match.dst, OURS[1:2])


def test_the_property_is_not_empty():
    for kind in (Filter, Blackhole, Divert):
        assert find(CHANGES, lambda change, kind=kind: isinstance(change, kind) and in_force(change))


@settings(max_examples=200)
@given(CHANGES, st.sampled_from(["observe", "approve"]))
def test_nothing_changes_until_the_operator_says_so(change, mode):
    assert not in_force(change, mode=mode)


def test_the_two_outages_and_exabgps_traps_are_refused():
    assert "length" in SAFETY.refusal(Filter(Match(dst="198.51.100.7/32", length=((99971, 99985),))))
    assert "no address" in SAFETY.refusal(Filter(Match(proto=(6,))))
    assert "protected prefix" in SAFETY.refusal(Filter(Match(dst="0.0.0.0/0")))
    assert "two families" in SAFETY.refusal(Filter(Match(dst="198.51.100.7/32", src="3fff::/20")))
    assert "BGP" in SAFETY.refusal(Filter(Match(dst="198.51.100.7/32", proto=(6,), dport=((179, 179),))))
