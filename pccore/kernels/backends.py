"""Choosing a back end."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import torch

from pccore.circuit.circuit import Circuit
from pccore.errors import InputError
from pccore.kernels.engine import NO_BLOCKS, Engine
from pccore.kernels.layered.engine import TorchEngine

_chosen = ContextVar("backend", default="cpu")


@contextmanager
def backend(name: str) -> Iterator[None]:
    """Use "torch" for everything in this thread, or "cpu", the default, for float32 circuits on the processor."""
    if name not in ("cpu", "torch"):
        raise InputError(f"There is no back end {name!r}. Use 'cpu' or 'torch'.")
    token = _chosen.set(name)
    try:
        yield
    finally:
        _chosen.reset(token)


def engine_for(circuit: Circuit, supplied: np.ndarray = NO_BLOCKS) -> Engine:
    parameters = circuit.parameters
    if _chosen.get() == "cpu" and parameters.is_cpu and parameters.dtype == torch.float32:
        from pccore.kernels.cpu.engine import CpuEngine  # Numba takes a moment to import.

        return CpuEngine(circuit, supplied)
    return TorchEngine(circuit, supplied)
