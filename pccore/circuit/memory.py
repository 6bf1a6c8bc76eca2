"""Large vectors, placed where the processor reads them fastest."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

_HUGE_PAGE = 2 << 20
_lent: ContextVar[np.ndarray | None] = ContextVar("lent", default=None)


def aligned(count: int, dtype: Any = np.float32, zeros: bool = True) -> np.ndarray:
    """A vector that starts on a cache line, or if large on a huge page, which NumPy asks for from 4 MB on."""
    size = int(count) * np.dtype(dtype).itemsize
    boundary = _HUGE_PAGE if size >= _HUGE_PAGE // 2 else 64
    buffer = (np.zeros if zeros else np.empty)(size + 2 * boundary, np.uint8)
    skip = -buffer.ctypes.data % boundary
    return buffer[skip : skip + size].view(dtype)


@contextmanager
def lending(room: np.ndarray | None) -> Iterator[None]:
    """The first vector of flows that fits `room` exactly is made there, which saves copying it."""
    token = _lent.set(room)
    try:
        yield
    finally:
        _lent.reset(token)


def flow_vector(count: int, dtype: Any, zeros: bool) -> np.ndarray:
    if (room := _lent.get()) is None or (len(room), room.dtype) != (count, dtype):
        return aligned(count, dtype, zeros)
    _lent.set(None)
    if zeros:
        room.fill(0)
    return room
