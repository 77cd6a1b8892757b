"""What syslog, Docker and Kubernetes put before a log line.

Prefixes are read from the left, word by word. A client's text comes after its address, so it cannot pose as one.
"""

from netreeve.model.kernel import Array, inlined, kernel
from netreeve.observe.requests.fields import CLOSE, COLON, DASH, OPEN, SPACE, find, number

LESS, MORE, BAR, BRACE, LETTER_T, LETTER_F, LETTER_P = b"<>|{TFP"
NEAR = 300  # a prefix ends within so many bytes


@inlined
def _next_word(text: Array, at: int, end: int) -> int:
    at = find(text, at, end, SPACE)
    while at < end and text[at] == SPACE:
        at += 1
    return at


@kernel
def _is_clock(text: Array, at: int, end: int) -> bool:
    return bool(at + 8 < end and text[at + 2] == COLON and text[at + 5] == COLON and number(text, at, at + 2) >= 0)


@kernel
def _after_time(text: Array, at: int, end: int) -> int:
    """2025-10-10T13:55:36Z or Oct 10 13:55:36. Returns `at` if there is neither."""
    if at + 11 < end and text[at + 4] == DASH and text[at + 10] == LETTER_T and _is_clock(text, at + 11, end):
        return _next_word(text, at, end)
    if at + 3 < end and text[at + 3] == SPACE and text[at] > COLON and text[at + 1] > COLON and text[at + 2] > COLON:
        clock = _next_word(text, _next_word(text, at, end), end)
        if _is_clock(text, clock, end):
            return _next_word(text, clock, end)
    return at


@kernel
def _after_tag(text: Array, at: int, end: int) -> int:
    """After a time: syslog's `[host] program:`, or containerd's `stdout F`."""
    second = _next_word(text, at, end)
    first_end, second_end = find(text, at, end, SPACE), find(text, second, end, SPACE)
    if at == end or text[at] == BRACE:
        return at
    if text[first_end - 1] == COLON and text[first_end - 2] != COLON:
        return second
    if second < end and text[second_end - 1] == COLON and text[second_end - 2] != COLON:
        return _next_word(text, second, end)
    if second_end == second + 1 and (text[second] == LETTER_F or text[second] == LETTER_P):
        return _next_word(text, second, end)
    return at


@kernel
def after_prefix(text: Array, start: int, end: int) -> int:
    """Where the server's own line begins."""
    if text[start] == BRACE:
        return start
    at, near = start, min(start + NEAR, end)
    second = _next_word(text, at, near)
    if second + 1 < near and text[second] == BAR and text[second + 1] == SPACE:  # docker compose logs
        at = _next_word(text, second, near)
    elif text[at] == OPEN and text[find(text, at, near, SPACE) - 1] == CLOSE:  # kubectl logs --prefix
        at = second
    if at < near and text[at] == LESS and number(text, at + 1, find(text, at, near, MORE)) >= 0:  # syslog's priority
        at = min(find(text, at, near, MORE) + 1, near)
        if number(text, at, find(text, at, near, SPACE)) == 1:  # RFC 5424: time, host, program, process, id, data
            for _ in range(7):
                at = _next_word(text, at, near)
            return at
    after = _after_time(text, at, near)
    return _after_tag(text, after, near) if after > at else at
