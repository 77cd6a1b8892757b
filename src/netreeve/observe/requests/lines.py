"""Kernels for whole lines. A field is found by what the server wrote around it, never by what it looks like."""

from netreeve.model.kernel import Array, kernel
from netreeve.model.requests import BLIND, COUNT, MARKS, REFERRED, STATUS, TIME, Requests
from netreeve.observe.requests.fields import (
    CLOSE,
    COLON,
    COMMA,
    DASH,
    OPEN,
    QUOTE,
    SPACE,
    address,
    closing_quote,
    endpoint,
    find,
    number,
    set_agent,
    set_client,
    set_target,
    set_time,
)
from netreeve.observe.requests.prefixes import after_prefix

NEWLINE, BRACE, BAR, END_BRACE = b"\n{|}"
MAX_LINE = 1 << 17
CUT = 16_000  # Docker and containerd cut lines at 16 kB, and a client chooses how the second part begins
UNREAD, BLANK, JSON = 0, -1, -2  # in COUNT, for a line that gave no request


@kernel
def _common(text: Array, start: int, end: int, proxies: Array, row: Array) -> bool:
    """[site] address ident user [time] "request" status size ["referer" "agent" ["forwarded for"]]"""
    gap = find(text, start, end, SPACE)
    second_gap = find(text, gap + 1, end, SPACE)
    valid, high, low = address(text, start, gap)
    after_site, second_high, second_low = address(text, gap + 1, second_gap)
    if valid == after_site or gap == start:  # of two addresses, one may be a Host header
        return False
    if after_site:
        if text[gap - 1] == COMMA or second_gap + 1 >= end or text[second_gap + 1] != DASH:
            return False
        high, low = second_high, second_low
    # The user name is the client's text, but its quotes are escaped: the time ends at the first bare one.
    quote = closing_quote(text, gap, end)
    if quote + 1 < end and text[quote + 1] == QUOTE and text[quote - 2] != CLOSE:  # Apache's empty name
        quote = closing_quote(text, quote + 2, end)
    opening = quote - 2
    if quote >= end or opening <= gap or text[opening] != CLOSE:
        return False
    while opening > gap and text[opening] != OPEN:
        opening -= 1
    stop = closing_quote(text, quote + 1, end)
    at = find(text, stop + 2, end, SPACE)
    row[STATUS] = number(text, stop + 2, at)
    if not 0 <= row[STATUS] <= 999 or not set_time(text, opening + 1, quote - 2, row):
        return False
    set_target(text, quote + 1, stop, row)
    first = last = agent = agent_end = end
    for field in range(3):
        agent, agent_end = first, last
        first = min(find(text, at, end, QUOTE) + 1, end)
        last = closing_quote(text, first, end)
        at = last + 1
        if field == 0:
            row[MARKS] |= BLIND if first == end else REFERRED if last - first > 1 else 0
    set_client(text, first if last < end else end, last, high, low, proxies, row)  # a cut address is another one
    set_agent(text, agent, agent_end, row)
    return True


@kernel
def _haproxy(text: Array, start: int, end: int, proxies: Array, capture: int, row: Array) -> bool:
    """[syslog header] address:port [time] frontend backend/server timers status ... [{captures}] "request" """
    at = start + 1
    while at < end and not (text[at] == OPEN and text[at - 1] == SPACE):
        if text[at] == QUOTE:
            return False
        at += 1
    first = colon = at - 1
    while first > start and text[first - 1] != SPACE:
        first -= 1
    while colon > first and text[colon] != COLON:
        colon -= 1
    valid, high, low = address(text, first, colon)
    closing = find(text, at, end, CLOSE)
    if not valid or closing >= end or not set_time(text, at + 1, closing, row):
        return False
    if first > start and (first < start + 2 or text[first - 2] != COLON):  # a syslog header ends in a colon
        return False
    at = closing + 1
    for _ in range(3):
        at = find(text, at + 1, end, SPACE)
    row[STATUS] = max(number(text, at + 1, find(text, at + 1, end, SPACE)), 0)  # -1 if there was no answer
    quote = find(text, at, end, QUOTE)
    # After a bracket, the quote is a common log line's, and all before it may be a user name that poses as HAProxy.
    if quote >= end or row[STATUS] > 999 or text[quote - 2] == CLOSE or find(text, closing, at, QUOTE) < at:
        return False
    set_target(text, quote + 1, end, row)
    last = find(text, at, quote, BRACE)
    first, closing = last, find(text, last, quote, END_BRACE)
    for _ in range(capture):
        first = min(last + 1, closing)
        last = find(text, first, closing, BAR)
    set_client(text, first, last, high, low, proxies, row)
    row[MARKS] |= BLIND
    return True


@kernel
def parse_lines(text: Array, ends: Array, before: int, proxies: Array, capture: int, out: Requests) -> None:
    """One row for each line. `ends` are the places of the newlines, and `before` is the length of the line before.

    A JSON line gets the place of its object as TIME.
    """
    for line in range(len(ends)):
        start, end, row = ends[line - 1] + 1 if line else 0, ends[line], out[line]
        follows_cut, before = before >= CUT, end - start
        while start < end and text[end - 1] <= SPACE:
            end -= 1
        while start < end and text[start] <= SPACE:
            start += 1
        if start == end:
            row[COUNT] = BLANK
            continue
        if end - start > MAX_LINE:
            continue
        message = after_prefix(text, start, end)
        if message == end or (follows_cut and message > start):
            continue
        if text[message] == BRACE:
            row[COUNT], row[TIME] = JSON, message
        elif _common(text, message, end, proxies, row):
            row[COUNT] = 1
        else:
            row[MARKS] = 0
            row[COUNT] = _haproxy(text, message, end, proxies, capture, row)


@kernel
def parse_fields(text: Array, ends: Array, proxies: Array, out: Requests) -> None:
    """Seven lines for each row: peer, time, status, referer (empty if not logged), forwarded list, request, agent."""
    for index in range(len(out)):
        row, at = out[index], 7 * index
        valid, high, low = endpoint(text, ends[at - 1] + 1 if at else 0, ends[at])
        row[STATUS] = number(text, ends[at + 1] + 1, ends[at + 2])
        if valid and 0 <= row[STATUS] <= 999 and set_time(text, ends[at] + 1, ends[at + 1], row):
            row[COUNT], referer = 1, ends[at + 3] - ends[at + 2] - 1
            row[MARKS] |= REFERRED if referer > 1 else 0 if referer else BLIND
            set_client(text, ends[at + 3] + 1, ends[at + 4], high, low, proxies, row)
            set_target(text, ends[at + 4] + 1, ends[at + 5], row)
            set_agent(text, ends[at + 5] + 1, ends[at + 6], row)
