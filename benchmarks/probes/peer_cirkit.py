"""cirkit's speed, through its public calls."""

from typing import Any

import numpy as np
import torch
from cirkit.backend.torch.em_optimizer import EM
from cirkit.pipeline import PipelineContext
from cirkit.templates.region_graph.algorithms.utils import tree2rg
from cirkit.templates.utils import Parameterization, name_to_input_layer_factory, parameterization_to_factory

from benchmarks import simulation
from benchmarks.probes import peer
from benchmarks.settings import Case
from benchmarks.timing import seconds_of


class Model:
    """An HCLT with the fewest parameters that cirkit offers, stored as probabilities, which its EM needs."""

    def __init__(self, variables: int, states: int, categories: int) -> None:
        plain = parameterization_to_factory(Parameterization("uniform", initialization_kwargs={"convex": True}))
        symbolic = tree2rg(simulation.tree(variables)).build_circuit(
            input_factory=name_to_input_layer_factory("categorical", num_categories=categories, probs_factory=plain),
            sum_product="cp-t",
            sum_weight_factory=plain,
            num_input_units=states,
            num_sum_units=states,
        )
        self.circuit = PipelineContext("torch", semiring="lse-sum", fold=True, optimize=True).compile(symbolic)
        self.optimizer = EM(self.circuit, lr=1.0, pseudocount=0.5)

    @torch.inference_mode()
    def log_prob(self, rows: torch.Tensor | np.ndarray) -> torch.Tensor:
        return self.circuit(torch.as_tensor(rows)).flatten()

    def expect(self, rows: torch.Tensor) -> None:
        self.circuit(rows).sum().backward()

    def maximise(self) -> None:
        self.optimizer.step()
        self.optimizer.zero_grad()


def speeds(*fields: Any) -> dict[str, Any]:
    case = Case(*fields)
    peer.cap_memory()
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    _check()
    model, rows = Model(case.variables, case.states, case.categories), _rows(case.variables, case.categories, case.rows)
    likelihood, scoring = peer.best_batch(model.log_prob, rows, 32, case.seconds)
    expectation, training = peer.best_batch(model.expect, rows, 32, case.seconds)
    return {
        "likelihood": likelihood,
        "EM step": len(rows) / (len(rows) / expectation + seconds_of(model.maximise)),
        "batches": {"likelihood": scoring, "EM step": training},
        "parameters": sum(tensor.numel() for tensor in model.circuit.parameters()),
    }


def _check() -> None:
    """A step in several batches is the step in one, raises the likelihood, and leaves a distribution."""
    whole, split = Model(**peer.SMALL), Model(**peer.SMALL)
    split.circuit.load_state_dict(whole.circuit.state_dict())
    rows = _rows(peer.SMALL["variables"], peer.SMALL["categories"], 256)
    before = split.log_prob(rows).mean()
    peer.require_normalised(split.log_prob)
    for model, batch in ((whole, 256), (split, 64)):
        for part in rows.split(batch):
            model.expect(part)
        model.maximise()
    peer.require_normalised(split.log_prob)
    torch.testing.assert_close(split.log_prob(rows), whole.log_prob(rows), rtol=1e-4, atol=1e-4)
    assert split.log_prob(rows).mean() > before, "cirkit's EM step did not learn."


def _rows(variables: int, categories: int, count: int) -> torch.Tensor:
    return torch.from_numpy(simulation.rows(variables, categories, count)).long()
