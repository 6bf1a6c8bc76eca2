"""Compiling with Numba, and sharing work between threads."""

import hashlib
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from pathlib import Path
from typing import Any

import numba

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_SOURCES = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))
_INNER: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True, "_nrt": False}

# For functions that only compiled code calls: plain ones, ones whose vectors must stay in registers,
# and ones whose sums may be reordered.
routine: Any = numba.njit(**_INNER)
inlined: Any = numba.njit(forceinline=True, **_INNER)
reassociated: Any = numba.njit(forceinline=True, fastmath={"reassoc", "contract", "nsz"}, **_INNER)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, and keep it on disk."""
    # Numba's cache misses edits to callees in other files, so its name depends on the whole package.
    function.__qualname__ += "_" + _SOURCES.hexdigest()[:12]
    return numba.njit(function, cache=True, **_OPTIONS)


def in_threads(work: Callable[[int], None], threads: int) -> None:
    """Run `work(0)` here and `work(1)` to `work(threads - 1)` beside it."""
    others = [_pool(os.getpid()).submit(work, thread) for thread in range(1, threads)]
    try:
        work(0)
    finally:
        wait(others)
    for other in others:
        other.result()


@cache
def _pool(_process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1024, "pccore")
