"""Moving arrays to a device without waiting for it."""

from collections.abc import Callable, Hashable

import numpy as np
import torch
from torch import Tensor

from pccore.circuit.structure import Structure

_PINNED = 1 << 26  # Bytes. Larger arrays move once, not at each step, and torch never gives pinned memory back.


def upload(array: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """A copy from ordinary memory would first wait for all that the device has been asked to do."""
    if isinstance(array, Tensor):
        return array.to(device)
    if device.type != "cuda" or array.nbytes > _PINNED:
        return torch.tensor(array).to(device)
    staged = torch.empty(array.shape, dtype=getattr(torch, array.dtype.name), pin_memory=True)
    staged.numpy()[...] = array
    return staged.to(device, non_blocking=True)


def resident(s: Structure, key: Hashable, device: torch.device, make: Callable[[], np.ndarray] | None = None) -> Tensor:
    """An array that stays on the device as long as the structure lives: `make()`, or else its attribute `key`."""
    return s.cached((key, device), lambda: upload(make() if make else getattr(s, str(key)), device))
