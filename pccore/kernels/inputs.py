"""Input blocks that are computed in torch by their family, for every back end."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pccore.circuit.circuit import Circuit
from pccore.circuit.families import Categorical, Indicator
from pccore.circuit.leaf import Leaf
from pccore.circuit.structure import LeafRun, Structure
from pccore.kernels.devices import upload

_ELEMENTS = 1 << 18  # Of a family's temporaries, so that they stay in the cache.
_DEVICE_ELEMENTS = 1 << 25  # On a GPU it is launches that cost.

Rows = np.ndarray | Tensor  # Encoded: on the host, or on the parameters' device.


def is_fused(leaf: Leaf) -> bool:
    """Whether back ends compute this family themselves."""
    return isinstance(leaf, Categorical | Indicator)


def widest(device: torch.device) -> torch.dtype:
    return torch.float32 if device.type == "mps" else torch.float64


def flow_dtype(circuit: Circuit) -> torch.dtype:
    """Moments need float64; counts take the parameters' precision."""
    parameters = circuit.parameters
    return parameters.dtype if all(map(is_fused, circuit.structure.leaves)) else widest(parameters.device)


def generator(device: torch.device, *entropy: int) -> torch.Generator:
    return torch.Generator(device).manual_seed(
        int(np.random.SeedSequence(entropy).generate_state(1, np.uint64)[0] >> 1)
    )


@dataclass(frozen=True)
class Strip:
    """Input blocks of one family and size, and where their units are among those of a `Selection`."""

    run: LeafRun
    groups: np.ndarray  # Within the run.
    variables: np.ndarray
    units: slice

    def parameters(self, flat: Tensor) -> Tensor:
        """[parameter, block, unit]"""
        return self.run.parameters(flat)[:, upload(self.groups, flat.device)]

    def of(self, values: Tensor) -> Tensor:
        """Its part of `values` [unit, row], as [block, unit, row]."""
        return values[self.units].unflatten(0, (len(self.variables), self.run.units))

    def observed(self, rows: Rows, device: torch.device) -> tuple[Tensor, Tensor]:
        """Values [block, row] with a stand-in for the missing ones, and which those are."""
        if isinstance(rows, Tensor):
            x = rows.T[upload(self.variables, device)].to(widest(device))
        else:
            kind = np.float64 if widest(device) == torch.float64 else np.float32
            values = rows[:, self.variables].T.astype(kind, order="C")
            x = torch.from_numpy(values) if device.type == "cpu" else upload(values, device)
        size = self.run.leaf.cardinality
        missing = x.isnan() if size is None else ~(x >= 0)
        return x.masked_fill_(missing, float(size is None)), missing


class Selection:
    """Some input blocks, ordered so that those of one family and size are neighbours."""

    def __init__(self, structure: Structure, blocks: np.ndarray) -> None:
        self.structure = structure
        self.blocks = blocks[np.argsort(structure.group[blocks], kind="stable")]
        self.units = int(structure.size[blocks].sum())

    @staticmethod
    def supplied(structure: Structure, variables: frozenset[int] = frozenset()) -> "Selection":
        """The blocks that back ends cannot compute, and all the blocks of `variables`."""

        def make() -> Selection:
            inputs = structure.inputs
            fused = np.array([is_fused(leaf) for leaf in structure.leaves])[structure.family[structure.group[inputs]]]
            return Selection(structure, inputs[~fused | np.isin(structure.variable[inputs], list(variables))])

        return structure.cached(("supplied", variables), make)

    def strips(self, rows: int, device: torch.device) -> Iterator[Strip]:
        elements = _ELEMENTS if device.type == "cpu" else _DEVICE_ELEMENTS
        groups, start = self.structure.group[self.blocks], 0
        for run in self.structure.leaf_runs if len(groups) else ():
            first, last = np.searchsorted(groups, [run.first, run.first + run.groups])
            step = max(1, elements // (run.units * max(rows, run.leaf.width)))
            for at in range(first, last, step):
                part = slice(at, min(at + step, last))
                units = slice(start, start := start + (part.stop - at) * run.units)
                yield Strip(run, groups[part] - run.first, self.structure.variable[self.blocks[part]], units)

    def log_values(
        self, parameters: Tensor, rows: Rows, soft: Mapping[int, Tensor] | None = None, maximize: bool = False
    ) -> Tensor:
        """[unit, row]. A missing value counts as 1, or with `maximize` as the unit's mode."""
        wide = widest(parameters.device)
        pieces = [parameters.new_empty(0, len(rows), dtype=wide)]
        for strip in self.strips(len(rows), parameters.device):
            leaf, theta = strip.run.leaf, strip.parameters(parameters)
            x, missing = strip.observed(rows, parameters.device)
            logs = leaf.log_prob(theta[..., None], x[:, None]).to(wide)
            if not missing.is_cpu or missing.any():  # Asking a GPU would wait for it.
                unseen = leaf.log_prob(theta, leaf.mode(theta).to(wide))[..., None] if maximize else 0
                logs = torch.where(missing[:, None], unseen, logs)
            for k, variable in enumerate(strip.variables.tolist() if soft else ()):
                if soft and variable in soft:
                    weighed = (soft[variable] @ leaf.table(theta[:, k].to(wide))).T
                    seen = soft[variable].gather(1, x[k, :, None].long()).T
                    factor = torch.where(missing[k], weighed, seen)
                    # Selecting the zeros away keeps 0 / 0 out of the gradient.
                    logs[k] = logs[k] + torch.where(factor > 0, factor, 0).log()
            pieces.append(logs.flatten(0, 1))
        return torch.cat(pieces)

    def add_statistics(self, totals: Tensor, parameters: Tensor, rows: Rows, flows: Tensor) -> None:
        """Add each unit's count and statistics, from its `flows` [unit, row]. Missing values add nothing."""
        for strip in self.strips(len(rows), parameters.device):
            x, missing = strip.observed(rows, parameters.device)
            seen = strip.of(flows).to(x.dtype) * ~missing[:, None]
            statistics = strip.run.leaf.accumulate(strip.parameters(parameters), x, seen)
            found = torch.cat([seen.sum(2)[None], statistics]).to(totals.dtype)
            strip.run.flows(totals).index_add_(1, upload(strip.groups, totals.device), found)


def chosen(
    structure: Structure, parameters: Tensor, units: Tensor, wanted: Callable[[Leaf], bool]
) -> Iterator[tuple[Leaf, tuple[Tensor, Tensor], Tensor]]:
    """Where `units` [variable, row] are of a wanted family: it, the (row, variable) places, and the parameters."""
    families = [(number, leaf) for number, leaf in enumerate(structure.leaves) if wanted(leaf)]
    if not families:
        return
    group = structure.group
    arrays = structure.unit_start[:-1], structure.family[group], structure.parameter_start[group], structure.size
    unit_start, family, parameter_start, size = (torch.tensor(array, device=units.device) for array in arrays)
    blocks = torch.searchsorted(unit_start, units.contiguous(), right=True) - 1
    found = family[blocks]
    for number, leaf in families:
        steps = torch.arange(leaf.width, device=units.device)[:, None]
        for places in (found == number).nonzero().split(max(1, 16 * _ELEMENTS // leaf.width)):
            variable, row = places.unbind(1)
            block = blocks[variable, row]
            first = parameter_start[block] + units[variable, row] - unit_start[block]
            yield leaf, (row, variable), parameters[first + steps * size[block]]
