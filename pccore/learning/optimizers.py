"""The kinds of EM. They differ in how much of the old parameters a batch leaves standing."""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from torch import Tensor

from pccore.circuit.circuit import Circuit
from pccore.errors import InputError
from pccore.inference.flows import top_down_by_row
from pccore.kernels.engine import Update
from pccore.kernels.passes import reestimate


class Step(NamedTuple):
    flows: Tensor
    scale: float  # What takes the batch's flows to the size of the whole data set...
    total: float  # ...whose rows weigh this much.
    size: float


@dataclass(frozen=True, kw_only=True)
class EM:
    """Full-batch EM. Each sum shares `pseudocount` evenly among its edges; each table, `leaf_pseudocount`."""

    pseudocount: float = 0.5
    leaf_pseudocount: float | None = None  # By default the same.
    pure: ClassVar[bool] = True  # False if `update` keeps anything outside its memory, and so must run in the driver.

    def __post_init__(self) -> None:
        for value in (self.pseudocount, self.leaf_pseudocount or 0):
            if not 0 <= value < math.inf:
                raise InputError(f"A pseudocount must be 0 or more; got {value}.")

    def rows_in_batch(self, rows: int) -> int:
        return rows

    def step_size(self, progress: float) -> float:
        """For `progress` from 0 at the first epoch to 1 at the last."""
        return 1.0

    def update(self, circuit: Circuit, step: Step, memory: Tensor | None) -> tuple[Circuit, Tensor | None]:
        """The next circuit, and what to remember for the next update."""
        return self._reestimate(circuit, step.flows, step.scale)[0], None

    def _reestimate(
        self, circuit: Circuit, flows: Tensor, scale: float, inertia: float = 0.0, keep: Tensor | None = None
    ) -> tuple[Circuit, Tensor]:
        leaves = self.pseudocount if self.leaf_pseudocount is None else self.leaf_pseudocount
        return reestimate(circuit, flows, Update(scale, self.pseudocount, leaves, inertia, keep))


@dataclass(frozen=True, kw_only=True)
class MiniBatchEM(EM):
    """new = (1 - step) old + step * the batch's estimate. The step falls geometrically to `final_step`."""

    batch_size: int | None = None  # By default it grows with the square root of the rows.
    step: float = 0.5
    final_step: float | None = None  # By default a twenty-fifth of `step`.

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.step <= 1 or not (self.final_step is None or 0 < self.final_step <= 1):
            raise InputError(f"A step must be above 0 and at most 1; got {self.step} and {self.final_step}.")
        if self.batch_size is not None and self.batch_size < 1:
            raise InputError(f"`batch_size` must be 1 or more; got {self.batch_size}.")

    def rows_in_batch(self, rows: int) -> int:
        return self.batch_size or (64 if rows < 1024 else 256 * max(1, round(math.sqrt(rows / 4000))))

    def step_size(self, progress: float) -> float:
        return self.step * ((self.final_step or self.step / 25) / self.step) ** progress

    def update(self, circuit: Circuit, step: Step, memory: Tensor | None) -> tuple[Circuit, Tensor | None]:
        return self._reestimate(circuit, step.flows, step.scale, inertia=1 / step.size - 1)[0], None


@dataclass(frozen=True, kw_only=True)
class StepwiseEM(MiniBatchEM):
    """Averages counts, not parameters, so a unit that a batch seldom used barely moves. The default."""

    def update(self, circuit: Circuit, step: Step, memory: Tensor | None) -> tuple[Circuit, Tensor | None]:
        # The running counts are the parameters times their row's total, so only the totals are remembered.
        odds = 1 / step.size - 1
        inertia, keep = (odds, None) if memory is None else (0.0, odds * memory)
        circuit, totals = self._reestimate(circuit, step.flows, step.scale, inertia, keep)
        return circuit, step.size * totals


@dataclass(frozen=True, kw_only=True)
class Anemone(MiniBatchEM):
    """new is proportional to (1 - step) * top-down probability * old + step * mean flow, with momentum on flows."""

    step: float = 0.4
    momentum: float = 0.9

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.momentum < 1:
            raise InputError(f"`momentum` must be from 0 to below 1; got {self.momentum}.")

    def update(self, circuit: Circuit, step: Step, memory: Tensor | None) -> tuple[Circuit, Tensor | None]:
        flows = step.flows * step.scale
        if memory is not None:
            flows.lerp_(memory, self.momentum)
        keep = (1 / step.size - 1) * step.total * top_down_by_row(circuit)
        return self._reestimate(circuit, flows, 1.0, keep=keep)[0], flows
