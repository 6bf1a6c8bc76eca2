"""The most probable completion of a row."""

from typing import NamedTuple

import torch
from torch import Tensor

from pccore.circuit.circuit import Circuit
from pccore.circuit.determinism import is_deterministic
from pccore.circuit.scopes import require_tractable
from pccore.inference.evidence import empty_rows, keep_observed, own_numbers, pieces, require_possible, rows_for
from pccore.kernels import inputs, passes
from pccore.kernels.engine import Batch
from pccore.kernels.layered.engine import TorchEngine
from pccore.storage.dataset import Data


class Completion(NamedTuple):
    rows: Tensor
    log_prob: Tensor  # Of the completed rows.
    exact: bool  # If not, they are the max-product approximation.


@torch.no_grad()
def most_probable(circuit: Circuit, data: Data | None = None) -> Completion:
    """Fill in each row's missing values. The answer is the exact MAP state if the circuit is deterministic."""
    require_tractable(circuit, "MAP")
    s, data = circuit.structure, rows_for(circuit, data, partial=True)
    supplied = inputs.Selection(s, s.inputs)
    engine, out = TorchEngine(circuit, supplied.blocks), empty_rows(circuit, len(data))
    step = max(1, (1 << 22) // supplied.units)
    for piece, whole in pieces(circuit, data):
        for start in range(0, len(whole), step):
            rows, made = whole[start : start + step], out[piece][start : start + step]
            best, units = engine.choose_best(Batch(rows, supplied.log_values(circuit.parameters, rows, maximize=True)))
            require_possible(best, data, piece.start + start)
            for leaf, place, parameters in inputs.chosen(s, circuit.parameters, units, lambda _: True):
                made[place] = leaf.mode(parameters).to(made.dtype)
            made.copy_(keep_observed(made, rows))
    scores = passes.log_prob(circuit, out.numpy(force=True))
    return Completion(own_numbers(circuit, out), scores, is_deterministic(circuit))
