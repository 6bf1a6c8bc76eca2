"""Probabilities of rows, whole or in part."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from pccore.circuit.circuit import Circuit
from pccore.circuit.scopes import require_tractable
from pccore.errors import InputError
from pccore.inference.evidence import (
    SoftEvidence,
    Variable,
    likelihoods,
    missing,
    pieces,
    positions,
    rows_for,
    without,
)
from pccore.kernels import passes
from pccore.storage.dataset import Data


def log_prob(circuit: Circuit, data: Data, *, soft: SoftEvidence | None = None) -> Tensor:
    """Each row's log-probability in nats, with its missing values summed out.

    `soft` weighs each value of some variables by a likelihood. The result is differentiable in those likelihoods
    and in the circuit's parameters.
    """
    data = rows_for(circuit, data)
    evidence = likelihoods(circuit, soft, len(data))
    scores = [
        passes.log_prob(circuit, rows, {v: likelihood[part] for v, likelihood in evidence.items()})
        for part, rows in pieces(circuit, data)
    ]
    return passes.joined(scores, circuit)


def log_marginal(circuit: Circuit, data: Data, variables: Iterable[Variable] | Variable) -> Tensor:
    """The log-probability of each row's values of `variables` alone."""
    require_tractable(circuit, "A marginal")
    hidden = np.ones(circuit.variables, bool)
    hidden[positions(circuit, variables)] = False
    data = rows_for(circuit, data, partial=True)
    return passes.joined(
        [passes.log_prob(circuit, without(rows, hidden)) for _, rows in pieces(circuit, data)], circuit
    )


def log_conditional(circuit: Circuit, query: Data, given: Data) -> Tensor:
    """log P(query | given), row by row; one row of either serves all of the other. NaN where `given` is impossible."""
    require_tractable(circuit, "A conditional")
    asked, known = (rows_for(circuit, data, partial=True).read() for data in (query, given))
    if len(asked) != len(known) and 1 not in (len(asked), len(known)):
        raise InputError(f"The query has {len(asked)} rows and the evidence {len(known)}. Give as many, or one.")
    joint = passes.log_prob(circuit, np.where(missing(asked), known, asked))
    conflict = torch.tensor(((asked != known) & ~missing(asked) & ~missing(known)).any(1), device=joint.device)
    return joint.masked_fill(conflict, -torch.inf) - passes.log_prob(circuit, known)
