"""Mixtures whose components share one Strudel structure, so that each row's edges are found only once."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import logsumexp, softmax

from pccore.circuit.circuit import Circuit
from pccore.errors import InputError, require_counts
from pccore.learning.strudel.builder import Builder
from pccore.learning.strudel.freezing import as_circuit, freeze
from pccore.learning.strudel.learner import Learner
from pccore.storage.dataset import Data
from pccore.structures.starts import require_room

COMPONENTS = 2, 4, 8, 16, 30
SHRINKAGE = 10.0  # A component's sum starts from this many rows' worth of the weights that all rows give it.
_STEPS, _TOLERANCE = 50, 1e-4


def strudel_ensemble(
    data: Data,
    valid: Data | None = None,
    *,
    components: int | None = None,
    bags: int = 1,
    splits: int | None = None,
    depth: int | None = None,
    edge_cost: float = 0.5,
    pseudocount: float = 1.0,
    seed: int = 0,
) -> Circuit:
    """A mixture of copies of one Strudel circuit, fitted by EM. It is structured-decomposable, but not deterministic.

    `valid`, or else a tenth of the rows, decides on `components` and `splits` where they are not given.
    Several `bags` average that many mixtures, each fitted to a resample of the rows. The rest is as for `strudel`.
    """
    require_counts(components=(components, 1), bags=(bags, 1))
    learner = Learner.of(data, valid, splits, depth, edge_cost, pseudocount, seed)
    if learner.filled:
        raise InputError(
            f"{learner.data.name} has missing values, and a Strudel ensemble needs complete rows. "
            "Fill them in or drop those rows, or use one Strudel circuit or an HCLT."
        )
    if components is None or splits is None:
        components, splits = _chosen(learner, components, splits, seed)
    shared, random = Shared(learner.grown(learner.final, splits)), np.random.default_rng(seed)
    shared.require_room(components * bags)
    rows = learner.final.counted
    draws = random.multinomial(rows, np.full(rows, 1 / rows), bags) if bags > 1 else np.ones((1, rows))
    weights, shares = map(np.hstack, zip(*(shared.fitted(components, draw, random) for draw in draws), strict=True))
    return as_circuit(shared.frozen, learner.data.columns, weights, shares / bags)


class Mixture(NamedTuple):
    weights: np.ndarray  # [edge, component]
    shares: np.ndarray  # [component]

    def log_joint(self, flows: csr_array) -> np.ndarray:
        """[row, component]"""
        return flows @ np.log(self.weights, dtype=np.float32) + np.log(self.shares)


class Shared:
    """A structure, and the 0/1 flows [row, edge] of its `train` and `held` rows."""

    def __init__(self, builder: Builder) -> None:
        self.frozen, self.pseudocount = freeze(builder), builder.graph.pseudocount
        number = np.empty(builder.graph.used["edges"][0], np.int32)
        number[self.frozen.edges] = np.arange(len(self.frozen.edges))
        self.train, self.held = (
            self._flows(number[part]) for part in np.split(builder.graph.route.T, [builder.counted])
        )

    def _flows(self, used: np.ndarray) -> csr_array:
        start = np.arange(len(used) + 1, dtype=np.int32 if used.size < 2**31 else np.int64) * used.shape[1]
        return csr_array((np.ones(used.size, np.float32), used.ravel(), start), (len(used), len(self.frozen.edges)))

    def require_room(self, copies: int) -> None:
        require_room(4.0 * sum(self.train.shape) * copies, "Use fewer components, bags or splits.")

    def fitted(self, components: int, row_weights: np.ndarray, random: np.random.Generator) -> Mixture:
        """EM, from clusters around random rows."""
        self.require_room(components)
        column = row_weights[:, None].astype(np.float32)
        prior = SHRINKAGE * self.frozen.weights(self.train.T @ column, self.pseudocount) * (components > 1)
        centres = self.train[random.choice(len(column), components, p=row_weights / row_weights.sum())]
        likeness = self.train @ centres.T.toarray() + random.random((len(column), components))
        responsibility, before = likeness.argmax(1)[:, None] == np.arange(components), -np.inf
        for _ in range(_STEPS):
            counts = (responsibility * column).astype(np.float32)
            shares = counts.sum(0, dtype=np.float64) + self.pseudocount / components
            weights = self.frozen.weights(self.train.T @ counts + prior, self.pseudocount)
            mixture = Mixture(weights, shares / shares.sum())
            joint = mixture.log_joint(self.train)
            responsibility, score = softmax(joint, 1), logsumexp(joint, 1) @ row_weights
            if abs(score - before) < _TOLERANCE * abs(score):
                break
            before = score
        return mixture

    def score(self, components: int, seed: int) -> float:
        """The log-likelihood of the held-out rows."""
        mixture = self.fitted(components, np.ones(self.train.shape[0]), np.random.default_rng(seed))
        return float(logsumexp(mixture.log_joint(self.held), 1).sum())


def _chosen(learner: Learner, components: int | None, splits: int | None, seed: int) -> tuple[int, int]:
    """Components take over some of the work of splits, so a mixture may do best with fewer than one circuit does."""
    best = learner.best_splits() if splits is None else 0
    scores = {}
    for count in sorted({0, best // 4, best}) if splits is None else [splits]:
        shared, before = Shared(learner.grown(learner.trial, count)), -np.inf
        for size in COMPONENTS if components is None else [components]:
            scores[size, count] = score = shared.score(size, seed)
            if score <= before:
                break
            before = score
    size, count = max(scores, key=scores.__getitem__)
    return size, learner.scaled(count) if splits is None else splits
