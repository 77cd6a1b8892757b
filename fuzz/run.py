"""Fuzz one parser: uv run --group fuzz fuzz/run.py TARGET --seconds 600

A target is a module in `targets/` with `seeds()`, which yields valid inputs, and `run(data)`. It may set MAX_BYTES.
InputError is a fine answer. Any other exception, a hang or a memory blow-up is a finding, and is saved in
`out/TARGET/`. Fuzzing goes on after an exception; a hang or a blow-up ends it.
"""

import argparse
import ctypes
import gc
import hashlib
import importlib
import os
import shutil
import sys
import tempfile
import time
import traceback
from pathlib import Path
from types import FunctionType

os.environ["NUMBA_BOUNDSCHECK"] = "1"  # before numba is imported
os.environ["NUMPY_MADVISE_HUGEPAGE"] = "0"  # or each fresh table costs megabytes of zeroing

from netreeve.model.errors import InputError

HERE = Path(__file__).parent
HANG_SECONDS, MEMORY_MB, MAX_BYTES = 60, 3000, 8192  # a kernel that no seed reached compiles within the hang limit
SLOW_SECONDS, M_MMAP_THRESHOLD = 2, -3


def instrument(atheris):
    """Add coverage feedback to the loaded product, but for the kernels, whose bytecode numba must read."""
    from numba.core.dispatcher import Dispatcher

    objects = gc.get_objects()
    kernels = {thing.py_func for thing in objects if issubclass(type(thing), Dispatcher)}
    for thing in objects:
        if type(thing) is FunctionType and thing not in kernels and "<locals>" not in thing.__qualname__:
            if "/netreeve/" in thing.__code__.co_filename and (thing.__module__ or "").startswith("netreeve."):
                # atheris never frees the result of a comparison that it traces, and numpy's are whole arrays.
                thing.__code__ = atheris.patch_code(thing.__code__, trace_dataflow="np" not in thing.__globals__)


class Trial:
    """Runs inputs, and keeps the first one for each place where the target fails."""

    def __init__(self, target, folder):
        self.target, self.folder, self.found, self.executions = target, folder, set(), 0

    def __call__(self, data):
        self.executions += 1
        if self.seconds(data) > SLOW_SECONDS and self.seconds(data) > SLOW_SECONDS:  # once may be the compiler
            self.keep("slow", data, f"took more than {SLOW_SECONDS} s of processor time")

    def seconds(self, data):
        began = time.process_time()
        try:
            self.target.run(data)
        except InputError:
            pass
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # a panic in polars is not an Exception
            frames = traceback.extract_tb(error.__traceback__)
            place = [frame for frame in frames if "/netreeve/" in frame.filename and "site-" not in frame.filename]
            last = (place or frames)[-1]
            self.keep(f"{type(error).__name__}-{Path(last.filename).stem}-{last.lineno}", data, traceback.format_exc())
        return time.process_time() - began

    def keep(self, name, data, why):
        if name not in self.found:
            self.found.add(name)
            (self.folder / name).write_bytes(data)
            print(f"FINDING {self.folder / name}\n{why}", flush=True)


def fuzz(target, folder, seconds):
    import atheris

    corpus, trial = folder / "corpus", Trial(target, folder)
    corpus.mkdir(parents=True, exist_ok=True)
    for seed in target.seeds():  # this also loads and compiles what the target needs
        (corpus / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
        trial(seed)
    instrument(atheris)
    ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 1 << 18)  # large tables then come zeroed, a page at a time
    deadline = time.monotonic() + seconds

    @atheris.instrument_func
    def step(data):
        trial(data)
        if time.monotonic() > deadline:  # libFuzzer's own limit would exit with 0 whatever was found
            print(f"{folder.name}: {trial.executions} executions, {len(trial.found)} findings", flush=True)
            shutil.rmtree(tempfile.tempdir)
            os._exit(bool(trial.found))

    flags = {
        "max_len": getattr(target, "MAX_BYTES", MAX_BYTES),
        "timeout": HANG_SECONDS,
        "rss_limit_mb": MEMORY_MB,
        "artifact_prefix": f"{folder}/",
    }
    atheris.Setup([sys.argv[0], str(corpus), *(f"-{name}={value}" for name, value in flags.items())], step)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("target", choices=sorted(path.stem for path in (HERE / "targets").glob("[a-z]*.py")))
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--replay", type=Path, metavar="FILE", help="run one saved input instead")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="netreeve-fuzz-") as tempfile.tempdir:
        target = importlib.import_module(f"targets.{options.target}")
        if options.replay:
            target.run(options.replay.read_bytes())
        else:
            fuzz(target, HERE / "out" / options.target, options.seconds)


if __name__ == "__main__":
    main()
