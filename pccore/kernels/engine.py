"""What a back end implements."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pccore.circuit.circuit import Circuit
from pccore.kernels.devices import upload

NO_BLOCKS = np.empty(0, np.int64)


@dataclass(frozen=True)
class Batch:
    """Encoded rows, and the log-values [unit, row] of the input blocks that the back end does not compute."""

    rows: np.ndarray
    supplied: Tensor
    placed: Tensor | None = None  # The same rows, if they are on the device already.

    def take(self, rows: np.ndarray | slice) -> "Batch":
        return Batch(self.rows[rows], self.supplied[:, rows], None if self.placed is None else self.placed[rows])

    def codes(self, device: torch.device) -> Tensor:
        """[row, variable] Whole numbers, with -1 where missing."""
        rows = upload(self.rows, device) if self.placed is None else self.placed
        return rows.nan_to_num(-1).clamp(-1, 2**24).int() if rows.is_floating_point() else rows


@dataclass(frozen=True)
class Update:
    """Each row of parameters becomes, before it is normalised,

        counts + (keep + inertia * the total of counts) * old parameters,

    where counts = scale * flows + a pseudocount that is shared out evenly over the row.
    """

    scale: float = 1.0
    sum_pseudocount: float = 0.0
    leaf_pseudocount: float = 0.0
    inertia: float = 0.0
    keep: Tensor | None = None  # [row]


class Engine(ABC):
    """One use of a back end on one circuit. It computes categorical and indicator inputs, except those `supplied`.

    Log-probabilities are float64. An impossible row scores minus infinity, and has no flow.
    """

    def __init__(self, circuit: Circuit, supplied: np.ndarray = NO_BLOCKS) -> None:
        self.structure, self.parameters, self.supplied = circuit.structure, circuit.parameters.detach(), supplied

    @abstractmethod
    def upward(self, batch: Batch) -> Tensor:
        """Each row's log-probability."""

    @abstractmethod
    def downward(
        self, batch: Batch, weights: Tensor | None, reported: np.ndarray, accumulate: bool
    ) -> tuple[Tensor, Tensor]:
        """The log-probabilities, and the flows [unit, row] of the `reported` blocks, times the rows' weights."""

    @abstractmethod
    def accumulated(self) -> Tensor:
        """The flows of edges and categorical tables, over all the downward passes that accumulated."""

    @abstractmethod
    def choose(self, batch: Batch, key: int, first_row: int) -> tuple[Tensor, Tensor]:
        """The log-probabilities, and an input unit [variable, row] drawn from each row's posterior."""

    @abstractmethod
    def choose_freely(self, count: int, key: int, first_row: int) -> Tensor:
        """Input units [variable, row] drawn with no evidence. The next call may overwrite them."""

    @abstractmethod
    def draw_categories(self, units: Tensor, out: Tensor, key: int, first_row: int) -> None:
        """Where `units` [variable, row] is a categorical or an indicator, draw from it into `out` [row, variable]."""

    @abstractmethod
    def reestimate(self, flows: Tensor, update: Update) -> tuple[Tensor, Tensor]:
        """New weights and tables beside the other parameters as they were, and each row's total before normalising."""
