"""Each kernel agrees with the torch back end in float64."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from cases import NAMES, case, close
from on_triton import DEVICE, GPU, assert_agrees, kernels, marks, placed, slow
from random_circuits import random_rows

import pccore as pc
from pccore.kernels.backends import engine_for
from pccore.kernels.cuda import ops, patterns, plan
from pccore.kernels.engine import NO_BLOCKS, Update
from pccore.kernels.passes import reestimate

pytestmark = marks
QUICK = "mixed", "discrete", "product", "input", "gaussian", "deterministic", "tables-pruned"
seeded = pytest.mark.parametrize("name", [name if name in QUICK else slow(name) for name in NAMES])
ROWS = 200 if GPU else 27


def tree(states, variables=5, categories=3, count=ROWS, parents=None):
    rows = np.random.default_rng(states).integers(categories, size=(count, variables))
    circuit = pc.hclt(rows, states, tree=parents)
    return circuit, random_rows(circuit, count, missing=0.2)


@seeded
def test_random_circuits(name):
    assert_agrees(case(name).circuit, case(name).rows[:ROWS], (pc.log_prob, pc.flows, pc.unit_flows), width=16)


@pytest.mark.parametrize("name", ["tables-pruned", slow("mixed-pruned"), slow("deterministic")])
def test_sparse_sums_edge_by_edge(name, monkeypatch):
    monkeypatch.setattr(patterns, "EDGE_COST", 0)
    assert_agrees(case(name).circuit, case(name).rows[:ROWS], (pc.flows, pc.unit_flows), width=16)


@pytest.mark.parametrize("name", ["wide", slow("tables-pruned")])
def test_operations_shared_among_programs(name, monkeypatch):
    monkeypatch.setattr("pccore.kernels.cuda.schedule.STRIPS", 0)
    monkeypatch.setattr(patterns, "EDGE_COST", 0)
    assert_agrees(case(name).circuit, case(name).rows[:ROWS], (pc.flows,), width=16, walk=0)


@pytest.mark.parametrize(
    ("states", "width"), [(7, 16), (33, 32), (64, 64), slow(150, 128), slow(256, 256), slow(300, 300)]
)
def test_every_shape_on_trees(states, width):
    assert_agrees(*tree(states, parents=[-1, 0, 0, 0, 1]), width=width)


def test_cards_without_bfloat16():
    assert_agrees(*tree(19), planes=0)


@pytest.mark.parametrize(("precision", "tolerance"), [("bfloat16x3", 1e-4), ("bfloat16", 5e-2)])
def test_lower_precisions(precision, tolerance):
    assert_agrees(*tree(32), tolerance=tolerance, precision=precision)


def test_row_counts_and_several_passes(monkeypatch):
    monkeypatch.setattr(plan, "MOST_ROWS", 64)
    circuit, rows = tree(5, 2, count=300 if GPU else 65)
    exact, fast = circuit.to(torch.float64), placed(circuit)
    for count in 0, 1, len(rows), 31, 1, len(rows):  # A count that comes again replays a graph.
        for query in pc.log_prob, pc.flows:
            with kernels():
                close(query(fast, rows[:count]).cpu(), query(exact, rows[:count]).numpy())


@pytest.mark.parametrize("size", [1e-30, 1, 1e30])
def test_row_weights_of_any_size(size):
    circuit, rows = tree(5, 3)
    weights = np.random.default_rng(0).random(len(rows)) * (np.arange(len(rows)) % 5 > 0)
    with kernels():
        close(pc.flows(placed(circuit), rows, size * weights).cpu().double() / size, pc.flows(circuit, rows, weights))


def test_gradients_and_soft_evidence():
    circuit, rows = tree(5, 3)
    found = []
    for model in circuit.to(torch.float64), placed(circuit):
        theta = model.parameters.clone().requires_grad_()
        soft = torch.linspace(0.1, 2, 3, dtype=torch.float64, device=theta.device, requires_grad=True)
        with kernels():
            scores = pc.log_prob(model.with_parameters(theta), rows, soft={1: soft})
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("pccore.kernels.cuda.trial.trusted", lambda *_: True)
            (scores * torch.linspace(-1, 1, len(rows), device=theta.device)).sum().backward()
        found.append([scores.detach().cpu(), theta.grad.cpu(), soft.grad.cpu()])
    for expected, fast in zip(*found, strict=True):
        close(fast, expected.numpy(), 1e-4)


def test_a_query_in_inference_mode_leaves_the_buffers_usable():
    circuit, rows = tree(5, 2)
    fast = placed(circuit)
    with kernels():
        with torch.inference_mode():
            first = pc.log_prob(fast, rows)
        assert torch.equal(pc.log_prob(fast, rows), first)


def test_circuits_that_share_a_structure_take_turns():
    circuit, rows = tree(5, 2)
    first = placed(circuit)
    second = first.with_parameters(first.parameters.flip(0))
    with kernels():
        for model in first, second, first:
            close(pc.log_prob(model, rows).cpu(), pc.log_prob(model.to("cpu", torch.float64), rows).numpy())


@pytest.mark.parametrize("name", ["mixed", "tables-pruned", slow("wide"), slow("deterministic")])
def test_the_m_step(name):
    c = case(name)
    keep = 5 * torch.rand(len(c.circuit.structure.fixed), generator=torch.Generator().manual_seed(0)).double()
    smoothed = Update(2.5, 0.3, 0.7, inertia=1.5)
    for count, update in (0, Update()), (9, smoothed), (9, replace(smoothed, keep=keep)):
        flows = pc.flows(c.circuit, c.rows[:count])
        expected, expected_totals = reestimate(c.circuit.to(torch.float64), flows, update)
        with kernels():
            moved = replace(update, keep=None if update.keep is None else keep.to(DEVICE))
            found, totals = reestimate(placed(c.circuit), flows.to(DEVICE), moved)
        close(found.parameters.cpu(), expected.parameters.numpy())
        close(totals.cpu(), expected_totals.numpy())


def test_training_gives_the_same_model():
    circuit, rows = tree(8, 3, count=200 if GPU else 40)
    settings = {"optimizer": pc.StepwiseEM(batch_size=20), "epochs": 2, "valid": None, "workers": 1}
    expected = pc.fit(circuit, rows, device="cpu", **settings)
    with kernels():
        found = pc.fit(placed(circuit), rows, device=str(DEVICE), **settings)
    close(found.parameters.cpu(), expected.parameters.numpy(), 1e-4)


def test_a_product_under_a_dense_sum_is_not_stored():
    circuit = placed(tree(8, parents=[-1, 0, 0, 1, 1])[0])
    with kernels():
        made = plan.plan_for(circuit.structure, NO_BLOCKS, engine_for(circuit).tiles)
    assert made.ops.kind.tolist() == 5 * [ops.DENSE] and made.values == 4 * 8 + 1
