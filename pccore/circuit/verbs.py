"""The three verbs that build any circuit by hand."""

import builtins
from typing import Any

import numpy as np
import torch

from pccore.circuit.families import Indicator
from pccore.circuit.leaf import Leaf
from pccore.circuit.nodes import Group, Node, normalized
from pccore.circuit.structure import Kind
from pccore.errors import InputError


def inputs(
    variable: int,
    leaf: Leaf | None = None,
    units: int | None = None,
    *,
    tie: Node | None = None,
    fixed: Any = False,
    **parameters: Any,
) -> Node:
    """A block of distributions over one variable.

    Give the family's `parameters` by name, one value a unit, or the number of `units` to start at random, or the
    block to `tie` them to. Learning leaves `fixed` units alone: one flag, or one for each unit.
    """
    if int(variable) != variable or variable < 0:
        raise InputError(f"Variables are numbered from 0; got {variable!r}.")
    if tie is not None:
        if tie.kind != Kind.INPUT or parameters or (leaf and tie.group and leaf != tie.group.leaf):
            raise InputError("An input block can be tied only to another, and then takes no parameters of its own.")
        return Node(Kind.INPUT, _tied_size(tie, units, fixed), group=tie.group, variable=int(variable))
    if not isinstance(leaf, Leaf):
        raise InputError(f"Give a leaf family such as `Categorical(3)` or `Bernoulli()`; got {leaf!r}.")
    values = None
    if parameters:
        packed = leaf.pack(**{name: torch.from_numpy(_numbers(value)) for name, value in parameters.items()})
        if packed.dim() != 2 or not packed.isfinite().all() or not leaf.allows(packed):
            raise InputError(f"Variable {variable}: these are not valid parameters of {leaf!r}: {parameters}.")
        values = packed.numpy()
    size = _size(units, values.shape[1] if values is not None else None, leaf)
    return Node(Kind.INPUT, size, group=Group(values, _flags(fixed, size), leaf), variable=int(variable))


def product(*children: Node) -> Node:
    """Unit i multiplies unit i of each child. Use `child[index]` to pair them otherwise; one unit serves all."""
    size = max(child.size for child in _blocks(children))
    if any(child.size not in (1, size) for child in children):
        sizes = [child.size for child in children]
        raise InputError(f"A product's children need equal sizes; got {sizes}. Pick units with `child[index]`.")
    blocks, picks = [], []
    for child in children:
        index = None
        if child.kind == Kind.PRODUCT and len(child.children) == 1:
            child, index = child.children[0], child.picks[0]
        if (child.size if index is None else len(index)) < size:
            index = np.full(size, 0 if index is None else index[0])
        blocks.append(child)
        picks.append(index)
    return Node(Kind.PRODUCT, size, blocks, picks)


def sum(
    *children: Node, units: int | None = None, weights: Any = None, tie: Node | None = None, fixed: Any = False
) -> Node:
    """A block of mixtures of the children's units, taken end to end.

    `weights` is [unit, child unit], dense or a SciPy sparse matrix. Rows are normalised, and a zero is no edge.
    Otherwise `units` mixtures start at random, or share the weights of the block `tie`.
    """
    fan_in = builtins.sum(child.size for child in _blocks(children))
    if tie is not None:
        if tie.kind != Kind.SUM or weights is not None or builtins.sum(c.size for c in tie.children) != fan_in:
            raise InputError("A sum can be tied only to a sum over as many units, and then takes no weights.")
        return Node(Kind.SUM, _tied_size(tie, units, fixed), children, group=tie.group)
    values = column = None
    if weights is None:
        row_length = np.full(_size(units, None), fan_in)
    else:
        values, row_length, column = _edges(weights, fan_in)
    size = _size(units, len(row_length))
    return Node(Kind.SUM, size, children, group=Group(values, _flags(fixed, size), None, row_length, column))


def _edges(weights: Any, fan_in: int) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    if hasattr(weights, "tocsr"):
        matrix = weights.tocsr().astype(np.float64)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        shape, values, row_length, column = matrix.shape, matrix.data, np.diff(matrix.indptr), matrix.indices
    else:
        matrix = np.atleast_2d(_numbers(weights))
        shape, values, row_length, column = matrix.shape, matrix[matrix != 0], (matrix != 0).sum(1), matrix.nonzero()[1]
    if shape[1:] != (fan_in,):
        raise InputError(f"The children have {fan_in} units, so weights must be [units, {fan_in}]; got {list(shape)}.")
    if not (np.isfinite(values).all() and (values > 0).all() and row_length.all()):
        raise InputError("Weights must be finite and not negative, with one above zero for each unit.")
    return normalized(values, row_length), row_length, None if (row_length == fan_in).all() else column


def _blocks(children: tuple[Node, ...]) -> tuple[Node, ...]:
    if not children or not all(isinstance(child, Node) for child in children):
        raise InputError("Pass one or more blocks, each as its own argument; unpack a list with `*`.")
    return children


def _size(units: int | None, implied: int | None, leaf: Leaf | None = None) -> int:
    if units is None:
        return implied or (leaf.categories if isinstance(leaf, Indicator) else 1)
    if units < 1 or implied not in (None, units):
        raise InputError(f"`units` is {units}; it must be at least 1, and agree with the parameters given.")
    return int(units)


def _tied_size(tie: Node, units: int | None, fixed: Any) -> int:
    if np.asarray(fixed).any():
        raise InputError("Tied blocks are fixed together. Give `fixed` to the block that the others are tied to.")
    return _size(units, tie.size)


def _flags(fixed: Any, size: int) -> np.ndarray:
    flags = np.array(fixed, bool)
    if flags.shape not in ((), (size,)):
        raise InputError(f"`fixed` must be one flag, or one for each of the {size} units; got {list(flags.shape)}.")
    return np.broadcast_to(flags, size)


def _numbers(values: Any) -> np.ndarray:
    return np.array(values.numpy(force=True) if isinstance(values, torch.Tensor) else values, np.float64)
