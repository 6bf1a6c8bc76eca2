"""The circuit type, and views of its blocks."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pccore.circuit.columns import Column
from pccore.circuit.leaf import Leaf
from pccore.circuit.structure import Kind, Structure
from pccore.errors import InputError


@dataclass(frozen=True, eq=False, repr=False)
class Circuit:
    """A structure and one flat tensor of parameters. Neither is ever changed in place."""

    structure: Structure
    parameters: Tensor

    def __post_init__(self) -> None:
        expected = int(self.structure.parameter_start[-1])
        if self.parameters.shape != (expected,) or self.parameters.dtype not in (torch.float32, torch.float64):
            raise InputError(
                f"This structure takes {expected:,} parameters in one float32 or float64 vector; "
                f"got {list(self.parameters.shape)} of {self.parameters.dtype}."
            )

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.structure.columns

    @property
    def variables(self) -> int:
        return self.structure.variables

    @property
    def units(self) -> int:
        return int(self.structure.unit_start[-1])

    @property
    def edges(self) -> int:
        """Sum edges; tied ones count once."""
        return self.structure.edges

    @property
    def parameter_count(self) -> int:
        """Weights, and the parameters that leaves learn."""
        return self.edges + sum(run.leaf.learned * run.groups * run.units for run in self.structure.leaf_runs)

    @property
    def weights(self) -> Tensor:
        """One weight a sum edge."""
        return self.parameters[: self.edges]

    @property
    def blocks(self) -> list["Block"]:
        """Children come before their parents, and the root is last."""
        return [Block(self, number) for number in range(self.structure.blocks)]

    @property
    def root(self) -> "Block":
        return Block(self, self.structure.blocks - 1)

    def with_parameters(self, parameters: Tensor) -> "Circuit":
        return Circuit(self.structure, parameters)

    def to(self, *where: torch.device | torch.dtype | str) -> "Circuit":
        """The circuit on another device, in another precision, or both."""
        return self.with_parameters(self.parameters.to(*where))  # type: ignore[call-overload]

    def __repr__(self) -> str:
        return (
            f"Circuit({self.variables:,} variables, {self.units:,} units, "
            f"{self.edges:,} sum edges, {self.parameter_count:,} parameters)"
        )


@dataclass(frozen=True, repr=False)
class Block:
    """A view of one block of a circuit."""

    circuit: Circuit
    number: int

    @property
    def kind(self) -> str:
        """One of "input", "product" and "sum"."""
        return Kind(self.circuit.structure.kind[self.number]).name.lower()

    @property
    def size(self) -> int:
        return int(self.circuit.structure.size[self.number])

    @property
    def units(self) -> slice:
        """Its units' numbers in the circuit."""
        return slice(*self.circuit.structure.unit_start[self.number : self.number + 2].tolist())

    @property
    def span(self) -> slice:
        """Where a sum's or an input's parameters are among the circuit's."""
        structure = self.circuit.structure
        return slice(0, 0) if self.kind == "product" else structure.span(structure.group[self.number])

    @property
    def children(self) -> list["Block"]:
        return [Block(self.circuit, child) for child in self.circuit.structure.children(self.number).tolist()]

    @property
    def variable(self) -> int:
        self._require("input")
        return int(self.circuit.structure.variable[self.number])

    @property
    def leaf(self) -> Leaf:
        self._require("input")
        return self.circuit.structure.leaf(self.number)

    @property
    def packed(self) -> Tensor:
        """An input block's parameters [parameter, unit], as its family's methods take them."""
        return self._stored().view(self.leaf.width, self.size)

    @property
    def parameters(self) -> dict[str, Tensor]:
        """An input block's parameters by name, the unit first."""
        return self.leaf.unpack(self.packed)

    @property
    def indices(self) -> list[Tensor]:
        """For each child of a product block, the unit that each of the block's units takes."""
        self._require("product")
        picks = map(self.circuit.structure.picks, self.circuit.structure.links(self.number))
        return [torch.arange(self.size) if index is None else torch.tensor(index).long() for index in picks]

    @property
    def weights(self) -> Tensor:
        """A sum block's weights [unit, unit of its children end to end]; zero where there is no edge."""
        self._require("sum")
        structure, stored = self.circuit.structure, self._stored()
        group = structure.group[self.number]
        if not structure.sparse[group]:
            return stored.view(self.size, -1)
        pattern = torch.from_numpy(np.stack(structure.pattern(group))).to(stored.device)
        return stored.new_zeros(self.size, structure.fan_in[self.number]).index_put(tuple(pattern), stored)

    def __repr__(self) -> str:
        return f"Block({self.number}, {self.kind}, {self.size} units)"

    def _stored(self) -> Tensor:
        return self.circuit.parameters[self.span]

    def _require(self, kind: str) -> None:
        if self.kind != kind:
            raise AttributeError(f"Block {self.number} is of kind {self.kind}; only {kind} blocks have this.")
