import naive
import numpy as np
import pytest
import torch
from cases import case, close, every_case

import pccore as pc


def gradient(circuit, rows, factors, soft=None):
    parameters = circuit.parameters.clone().requires_grad_()
    (pc.log_prob(circuit.with_parameters(parameters), rows, soft=soft) @ torch.tensor(factors)).backward()
    return parameters.grad.double()


def learned(circuit):
    """Which parameters have a gradient: not zeros, indicators' values, or a Gaussian's centre and floor."""
    mask = circuit.parameters != 0
    for run in circuit.structure.leaf_runs:
        run.parameters(mask)[run.leaf.learned :] = False
    return mask


@every_case
def test_finite_differences(name, backend):
    c, random = case(name), np.random.default_rng(0)
    rows = c.rows[c.truth.possible][:65]
    factors, theta = random.normal(size=len(rows)), c.circuit.parameters.double()
    found = gradient(c.circuit, rows, factors)
    for _ in range(2):
        step = 1e-6 * theta * learned(c.circuit) * torch.tensor(random.normal(size=len(theta)))
        up, down = (naive.log_prob(c.circuit.with_parameters(theta + s), rows) @ factors for s in (step, -step))
        close(found @ step * 1e6, (up - down) / 2e-6, 1e-4)


def test_a_gaussians_centre_and_floor_have_no_gradient():
    assert not gradient(case("gaussian").circuit, [[1.5]], np.ones(1))[2:].any()


@pytest.mark.parametrize("name", ["mixed", "tables", "deterministic"])
def test_gradients_of_soft_evidence_are_posteriors(name, backend):
    c = case(name)
    soft = {v: torch.tensor(likelihood + 0.1, requires_grad=True) for v, likelihood in c.soft.items()}
    truth = naive.Enumeration(c.circuit, c.rows[:65], {v: value.detach().numpy() for v, value in soft.items()})
    pc.log_prob(c.circuit, c.rows[:65], soft=soft).sum().backward()
    for variable, likelihood in soft.items():
        close(likelihood.grad * likelihood, np.nan_to_num(truth.posteriors()[:, variable, : c.sizes[variable]]))


@pytest.mark.parametrize("name", ["tables", "deterministic"])
def test_zeros_in_soft_evidence_and_tables_leave_gradients_finite(name, backend):
    c = case(name)
    soft = {v: torch.tensor(likelihood, requires_grad=True) for v, likelihood in c.soft.items()}
    assert gradient(c.circuit, c.rows[:65], np.ones(65), soft).isfinite().all()
    assert all(likelihood.grad.isfinite().all() for likelihood in soft.values())


def test_certain_binomials_leave_gradients_finite(backend):
    circuit = pc.build(pc.sum(pc.inputs(0, pc.Binomial(3), p=[0, 0.5, 1])))
    assert gradient(circuit, [[0], [1], [3], [-1]], np.ones(4)).isfinite().all()
