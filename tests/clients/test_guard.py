import json

import numpy as np
import pytest
from support.daemon import netreeve

from netreeve.app.clients.report import judge_logs
from netreeve.app.clients.settings import Settings
from netreeve.decide.clients import judges, table, training
from netreeve.decide.clients.guard import Guard, shipped_weights
from netreeve.decide.clients.policy import Policy
from netreeve.lab.clients import teaching, visitors
from netreeve.lab.clients.visitors import START, client_number, requests_at, sent_by
from netreeve.model import requests as r
from netreeve.model.prefixes import parse_prefix
from netreeve.observe.requests.files import by_time


def key(text):
    return r.client_of(parse_prefix(text))


def paced(client, rate, seconds, delay=0, **fields):
    return sent_by(requests_at(np.arange(0, seconds, 1 / rate), **fields), key(client), delay)


def site(count=300, seed=1):
    rng = np.random.default_rng(seed)
    return [sent_by(visitors.ORDINARY[i % 4](rng, 200), client_number(i), rng.uniform(0, 900)) for i in range(count)]


def judged(parts, **policy):
    guard = Guard(Policy(**policy))
    guard.step(by_time(np.concatenate(parts)))
    return guard.verdicts


@pytest.mark.parametrize("marks", [0, r.REFERRED, r.STATIC])
def test_a_flood_is_throttled_and_then_blocked_and_visitors_are_not(marks):
    (found,) = judged([*site(), paced("192.0.2.7", 10, 120, 500, marks=marks)]).values()
    assert (found.client, found.verdict) == ("192.0.2.7", "block")
    assert found.at - START - 500 < 30 and 59 <= found.blocked_at - found.at < 70
    assert found.blocked_at < found.until < found.blocked_at + 2000


def test_a_slow_scanner_is_caught_but_an_outage_or_a_dead_link_is_not():
    paths = np.random.default_rng(1).integers(1 << 60, size=40)
    parts = [paced(f"192.0.{code - 400}.7", 0.3, 133, paths=paths, status=code) for code in (401, 404, 429, 502)]
    found = judged([*parts, paced("192.0.2.7", 0.3, 133, status=404)])
    assert [(v.client, v.cause) for v in found.values()] == [("192.0.4.7", "probing")]


@pytest.mark.parametrize("form", ["192.0.2.{}", "2001:db8:0:{:x}::1"])
def test_a_subnet_is_found_without_its_innocent_neighbour(form):
    members = [paced(form.format(i), 1 / 3, 100, 500 + i % 3) for i in range(1, 51)]
    neighbour = sent_by(visitors.browser(np.random.default_rng(1), 100), key(form.format(200)), 510)
    found = judged([*site(), *members, neighbour])
    assert {key(name) for name in found} == {key(form.format(i)) for i in range(1, 51)}
    assert all(v.at - START - 500 < 60 and v.subnet in ("192.0.2.0/24", "2001:db8::/48") for v in found.values())


def test_ipv6_addresses_count_by_64_and_rotating_64s_by_48():
    assert list(judged([paced(f"2001:db8::{i}", 1, 10) for i in range(9)])) == ["2001:db8::/64"]
    rows = sent_by(requests_at(np.arange(3000) / 50), key("2001:db8::") + np.arange(3000))
    assert list(judged([rows])) == ["2001:db8::/48"]


def test_a_site_where_bursts_are_usual_learns_that_but_not_from_one_client():
    newcomer = paced("192.0.2.7", 20, 2, 9000)
    crowd = [sent_by(paced("192.0.2.1", 20, 2), client_number(i), 30 * i - START) for i in range(100)]
    assert "192.0.2.7" not in judged([*crowd, newcomer])
    assert "192.0.2.7" in judged([*(paced("192.0.9.1", 20, 2, 150 * i) for i in range(59)), newcomer])


def test_proxies_are_never_held_and_flows_never_block():
    names = ["192.0.2.7", "162.158.0.1", "127.0.0.1", "192.0.3.7"]
    parts = [paced(name, 20, 200, marks=r.FLOW * (name == names[3])) for name in names]
    found = judged([*parts, paced("192.0.4.7", 20, 200, marks=r.PROXY)], proxies=("192.0.2.0/24",))
    assert {(v.client, v.verdict) for v in found.values() if not v.spared} == {("192.0.3.7", "throttle")}


def test_neither_batch_size_nor_later_lines_change_a_decision():
    rows = teaching.web_sample(2, 400, 60).rows
    whole, pieces = Guard(Policy()), Guard(Policy())
    whole.step(rows)
    for piece in np.array_split(rows[: len(rows) // 2], 37):
        pieces.step(piece)
    assert len(pieces.verdicts) > 40
    assert all(whole.verdicts[name].at == found.at for name, found in pieces.verdicts.items())


def test_a_full_table_gives_up_the_quietest_record():
    records = np.zeros(16, table.RECORD)
    records["key"], records["second"], records["seen"] = np.arange(16), START, 50
    records["seen"][[3, 9]], records["until"][3] = 1, START + 60
    assert table.place(records, 99, START, 0) == 9


@pytest.mark.parametrize("method", teaching.TRAINED)
def test_shipped_weights_work_on_unseen_traffic(method):
    sample = teaching.web_sample(7, 200, 90)
    flagged = teaching.peak_scores(sample, method, shipped_weights(method)) >= 1
    assert (flagged == sample.abusive).mean() > (0.85 if method == "count" else 0.96)


def test_the_live_unit_is_the_trained_one():
    sample, weights = teaching.web_sample(3, 10, 30), shipped_weights("dynamic")
    states, _ = training.dynamic_states(weights, teaching.lesson_of(sample, 40).inputs)
    last = np.flatnonzero(sample.senders == 5)[-1]
    step = judges.AT_REST + sample.rows[last, r.TIME] // 10**6 - START
    live = teaching.traced(sample, "dynamic", weights)[last, -1]
    assert live == pytest.approx(states[step + 1, 5] / weights[-1], rel=1e-4)


def test_the_adjoint_gradient_on_a_worked_example():
    weights, inputs = np.zeros(judges.DYNAMIC_SIZE), np.zeros((3, 1, table.KINDS))
    weights[[0, 1, 5, 9, 13]], inputs[:, 0, 0] = (0.5, 0.3, 0.8, 0.1, 1), (1, 0, 0.5)
    error, gradient = training.dynamic_gradient(weights, training.Lesson(inputs, np.ones((3, 1)), np.ones((3, 1))))
    assert [error, *gradient[[0, 1, 5, 9]]] == pytest.approx(
        [0.037048, 0.210823, -0.156945, -0.028007, -0.05893], abs=1e-6
    )


@pytest.mark.parametrize(
    ("gradient", "size"),
    [(training.dynamic_gradient, judges.DYNAMIC_SIZE), (training.feed_forward_gradient, judges.FEED_FORWARD_SIZE)],
)
def test_gradients_agree_with_finite_differences(gradient, size):
    rng = np.random.default_rng(1)
    weights, lesson = rng.normal(0.2, 0.2, size), training.Lesson(rng.random((6, 3, 5)), *rng.random((2, 6, 3)))
    numeric = [
        (gradient(weights + h, lesson)[0] - gradient(weights - h, lesson)[0]) / 2e-6 for h in np.eye(size) * 1e-6
    ]
    assert gradient(weights, lesson)[1] == pytest.approx(numeric, rel=1e-5, abs=1e-6)


def test_the_command(tmp_path):
    log = tmp_path / "access.log"
    lines = visitors.log_lines(by_time(np.concatenate([*site(20), paced("192.0.2.7", 10, 20)])))
    log.write_text("\x1b[2Jnonsense\n" + "".join(lines))
    done = netreeve("clients", log, log, "--json")
    report = json.loads(done.stdout)
    assert [(c["client"], c["verdict"], c["at"]) for c in report["clients"]] == [("192.0.2.7", "throttle", START + 2)]
    assert report["unparsed"] == 1 and "line 1" in done.stderr and "\x1b" not in done.stderr
    assert "192.0.2.7 is spared" in netreeve("clients", log, "--allow", "192.0.2.0/24").stdout
    assert "not an address" in netreeve("clients", log, "--proxy", "cdn", status=1).stderr


def logged(tmp_path, rows, change=lambda number, line: line, **settings):
    lines = visitors.log_lines(by_time(np.concatenate(rows)))
    (tmp_path / "log").write_text("".join(change(number, line) for number, line in enumerate(lines)))
    return judge_logs([tmp_path / "log"], Settings(**settings))


@pytest.mark.parametrize(
    ("address", "tail", "assets"),
    [("10.0.0.5", "", True), ("fd00::5", ' "203.0.113.{}"', False), ("198.51.100.5", ' "203.0.113.{}"', True)],
)
def test_an_unlisted_load_balancer_is_spared_and_named(tmp_path, address, tail, assets):
    def behind(number, line):
        line = address + line[line.index(" ") : -1] + tail.format(number % 200) + "\n"
        return line if assets else line.replace(".png", "")

    report = logged(tmp_path, site(), behind)
    assert (report.clients, len(report.spared)) == ([], 1) and "seems to be a proxy" in report.warnings[0]
    assert [v.verdict for v in logged(tmp_path, site(), behind, spare_likely_proxies=False).clients] == ["block"]


def test_many_agents_are_a_sign_of_a_proxy(tmp_path):
    rows = [paced("10.0.0.5", 10, 20)]
    assert len(logged(tmp_path, rows).clients) == 1
    assert len(logged(tmp_path, rows, lambda n, line: line.replace("x/140", f"x/{100 + n % 30}")).spared) == 1


def test_an_abuser_does_not_pass_for_a_proxy(tmp_path):
    def disguised(number, line):
        return line[:-2] + f'{number}" "203.0.113.{number % 200}"\n'

    for rows in ([*site(), paced("192.0.2.7", 10, 90, 500, marks=r.STATIC)], [paced("192.0.2.7", 10, 90)]):
        assert [v.client for v in logged(tmp_path, rows, disguised).clients] == ["192.0.2.7"]
    later = logged(tmp_path, [paced("10.0.0.7", 10, 90)], lambda n, line: disguised(n, line) if n > 50 else line)
    assert [v.verdict for v in later.clients] == ["block"]


def test_a_log_without_referers_spares_a_typist_but_no_flood_or_scan(tmp_path):
    paths = np.random.default_rng(1).integers(1 << 60, size=40)
    rows = [paced("192.0.2.7", 5, 10), paced("192.0.3.7", 10, 30), paced("192.0.4.7", 8, 5, paths=paths, status=404)]

    def haproxy(_, line):
        address, _, _, stamp, _, method, target, _, status, *_ = line.split()
        return f'{address}:9 {stamp}.000] in web/s 0/0/1/2/3 {status} 9 - - ---- 1/1/1/1/0 0/0 {method} {target} HTTP/1.1"\n'

    for form in (haproxy, lambda _, line: line[: line.index(' "-"')] + "\n"):
        found = {v.client: v.at - START for v in logged(tmp_path, rows, form, timezone="UTC").clients}
        assert found.keys() == {"192.0.3.7", "192.0.4.7"} and max(found.values()) < 15
    assert len(logged(tmp_path, rows).clients) == 3


@pytest.mark.parametrize(("client", "hints"), [("10.0.0.1", 1), ("192.0.2.7", 0)])
def test_a_private_address_is_pointed_out_as_a_likely_proxy(tmp_path, client, hints):
    (log := tmp_path / "access.log").write_text("".join(visitors.log_lines(paced(client, 10, 20))))
    assert sum("--proxy" in text for text in judge_logs([log], Settings()).warnings) == hints
