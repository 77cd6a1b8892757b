"""Where compiled code is kept, also for a user with no usable home."""

import atexit
import contextlib
import os
import shutil
import stat
import tempfile
from functools import cache
from pathlib import Path


@cache
def cache_root() -> Path:
    with contextlib.suppress(OSError, RuntimeError):  # the latter if the user has no home at all
        named, caches = os.environ.get("NETREEVE_CACHE"), os.environ.get("XDG_CACHE_HOME")
        root = Path(named or Path(caches or Path.home() / ".cache") / "netreeve")
        root.mkdir(parents=True, exist_ok=True)
        if os.access(root, os.W_OK):
            return root
    # What is cached gets run, so a folder that another user could write to is of no use.
    with contextlib.suppress(OSError):
        (root := Path(tempfile.gettempdir()) / f"netreeve-cache-{os.getuid()}").mkdir(0o700, exist_ok=True)
        if ((found := root.lstat()).st_uid, found.st_mode) == (os.getuid(), stat.S_IFDIR | 0o700):
            return root
    root = Path(tempfile.mkdtemp(prefix="netreeve-"))
    atexit.register(shutil.rmtree, root, ignore_errors=True)
    return root
