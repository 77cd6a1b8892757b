"""Kernels for single fields of a log line. Each reads `text[start:end]` and nothing else."""

import numpy as np

from netreeve.model.flows import SECOND
from netreeve.model.kernel import Array, inlined, int64, kernel, mix
from netreeve.model.prefixes import V4_MAPPED
from netreeve.model.requests import (
    AGENT,
    CLIENT,
    FORWARDED,
    MARKS,
    PATH,
    PROXY,
    RELAYED,
    STATIC,
    TIME,
    ZONELESS,
    is_private,
    listed,
)

SPACE, QUOTE, PLUS, COMMA, DASH, DOT, SLASH, COLON, QUERY, OPEN, BACKSLASH, CLOSE = b' "+,-./:?[\\]'
LOWER, LETTER_P, LETTER_Z = 0x20, ord("p"), ord("z")
# Anybody's Cloudflare Worker comes from this /64, inside Cloudflare's ranges, and writes its own forwarded list.
WORKERS = 0x2A06_98C0_3600_0000


def _words(text: str) -> Array:
    return np.array([int.from_bytes(word.encode()) for word in text.split()], np.int64)


MONTHS = _words("jan feb mar apr may jun jul aug sep oct nov dec")
ASSETS = _words(
    "js css png jpg gif svg ico jpeg webp woff2 woff ttf otf eot avif bmp xbm mjs map wasm "
    "mp4 webm mp3 ogg m4s m4a ts m3u8 mpd vtt pbf mvt"
)


@inlined
def find(text: Array, start: int, end: int, byte: int) -> int:
    while start < end and text[start] != byte:
        start += 1
    return start


@inlined
def closing_quote(text: Array, start: int, end: int) -> int:
    """The first that follows an even number of backslashes."""
    at = find(text, start, end, QUOTE)
    while at < end:
        first = at
        while first > start and text[first - 1] == BACKSLASH:
            first -= 1
        if not (at - first) & 1:
            break
        at = find(text, at + 1, end, QUOTE)
    return min(at, end)


@kernel
def number(text: Array, start: int, end: int) -> int:
    """-1 unless it is 1 to 18 digits."""
    value = 0
    if not 0 < end - start <= 18:
        return -1
    for at in range(start, end):
        digit = int64(text[at]) - 48
        if not 0 <= digit <= 9:
            return -1
        value = value * 10 + digit
    return value


@kernel
def _ipv4(text: Array, start: int, end: int) -> int:
    value = 0
    for part in range(4):
        stop = find(text, start, end, DOT) if part < 3 else end
        octet = number(text, start, stop)
        if not 0 <= octet <= 255 or (stop - start > 1 and text[start] == 48):
            return -1
        value, start = value << 8 | octet, stop + 1
    return value


@kernel
def address(text: Array, start: int, end: int) -> tuple[bool, int, int]:
    """Whether it is an address, and its halves."""
    four = _ipv4(text, start, end)
    if four >= 0:
        return True, 0, V4_MAPPED | four
    if not 2 <= end - start <= 45:
        return False, 0, 0
    high = low = head_high = head_low = groups = 0
    gap = -1
    if text[start] == COLON and text[start + 1] == COLON:
        gap, start = 0, start + 2
    while start < end:
        stop = find(text, start, end, COLON)
        value, width = _ipv4(text, start, end), 32
        if value < 0:
            value, width = 0, 16
            if not 1 <= stop - start <= 4 or stop == end - 1:
                return False, 0, 0
            for at in range(start, stop):
                byte = int64(text[at])
                if not (48 <= byte <= 57 or 97 <= byte | LOWER <= 102):
                    return False, 0, 0
                value = value << 4 | (byte - 48 if byte <= 57 else (byte | LOWER) - 87)
        if gap >= 0:
            high = high << width | (low >> 64 - width) & (1 << width) - 1
            low = low << width | value
        elif groups < 4:
            head_high |= value << 16 * (3 - groups)
        elif groups * 16 + width <= 128:
            head_low |= value << 128 - width - 16 * groups
        groups, start = groups + width // 16, stop + 1
        if start < end and text[start] == COLON and gap < 0:
            gap, start = groups, start + 1
    whole = groups == 8 if gap < 0 else groups < 8
    return whole, head_high | high, head_low | low


@kernel
def endpoint(text: Array, start: int, end: int) -> tuple[bool, int, int]:
    """An address that may have a port: 192.0.2.1:80 or [2001:db8::1]:80."""
    if start < end and text[start] == OPEN:
        return address(text, start + 1, find(text, start, end, CLOSE))
    colon = find(text, start, end, COLON)
    return address(text, start, colon if number(text, colon + 1, end) >= 0 else end)


@kernel
def set_client(text: Array, start: int, end: int, high: int, low: int, proxies: Array, row: Array) -> None:
    """Walk the forwarded list from its right end, for as long as the address that vouches is a trusted proxy."""
    while True:
        first = end
        while first > start and text[first - 1] != COMMA:
            first -= 1
        left, right = first, end
        while left < right and text[left] == SPACE:
            left += 1
        while left < right and text[right - 1] == SPACE:
            right -= 1
        valid, next_high, next_low = endpoint(text, left, right)
        if not listed(proxies, high, low):
            row[MARKS] |= RELAYED if valid else 0
            break
        if not valid or high == WORKERS:
            row[MARKS] |= PROXY
            break
        high, low, end = next_high, next_low, max(first - 1, start)
        row[MARKS] |= FORWARDED
    row[CLIENT] = low if high == 0 and low >> 32 == 0xFFFF else high


@kernel
def set_agent(text: Array, start: int, end: int, row: Array) -> None:
    if is_private(row[CLIENT]):
        digest = end - start
        for at in range(max(start, end - 24), end):  # agents differ most in their length and last version
            digest = (digest * 131 + int64(text[at])) & 0xFFFFFFFFFFFF
        row[MARKS] |= 1 << AGENT + (mix(digest, 1) & 15)


@kernel
def set_target(text: Array, start: int, end: int, row: Array) -> None:
    """From a request line such as `GET /a.png?b HTTP/1.1`."""
    digest, suffix = 0, -1
    for at in range(min(find(text, start, end, SPACE) + 1, end), end):
        byte = int64(text[at])
        if byte == SPACE or byte == QUERY:
            break
        digest = (digest * 131 + byte) & 0xFFFFFFFFFFFF
        suffix = 0 if byte == DOT else suffix << 8 | byte | LOWER if 0 <= suffix < 1 << 40 else -1
    row[PATH] = mix(digest, 1)
    if suffix > 0 and text[start] | LOWER != LETTER_P:  # POST, PUT and PATCH make work, whatever the name
        for asset in ASSETS:
            if suffix == asset:
                row[MARKS] |= STATIC
                break


@inlined
def _fraction(text: Array, at: int, end: int) -> tuple[int, int]:
    micros, scale = 0, SECOND
    if at < end and (text[at] == DOT or text[at] == COMMA):
        at += 1
        while at < end and 48 <= text[at] <= 57:
            scale //= 10
            micros, at = micros + scale * (int64(text[at]) - 48), at + 1
    return micros, at


@kernel
def set_time(text: Array, start: int, end: int, row: Array) -> bool:
    """10/Oct/2025:13:55:36 -0700, ISO 8601, or Unix time in seconds or thousandths or millionths of them."""
    dot = find(text, start, end, DOT)
    whole = number(text, start, dot)
    if whole >= 10**8:
        micros, at = _fraction(text, dot, end)
        row[TIME] = whole * SECOND + micros if whole < 10**11 else whole * 1000 if whole < 10**14 else whole
        return at == end and whole < 10**17
    if end - start >= 20 and text[start + 2] == SLASH:
        day, year, month, at = number(text, start, start + 2), number(text, start + 7, start + 11), 0, start + 12
        name = (int64(text[start + 3]) << 16 | int64(text[start + 4]) << 8 | int64(text[start + 5])) | 0x202020
        for index in range(12):
            month = index + 1 if MONTHS[index] == name else month
    elif end - start >= 19:
        year, month = number(text, start, start + 4), number(text, start + 5, start + 7)
        day, at = number(text, start + 8, start + 10), start + 11
    else:
        return False
    hour, minute, second = number(text, at, at + 2), number(text, at + 3, at + 5), number(text, at + 6, at + 8)
    if not (1971 <= year < 3000 and 1 <= month <= 12 and 1 <= day <= 31):
        return False
    if not (0 <= hour < 24 and 0 <= minute < 60 and 0 <= second <= 60):
        return False
    micros, at = _fraction(text, at + 8, end)
    at += at < end and text[at] == SPACE
    if at == end:
        row[MARKS] |= ZONELESS
    elif (end - at == 5 or end - at == 6) and (text[at] == PLUS or text[at] == DASH):
        hours, minutes = number(text, at + 1, at + 3), number(text, end - 2, end)
        if hours < 0 or minutes < 0:
            return False
        minute += (hours * 60 + minutes) * (1 if text[at] == DASH else -1)
    elif end - at != 1 or text[at] | LOWER != LETTER_Z:
        return False
    year -= month <= 2  # years that start in March have their leap day last
    days = year * 365 + year // 4 - year // 100 + year // 400 + (153 * ((month + 9) % 12) + 2) // 5 + day - 719469
    row[TIME] = (days * 86400 + hour * 3600 + minute * 60 + second) * SECOND + micros
    return True
