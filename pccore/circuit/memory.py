"""Large vectors, placed where the processor reads them fastest."""

from typing import Any

import numpy as np

_HUGE_PAGE = 2 << 20


def aligned(count: int, dtype: Any = np.float32, zeros: bool = True) -> np.ndarray:
    """A vector that starts on a cache line, or if large on a huge page, which NumPy asks for from 4 MB on."""
    size = int(count) * np.dtype(dtype).itemsize
    boundary = _HUGE_PAGE if size >= _HUGE_PAGE // 2 else 64
    buffer = (np.zeros if zeros else np.empty)(size + 2 * boundary, np.uint8)
    skip = -buffer.ctypes.data % boundary
    return buffer[skip : skip + size].view(dtype)
