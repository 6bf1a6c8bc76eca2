"""The circuits and rows. All are seeded, so every process makes the same; large parameters never touch the host."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

import pccore as pc
from benchmarks import simulation
from pccore.circuit.structure import Structure
from pccore.structures.trees import over_tree


@dataclass(frozen=True)
class Work:
    structure: Structure
    rows: np.ndarray
    batch: int
    parameters: torch.Tensor | None = None  # By default they are drawn.

    def circuit(self, device: str) -> pc.Circuit:
        if self.parameters is not None:
            return pc.Circuit(self.structure, self.parameters.to(device))
        flat = torch.empty(int(self.structure.parameter_start[-1]), device=device)
        return pc.Circuit(self.structure, flat if flat.is_meta else _drawn(self.structure, flat))


@dataclass(frozen=True)
class Case:
    full: Callable[[], Work]
    quick: Callable[[], Work]
    goal: float | None = 2  # Times PyJuice's speed. None where it cannot express the circuit in blocks.
    deep: bool = False  # Thousands of levels.


def image(states: int, side: int = 28, count: int = 60_000, batch: int = 512, pruned: float = 0) -> Work:
    structure = _widened(_hclt(simulation.grid_tree(side), pc.Categorical(256)), states)
    return Work(_thinned(structure, pruned) if pruned else structure, simulation.rows(side**2, 256, count), batch)


def chain(states: int = 32, sites: int = 10_000, count: int = 4096, batch: int = 512) -> Work:
    structure = _widened(_hclt(np.arange(sites) - 1, pc.Bernoulli()), states)
    return Work(structure, simulation.haplotypes(sites, count), batch)


def blocks(sites: int = 10_000, count: int = 4096, batch: int = 512) -> Work:
    """The default model of pcgenomes as it is counted, at its starting rates."""
    from pcgenomes.models import chains, contexts, dense

    rows = simulation.haplotypes(sites, count)
    found = contexts.cluster(rows, contexts.cut(rows, np.zeros(sites)), dense.LEAST)
    circuit = chains.chains(found, np.zeros(count)).at(chains.starting_rates(len(found)))
    return Work(circuit.structure, rows, batch, circuit.parameters)


def tied(states: int, count: int, batch: int, tokens: int = 50_257, length: int = 32) -> Work:
    emission = joint = pc.inputs(length - 1, pc.Categorical(tokens), 2)
    transition = None
    for position in reversed(range(length - 1)):
        transition = pc.sum(joint, units=2, tie=transition)
        joint = pc.product(pc.inputs(position, tie=emission), transition)
    zipf = tokens ** np.random.RandomState(0).random_sample((count, length))
    return Work(_widened(pc.build(pc.sum(joint)).structure, states), zipf.astype(np.int32) - 1, batch)


_tiny = partial(image, side=3, count=72, batch=32)
CASES = {
    "hclt-64": Case(partial(image, 64), partial(_tiny, 16)),
    "hclt-256": Case(partial(image, 256), partial(_tiny, 32)),
    "hclt-1024": Case(partial(image, 1024), partial(_tiny, 64)),
    "pruned-80": Case(partial(image, 256, pruned=0.8), partial(_tiny, 32, pruned=0.8), goal=5),
    "pruned-95": Case(partial(image, 256, pruned=0.95), partial(_tiny, 32, pruned=0.95), goal=5),
    "genome-chain": Case(chain, partial(chain, 16, 12, 64, 32), goal=5, deep=True),
    "genome-blocks": Case(blocks, partial(blocks, 100, 64, 32), goal=None, deep=True),
    "hmm-4096": Case(partial(tied, 4096, 16_384, 512), partial(tied, 16, 64, 32, 300, 4)),
    "hmm-32768": Case(partial(tied, 32_768, 256, 256), partial(tied, 32, 32, 32, 300, 4)),
}


def _hclt(parents: np.ndarray, leaf: pc.Leaf) -> Structure:
    """With two states."""

    def make(variable: int, children: list[pc.Node]) -> pc.Node:
        return pc.sum(pc.product(pc.inputs(variable, leaf, 2), *children), units=1 if parents[variable] < 0 else 2)

    return pc.build(over_tree(parents, len(parents), make)).structure


def _widened(s: Structure, states: int) -> Structure:
    """Every block but the root gets `states` units. Building it so would draw all its parameters on the host."""
    size = np.where(s.size > 1, states, 1)
    rows = size[s.group_block]
    return replace(s, size=size, fixed=np.zeros(rows.sum(), bool), row_length=np.full(rows[s.family < 0].sum(), states))


def _thinned(s: Structure, fraction: float) -> Structure:
    """That share of the edges is removed at random. The root and the diagonals stay, so that every unit is used."""
    states, groups = int(s.row_length[0]), s.sum_groups - 1
    chance = ((1 - fraction) * states - 1) / (states - 1)
    keep = np.random.default_rng(0).random((groups, states, states), np.float32) < chance
    keep |= np.eye(states, dtype=bool)
    column = (np.flatnonzero(keep) % states).astype(np.int32)
    return replace(
        s, sparse=np.arange(len(s.family)) < groups, row_length=np.append(keep.sum(2), states), column=column
    )


def _drawn(s: Structure, flat: torch.Tensor) -> torch.Tensor:
    flat.uniform_(-8, 0, generator=torch.Generator(flat.device).manual_seed(0)).exp_()
    weights, lengths = flat[: s.edges], torch.tensor(s.row_length, device=flat.device)
    if s.sparse.any():
        weights /= torch.segment_reduce(weights, "sum", lengths=lengths).repeat_interleave(lengths)
    else:
        rows = weights.view(len(lengths), -1)
        rows /= rows.sum(1, keepdim=True)
    for run in s.leaf_runs:
        tables = run.parameters(flat)
        tables /= tables.sum(0)
    return flat
