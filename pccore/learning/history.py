"""What training reports after each epoch."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from pccore.circuit.circuit import Circuit


@dataclass(frozen=True)
class Report:
    """Log-likelihoods are weighted means in nats. The training one is over the epoch's batches, as each was met."""

    round: int
    epoch: int  # From 1, counted across rounds.
    step: int  # Updates so far.
    step_size: float
    train_log_likelihood: float
    valid_log_likelihood: float | None
    edges: int
    seconds: float
    circuit: Circuit = field(repr=False)

    def record(self) -> dict[str, Any]:
        """The numbers alone, fit for JSON: None stands for a likelihood of zero too."""
        return {name: None if value == -math.inf else value for name, value in vars(self).items() if name != "circuit"}


# A callback that returns True stops the training.
Callback = Callable[[Report], bool | None]


class History(list[dict[str, Any]]):
    """A callback that keeps each epoch's record."""

    def __call__(self, report: Report) -> None:
        self.append(report.record())
