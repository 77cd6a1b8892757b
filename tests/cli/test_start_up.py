import subprocess
import sys

from support.daemon import netreeve


def test_compiled_kernels_load_without_the_compiler(tmp_path):
    netreeve("example", tmp_path / "flows.pcap")
    analyze = ["analyze", tmp_path / "flows.pcap", "--protect", "203.0.113.0/24"]
    compiled = netreeve(*analyze).stdout
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "netreeve", *analyze], capture_output=True, text=True
    )
    assert done.stdout == compiled
    assert "numba.core.caching" in done.stderr
    assert "scipy.linalg" not in done.stderr
