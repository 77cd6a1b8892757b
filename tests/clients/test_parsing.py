import gzip
import ipaddress
import json
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from netreeve.decide.clients.policy import Policy
from netreeve.model import requests as r
from netreeve.model.errors import InputError
from netreeve.model.prefixes import parse_prefix
from netreeve.observe.requests import fields, files
from netreeve.observe.requests.follow import Follower
from netreeve.observe.requests.parser import Dialect, Parser

WHEN, STAMP = 1760104536, "10/Oct/2025:13:55:36 +0000"
PROXIES = Dialect([parse_prefix("10.0.0.0/8")], 2, UTC)
HAPROXY = '{}:33317 [10/Oct/2025:13:55:36.000] in static/srv1 10/0/30/69/109 404 2750 - - ---- 1/1/1/1/0 0/0 {} "GET /a.PNG?x HTTP/1.1"'

PREFIXES = [
    "Oct  9 13:55:36 web1 nginx: ", "<190>Oct 10 13:55:36 10.0.0.5 nginx[12]: ", "<190>Oct 10 13:55:36 nginx: ", "2025-10-10T13:55:36.1+00:00 web1 nginx: ",
    "<190>1 2025-10-10T13:55:36Z web1 nginx 12 - - ", "web-1   | ", "web-1 | 2025-10-10T13:55:36.123456789Z ", "2025-10-10T13:55:36.1Z stdout F ", "[pod/web-0/nginx] ",
]  # fmt: skip


def parse(text, dialect=PROXIES):
    parser = Parser("log", dialect)
    return np.concatenate([parser.feed(text if isinstance(text, bytes) else text.encode()), parser.finish()])


def names(rows):
    return [r.client_name(r.client_prefix(key)) for key in rows[:, r.CLIENT].tolist()]


def line(peer="192.0.2.7", user="-", stamp=STAMP, tail=""):
    return f'{peer} - {user} [{stamp}] "GET /a.PNG?x HTTP/1.1" 404 5{tail}\n'


@pytest.mark.parametrize(
    "text",
    [
        line(),
        "\ufeff" + line().replace("\n", "\r\n\r\n"),
        line(user='""', tail=' "-" "curl"'),
        line("::ffff:192.0.2.7", stamp="10/OCT/2025:15:25:36 +0130"),
        line(stamp="2025-10-10T06:55:36-07:00"),
        "example.org:443 " + line(),
        *(prefix + line() for prefix in PREFIXES),
        *(prefix + HAPROXY.format("192.0.2.7", "") for prefix in PREFIXES),
        *(prefix + '{"remote_addr":"192.0.2.7","msec":1760104536,"uri":"/a.PNG","status":404}' for prefix in PREFIXES),
        json.dumps({"log": line(), "stream": "stdout"}, separators=(",", ":")),
        line("10.0.0.1", tail=' "-" "a \\"b\\"" "203.0.113.9, 192.0.2.7:4711, 10.9.9.9"'),
        line(tail=' "-" "curl" "203.0.113.9"'),
        "Oct 10 13:55:36 lb haproxy[14389]: " + HAPROXY.format("192.0.2.7", ""),
        HAPROXY.format("10.0.0.1", "{203.0.113.9|203.0.113.8, 192.0.2.7} {203.0.113.7}"),
        '{"ts":1760104536.0,"request":{"remote_ip":"10.0.0.1","method":"GET","uri":"/a.PNG?x","headers":{"X-Forwarded-For":["203.0.113.9","192.0.2.7"]}},"status":404}',
        '{"ts":"2025-10-10T13:55:36Z","request":{"remote_addr":"192.0.2.7:99","method":"GET","uri":"/a.PNG"},"status":"404"}',
        '{"Time_Local":"10/Oct/2025:13:55:36 +0000","remote_addr":"192.0.2.7","request":"GET /a.PNG HTTP/2.0","status":"404","ua":"\\x22\\\\x"}',
        '{"timestamp":1760104536.0,"client_ip":"192.0.2.7","uri":"/a.PNG","status":404.0}',
        b'{"timestamp":1760104536000,"client_ip":"192.0.2.7","uri":"/a.PNG","status":404,"ua":"\xff"}',
    ],
)
def test_every_format_gives_the_same_request(text):
    (row,) = rows = parse(text)
    assert names(rows) == ["192.0.2.7"]
    assert (row[r.TIME], row[r.STATUS], row[r.MARKS] & ~(r.FORWARDED | r.BLIND | r.RELAYED)) == (
        WHEN * 10**6,
        404,
        r.STATIC,
    )
    assert row[r.PATH] == parse(line())[0, r.PATH]


@settings(max_examples=400)
@given(
    st.one_of(
        st.ip_addresses().map(str),
        st.ip_addresses(v=6).map(lambda a: a.exploded.upper()),
        st.lists(st.sampled_from(["", "", "0", "ffff", "a1", "12345", "1.2.3.4", "g"]), max_size=10).map(":".join),
        st.text("0123456789.", max_size=16),
    )
)
def test_addresses_read_as_the_standard_library_reads_them(text):
    valid, high, low = fields.address(np.frombuffer(text.encode(), np.uint8), 0, len(text))
    try:
        expected = ipaddress.ip_address(text)
    except ValueError:
        assert not valid
    else:
        assert valid and high % 2**64 << 64 | low % 2**64 == int(expected) | (0xFFFF << 32) * (expected.version == 4)


@given(st.integers(10**8, 4 * 10**9), st.integers(-720, 840))
def test_times_in_any_zone(seconds, minutes):
    moment = datetime.fromtimestamp(seconds, timezone(timedelta(minutes=minutes)))
    text = line(stamp=moment.strftime("%d/%b/%Y:%H:%M:%S %z")) + line(stamp=moment.isoformat())
    assert parse(text)[:, r.TIME].tolist() == [seconds * 10**6] * 2


def test_any_line_end():
    assert [len(parse(line().replace("\n", end) * 3)) for end in ("\n", "\r\n", "\r")] == [3, 3, 3]


def test_a_time_without_zone_takes_the_named_one():
    rows = parse(HAPROXY.format("192.0.2.7", ""), Dialect(zone=ZoneInfo("Europe/Paris")))
    assert rows[0, r.TIME] == (WHEN - 7200) * 10**6


PIECES = ['"', "\\", " ", "[", "]", "203.0.113.9", ":80 ", f"[{STAMP}] ", " - - ", ",", "{", "|", "}", " 200 1 ", "\n"]


@settings(max_examples=300)
@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=9).map("".join), min_size=4, max_size=4), st.booleans())
def test_no_text_of_a_client_changes_its_address_or_hides_its_line(texts, apache):
    escapes = {34: '\\"', 92: "\\\\", 10: "\\n"} if apache else {34: "\\x22", 92: "\\x5C", 10: "\\x0A"}
    user, path, agent, forwarded = (text.translate(escapes) for text in texts)
    rest = f'- {user or "-"} [{STAMP}] "GET /{path} HTTP/1.1" 404 5 "{agent}" "{agent}" "{forwarded}'
    entry = {"remote_addr": "192.0.2.7", "msec": WHEN, "status": 404, "uri": "/" + texts[1], "referer": texts[2]}
    rows = parse(f'192.0.2.7 {rest}"\n10.0.0.1 {rest}, 192.0.2.7"\n{json.dumps(entry | {"xff": texts[3]})}\n')
    assert names(rows) == ["192.0.2.7"] * 3
    assert rows[:, [r.TIME, r.STATUS]].tolist() == [[WHEN * 10**6, 404]] * 3


@pytest.mark.parametrize("prefix", PREFIXES)
def test_a_client_cannot_pose_as_a_prefix(prefix):
    assert names(parse(prefix + line(user=prefix + "203.0.113.9 - -"))) == ["192.0.2.7"]
    assert not len(parse(line("host.example", user=prefix + "203.0.113.9 - -")))
    cut = prefix + line(tail=' "' + "a" * 16_384) + prefix + line("203.0.113.9")  # as Docker cuts a long line
    assert names(parse(cut + prefix + line())) == ["192.0.2.7"] * 2


@given(st.data())
def test_damaged_lines_never_read_out_of_bounds_or_go_uncounted(data):
    text = data.draw(st.sampled_from([line(tail=' "a" "b" "c"'), HAPROXY.format("10.0.0.1", "{a|b}")])).strip().encode()
    start, end = sorted(data.draw(st.tuples(*[st.integers(1, len(text))] * 2)))
    parser = Parser("log", PROXIES)
    parser.feed(text[:start] + data.draw(st.binary(max_size=3)).replace(b"\n", b"") + text[end:] + b"\n")
    assert parser.tally.requests + parser.tally.unparsed == 1


def test_doubtful_addresses_are_not_guessed():
    assert not len(parse("203.0.113.9 " + line()))
    assert not len(parse("203.0.113.9, " + line()))
    posing = "x: " + HAPROXY.format("203.0.113.9", "").partition('"')[0]
    for user in (posing, "x: 203.0.113.9:80"):
        assert not len(parse("10.1.1.1 " + line(user=user, tail=' "a" "b"')))
    for forwarded in ('"-"', '"192.0.2.7, unknown"', '"192.0.2.7'):
        assert parse(line("10.0.0.1", tail=f' "-" "-" {forwarded}'))[0, r.MARKS] & r.PROXY


def test_files_merge_in_order_and_bad_ones_are_errors(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "PIECE", 20_000)
    times = WHEN + np.arange(3000) + np.random.default_rng(1).integers(0, 30, 3000)
    for index in range(3):
        text = "".join(line(stamp=str(time)) for time in times[index::3]) + "\nnonsense\n"
        (tmp_path / str(index)).write_bytes(gzip.compress(text.encode()) if index else text.encode())
    parsers = [Parser(str(index), Dialect()) for index in range(3)]
    batches = list(files.merged([files.read(tmp_path / parser.tally.log, parser) for parser in parsers]))
    assert len(batches) > 1
    assert (np.concatenate(batches)[:, r.TIME] // 10**6).tolist() == sorted(times)
    assert (parsers[0].tally.first_unparsed_line, parsers[0].tally.first_unparsed) == (1002, "nonsense")
    for content, cause in ((b"a\nb\n" + line().encode(), "2 of 3 lines"), (gzip.compress(b"x" * 99)[:-9], "damaged")):
        (tmp_path / "bad").write_bytes(content)
        with pytest.raises(InputError, match=cause):
            list(files.read(tmp_path / "bad", Parser("bad", Dialect())))


def test_a_log_is_followed_through_both_kinds_of_rotation(tmp_path):
    path = tmp_path / "access.log"
    follower = Follower(path, Dialect())
    assert not len(follower.poll(WHEN)) and "cannot read" in follower.problem
    with path.open("a", 1) as old:
        old.write(line("192.0.2.1") + line("192.0.2.2")[:20])
        old.flush()
        assert names(follower.poll(WHEN)) == ["192.0.2.1"] and follower.problem is None
        path.rename(tmp_path / "access.log.1")
        path.write_text(line("192.0.2.3"))
        old.write(line("192.0.2.2")[20:])
        assert names(follower.poll(WHEN)) == ["192.0.2.2", "192.0.2.3"]
    path.write_text(line("192.0.2.4") + line("192.0.2.5"))  # truncated, and already longer than before
    rows = follower.poll(WHEN + 7200)
    assert names(rows) == ["192.0.2.4", "192.0.2.5"] and rows[0, r.TIME] == (WHEN + 7200) * 10**6
    assert follower.tally.unparsed == 0
    follower.close()


def test_a_cloudflare_worker_cannot_name_another_client():
    text = "".join(
        line("172.70.1.1", tail=f' "-" "-" "192.0.2.7, {hop}"') for hop in ("2a06:98c0:3600::103", "172.70.1.2")
    )
    rows = parse(text, Dialect(Policy(proxies=("cloudflare",)).trusted))
    assert names(rows) == ["2a06:98c0:3600::/64", "192.0.2.7"]
    assert (rows[:, r.MARKS] & r.PROXY).tolist() == [r.PROXY, 0]
