"""Memory of a process that runs for months."""

import ctypes
import gc

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, LARGE = -1, -3, 4 << 20


def settle_heap() -> None:
    """Call it once the start is over."""
    gc.freeze()  # or each full collection would walk the compiler's objects
    # Left alone, glibc takes the 32 MB copy of a saved baseline for the usual size, and then keeps twice that.
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(M_MMAP_THRESHOLD, LARGE)
    mallopt(M_TRIM_THRESHOLD, 2 * LARGE)
