"""The matrix products of a tied chain, which are nearly all of its work."""

import torch
from torch import Tensor


def matrix_product(left: Tensor, right: Tensor, out: Tensor, add: bool = False) -> Tensor:
    """Write `left @ right` to `out`, or add it. Either factor may be a transposed view; `out` is contiguous."""
    if out.is_cpu and out.dtype == torch.float32 and torch.backends.mkldnn.is_available():
        # On AMD processors oneDNN is twice as fast as MKL, which `mm` uses.
        found = torch.ops.mkldnn._linear_pointwise(left, right.T, None, "none", [], "")
        return out.add_(found) if add else out.copy_(found)
    return out.addmm_(left, right) if add else torch.mm(left, right, out=out)
