"""The quick part of packaging/check-install.sh."""

import os
import shlex
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from netreeve.lab.demo.plan import write_settings
from netreeve.model.cache import cache_root
from netreeve.model.errors import InputError
from netreeve.model.extras import require

ROOT = Path(__file__).parents[2]
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]


@pytest.mark.parametrize("extra", EXTRAS)
def test_a_missing_extra_names_its_libraries_and_this_python(extra):
    with pytest.raises(InputError) as refusal:
        require("no_such_module", extra)
    words = shlex.split(str(refusal.value).partition("with: ")[2])
    assert sys.executable in words
    assert set(map(Requirement, words[-len(EXTRAS[extra]) :])) == set(map(Requirement, EXTRAS[extra]))


def test_without_a_usable_home_the_cache_is_a_private_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NETREEVE_CACHE", str(tmp_path / "read-only"))
    monkeypatch.setattr(os, "access", lambda *_: False)  # root may write anywhere
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    private = tmp_path / f"netreeve-cache-{os.getuid()}"
    assert cache_root.__wrapped__() == cache_root.__wrapped__() == private
    private.chmod(0o777)
    assert cache_root.__wrapped__() != private
    private.rmdir()
    private.symlink_to(tempfile.mkdtemp())
    assert cache_root.__wrapped__() != private


def test_the_demos_agents_need_no_extra(tmp_path):
    program = "import runpy, sys; sys.modules['pyroute2'] = None; runpy.run_module('netreeve.lab.demo.agents', run_name='__main__')"
    command = [sys.executable, "-c", program, write_settings(tmp_path, 0, False)]
    done = subprocess.run(command, input="", capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
