"""What a card can do at most."""

from functools import partial

import torch

from benchmarks.gpu.sides import finish
from benchmarks.timing import best_seconds

# For estimates where there is no GPU: NVIDIA's data sheet, without sparsity. A launch is a node of a CUDA graph.
DATA_SHEET = {"name": "NVIDIA H100 SXM", "bytes": 3.35e12, "bfloat16": 989e12, "tf32": 495e12, "float32": 67e12}
LAUNCH_SECONDS = 2e-6
_CALLS = 4


def rates(device: str, size: int) -> dict[str, float | str]:
    """Each second: the bytes read and written by a copy, and the operations of a square matrix product."""

    def seconds(call: partial) -> float:
        return best_seconds(lambda: ([call() for _ in range(_CALLS)], finish()), 0.03) / _CALLS

    source = torch.rand(4 * size**2, device=device)
    name = "the CPU" if source.is_cpu else torch.cuda.get_device_name(device)
    found = {"name": name, "bytes": 2 * source.nbytes / seconds(partial(torch.empty_like(source).copy_, source))}
    for kind, dtype in ("bfloat16", torch.bfloat16), ("tf32", torch.float32), ("float32", torch.float32):
        torch.set_float32_matmul_precision("high" if kind == "tf32" else "highest")
        a, b, out = torch.randn(3, size, size, device=device, dtype=dtype)
        found[kind] = 2 * size**3 / seconds(partial(torch.mm, a, b, out=out))
    return found
