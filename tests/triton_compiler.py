"""Compile, for a card that need not be here, every kernel that the back end launches. Prints one JSON line for each.

    python tests/triton_compiler.py CAPABILITY WIDTH PRECISION [KERNEL ...] [FIELD=VALUE ...]

It runs in a process of its own, because Triton's interpreter and its compiler cannot share one.
"""

import json
import sys
from dataclasses import replace
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from pccore.kernels.cuda import launching, tiles, trial
from pccore.kernels.cuda.engine import CudaEngine
from pccore.kernels.engine import NO_BLOCKS, Batch, Update

SHARED = {75: 64 << 10, 80: 163 << 10, 86: 99 << 10, 90: 227 << 10}  # The most for one block, by CUDA's guide.


def compile_all(capability, shape, wanted=lambda name: True):
    """Yields each kernel's name and compiled form."""
    driver = SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
        get_current_device=lambda: capability,
        get_current_stream=lambda device: 0,
    )
    triton.runtime.driver.set_active(driver)
    compiled = {}

    def launch(kernel, grid, *arguments, **options):
        if grid[0] and wanted(kernel.__name__):
            found = kernel.warmup(*arguments, grid=grid, **options, enable_fp_fusion=True)
            compiled[found.hash] = kernel.__name__, found

    launching.launch = launch
    circuit, rows = trial.specimen(shape)
    engine = CudaEngine(circuit, NO_BLOCKS, shape)
    engine._counted = 10**6 * (shape.align == 1)  # The unusual shape takes the unusual totals too: float64.
    engine.downward(Batch(rows, torch.empty(0, len(rows))), None, NO_BLOCKS, accumulate=True)
    engine.reestimate(engine.accumulated(), Update())
    for evidence in True, False:
        engine.workspace().choose(circuit.parameters, 0, 0, evidence)
    units = torch.zeros(rows.T.shape, dtype=torch.int64)
    engine.draw_categories(units, torch.zeros(rows.shape, dtype=torch.int32), 0, 0)
    return compiled.values()


if __name__ == "__main__":
    capability, width, precision, *words = sys.argv[1:]
    card, names = tiles.Card(int(capability), SHARED[int(capability)], 1 << 30), [w for w in words if "=" not in w]
    changes = {name: int(value) for name, value in (word.split("=") for word in words if "=" in word)}
    shape = replace(tiles.tiles_of_width(int(width), card, precision), **changes)
    for name, kernel in compile_all(card.capability, shape, lambda name: not names or name in names):
        tensor_cores = "mma" in kernel.asm["ptx"]
        print(json.dumps({"kernel": name, "spare": card.shared - kernel.metadata.shared, "mma": tensor_cores}))
