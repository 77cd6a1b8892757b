import json

import numpy as np
import pytest
from typer.testing import CliRunner

from netreeve.cli.main import application


@pytest.fixture(scope="session")
def command():
    """Runs a command in this process, and gives its JSON. Bad input raises InputError."""
    app = application()

    def run(*words):
        result = CliRunner().invoke(app, [*map(str, words), "--json"], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    return run


@pytest.fixture(scope="session")
def flows():
    """Made-up web and DNS conversations, and a reflection flood: a dict a flow."""

    def make(count, seed):
        random, rows = np.random.default_rng(seed), []
        for attack in random.random(count) < 0.4:
            tcp, packets = not attack and random.random() < 0.6, int(random.integers(1, 30))
            replies, client = 0 if attack else int(random.integers(1, 30)), int(random.integers(1024, 65535))
            rows.append({
                "attack": bool(attack), "proto": 6 if tcp else 17, "sport": 123 if attack else client,
                "dport": client if attack else 443 if tcp else 53, "ms": int(random.integers(1, 9000)),
                "packets": packets, "replies": replies, "payload": packets * (440 if attack else int(random.integers(30, 200))),
                "back": replies * int(random.integers(60, 1400)), "header": 40 if tcp else 28,
            })  # fmt: skip
        return rows

    return make
