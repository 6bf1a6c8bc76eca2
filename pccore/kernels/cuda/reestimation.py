"""The M-step of weights and tables. It reads the flows twice, the second time from the cache, and makes no copies."""

from typing import Any, NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import tensor

from pccore.circuit.families import Categorical
from pccore.circuit.structure import Structure
from pccore.kernels.cuda import launching
from pccore.kernels.cuda.tiles import pieces
from pccore.kernels.devices import resident, upload
from pccore.kernels.engine import Update

CELLS = 2048  # In a tile.


class Step(NamedTuple):
    flows: Any
    old: Any
    new: Any
    totals: Any
    keep: Any  # Or None.
    fixed: Any
    scale: Any
    inertia: Any


def reestimate(s: Structure, old: Tensor, flows: Tensor, update: Update) -> tuple[Tensor, Tensor]:
    new, totals = torch.empty_like(old), old.new_zeros(len(s.fixed), dtype=torch.float64)
    keep = None if update.keep is None else update.keep.contiguous()
    fixed, rows = resident(s, "fixed", old.device), len(s.row_length)
    step = Step(
        flows.contiguous(), old.contiguous(), new, totals, keep, fixed, *map(float, (update.scale, update.inertia))
    )
    if rows:
        length, align = s.cached("row shape", lambda: _row_shape(s))
        arguments = resident(s, "row_start", old.device), rows, float(update.sum_pseudocount)
        lines = CELLS // length
        launching.launch(_sums, (triton.cdiv(rows, lines),), step, *arguments, LINES=lines, LENGTH=length, ALIGN=align)
    for strips, shape in s.cached(("table strips", old.device), lambda: _table_strips(s, old.device)):
        launching.launch(_tables, (len(strips),), step, strips, float(update.leaf_pseudocount), **shape)
    for run in s.leaf_runs:
        if not isinstance(run.leaf, Categorical):
            run.parameters(new).copy_(run.parameters(old))
    return new, totals


def _row_shape(s: Structure) -> tuple[int, int]:
    mean = s.edges / len(s.row_length)
    return 16 if mean <= 24 else 64 if mean <= 192 else 256, 1 if (s.row_start % 4).any() else 4


def _table_strips(s: Structure, device: torch.device) -> list[tuple[Tensor, dict[str, int]]]:
    """For each class of heights: strips of its tables' units, and the shape of its tiles."""
    groups = np.arange(s.sum_groups, len(s.family))
    heights = np.array([leaf.width * isinstance(leaf, Categorical) for leaf in s.leaves])[s.family[groups]]
    found = []
    for least, most, lines, length, warps in (0, 4, 64, 4, 4), (4, 2048, 32, 64, 4), (2048, 2**24, 16, 512, 8):
        if (which := (heights > least) & (heights <= most)).any():
            chosen = groups[which]
            units = np.diff(s.group_row)[chosen]
            table = np.stack([units, s.parameter_start[chosen], s.flow_start[chosen], s.group_row[chosen]], 1)
            owner, first = pieces(units, lines)
            shape = {
                "LINES": lines,
                "LENGTH": length,
                "ALIGN": 1 if (table[:, :3] % 4).any() else 4,
                "num_warps": warps,
            }
            found.append((upload(np.column_stack([table[owner], heights[which][owner], first]), device), shape))
    return found


@triton.jit(do_not_specialize=["count"])
def _sums(
    step: Step,
    row_start: tensor,
    count: tensor,
    pseudocount: tensor,
    LINES: tl.constexpr,
    LENGTH: tl.constexpr,
    ALIGN: tl.constexpr,
) -> None:
    rows = tl.program_id(0).to(tl.int64) * LINES + tl.arange(0, LINES)[:, None]
    inside = rows < count
    first = tl.load(row_start + rows, inside, 0) // ALIGN * ALIGN
    length = (tl.load(row_start + rows + 1, inside, 0) - first).to(tl.int32) // ALIGN * ALIGN
    _normalise(step, rows, inside, first, first, 1, length, tl.max(length), pseudocount, LINES, LENGTH)


@triton.jit
def _tables(
    step: Step, strips: tensor, pseudocount: tensor, LINES: tl.constexpr, LENGTH: tl.constexpr, ALIGN: tl.constexpr
) -> None:
    p = strips + 6 * tl.program_id(0).to(tl.int64)
    size, height = tl.load(p) // ALIGN * ALIGN, tl.load(p + 4).to(tl.int32)
    units = tl.load(p + 5) // LINES * LINES + tl.arange(0, LINES)[:, None]
    parameter, flow = tl.load(p + 1) // ALIGN * ALIGN + units, tl.load(p + 2) // ALIGN * ALIGN + units
    rows = tl.load(p + 3) + units
    _normalise(step, rows, units < size, parameter, flow, size, height, height, pseudocount, LINES, LENGTH)


@triton.jit
def _normalise(
    step: Step,
    rows: tensor,
    inside: tensor,
    parameter: tensor,
    flow: tensor,
    stride: tensor,
    length: tensor,
    longest: tensor,
    pseudocount: tensor,
    LINES: tl.constexpr,
    LENGTH: tl.constexpr,
) -> None:
    kind: tl.constexpr = step.flows.dtype.element_ty
    sums = tl.zeros((LINES, LENGTH), kind)
    for first in range(0, longest, LENGTH):
        steps = first + tl.arange(0, LENGTH)[None, :]
        sums += tl.load(step.flows + flow + steps * stride, inside & (steps < length), 0.0)
    counted = tl.sum(sums, 1, keep_dims=True).to(tl.float64) * step.scale + pseudocount
    kept = counted * step.inertia
    if step.keep is not None:
        kept += tl.load(step.keep + rows, inside, 0.0)
    total = counted + kept
    tl.store(step.totals + rows, total, inside)
    stays = (tl.load(step.fixed + rows, inside, 1) != 0) | (total <= 1e-25)
    share = tl.where(stays, 0.0, 1 / total)
    of_flow, of_old = (share * step.scale).to(kind), tl.where(stays, 1.0, share * kept).to(kind)
    smoothing = (share * pseudocount / tl.maximum(length, 1)).to(kind)
    for first in range(0, longest, LENGTH):
        steps = first + tl.arange(0, LENGTH)[None, :]
        there = inside & (steps < length)
        flows = tl.load(step.flows + flow + steps * stride, there, 0.0)
        old = tl.load(step.old + parameter + steps * stride, there, 0.0)
        tl.store(step.new + parameter + steps * stride, flows * of_flow + smoothing + old * of_old, there)
