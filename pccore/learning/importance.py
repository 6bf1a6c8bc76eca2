"""How much each sum edge matters. Any function of a circuit and data that gives one number an edge will do."""

from collections.abc import Callable

import torch
from torch import Tensor

from pccore.circuit.circuit import Circuit
from pccore.errors import InputError
from pccore.inference.flows import edge_flows, top_down_by_row
from pccore.storage.dataset import Data

Importance = Callable[[Circuit, Data], Tensor]


def flow_importance(circuit: Circuit, data: Data) -> Tensor:
    """The expected number of rows that use the edge. It bounds the likelihood that pruning the edge loses."""
    return edge_flows(circuit, data)


def weight_importance(circuit: Circuit, data: Data = None) -> Tensor:
    return circuit.weights.detach()


def top_down_importance(circuit: Circuit, data: Data = None) -> Tensor:
    """The probability that a sample uses the edge."""
    lengths = torch.tensor(circuit.structure.row_length, device=circuit.parameters.device)
    return top_down_by_row(circuit)[: len(lengths)].repeat_interleave(lengths) * circuit.weights.detach()


def random_importance(circuit: Circuit, data: Data = None, *, seed: int = 0) -> Tensor:
    return torch.rand(circuit.edges, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def named_importance(importance: str | Importance, seed: int) -> Importance:
    named: dict[str, Importance] = {
        "flow": flow_importance,
        "weight": weight_importance,
        "top-down": top_down_importance,
        "random": lambda circuit, _: random_importance(circuit, seed=seed),
    }
    if not callable(importance) and importance not in named:
        raise InputError(f"There is no importance {importance!r}. Use {', '.join(named)}, or a function.")
    return importance if callable(importance) else named[importance]
