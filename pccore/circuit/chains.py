"""Tied chains: hidden Markov models whose positions share one table of transitions and one of emissions."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import Tensor

from pccore.circuit import verbs
from pccore.circuit.circuit import Circuit
from pccore.circuit.families import Categorical
from pccore.circuit.nodes import freeze
from pccore.circuit.structure import Kind, Structure
from pccore.errors import InputError, require_counts


class ChainTables(NamedTuple):
    initial: Tensor  # [state]
    transitions: Tensor  # [from, to]
    emissions: Tensor  # [category, state]


@dataclass(frozen=True)
class Chain:
    """Its groups are always the transitions, the initial distribution and the emissions, in this order."""

    states: int
    variables: np.ndarray  # [position]

    def tables(self, flat: Tensor) -> ChainTables:
        """Views of the parameters, or of the flows."""
        h = self.states
        return ChainTables(flat[h * h : h * h + h], flat[: h * h].view(h, h), flat[h * h + h :].view(-1, h))


def chain_of(structure: Structure) -> Chain | None:
    return structure.cached("chain", lambda: _recognised(structure))


def chain_tables(circuit: Circuit, flows: Tensor | None = None) -> ChainTables:
    """Views of a tied chain's parameters, or of its `flows`."""
    if (chain := chain_of(circuit.structure)) is None:
        raise InputError(f"{circuit!r} is not a tied chain. Make one with `hmm(tied=True)` or `tied_chain`.")
    return chain.tables(circuit.parameters if flows is None else flows)


def tied_chain(initial: Tensor, transitions: Tensor, emissions: Tensor, length: int, fixed: bool = False) -> Circuit:
    """An HMM over `length` positions, with a copy of these probabilities, on their device. See `ChainTables`.

    With `fixed`, learning leaves the last state's transitions and emissions alone, as padding needs.
    """
    require_counts(length=(length, 2))
    states = initial.numel()
    if (initial.shape, transitions.shape, emissions.shape[1:]) != ((states,), (states, states), (states,)):
        shapes = ", ".join(str(list(table.shape)) for table in (initial, transitions, emissions))
        raise InputError(f"A chain takes tables of the shapes [state], [from, to] and [category, state]; got {shapes}.")
    flags = fixed & (np.arange(states) == states - 1)
    emission = joint = verbs.inputs(length - 1, Categorical(len(emissions)), states, fixed=flags)
    transition = None
    for position in reversed(range(length - 1)):
        transition = verbs.sum(joint, tie=transition) if transition else verbs.sum(joint, units=states, fixed=flags)
        joint = verbs.product(verbs.inputs(position, tie=emission), transition)
    structure = freeze(verbs.sum(joint))[0]
    circuit = Circuit(structure, transitions.new_empty(int(structure.parameter_start[-1])))
    for target, table in zip(chain_tables(circuit), (initial, transitions, emissions), strict=True):
        target.copy_(table)
    return circuit


def _recognised(s: Structure) -> Chain | None:
    states, block = int(s.size[0]), s.blocks - 1
    variables: list[int] = []
    if s.family.tolist() != [-1, -1, 0] or not isinstance(s.leaves[0], Categorical) or s.blocks != 3 * s.variables - 1:
        return None
    if s.sparse.any() or s.indexed.any() or (s.size[:-1] != states).any():
        return None
    while s.group[block] == (0 if variables else 1) and s.arity[block] == 1:
        joint = s.children(block)[0]
        if s.kind[joint] == Kind.INPUT:
            variables.append(s.variable[joint])
            return Chain(states, np.array(variables)) if len(set(variables)) == s.variables else None
        if s.kind[joint] != Kind.PRODUCT or s.arity[joint] != 2:
            break
        emission, block = sorted(s.children(joint), key=lambda child: s.kind[child])
        if s.kind[emission] != Kind.INPUT:
            break
        variables.append(s.variable[emission])
    return None
