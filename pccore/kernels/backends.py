"""Choosing a back end."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np
import torch

from pccore.circuit.chains import chain_of
from pccore.circuit.circuit import Circuit
from pccore.errors import InputError
from pccore.kernels.cuda.tiles import PLANES
from pccore.kernels.engine import NO_BLOCKS, Engine
from pccore.kernels.layered.engine import TorchEngine

WIDE_ON_GPU = 512  # States of a tied chain, from which the library's matrix product is faster.


class Choice(NamedTuple):
    name: str = "cpu"
    precision: str = "float32"


_chosen = ContextVar("backend", default=Choice())  # noqa: B039


@contextmanager
def backend(name: str = "cpu", precision: str = "float32") -> Iterator[None]:
    """In this thread, use "torch" for everything, or else the fast back end of each float32 circuit's device.

    "cpu", the default, and "cuda" both mean the latter; but under Triton's interpreter "cuda" takes circuits on the
    processor too. `precision` is that of matrix products on a GPU: "float32", "bfloat16x3" or "bfloat16".
    """
    if name not in ("cpu", "cuda", "torch"):
        raise InputError(f"There is no back end {name!r}. Use 'cpu', 'cuda' or 'torch'.")
    if precision not in PLANES:
        raise InputError(f"There is no precision {precision!r}. Use one of {', '.join(PLANES)}.")
    token = _chosen.set(Choice(name, precision))
    try:
        yield
    finally:
        _chosen.reset(token)


def chosen() -> Choice:
    return _chosen.get()


def engine_for(circuit: Circuit, supplied: np.ndarray = NO_BLOCKS) -> Engine:
    if chosen().name != "torch" and not len(supplied) and _is_wide_chain(circuit):
        from pccore.kernels.chain.engine import ChainEngine  # It imports this module.

        tried = circuit.parameters.is_cuda and circuit.parameters.dtype == torch.float32
        if not (tried and isinstance(general_engine(circuit), TorchEngine)):
            return ChainEngine(circuit)
    return general_engine(circuit, supplied)


def _is_wide_chain(circuit: Circuit) -> bool:
    """On the CPU, narrower chains gain only by skipping padding, which a fixed state is the sign of."""
    if (chain := chain_of(circuit.structure)) is None:
        return False
    if circuit.parameters.is_cpu:
        return chain.states >= (256 if circuit.structure.fixed.any() else 1024) and len(chain.variables) <= 1024
    return circuit.parameters.is_cuda and chain.states >= WIDE_ON_GPU


def general_engine(circuit: Circuit, supplied: np.ndarray = NO_BLOCKS) -> Engine:
    """The back end that takes any shape."""
    parameters, (name, precision) = circuit.parameters, chosen()
    if name != "torch" and parameters.dtype == torch.float32:
        if parameters.is_cuda or (name == "cuda" and os.environ.get("TRITON_INTERPRET") == "1"):
            from pccore.kernels.cuda.trial import checked_engine

            return checked_engine(circuit, supplied, precision)
        if parameters.is_cpu:
            from pccore.kernels.cpu.engine import CpuEngine  # Numba takes a moment to import.

            return CpuEngine(circuit, supplied)
    return TorchEngine(circuit, supplied)
