"""The decorators that compile hot paths, and where their machine code is cached."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numpy.typing import NDArray

from netreeve.model.cache import cache_root

Array = NDArray[Any]
Record = Any  # one row of a structured array
Function = TypeVar("Function", bound=Callable[..., Any])

# Inside a kernel these are casts, and their result is an integer like any other.
int64 = cast(Callable[[Any], int], np.int64)
uint64 = cast(Callable[[Any], int], np.uint64)

PACKAGE = Path(__file__).parent.parent


@cache
def _cache_folder(package: Path) -> str:
    """numba notices changes only in a kernel's own file, so name the folder after all that it may inline."""
    digest = hashlib.sha256(f"{numba.__version__}{numba.config.BOUNDSCHECK}".encode())
    for path in sorted({*package.glob("*.py"), *(PACKAGE / "model").glob("*.py")}):
        source = path.read_bytes()
        if b"@kernel" in source or b"@inlined" in source or b"intrinsic(" in source:
            digest.update(source)
    return str(cache_root() / digest.hexdigest()[:16])


class _MachineCode(FunctionCache):  # type: ignore[misc]
    def load_overload(self, signature: Any, context: Any) -> Any:
        """numba would first import its whole compiler, and scipy with it, which is a third of a short command."""
        rtsys.initialize(context)
        return self._load_overload(signature, context)


def _compile(function: Function, **options: Any) -> Function:
    previous = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = _cache_folder(Path(function.__code__.co_filename).parent)
    try:
        compiled = numba.njit(nogil=True, error_model="numpy", **options)(function)
        compiled._cache = _MachineCode(function)
        return cast(Function, compiled)
    finally:
        numba.config.CACHE_DIR = previous


def kernel(function: Function) -> Function:
    """Compile without the GIL and without reference counts, so the function may not allocate.

    It may call kernels of its own folder and of `model`. One that uses numpy's reductions, such as `array.sum()`,
    imports scipy when it is loaded; the built-in `sum` does not.
    """
    return _compile(function, _nrt=False)


def inlined(function: Function) -> Function:
    """A small kernel that is merged into its callers."""
    return _compile(function, _nrt=False, forceinline=True)


@inlined
def mix(a: int, b: int) -> int:
    """A 64-bit hash of two integers. It is computed unsigned, since signed overflow is undefined."""
    x = (np.uint64(a) ^ np.uint64(b) * np.uint64(0x9E3779B97F4A7C15)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> np.uint64(32)) * np.uint64(0x94D049BB133111EB)
    return int64(x ^ x >> np.uint64(29))
