"""Logs written by the servers themselves, of a client that lies wherever it can."""

import base64
import json
import os
import time

import numpy as np
import pytest
from support.machine import require, wait_for

from netreeve.model import requests as r
from netreeve.model.prefixes import parse_prefix
from netreeve.observe.requests.files import read
from netreeve.observe.requests.parser import Dialect, Parser

LIE = '203.0.113.9 - - [01/Jan/2020] "GET / HTTP/1.1" 200 1 \\"| {'
APACHE = r"""
ServerName example.org
ServerRoot FOLDER
DocumentRoot FOLDER
PidFile FOLDER/pid
ErrorLog FOLDER/errors
User nobody
Group nogroup
Listen 127.0.0.1:80
LoadModule mpm_prefork_module /usr/lib/apache2/modules/mod_mpm_prefork.so
LoadModule authz_core_module /usr/lib/apache2/modules/mod_authz_core.so
<Location />
Require all denied
</Location>
CustomLog FOLDER/log "%v:%p %h %l %u %t \"%r\" %>s %b \"%{Referer}i\" \"%{User-Agent}i\" \"%{X-Forwarded-For}i\""
"""
HAPROXY = """
global
    log stdout format raw local0 info
    maxconn 20
frontend web
    mode http
    timeout client 5s
    bind 127.0.0.1:80
    log global
    option httplog
    capture request header User-Agent len 200
    capture request header X-Forwarded-For len 200
    http-request deny
"""
CADDY = {
    "admin": {"disabled": True},
    "logging": {"logs": {"access": {"writer": {"output": "stdout"}, "include": ["http.log.access"]}}},
    "apps": {"http": {"servers": {"web": {"listen": ["127.0.0.1:80"], "logs": {}, "routes": [{"handle": [{"handler": "static_response", "status_code": 403}]}]}}}},
}  # fmt: skip


@pytest.mark.parametrize(
    ("command", "settings"),
    [("apache2 -X -f", APACHE), ("haproxy -db -f", HAPROXY), ("caddy run --config", json.dumps(CADDY))],
    ids=["apache", "haproxy", "caddy"],
)
def test_a_servers_own_log(command, settings, namespace, stack, tmp_path):
    require(command.split()[0])
    space, log, config = namespace(), tmp_path / "log", tmp_path / "server.json"
    config.write_text(settings.replace("FOLDER", str(tmp_path)))
    output, home = stack.enter_context(log.open("ab")), {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
    stack.enter_context(space.start([*command.split(), config], stdout=output, env=home))

    def get(source):
        headers = f"User-Agent: {LIE}\r\nReferer: {LIE}\r\nX-Forwarded-For: {LIE}, 198.51.100.7\r\nAuthorization: Basic {base64.b64encode(f'{LIE}:x'.encode()).decode()}"
        with space.socket() as sock:
            sock.settimeout(10)
            sock.bind((source, 0))
            if sock.connect_ex(("127.0.0.1", 80)):
                return None
            sock.sendall(f"GET /a.png?b HTTP/1.0\r\nHost: example.org\r\n{headers}\r\n\r\n".encode())
            return sock.recv(4096)

    wait_for(lambda: get("127.0.0.2"))
    get("127.0.0.3")
    wait_for(lambda: log.read_bytes().count(b"/a.png") >= 2)
    rows = np.concatenate(list(read(log, Parser("log", Dialect([parse_prefix("127.0.0.3")], 2)))))
    assert {str(r.client_prefix(key)) for key in rows[:, r.CLIENT].tolist()} == {"127.0.0.2/32", "198.51.100.7/32"}
    assert rows[:, r.STATUS].tolist() == [403, 403] and (rows[:, r.MARKS] & r.STATIC).all()
    assert rows[:, r.TIME] / 1e6 == pytest.approx([time.time()] * 2, abs=120)
