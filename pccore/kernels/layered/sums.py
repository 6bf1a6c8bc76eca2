"""Sum units in log space. Dense blocks use a matrix product; whatever that cannot resolve goes edge by edge.

`values` [unit, row] are logarithms, in float64 where the device has it, because they grow with the variables.
Exponentials and products take the precision of `weights`.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from pccore.kernels.layered.plan import Sums

_ELEMENTS = 1 << 22


def upward(sums: Sums, weights: Tensor, values: Tensor, maximize: bool) -> None:
    remaining = torch.arange(len(sums.units), device=values.device)
    if sums.shape and not maximize:
        x, shift = _shifted(sums, values, weights.dtype)
        linear = _matrices(sums, weights) @ x
        values[sums.units] = (linear.log() + shift).flatten(0, 1)
        remaining = remaining[((linear < _resolution(linear)) & x.any(1, keepdim=True)).any(2).flatten()]
    for which in _pieces(sums, remaining, values.shape[1]):
        owner, edge, child = sums.edges(which)
        terms = values[child] + weights[edge, None].to(values.dtype).log()
        top = _largest(terms, owner, len(which))
        if not maximize:
            shift = top.nan_to_num(neginf=0)
            top = shift + torch.zeros_like(top).index_add_(0, owner, (terms - shift[owner]).exp()).log()
        values[sums.units[which]] = top


def downward(sums: Sums, weights: Tensor, values: Tensor, flows: Tensor, totals: Tensor | None) -> None:
    remaining = torch.arange(len(sums.units), device=values.device)
    if sums.shape:
        blocks, units, fan_in = sums.shape
        x, shift = _shifted(sums, values, weights.dtype)
        gap = shift - values[sums.units].view(blocks, units, -1)
        possible = gap < math.inf
        unresolved = (possible & (gap > -math.log(_resolution(x)))).any(2, keepdim=True)
        ratio = flows[sums.units].view_as(gap) * torch.where(possible & ~unresolved, gap.exp(), 0).to(x.dtype)
        matrices = _matrices(sums, weights)
        flows.index_add_(0, sums.children, (x * (matrices.mT @ ratio)).flatten(0, 1))
        if totals is not None:
            edges = sums.first_edge[::units, None] + torch.arange(units * fan_in, device=x.device)
            totals.index_add_(0, edges.flatten(), (matrices * (ratio @ x.mT)).flatten().to(totals.dtype))
        remaining = remaining[unresolved.flatten()]
    for which in _pieces(sums, remaining, values.shape[1]):
        owner, edge, child = sums.edges(which)
        unit = sums.units[which][owner]
        share = values[child] + weights[edge, None].to(values.dtype).log() - values[unit].nan_to_num(neginf=0)
        passed = flows[unit] * share.to(flows.dtype).exp()
        flows.index_add_(0, child, passed)
        if totals is not None:
            totals.index_add_(0, edge, passed.sum(1).to(totals.dtype))


def choose(sums: Sums, weights: Tensor, values: Tensor | None, active: Tensor, noise: torch.Generator | None) -> None:
    """Each active unit activates one child: a random one by its share, or without `noise` the best."""
    places, rows = active[sums.units].nonzero(as_tuple=True)
    step = max(1, _ELEMENTS // int(sums.length.max()))
    for which, row in zip(places.split(step), rows.split(step), strict=True):
        owner, edge, child = sums.edges(which)
        scores = weights[edge].log()
        if values is not None:
            scores = scores + values[child, row[owner]]
        if noise is not None:
            scores -= torch.empty_like(scores).exponential_(generator=noise).clamp(min=1e-30).log()
        best = scores == _largest(scores[:, None], owner, len(which))[owner, 0]
        winner = torch.zeros_like(which).scatter_reduce_(0, owner[best], child[best], "amin", include_self=False)
        active[winner, row] = True


def _shifted(sums: Sums, values: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    assert sums.shape
    x = values[sums.children].view(sums.shape[0], sums.shape[2], -1)
    shift = x.amax(1, keepdim=True).nan_to_num(neginf=0)
    return (x - shift).to(dtype).exp(), shift


def _matrices(sums: Sums, weights: Tensor) -> Tensor:
    assert sums.shape
    _, units, fan_in = sums.shape
    return weights.unfold(0, units * fan_in, 1).index_select(0, sums.first_edge[::units]).view(sums.shape)


def _resolution(like: Tensor) -> float:
    """Above this, terms that underflowed cannot matter."""
    return torch.finfo(like.dtype).tiny ** (2 / 3)


def _largest(terms: Tensor, owner: Tensor, count: int) -> Tensor:
    top = terms.new_full((count, terms.shape[1]), -math.inf)
    return top.scatter_reduce_(0, owner[:, None].expand_as(terms), terms, "amax")


def _pieces(sums: Sums, which: Tensor, rows: int) -> Iterator[Tensor]:
    if len(which):
        yield from which.split(max(1, _ELEMENTS // (int(sums.length.max()) * max(rows, 1))))
