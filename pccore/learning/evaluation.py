"""Scoring a data set on workers, and pruning for it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pccore.circuit.circuit import Circuit
from pccore.distributed.local import usable_device
from pccore.distributed.workers import Workers
from pccore.inference.evidence import rows_for
from pccore.inference.flows import row_weights
from pccore.inference.likelihood import log_prob
from pccore.learning.importance import Importance, flow_importance, named_importance
from pccore.learning.pruning import prune, require_fraction
from pccore.storage.dataset import Data, Dataset

_BLOCK_CELLS = 2**24


@dataclass(frozen=True)
class Evaluation:
    log_probs: np.ndarray  # [row]
    weights: np.ndarray  # [row]
    variables: int

    @property
    def impossible_rows(self) -> int:
        return int(np.count_nonzero(self.weights[np.isneginf(self.log_probs)]))

    @property
    def possible_log_likelihood(self) -> float | None:
        """The weighted mean over the rows whose probability is above zero, if there are any."""
        possible = ~np.isneginf(self.log_probs)
        weights = self.weights[possible]
        return float(np.average(self.log_probs[possible], weights=weights)) if weights.any() else None

    @property
    def log_likelihood(self) -> float:
        """The weighted mean, in nats."""
        mean = self.possible_log_likelihood
        return -math.inf if self.impossible_rows or mean is None else mean

    @property
    def bits_per_dim(self) -> float:
        return -self.log_likelihood / (self.variables * math.log(2))


def evaluate(
    circuit: Circuit,
    data: Data,
    *,
    workers: Workers,
    weights: Any = None,
    device: str | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Evaluation:
    """Each row's log-probability. Workers take a block of rows at a time, so the data may be larger than memory."""
    data = rows_for(circuit, data)
    weights = row_weights(weights, len(data))
    step = max(1, min(math.ceil(len(data) / workers.count), _BLOCK_CELLS // circuit.variables))
    blocks = (data.shard(start, start + step) for start in range(0, len(data), step))
    log_probs, done = np.empty(len(data)), 0
    for scores in workers.map(partial(_log_probs, circuit, device), blocks):
        log_probs[done : (done := done + len(scores))] = scores
        if progress:
            progress(done, len(data))
    return Evaluation(log_probs, np.ones(len(data)) if weights is None else weights, circuit.variables)


def prune_for(
    circuit: Circuit,
    data: Data,
    fraction: float,
    *,
    workers: Workers,
    importance: str | Importance = flow_importance,
    seed: int = 0,
) -> Circuit:
    """`prune`, by an importance that is measured on `data`."""
    require_fraction(fraction)
    rank, data = named_importance(importance, seed), rows_for(circuit, data)
    if rank is not flow_importance:
        return prune(circuit, rank(circuit, data), fraction)
    flows = workers.flows(circuit, workers.load(data)).flows
    assert flows is not None
    return prune(circuit, flows[: circuit.edges], fraction)


def _log_probs(circuit: Circuit, device: str | None, rows: Dataset) -> np.ndarray:
    return log_prob(circuit.to(usable_device(device)), rows).numpy(force=True)
