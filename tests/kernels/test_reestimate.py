from dataclasses import replace

import numpy as np
import pytest
import torch
from cases import case, close, every_case

import pccore as pc
from pccore.kernels.engine import Update
from pccore.kernels.passes import reestimate


@every_case
def test_both_back_ends_take_the_same_step(name):
    c = case(name)
    keep = 5 * torch.rand(len(c.circuit.structure.fixed), generator=torch.Generator().manual_seed(0)).double()
    smoothed = Update(2.5, 0.3, 0.7, inertia=1.5)
    for count, update in (
        (200, Update()),
        (1, Update()),
        (0, Update()),
        (9, smoothed),
        (9, replace(smoothed, keep=keep)),
    ):
        flows = pc.flows(c.circuit, c.rows[:count])
        fast, fast_totals = reestimate(c.circuit, flows, update)
        with pc.backend("torch"):
            plain, plain_totals = reestimate(c.circuit, flows, update)
        close(fast.parameters, plain.parameters.numpy())
        close(fast_totals, plain_totals.numpy())
        close(pc.log_prob(fast, np.full(len(c.sizes), np.nan)), [0])


@pytest.mark.parametrize("name", ["mixed", "tables-pruned"])
def test_weights_follow_the_formula_and_fixed_units_stay(name, backend):
    c = case(name)
    s, old = c.circuit.structure, c.circuit.weights.numpy()
    new = reestimate(c.circuit, pc.flows(c.circuit, c.rows), Update(2.0, 0.5, 0.1, inertia=3.0))[0]
    flows = c.flows.edges.sum(0)
    for row, edges in enumerate(np.split(np.arange(s.edges), s.row_start[1:-1])):
        counts = 2 * flows[edges] + 0.5 / len(edges)
        close(new.weights[edges], old[edges] if s.fixed[row] else 0.25 * counts / counts.sum() + 0.75 * old[edges])
    for run in s.leaf_runs:
        fixed = run.rows(torch.tensor(s.fixed))
        assert torch.equal(run.parameters(new.parameters)[:, fixed], run.parameters(c.circuit.parameters)[:, fixed])
