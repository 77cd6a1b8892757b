"""Templates of NetFlow v9 (RFC 3954) and IPFIX (RFC 7011), and the decoding plans made from them."""

import struct
from collections.abc import Iterator

from msgspec import Struct

from netreeve.model import flows as f
from netreeve.model.kernel import Record
from netreeve.observe.flows import records as r

# Elements are IANA's numbers. A vendor's are enterprise << 16 | number, and v9 scope types are negative.
REVERSE = 29305 << 16  # RFC 5103
MAX_FIELDS = 1024

# For each column, the elements that can fill it, best first.
NUMBERS = {
    f.PROTO: (4,),
    f.SPORT: (7, 180, 182),
    f.DPORT: (11, 181, 183),
    f.TCP_FLAGS: (6,),
    f.PACKETS: (2, 86, 298, 24),
    f.BYTES: (1, 85, 231, 23, 352),
    f.REPLY_PACKETS: (REVERSE | 2, REVERSE | 86, 299),
    f.REPLY_BYTES: (REVERSE | 1, REVERSE | 85, 232),
    f.INPUT: (10, 252),
}
ADDRESSES = (
    (8, r.ADDRESS4, f.SRC_LOW, 4),
    (12, r.ADDRESS4, f.DST_LOW, 4),
    (27, r.ADDRESS6, f.SRC_LOW, 16),
    (28, r.ADDRESS6, f.DST_LOW, 16),
)
CLOCKS = (
    (r.MILLISECONDS, 152, 153),
    (r.NTP, 154, 155),
    (r.NTP, 156, 157),
    (r.UPTIME, 22, 21),
    (r.SECONDS, 150, 151),
    (r.MICROSECONDS_AGO, 158, 159),
    (r.DURATION_MS, 161, 161),
    (r.DURATION_US, 162, 162),
    (r.MILLISECONDS, 152, 323),
    (r.MILLISECONDS, 323, 323),
    (r.SECONDS, 322, 322),
)
RATES, SAMPLER_IDS = (34, 50), (48, 302)


class Template(Struct, frozen=True, array_like=True):
    id: int
    fields: tuple[tuple[int, int], ...]  # (element, width); none withdraws the template
    options: bool

    @property
    def least_size(self) -> int:
        return sum(1 if width == r.VARIABLE else width for _, width in self.fields)


def read_templates(body: bytes, set_id: int) -> Iterator[Template]:
    """Parse a template set. Raises ValueError or struct.error where it is malformed."""
    ipfix, options, at = set_id >= 2, bool(set_id & 1), 0
    while len(body) - at >= 4 and any(body[at : at + 4]):
        template_id, count = struct.unpack_from("!HH", body, at)
        at, scopes = at + 4, 0
        if options and not ipfix:
            scopes = count // 4
            count, at = scopes + struct.unpack_from("!H", body, at)[0] // 4, at + 2
        elif options and count:
            at += 2
        if count > MAX_FIELDS or (count and template_id < 256):
            raise ValueError
        fields = []
        for index in range(count):
            element, width = struct.unpack_from("!HH", body, at)
            at += 4
            if ipfix and element & 0x8000:
                element, at = struct.unpack_from("!I", body, at)[0] << 16 | element & 0x7FFF, at + 4
            fields.append((-element if index < scopes else element, width))
        template = Template(template_id, tuple(fields), options)
        if count and not template.least_size:
            raise ValueError
        yield template


def read_options(body: bytes, template: Template) -> Iterator[dict[int, bytes]]:
    """Parse an options data set. Raises IndexError where it is malformed."""
    at, size, filled = 0, template.least_size, len(body.rstrip(b"\0"))
    while at + size <= len(body) and at < filled:
        record = {}
        for element, width in template.fields:
            if width == r.VARIABLE:
                width, at = body[at], at + 1
                if width == 255:
                    width, at = body[at] << 8 | body[at + 1], at + 2
            record[element], at = body[at : at + width], at + width
        if at > len(body):
            raise IndexError
        yield record


def _wanted_steps(widths: dict[int, int], plan: Record) -> list[tuple[int, int, int]]:
    """Choose (element, operation, column) for what the template offers, and note in the plan what it lacks."""

    def first(elements: tuple[int, ...]) -> int:
        return next((element for element in elements if 1 <= widths.get(element, 0) <= 8), 0)

    steps = [(e, operation, column) for e, operation, column, width in ADDRESSES if widths.get(e) == width]
    marks = 0 if steps else f.NO_ADDRESSES
    chosen = {column: first(elements) for column, elements in NUMBERS.items()}
    chosen[f.SAMPLING] = first(RATES + SAMPLER_IDS)
    clock = next((c for c in CLOCKS if first(c[1:2]) and first(c[2:])), (r.NO_TIME, 0, 0))
    plan["clock"], chosen[f.START], chosen[f.END] = clock
    steps += [(element, r.NUMBER, column) for column, element in chosen.items() if element]
    steps += [(e, r.HIGH_BYTE, f.ICMP_TYPE) for e in (32, 139, 176, 178) if first((e,))]
    for element, operation, mark in ((88, r.MARK_IF_SET, f.FRAGMENT), (61, r.MARK_IF_SET, f.EGRESS)):
        if first((element,)):
            steps.append((element, operation, mark.bit_length() - 1))
    if first((89,)):
        steps.append((89, r.MARK_DROPPED, f.DROPPED.bit_length() - 1))
    header = [(e, operation, 0) for e, operation in ((315, r.FRAME), (313, r.IP_PACKET)) if marks and e in widths]
    marks |= f.NO_PACKETS * (chosen[f.PACKETS] in (0, 24)) | f.NO_BYTES * (chosen[f.BYTES] in (0, 23, 352))
    marks |= f.NO_PORTS * (not chosen[f.SPORT] and not chosen[f.DPORT]) | f.NO_PROTO * (not chosen[f.PROTO])
    plan["marks"], plan["has_header"] = marks, bool(header)
    plan["by_sampler"] = chosen[f.SAMPLING] in SAMPLER_IDS
    plan["guess_fragments"] = 88 not in widths and not marks & f.NO_PORTS
    return steps + header[:1]


def make_plan(template: Template, plan: Record) -> None:
    """Fill a PLAN row. Raises ValueError if the template needs too many steps."""
    plan["size"], plan["options"], plan["count"] = template.least_size, template.options, 0
    if template.options:
        return
    # Of a repeated element (a tunnel's inner header, say) the first counts.
    positions = {element: index for index, (element, width) in reversed(list(enumerate(template.fields))) if width}
    wanted = _wanted_steps({element: template.fields[index][1] for element, index in positions.items()}, plan)
    variable = any(width == r.VARIABLE for _, width in template.fields)
    steps: list[list[int]] = []
    offset = 0
    for index, (_, width) in enumerate(template.fields):
        uses = [(operation, column) for element, operation, column in wanted if positions[element] == index]
        for again, (operation, column) in enumerate(uses):
            if variable and again:
                steps.append([r.SKIP, 0, 0, -width])  # step back, to read the same field into another column
            steps.append([operation, column, offset, width])
        if variable and not uses:
            if steps and steps[-1][0] == r.SKIP and max(steps[-1][3], 0) + width < r.VARIABLE:
                steps[-1][3] += width
            else:
                steps.append([r.SKIP, 0, offset, width])
        offset += width
    if not variable:
        steps.sort(key=lambda step: step[0] == r.ADDRESS6)
    if len(steps) > r.MAX_STEPS:
        raise ValueError
    written = {column for operation, column, _, _ in steps if operation in (r.NUMBER, r.ADDRESS4)}
    plan["unfilled"] = sum(
        1 << column for column in range(f.COLUMNS) if column not in {*written, f.ARRIVAL, f.GATHERED, f.EXPORTER}
    )
    plan["variable"], plan["count"] = variable, len(steps)
    for index, step in enumerate(steps):
        plan["steps"][index] = step
