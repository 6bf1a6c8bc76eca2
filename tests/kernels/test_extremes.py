"""Underflow must never change an answer."""

from functools import cache

import naive
import numpy as np
import pytest
import torch
from cases import close
from random_circuits import DISCRETE, random_circuit, random_rows

import pccore as pc


def assert_agrees(circuit, rows):
    rows = np.array(rows, float)
    flows = naive.flows(circuit, rows)
    close(pc.log_prob(circuit, rows), naive.log_prob(circuit, rows))
    close(pc.unit_flows(circuit, rows), flows.units)
    close(pc.flows(circuit, rows), naive.flat_flows(circuit, rows, found=flows))


def every_row(variables):
    """Of binary values, with each also missing."""
    return np.array([0, 1, np.nan])[np.indices([3] * variables).reshape(variables, -1).T]


@cache
def chain():
    """10,000 variables, their rows, and the forward algorithm's scores."""
    random = np.random.default_rng(0)
    emit, move = random.dirichlet(np.ones(4), 3), random.dirichlet(np.ones(3), 3)
    rows, transition = random.integers(-1, 4, (3, 10_000)), None
    emission = joint = pc.inputs(9_999, pc.Categorical(4), probabilities=emit)
    for variable in reversed(range(9_999)):
        transition = pc.sum(joint, tie=transition) if transition else pc.sum(joint, weights=move)
        joint = pc.product(pc.inputs(variable, tie=emission), transition)
    belief, scores = np.full((3, 3), 1 / 3), np.zeros(3)
    for x in rows.T:
        belief = belief * np.vstack([emit.T, np.ones(3)])[x]
        scores += np.log(belief.sum(1))
        belief = belief / belief.sum(1, keepdims=True) @ move
    return pc.build(pc.sum(joint, weights=np.ones(3))), rows, scores


def test_a_chain_of_ten_thousand_variables(backend):
    circuit, rows, scores = chain()
    close(pc.log_prob(circuit, rows), scores, 1e-6)
    flows = pc.flows(circuit, rows)
    close(flows[: circuit.edges].sum(), 3 * 10_000, 1e-4)
    close(flows[circuit.edges :].view(4, 3).sum(1), np.bincount(rows[rows >= 0]), 1e-4)


@pytest.mark.parametrize("tiny", [1e-30, 1e-50])
@pytest.mark.parametrize("sparse", [False, True])
def test_answers_that_rest_on_a_blocks_smallest_unit(tiny, sparse, backend):
    """Variable 0 picks one of two states for good, and the other variables make one of them tiny ** 4."""
    states = pc.inputs(4, pc.Bernoulli(), p=[0.5, tiny])
    for variable in 3, 2, 1:
        joint = pc.product(pc.inputs(variable, pc.Indicator())[[0, 1, 0, 1]], states[[0, 0, 1, 1]])
        leak = 0 if sparse else tiny
        states = pc.sum(joint, weights=[[1, 1, leak, leak], [leak, leak, 1, tiny]])
    circuit = pc.build(pc.sum(pc.product(pc.inputs(0, pc.Indicator()), states), weights=[1, tiny]))
    assert circuit.parameters.dtype == (torch.float32 if tiny == 1e-30 else torch.float64)
    assert_agrees(circuit, every_row(5))
    if sparse:
        close(pc.log_prob(circuit, np.ones(5)), [5 * np.log(tiny)])
        evidence = [1, 1, 1, -1, 1]
        assert pc.sample(circuit, 70, evidence=evidence, seed=0).tolist() == 70 * [[1, 1, 1, 0, 1]]
        found = pc.most_probable(circuit, evidence)
        assert found.exact and found.rows.tolist() == [[1, 1, 1, 0, 1]]


@pytest.mark.parametrize("nested", [False, True])
def test_a_product_of_hundreds_of_disagreeing_children(nested, backend):
    leaves = [
        pc.inputs(v, pc.Bernoulli(), p=[0.99, 0.01, 0.001] if v < 200 else [0.01, 0.99, 0.001]) for v in range(400)
    ]
    children = [pc.product(*leaves[:200]), pc.product(*leaves[200:])] if nested else leaves
    circuit = pc.build(pc.sum(pc.product(*children), weights=[0.3, 0.6, 0.1]))
    rows = np.vstack([np.ones(400), np.zeros(400), random_rows(circuit, 5)])
    assert_agrees(circuit, rows)
    close(pc.edge_flows(circuit, rows[:1]), [1 / 3, 2 / 3, 0])


def test_gaussian_outliers(backend):
    x = pc.inputs(0, pc.Gaussian(), mean=[0, 2**-10, 50], variance=[1, 1, 0.25])
    circuit = pc.build(pc.sum(pc.product(x, pc.inputs(1, pc.Indicator(3))), weights=[1, 1, 1]))
    assert_agrees(circuit, [[value, y] for value in (0, 50, -1000, 1000.1, 1e5) for y in (0, 2, np.nan)])
    close(pc.log_prob(circuit, [[1e25, 0], [0, 0]]), [-5e49, np.log(1 / 3 / np.sqrt(2 * np.pi))])


def test_gaussians_far_from_zero(backend):
    circuit = pc.build(pc.sum(pc.inputs(0, pc.Gaussian(), mean=[1e9 + 1, 1e9 + 4], variance=0.25), weights=[1, 1]))
    assert circuit.parameters.dtype == torch.float32
    assert_agrees(circuit, 1e9 + np.array([[0.5], [2.4], [4.25], [np.nan]]))
    moments = pc.posterior_moments(circuit)
    close(moments.mean - 1e9, [[2.5]])
    close(moments.variance, [[2.5]])
    drawn = pc.sample(circuit, 2000, seed=0) - 1e9
    close([drawn.mean(), drawn.var()], [2.5, 2.5], 0.05)


def test_impossible_rows_add_no_flow_beside_ordinary_ones(backend):
    a, b = pc.inputs(0, pc.Bernoulli(), p=[0, 0.4]), pc.inputs(1, pc.Bernoulli(), p=[0.3, 0])
    joint = pc.product(a, b, pc.inputs(2, pc.Binomial(1), p=[0.2, 0.9]))
    circuit, rows = pc.build(pc.sum(pc.sum(joint, units=3))), every_row(3)
    impossible = (rows[:, :2] == 1).all(1)
    assert pc.log_prob(circuit, rows).isneginf().tolist() == impossible.tolist()
    assert not pc.flows(circuit, rows[impossible]).any()
    assert pc.posteriors(circuit, rows[impossible]).isnan().all()
    assert_agrees(circuit, rows)


@pytest.mark.parametrize("seed", range(24))
def test_fuzz_with_tiny_parameters(seed, backend):
    circuit = random_circuit(seed, DISCRETE + (2, 3) * (seed % 2), widest=9, extreme=True, deterministic=seed % 3 == 0)
    rows, exact = random_rows(circuit, 130, seed, missing=0.1), circuit.to(torch.float64)
    assert circuit.parameters.dtype == torch.float32
    for query in pc.log_prob, pc.unit_flows, pc.flows:
        close(query(circuit, rows), query(exact, rows).numpy())
