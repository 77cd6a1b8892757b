import json
import subprocess

import httpx
import pytest
from support.daemon import Running, netreeve
from support.gnmi import Target
from support.machine import require, wait_for

from netreeve.app import settings, yang
from netreeve.app.learner.questions import MOST, Open, Questions
from netreeve.app.learner.views import Question
from netreeve.lab.traffic import Stream
from netreeve.model.errors import InputError


def valid(folder, data, kind):
    require("yanglint")
    (folder / "netreeve.yang").write_text(yang.module())
    (folder / "data.json").write_text(json.dumps(data))
    done = subprocess.run(
        ["yanglint", "-t", kind, folder / "netreeve.yang", folder / "data.json"], capture_output=True, text=True
    )
    print(done.stderr)
    return done.returncode == 0


def test_a_flood_from_counters_to_evidence_feedback_and_rollback(tmp_path):
    require("openssl")
    with Target(tmp_path) as target:
        text = '[[protect]]\nprefix = "198.51.100.0/24"\n[learner]\ninterval = 0.1\nmethod = "forest"'
        text += target.table(tmp_path)
        with Running(tmp_path, text) as daemon:
            daemon.wait("model", 90, why="start", replaced=True)
            target.flood = {"eth1": 50_000}
            assert daemon.wait("alert", key="ddos:edge")["message"].startswith("edge eth1: likely flood")
            daemon.play([Stream("198.51.100.7", 17, 123, 0, 50_000, ((1, 468, 468, 0),))], 1.5)
            wait_for(
                lambda: any("a flood enters edge by eth1" in " ".join(e["evidence"]) for e in daemon.seen("incident"))
            )
            assert daemon.command("routers", "questions")[0]["interface"] == "eth1"
            assert valid(tmp_path, json.loads(netreeve("yang", "--live", "--state", daemon.state).stdout), "get")
            daemon.command("dismiss", "i-1")
            daemon.wait("alert", key="ddos:edge", cleared=True)
            daemon.wait("model", 60, why="feedback", replaced=True)
            url = json.loads((daemon.state / "api.json").read_text())["url"] + "/api/learner/"
            api = httpx.Client(
                base_url=url,
                headers={"Authorization": "Bearer " + (daemon.state / "operator.token").read_text().strip()},
                trust_env=False,
            )
            before = (daemon.state / "learner/edge.npz").read_bytes()
            assert api.post("routers/edge/rollback").json()["can_roll_back"]
            assert (daemon.state / "learner/edge.npz").read_bytes() != before
            assert api.get("routers/edge/interfaces").json()[0]["sensors"]["in-packets"] == pytest.approx(
                40_000, rel=0.01
            )
            assert (
                api.post("routers/edge/dismiss").status_code == api.get("routers/nobody/interfaces").status_code == 400
            )
            assert "sesame" not in json.dumps(daemon.events)
    (daemon.state / "learner/edge.npz").write_bytes(before[:-40])
    with Running(tmp_path, text) as daemon:
        assert "damaged" in wait_for(lambda: daemon.command("routers", "show")[0]["problem"])
        daemon.wait("alert", key="telemetry:edge:input")


def test_the_settings_fit_the_yang_module(tmp_path):
    text = '[modes]\nlearner="auto"\n[[protect]]\nprefix="192.0.2.0/24"\n[[learner.router]]\nname="a"\nprotocol="gnmi"\nhost="127.0.0.1"'
    data = yang.settings_data(settings.parse(text, tmp_path))
    assert valid(tmp_path, data, "config")
    data["netreeve:settings"]["learner"]["router"][0]["protocol"] = "telnet"
    assert not valid(tmp_path, data, "config")
    with pytest.raises(InputError, match="needs a password_file"):
        settings.parse(text.replace("gnmi", "snmp"), tmp_path)


def test_only_the_most_doubtful_questions_stay():
    questions = Questions()
    for number in range(2 * MOST):
        for name, doubt in ((f"q{number}", number / 100), (f"alike{number}", 0)):
            questions.offer(Open(Question(name, f"r{number}", "e0", 0, False, ""), None, doubt))
    assert [question.id for question in questions.listed()] == [
        f"q{number}" for number in range(2 * MOST - 1, MOST - 1, -1)
    ]
