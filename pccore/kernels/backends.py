"""Choosing a back end."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import torch

from pccore.circuit.chains import chain_of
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
    if _chosen.get() != "torch" and not len(supplied) and _is_wide_chain(circuit):
        from pccore.kernels.chain.engine import ChainEngine  # It imports this module.

        return ChainEngine(circuit)
    return general_engine(circuit, supplied)


def _is_wide_chain(circuit: Circuit) -> bool:
    """On the CPU, narrower chains gain only by skipping padding, which a fixed state is the sign of."""
    if (chain := chain_of(circuit.structure)) is None:
        return False
    if circuit.parameters.is_cpu:
        return chain.states >= (256 if circuit.structure.fixed.any() else 1024) and len(chain.variables) <= 1024
    return circuit.parameters.is_cuda and chain.states >= 512


def general_engine(circuit: Circuit, supplied: np.ndarray = NO_BLOCKS) -> Engine:
    """The back end that takes any shape."""
    parameters = circuit.parameters
    if _chosen.get() == "cpu" and parameters.is_cpu and parameters.dtype == torch.float32:
        from pccore.kernels.cpu.engine import CpuEngine  # Numba takes a moment to import.

        return CpuEngine(circuit, supplied)
    return TorchEngine(circuit, supplied)
