"""Traffic that no filter may touch: allow-listed, management and BGP."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from netreeve.model.match import Match
from netreeve.model.prefixes import overlap, parse_prefix, within
from netreeve.model.protection import Protected

BGP_PORT = 179


def exempt_pairs(protected: Iterable[Protected], management: Iterable[str]) -> list[Match]:
    """Matches on addresses alone. BGP is exempt by its port, which each renderer adds."""
    pairs = [Match(src=prefix) for prefix in (str(parse_prefix(text)) for text in management)]
    for entry in protected:
        remotes = (remote for remote in map(parse_prefix, entry.allow) if remote.version == entry.network.version)
        pairs += [Match(dst=str(entry.network), src=str(remote)) for remote in remotes]
    return list(dict.fromkeys(pairs + [Match(dst=pair.src, src=pair.dst) for pair in pairs]))


def exempt_parts(match: Match, exempt: Sequence[Match]) -> list[Match]:
    """The rule, narrowed to each exemption that it touches."""
    parts = []
    for pair in (pair for pair in exempt if pair.version == match.version):
        narrowed = {}
        for side in ("src", "dst"):
            ours, theirs = getattr(match, side), getattr(pair, side)
            if ours and theirs and not overlap(parse_prefix(ours), parse_prefix(theirs)):
                break
            narrowed[side] = (
                ours if not theirs or (ours and within(parse_prefix(ours), parse_prefix(theirs))) else theirs
            )
        else:
            parts.append(replace(match, **narrowed))
    return list(dict.fromkeys(parts))
