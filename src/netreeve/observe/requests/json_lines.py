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
        "httpuseragent useragent agent",
    )
]
NOTHING = "\n" * 7


class _Headers(msgspec.Struct, gc=False):
    referer: tuple[str, ...] = msgspec.field(default=(), name="Referer")
    forwarded: tuple[str, ...] = msgspec.field(default=(), name="X-Forwarded-For")
    agent: tuple[str, ...] = msgspec.field(default=(), name="User-Agent")


class _Request(msgspec.Struct, gc=False):
    method: str
    uri: str
    remote_ip: str = ""
    remote_addr: str = ""  # before Caddy 2.5
    headers: _Headers | None = None


class _Caddy(msgspec.Struct, gc=False):
    ts: float | str
    status: int
    request: _Request


class _Docker(msgspec.Struct, gc=False):
    log: str


_decode_docker = msgspec.json.Decoder(_Docker).decode
_decode_flat = msgspec.json.Decoder(dict[str, Any]).decode
_decode_caddy = msgspec.json.Decoder(_Caddy, strict=False).decode
_is_nested = re.compile(rb'"request": ?\{').search


@lru_cache(maxsize=256)
def _layout(keys: tuple[str, ...]) -> list[str]:
    plain = {re.sub(r"[\W_]", "", key.lower()): key for key in reversed(keys)}
    return [next((plain[name] for name in names if name in plain), "\0") for names in NAMES]


def _values(line: bytes) -> tuple[object, ...]:
    if _is_nested(line):
        caddy = _decode_caddy(line)
        request, headers = caddy.request, caddy.request.headers or _Headers()
        remote, asked = request.remote_ip or request.remote_addr, f"{request.method} {request.uri}"
        page, hops = "".join(headers.referer) or "-", ",".join(headers.forwarded)
        return remote, caddy.ts, caddy.status, page, hops, asked, "".join(headers.agent)
    entry = _decode_flat(line)
    layout = _layout(tuple(entry))
    peer, time, status, referer, forwarded, method, target, agent = map(entry.get, layout)
    if not isinstance(target, str):
        raise ValueError("no request")
    asked = f"{method or 'GET'} {target}" if target[:1] == "/" else target
    status = int(status) if isinstance(status, float) and status.is_integer() else status  # as pandas writes it
    return peer, time, status, referer or "-" * (layout[3] in entry), forwarded, asked, agent


def without_docker(data: bytes) -> bytes:
    """The lines of Docker's own log files, as `docker compose logs` would print them."""

    def unwrapped(found: re.Match[bytes]) -> bytes:
        try:
            return b"docker | " + _decode_docker(found[0]).log.rstrip().replace("\n", "?").encode()
        except (ValueError, RecursionError):
            return found[0]

    if b"{" not in data or b'{"log' not in data:  # one byte is found far sooner
        return data
    return re.sub(rb'(?m)^\{"log":".*(?=\n)', unwrapped, data)


def _mended(line: bytes) -> bytes:
    """Apache and nginx write \\xHH or raw bytes, and a client must not hide by sending one."""
    return re.sub(r"\\(.)", lambda found: "%" if found[1] in "xv" else found[0], line.decode(errors="replace")).encode()


def fields(line: bytes) -> str:
    """The seven lines that `lines.parse_fields` reads."""
    try:
        try:
            values = _values(line)
        except ValueError:
            values = _values(_mended(line))
    except (ValueError, RecursionError):
        return NOTHING
    text = "{}\n{}\n{}\n{}\n{}\n{}\n{}\n".format(*values)
    return text if text.count("\n") == 7 else "".join(str(value).replace("\n", "?") + "\n" for value in values)
