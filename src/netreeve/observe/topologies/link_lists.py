"""One link a line: written by hand, or saved as a table."""

import re
import unicodedata
from collections import Counter
from typing import Any

from netreeve.model.errors import InputError
from netreeve.twin.building import SPELLINGS, Builder, check_links, meaning
from netreeve.twin.quantities import UNITS
from netreeve.twin.topology import MOST_LINKS, Topology

ARROWS = {"--": True, "<->": True, "->": False}  # is it two-way?
WORD = re.compile(r'#.*|(?:"[^"]*"|[^\s"])+|"')
FORM = "`A -- B capacity=10G delay=5ms`, `A -> B ...`, `default KEY=VALUE ...` or `node NAME ...`"
_YES = dict.fromkeys(("true", "yes", "1", "y"), True) | dict.fromkeys(("false", "no", "0", "n"), False)
_WAYS = {"both": False, "twoway": False, "bidirectional": False, "oneway": True, "forward": True}
ONE_WAY = {"directed": _YES, "oneway": _YES, "direction": _WAYS} | {
    name: {word: not value for word, value in _YES.items()} for name in ("twoway", "bidirectional", "duplex")
}


def is_hand_written(start: str, text: str) -> bool:
    if re.match(r"(?i)(node|default)s? ", start) and (" -- " in text or "-> " in text):
        return True  # the declarations may go on for longer than `start`
    if not re.search(r"[,;\t|]", start) and re.search(r"--|->| - ", start):
        return True  # no table, so a mistyped arrow is best explained by this format's message
    return bool(re.search(r"""(?m)^[ \t]*(?:"[^"\n]*"|[^\s,;]+)[ \t]+(?:--|<?->)[ \t]+\S""", start))


def words_of(place: str, line: str) -> list[str]:
    words = [word for word in WORD.findall(line) if word[0] != "#"]
    if '"' in words:
        raise InputError(f"{place}: a quote is not closed")
    return [word.replace('"', "") for word in words]


def hand_written(text: str) -> Topology:
    """Once a `node` line is there, every node must be declared, which catches typing errors."""
    check_links(len(re.findall(r"\s(?:--|<?->)\s", text)) if text.count("\n") >= MOST_LINKS // 2 else 0)
    builder, defaults, strict = Builder(), dict[str, str](), False
    for number, line in enumerate(text.split("\n"), 1):
        place = f"line {number}"
        words = words_of(place, line)
        if len(words) >= 3 and words[1] in ARROWS:
            tail, head = (builder.declared(place, name) if strict else builder.node(name) for name in words[0:3:2])
            own = _attributes(place, words[3:])
            kinds = {_kind(key) for key in own}
            inherited = {key: value for key, value in defaults.items() if _kind(key) not in kinds}
            builder.link(place, tail, head, inherited | own, ARROWS[words[1]])
        elif words and words[0].lower() in ("default", "defaults"):
            defaults |= _attributes(place, words[1:])
            Builder().link(place, 0, 0, defaults, True)  # so that a bad value is blamed on this line
        elif words and words[0].lower() in ("node", "nodes"):
            strict = True
            for name in words[1:]:
                builder.node(name)
        elif words:
            raise InputError(f"{place}: expected {FORM}")
    _refuse_near_twins(builder)
    return builder.build()


def _kind(key: str) -> str | None:
    return found[0] if (found := meaning(key)) else None


def _attributes(place: str, words: list[str]) -> dict[str, str]:
    """Spaces may stand around `=` and before a unit."""
    before, *rest = re.split(r"(?:^|\s)([\w%]+)\s*=\s*", " ".join(words))
    if before.strip():
        raise InputError(f"{place}: {before.strip()[:60]!r} is not KEY=VALUE")
    found: dict[str, str] = {}
    for key, value in zip(rest[::2], rest[1::2], strict=True):
        if _kind(key) is None:
            raise InputError(f"{place}: unknown key {key!r}; there are {', '.join(SPELLINGS)}")
        if key in found or not value.strip(" ,"):
            raise InputError(f"{place}: {key} needs exactly one value")
        found[key] = value.strip(" ,")
    return found


def _refuse_near_twins(builder: Builder) -> None:
    first: dict[str, str] = {}
    for name in builder.nodes:
        seen = re.sub(r"[\s\x00\u00ad\u200b-\u200f\u2060\ufeff]", "", unicodedata.normalize("NFKC", name).casefold())
        if (twin := first.setdefault(seen, name)) != name:
            cause = "letter case" if twin.casefold() == name.casefold() else "spaces or look-alike letters"
            raise InputError(f"the nodes {twin!a} and {name!a} differ only in {cause}; spell them alike or apart")


def table(text: str, directed: bool | None) -> Topology:
    from netreeve.observe.text_tables import LINE
    from netreeve.observe.topologies import tables

    builder, rows = Builder(), list[tuple[str, int, int, dict[str, Any], bool | None]]()
    pieces = list(tables.pieces(text, lambda names: None))
    check_links(sum(len(piece.rows) for piece, _, _ in pieces))
    for piece, source, target in pieces:
        columns = {name: piece.rows[name].to_list() for name in piece.rows.columns if piece.rows[name].count()}
        for name in columns:
            if _kind(name) in UNITS:
                pairs = zip(*tables.numbers_and_units(piece, name), strict=True)
                columns[name] = [f"{number} {unit}" if unit else number for number, unit in pairs]
            elif stem := re.match(r"capacity|bandwidth|delay|latency|jitter|loss|(speed|bw|cap)(?=.?bytes)", name):
                if not any(_kind(other) == _kind(stem[0]) for other in columns):
                    raise InputError(f"the unit in the header {name!r} cannot be read; use one such as Mbit/s, ms or %")
        for cells in zip(*columns.values(), strict=True):
            row = dict(zip(columns, cells, strict=True))
            place = f"{piece.unit} {row.pop(LINE)}"
            tail, head = builder.node(str(row.pop(source))), builder.node(str(row.pop(target)))
            rows.append((place, tail, head, row, _stated_way(place, row)))
    _refuse_near_twins(builder)
    if directed is None:
        directed = _lists_both_ways([row[:3] for row in rows if row[4] is None])
    for place, tail, head, values, one_way in rows:
        builder.link(place, tail, head, values, not (directed if one_way is None else one_way))
    return builder.build()


def _stated_way(place: str, row: dict[str, Any]) -> bool | None:
    for name, words in ONE_WAY.items():
        if (cell := row.pop(name, None)) is not None:
            if (word := re.sub(r"[\W_]", "", str(cell).lower())) not in words:
                raise InputError(f"{place}: {name} {str(cell)[:60]!r} is not one of {', '.join(words)}")
            return words[word]
    return None


def _lists_both_ways(rows: list[tuple[str, int, int]]) -> bool:
    counts = Counter((tail, head) for _, tail, head in rows if tail != head)
    answered = [place for place, tail, head in rows if counts[head, tail]]
    alone = [place for place, tail, head in rows if counts[head, tail] != counts[tail, head]]
    if answered and alone:
        raise InputError(
            f"{answered[0]} has a row for its way back and {alone[0]} has none, so rows could be one-way or two-way; "
            "add a column `directed` (yes or no), or pass --directed or --two-way"
        )
    return bool(answered)
