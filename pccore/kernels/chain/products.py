"""The matrix products of a tied chain, which are nearly all of its work."""

from functools import cached_property

import torch
from torch import Tensor

from pccore.kernels.backends import chosen
from pccore.kernels.cuda.tiles import card_of, planes_for

DEPTH = 2048  # Tensor cores round down, so at full precision they add up no more terms than this at a time.


class Operand:
    """A matrix that remembers its bfloat16 planes, for several products."""

    def __init__(self, matrix: Tensor, transposed: "Operand | None" = None) -> None:
        self.matrix, self._transposed = matrix, transposed

    @property
    def T(self) -> "Operand":
        return Operand(self.matrix.T, self)

    @cached_property
    def planes(self) -> list[Tensor]:
        """Largest first. There are none where tensor cores are not used."""
        if self._transposed is not None:
            return [plane.T for plane in self._transposed.planes]
        rest, planes = self.matrix, list[Tensor]()
        if not rest.is_cpu and rest.dtype == torch.float32:
            for _ in range(planes_for(card_of(rest.device), chosen().precision)):
                rest = rest - planes[-1] if planes else rest
                planes.append(rest.bfloat16())
        return planes


def matrix_product(left: Tensor, right: Tensor | Operand, out: Tensor, add: bool = False) -> Tensor:
    """Write `left @ right` to `out`, or add it. Either factor may be a transposed view; `out` is contiguous."""
    right = right if isinstance(right, Operand) else Operand(right)
    if right.planes:
        for number, (a, b) in enumerate(_terms(Operand(left).planes, right.planes)):
            torch.addmm(out, a, b, out_dtype=torch.float32, beta=int(add or number > 0), out=out)
        return out
    if out.is_cpu and out.dtype == torch.float32 and torch.backends.mkldnn.is_available():
        # On AMD processors oneDNN is twice as fast as MKL, which `mm` uses.
        found = torch.ops.mkldnn._linear_pointwise(left, right.matrix.T, None, "none", [], "")
        return out.add_(found) if add else out.copy_(found)
    return out.addmm_(left, right.matrix) if add else torch.mm(left, right.matrix, out=out)


def _terms(left: list[Tensor], right: list[Tensor]) -> list[tuple[Tensor, Tensor]]:
    """The pairs of planes whose products are not negligible, smallest first."""
    small = [(left[k], right[order - k]) for order in range(len(left) - 1, 0, -1) for k in range(order + 1)]
    if len(left) < 3:
        return [*small, (left[0], right[0])]
    return [*small, *zip(left[0].split(DEPTH, 1), right[0].split(DEPTH), strict=True)]
