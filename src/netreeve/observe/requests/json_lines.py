"""JSON access logs: Caddy's, and flat objects with the key names that nginx, Apache and HAProxy users choose."""

import re
from functools import lru_cache
from typing import Any

import msgspec

# Without letter case and punctuation, best first. Names of request headers are left out of the first on purpose.
NAMES = [
    names.split()
    for names in (
        "remoteaddr remoteip remoteaddress remotehost clientip clientaddr clienthost srcip sourceip client remote ip",
        "msec timeiso8601 timelocal timestamp ts time requestdate datetime startutc date",
        "status statuscode responsestatus httpstatus responsecode downstreamstatus response code",
        "httpreferer httpreferrer referer referrer",
        "httpxforwardedfor xforwardedfor forwardedfor xff",
        "requestmethod method httpmethod",
        "requesturi request httprequest requestline uri url path requestpath httpuri",
    )
]
NOTHING = "\n" * 6
_decode = msgspec.json.Decoder(dict[str, Any]).decode


@lru_cache(maxsize=256)
def _layout(keys: tuple[str, ...]) -> list[str | None]:
    plain = {re.sub(r"[\W_]", "", key.lower()): key for key in reversed(keys)}
    return [next((plain[name] for name in names if name in plain), None) for names in NAMES]


def _object(line: bytes) -> dict[str, Any]:
    try:
        return _decode(line)
    except ValueError:  # Apache and nginx write \xHH or raw bytes; a client must not hide by sending one
        return _decode(re.sub(r"\\(.)", lambda m: "%" if m[1] in "xv" else m[0], line.decode(errors="replace")))


def fields(line: bytes) -> str:
    """The six lines that `lines.parse_fields` reads."""
    try:
        entry = _object(line)
        peer, time, status, referer, forwarded, method, target = map(entry.get, _layout(tuple(entry)))  # type: ignore[arg-type]
        if isinstance(request := entry.get("request"), dict):
            headers = request.get("headers") or {}
            peer = request.get("remote_ip") or request.get("remote_addr")
            method, target = request.get("method"), request.get("uri")
            referer, forwarded = headers.get("Referer"), ",".join(headers.get("X-Forwarded-For") or ())
        if target.startswith("/"):  # type: ignore[union-attr]
            target = f"{method or 'GET'} {target}"
    except (ValueError, TypeError, AttributeError, RecursionError):
        return NOTHING
    values = peer, time, status, referer or "", forwarded, target
    text = "{}\n{}\n{}\n{}\n{}\n{}\n".format(*values)
    return text if text.count("\n") == 6 else "".join(str(value).replace("\n", "?") + "\n" for value in values)
