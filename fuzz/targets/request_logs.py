"""Access logs, through the parser and the guard. The first byte says where the log is cut in two."""

from datetime import UTC

from netreeve.decide.clients.guard import Guard
from netreeve.decide.clients.policy import Policy
from netreeve.observe.requests.parser import Dialect, Parser

POLICY = Policy(proxies=("10.0.0.0/8",), tolerance=0.1)
COMBINED = b'10.0.0.1 - u [10/Oct/2025:13:55:36 +0000] "GET /a.png?x HTTP/1.1" 404 5 "-" "a\\"b" "[::1]:80, 10.9.9.9"\n'
HAPROXY = b'10.0.0.1:33 [10/Oct/2025:13:55:36.000] in b/s 1/0/3/6/9 404 27 - - ---- 1/1/1/1/0 0/0 {a|1.2.3.4} "GET /"\n'
CADDY = b'{"ts":1760104536.0,"request":{"remote_ip":"::1","method":"GET","uri":"/","headers":{}},"status":404}\n'
FLAT = b'{"time":"2025-10-10 13:55:36","remote_addr":"192.0.2.7","uri":"/\\x22","status":"404","xff":"::2"}\n'
PREFIXES = (
    b"", b"site:443 ", b"<190>Oct  9 13:55:36 web nginx[1]: ", b"<190>1 2025-10-10T13:55:36Z web nginx 1 - - ",
    b"web-1 | 2025-10-10T13:55:36Z ", b"[pod/a] 2025-10-10T13:55:36Z stdout F ",
)  # fmt: skip
MAX_BYTES = 1024


def seeds():
    yield from (b"@" + prefix + line for prefix in PREFIXES for line in (COMBINED, HAPROXY, CADDY, FLAT))
    yield b'@{"log":"' + COMBINED[:-1].replace(b"\\", b"\\\\").replace(b'"', b'\\"') + b'\\n"}\n'
    yield b"@" + HAPROXY * 8


def run(data):
    cut = 1 + sum(data[:1])
    parser, guard = Parser("log", Dialect(POLICY.trusted, 2, UTC if cut % 2 else None)), Guard(POLICY)
    for rows in (parser.feed(data[1:cut]), parser.feed(data[cut:]), parser.finish()):
        guard.step(rows)
