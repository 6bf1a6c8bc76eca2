"""Underflow never changes an answer, and ordinary rows are not redone."""

import numpy as np
import pytest
import torch
from cases import close
from on_triton import GPU, assert_agrees, kernels, marks, placed, slow
from random_circuits import DISCRETE, random_circuit, random_rows

import pccore as pc
from pccore.kernels.cuda import patterns

pytestmark = marks
ALL = pc.log_prob, pc.flows, pc.unit_flows


@pytest.fixture
def redone(monkeypatch):
    """For each pass, how many rows were left to the slow kernel."""
    from pccore.kernels.cuda.workspace import Workspace

    counts, redo = [], Workspace.redo

    def counted(space, parameters, count, *arguments):
        counts.append(int(space.m.scores[:count].isnan().sum()))
        redo(space, parameters, count, *arguments)

    monkeypatch.setattr(Workspace, "redo", counted)
    return counts


def two_states(leak, tiny=1e-30):
    """Variable 0 picks one of two states for good, and the other variables make one of them tiny ** 3."""
    states = pc.inputs(3, pc.Bernoulli(), p=[0.5, tiny])
    for variable in 2, 1:
        joint = pc.product(pc.inputs(variable, pc.Indicator())[[0, 1, 0, 1]], states[[0, 0, 1, 1]])
        states = pc.sum(joint, weights=[[1, 1, leak, leak], [leak, leak, 1, tiny]])
    return pc.build(pc.sum(pc.product(pc.inputs(0, pc.Indicator()), states), weights=[1, tiny]))


@pytest.mark.parametrize("edge_cost", [0, 12])
def test_an_answer_that_rests_on_a_blocks_smallest_unit(edge_cost, redone, monkeypatch):
    monkeypatch.setattr(patterns, "EDGE_COST", edge_cost)
    assert_agrees(two_states(0), np.array([[1, 1, 1, 1], [0, 1, 1, 1], [1, 0, -1, 0]]), ALL, width=16)
    assert redone == [2, 2, 2]  # Those that pick the second state.


def test_sampling_given_such_a_row():
    with kernels(width=16):
        assert pc.sample(placed(two_states(0)), 5, evidence=[1, 1, 1, 1], seed=0).tolist() == 5 * [[1, 1, 1, 1]]


@pytest.mark.parametrize("nested", [False, slow(True)])
def test_a_product_of_many_disagreeing_children(nested, redone):
    leaves = [pc.inputs(v, pc.Bernoulli(), p=[0.9, 1e-9, 1e-10] if v < 6 else [1e-9, 0.9, 1e-10]) for v in range(12)]
    children = [pc.product(*leaves[:6]), pc.product(*leaves[6:])] if nested else leaves
    circuit = pc.build(pc.sum(pc.product(*children), weights=[0.3, 0.6, 0.1]))
    assert_agrees(circuit, np.repeat([[1], [0]], 12, 1), ALL, width=16)
    assert redone == 3 * [int(nested)]


def test_gaussian_outliers():
    x = pc.inputs(0, pc.Gaussian(), mean=[0, 2**-10, 50], variance=[1, 1, 0.25])
    circuit = pc.build(pc.sum(pc.product(x, pc.inputs(1, pc.Indicator(3))), weights=[1, 1, 1]))
    assert_agrees(circuit, np.array([[value, y] for value in (0, 50, -1000, 1e5) for y in (0, 2, np.nan)]), ALL)
    assert_agrees(circuit, np.array([[1e25, 0]]), [pc.log_prob])


def test_impossible_rows_add_no_flow_and_are_not_redone(redone):
    a, b = pc.inputs(0, pc.Bernoulli(), p=[0, 0.4]), pc.inputs(1, pc.Bernoulli(), p=[0.3, 0])
    circuit = pc.build(pc.sum(pc.sum(pc.product(a, b), units=3)))
    assert_agrees(circuit, np.array([[1, 1], [0, 1], [1, -1]]), ALL)
    assert not any(redone)


def test_a_parameter_that_is_not_a_number_shows():
    circuit = placed(pc.build(pc.sum(pc.sum(pc.inputs(0, pc.Bernoulli(), 3), units=3))))
    for place in 0, -1:
        parameters = circuit.parameters.clone()
        parameters[place] = torch.nan
        with kernels():
            assert pc.log_prob(circuit.with_parameters(parameters), [[1]]).isnan().all()


@pytest.mark.parametrize("seed", [0, *map(slow, range(1, 24 if GPU else 8))])
def test_fuzz_with_tiny_parameters(seed):
    circuit = random_circuit(seed, DISCRETE, widest=9, extreme=True, deterministic=seed % 3 == 0)
    assert_agrees(circuit, random_rows(circuit, 130 if GPU else 8, seed, missing=0.1), ALL[1:], width=16)


def test_a_long_chain_with_tied_parameters(redone):
    length = 10_000 if GPU else 30
    rows = np.random.default_rng(0).integers(4, size=(9, length))
    circuit = pc.hmm(rows, 3, tied=True)
    with kernels():
        scores, flows = pc.log_prob(placed(circuit), rows), pc.flows(placed(circuit), rows)
    close(scores.cpu(), pc.log_prob(circuit, rows).numpy(), 1e-6)
    close(flows.cpu(), pc.flows(circuit, rows).numpy(), 1e-4)
    assert not any(redone)
