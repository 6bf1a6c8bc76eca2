"""The passes over encoded rows that every query and learner is made of, in bounded memory, on any back end."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from pccore.circuit.circuit import Circuit
from pccore.circuit.families import Categorical
from pccore.kernels.backends import backend, chosen, engine_for
from pccore.kernels.devices import resident, upload
from pccore.kernels.engine import Batch, Engine, Update
from pccore.kernels.inputs import Selection, is_fused, widest

Soft = Mapping[int, Tensor]  # For some variables, a likelihood [row, value].


class FlowPass(NamedTuple):
    flows: Tensor
    log_prob: Tensor


def batches(
    circuit: Circuit,
    supplied: Selection,
    rows: np.ndarray,
    soft: Soft | None = None,
    units: int = 0,
    placed: Tensor | None = None,
) -> Iterator[tuple[slice, Batch]]:
    """Few enough rows at a time for the supplied units, and for as many more `units` as the caller keeps a row."""
    units += supplied.units
    cells = 1 << (22 if circuit.parameters.is_cpu else 26)
    step = max(256 if units < 1 << 17 else 64, cells // units // 256 * 256) if units else max(len(rows), 1)
    for start in range(0, len(rows), step):
        part = slice(start, start + step)
        evidence = {variable: likelihood[part] for variable, likelihood in (soft or {}).items()}
        there = None if placed is None else placed[part]
        logs = supplied.log_values(circuit.parameters, rows[part] if there is None else there, evidence)
        yield part, Batch(rows[part], logs, there)


def log_prob(circuit: Circuit, rows: np.ndarray, soft: Soft | None = None, placed: Tensor | None = None) -> Tensor:
    """Differentiable in the parameters and the soft evidence. `placed` is the rows, if they are on the device too."""
    supplied = Selection.supplied(circuit.structure, frozenset(soft or ()))
    engine = engine_for(circuit, supplied.blocks)
    pieces = [
        _LogProb.apply(circuit.parameters, batch.supplied, batch, engine, circuit)
        for _, batch in batches(circuit, supplied, rows, soft, placed=placed)
    ]
    return joined(pieces, circuit)


@torch.no_grad()
def flows(
    circuit: Circuit, rows: np.ndarray, weights: np.ndarray | None = None, placed: Tensor | None = None
) -> FlowPass:
    supplied, device = Selection.supplied(circuit.structure), circuit.parameters.device
    engine, pieces = engine_for(circuit, supplied.blocks), []
    statistics = torch.zeros(
        int(circuit.structure.flow_start[-1]) * bool(supplied.units), dtype=widest(device), device=device
    )
    for part, batch in batches(circuit, supplied, rows, placed=placed):
        factors = None if weights is None else upload(weights[part], device).to(widest(device))
        scores, input_flows = engine.downward(batch, factors, supplied.blocks, accumulate=True)
        seen = batch.rows if batch.placed is None else batch.placed
        supplied.add_statistics(statistics, circuit.parameters, seen, input_flows)
        pieces.append(scores)
    totals = engine.accumulated()
    return FlowPass(totals.add_(statistics) if supplied.units else totals, joined(pieces, circuit))


def unit_flows(
    circuit: Circuit, rows: np.ndarray, blocks: np.ndarray, soft: Soft | None = None
) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """For some rows at a time: which, their log-probabilities, and the flows [unit, row] of `blocks`."""
    supplied = Selection.supplied(circuit.structure, frozenset(soft or ()))
    engine = engine_for(circuit, supplied.blocks)
    for part, batch in batches(circuit, supplied, rows, soft, int(circuit.structure.size[blocks].sum())):
        yield part, *engine.downward(batch, None, blocks, accumulate=False)


@torch.no_grad()
def reestimate(circuit: Circuit, flows: Tensor, update: Update) -> tuple[Circuit, Tensor]:
    """The M-step, and each row's total before normalising. Pseudocounts apply to weights and tables only."""
    structure, old = circuit.structure, circuit.parameters
    new, totals = engine_for(circuit).reestimate(flows, update)
    for run in structure.leaf_runs:
        if not is_fused(run.leaf):
            statistics, was = run.flows(flows), run.parameters(old).to(flows.dtype)
            count = update.scale * statistics[0]
            total = run.rows(totals).copy_((1 + update.inertia) * count)
            if update.keep is not None:
                total += run.rows(update.keep)
            estimate = run.leaf.blend(was, run.leaf.estimate(was, statistics[1:] / statistics[0]), count / total)
            free = ~run.rows(resident(structure, "fixed", old.device))
            run.parameters(new).copy_(torch.where(free & (count > 1e-20) & estimate.isfinite().all(0), estimate, was))
    return circuit.with_parameters(new), totals


def joined(pieces: list[Tensor], circuit: Circuit) -> Tensor:
    if len(pieces) == 1:
        return pieces[0]
    return torch.cat([circuit.parameters.new_empty(0, dtype=widest(circuit.parameters.device)), *pieces])


class _LogProb(torch.autograd.Function):
    """The gradient by a parameter is its flow over its value, and by a supplied log-value, its flow."""

    @staticmethod
    def forward(
        context: Any, parameters: Tensor, logs: Tensor, batch: Batch, engine: Engine, circuit: Circuit
    ) -> Tensor:
        context.save_for_backward(parameters, logs)
        context.rows, context.circuit, context.backend, context.supplied = (
            batch.rows,
            circuit,
            chosen(),
            engine.supplied,
        )
        return engine.upward(Batch(batch.rows, logs, batch.placed))

    @staticmethod
    @once_differentiable
    def backward(context: Any, weights: Tensor) -> tuple[Tensor | None, ...]:
        (parameters, logs), structure = context.saved_tensors, context.circuit.structure
        with backend(*context.backend):  # Autograd may call from another thread.
            engine = engine_for(context.circuit, context.supplied)
            _, input_flows = engine.downward(Batch(context.rows, logs), weights, context.supplied, accumulate=True)
        totals, counts = engine.accumulated(), torch.zeros_like(parameters)
        counts[: structure.edges] = totals[: structure.edges]
        for run in structure.leaf_runs:
            if isinstance(run.leaf, Categorical):
                run.parameters(counts).copy_(run.flows(totals))
        return torch.where(parameters != 0, counts / parameters, 0), input_flows.to(logs.dtype), None, None, None
