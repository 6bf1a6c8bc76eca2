"""Random numbers that depend on the seed, the row and the place in the circuit, and so not on threads or batches."""

import numpy as np

from pccore.kernels.cpu.jit import inlined


@inlined
def _mixed(z: np.uint64) -> np.uint64:
    """The output function of SplitMix64."""
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@inlined
def stream(key: int, position: int) -> np.uint64:
    return _mixed(np.uint64(key) + np.uint64(position) * np.uint64(0x9E3779B97F4A7C15))


@inlined
def uniform(key: int, row: int) -> np.float32:
    """In [0, 1), with 23 bits, so that its product with a float32 stays below that number."""
    return np.float32(np.int32(stream(key, row) >> np.uint64(41))) * np.float32(2.0**-23)
