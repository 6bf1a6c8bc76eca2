"""Strudel: a Chow-Liu tree, grown by splits (Dang, Vergari and Van den Broeck 2020)."""

import math
from collections import deque
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np

from pccore.circuit.circuit import Circuit
from pccore.circuit.columns import Column
from pccore.errors import InputError, require_counts
from pccore.inference.evidence import missing, training_data
from pccore.inference.sampling import sample
from pccore.learning.batches import hold_out
from pccore.learning.optimizers import EM
from pccore.learning.strudel.builder import Builder
from pccore.learning.strudel.freezing import as_circuit, freeze
from pccore.learning.training import fit
from pccore.storage.dataset import Data, Dataset, dataset, from_codes
from pccore.structures.information import best_tree
from pccore.structures.observed import chow_liu, discrete_sizes
from pccore.structures.starts import require_room

PATIENCE = 300  # Splits without a gain on the held-out rows.
_EPOCHS = 5  # Of EM, where values are missing.


def strudel(
    data: Data,
    valid: Data | None = None,
    *,
    splits: int | None = None,
    depth: int | None = None,
    edge_cost: float = 0.5,
    pseudocount: float = 1.0,
    seed: int = 0,
) -> Circuit:
    """A smooth, deterministic and structured-decomposable circuit, fitted to discrete data by counting.

    `valid`, or else a tenth of the rows, decides how many splits to make, unless `splits` gives their greatest number.
    A split copies the sums whose leave-one-out gain is above `edge_cost` nats for each new edge, and is skipped if it
    does not pay. With a `depth` it is always made, and copies that many levels of the tree, as in the paper.
    """
    learner = Learner.of(data, valid, splits, depth, edge_cost, pseudocount, seed)
    builder = learner.grown(learner.final, learner.scaled(learner.best_splits()) if splits is None else splits)
    frozen = freeze(builder)
    weights = frozen.weights(builder.graph.edges["count"][frozen.edges, None], pseudocount)
    circuit = as_circuit(frozen, learner.data.columns, weights, np.ones(1))
    if not learner.filled:
        return circuit
    return fit(circuit, learner.data, optimizer=EM(pseudocount=pseudocount), epochs=_EPOCHS, workers=1)


class Rows:
    """Complete rows, of which the first `counted` are trained on."""

    def __init__(self, columns: tuple[Column, ...], train: np.ndarray, held: np.ndarray) -> None:
        self.rows, self.counted, self.columns = np.concatenate([train, held]), len(train), columns

    @cached_property
    def tree(self) -> np.ndarray:
        train = self.rows[: self.counted]
        return best_tree(from_codes(train, self.columns), train, None)


@dataclass(frozen=True)
class Learner:
    """Choices are made on the rows `trial`, and the result is learned from `final`."""

    data: Dataset
    filled: bool  # Whether missing training values were drawn.
    trial: Rows
    final: Rows
    depth: int | None
    edge_cost: float
    pseudocount: float

    @staticmethod
    def of(
        data: Data,
        valid: Data | None,
        splits: int | None,
        depth: int | None,
        edge_cost: float,
        pseudocount: float,
        seed: int,
    ) -> "Learner":
        require_counts(splits=(splits, 0), depth=(depth, 0), seed=(seed, 0))
        if not 0 < pseudocount < math.inf or not 0 <= edge_cost < math.inf:
            raise InputError(
                f"`pseudocount` must be above 0, and `edge_cost` 0 or more; got {pseudocount} and {edge_cost}."
            )
        data = training_data(data)
        sizes = discrete_sizes(data, "Strudel")
        require_room(36.0 * sum(size**2 for size in sorted(sizes)[:-1]), "Use an HCLT.")
        given = data.read()
        rows = given if valid is None else np.concatenate([given, dataset(valid, data.columns).read()])
        if valid is not None and len(rows) == len(given):
            raise InputError("The validation data has no rows. Give some, or leave it out.")
        if missing(rows).any():
            rows = _completed(data, rows, seed)
        train, held = rows[: len(given)], rows[len(given) :]
        trial = final = Rows(data.columns, train, held)
        if valid is None:
            trial = Rows(data.columns, *(train[which] for which in hold_out(len(train), seed)))
        return Learner(data, bool(missing(given).any()), trial, final, depth, float(edge_cost), pseudocount)

    def grown(self, rows: Rows, splits: int) -> Builder:
        sizes = np.array([column.leaf.cardinality for column in rows.columns])
        builder = Builder(rows.tree, sizes, rows.rows, rows.counted, self.pseudocount)
        deque(islice(builder.splits(self.depth, self.edge_cost), splits), 0)
        return builder

    def best_splits(self) -> int:
        builder = self.grown(self.trial, 0)
        best, best_score = 0, builder.score
        for count, _ in enumerate(builder.splits(self.depth, self.edge_cost), 1):
            if builder.score > best_score:
                best, best_score = count, builder.score
            if count >= best + PATIENCE:
                break
        return best

    def scaled(self, splits: int) -> int:
        """More rows bear more splits."""
        return splits * self.final.counted // self.trial.counted


def _completed(data: Dataset, rows: np.ndarray, seed: int) -> np.ndarray:
    """Each missing value is drawn from a Chow-Liu tree of `data`, given the rest of its row."""
    tree = fit(chow_liu(data), data, epochs=_EPOCHS, workers=1)
    return dataset(sample(tree, evidence=from_codes(rows, data.columns), seed=seed), data.columns).read()
