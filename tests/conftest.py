import os

# numba checks no index by default. Every test runs with the checks on, in child processes too.
os.environ["NUMBA_BOUNDSCHECK"] = "1"
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from support.machine import Namespace, require_namespaces

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def private_state(tmp_path, monkeypatch):
    monkeypatch.setenv("NETREEVE_STATE", str(tmp_path / "state"))


@pytest.fixture(scope="session")
def data():
    """The public evaluation sets, which may not be redistributed."""
    folder = os.environ.get("NETREEVE_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("NETREEVE_DATA does not name the folder of evaluation data")
    return Path(folder).absolute()


@pytest.fixture
def stack():
    with ExitStack() as cleanups:
        yield cleanups


@pytest.fixture
def namespace(stack):
    """Makes network namespaces, which go with the test."""
    require_namespaces()
    return lambda: stack.enter_context(Namespace())
