"""The fuzz targets of the binary parsers still fit the code."""

import importlib
import tempfile
from pathlib import Path

import pytest


@pytest.mark.parametrize("name", ["agents", "captures", "devices", "exports", "learner"])
def test_a_target_takes_its_seeds(name, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "fuzz")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    target = importlib.import_module(f"targets.{name}")
    seeds = list(target.seeds())
    assert len(seeds) > 10
    for seed in seeds:
        target.run(seed)
