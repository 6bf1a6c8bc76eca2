"""No CPU tensor meets a device tensor, and a step of training never waits for the device."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from cases import close
from on_triton import GPU, kernels, marks
from pretend_device import DEVICE, Far, near, pretending
from torch.utils._pytree import tree_leaves

import pccore as pc
from pccore.circuit.chains import chain_of
from pccore.distributed.local import LocalWorkers
from pccore.kernels import backends
from pccore.kernels.chain import engine as chain
from pccore.learning.optimizers import Step

pytestmark = marks
RANDOM = np.random.default_rng(0)
ROWS = np.column_stack([RANDOM.integers(3, size=(24, 2)), RANDOM.normal(size=24)])
GAPS = np.where(RANDOM.random(ROWS.shape) < 0.3, np.nan, ROWS)[:5]
DATA = pc.dataset(ROWS)


def trained(circuit, **settings):
    workers = LocalWorkers(device=str(circuit.parameters.device))
    return pc.fit(circuit, DATA, epochs=1, workers=workers, weights=np.arange(24.0), **settings).parameters


USES = {
    "likelihood": lambda c: pc.log_prob(c, GAPS, soft={0: [0.2, 1, 3]}),
    "marginal": lambda c: pc.log_marginal(c, GAPS, [0, 2]),
    "conditional": lambda c: pc.log_conditional(c, [[1, np.nan, np.nan]], GAPS),
    "flows": lambda c: pc.flows(c, GAPS, np.arange(5)),
    "posteriors": lambda c: pc.posteriors(c, GAPS, [1, 0], soft={0: [0.2, 1, 3]}),
    "moments": lambda c: pc.posterior_moments(c, GAPS).variance,
    "most probable": lambda c: pc.most_probable(c, GAPS).rows,
    "samples": lambda c: pc.sample(c, 3, seed=0).isfinite(),
    "completions": lambda c: pc.sample(c, evidence=GAPS, seed=0)[:, 0] * c.parameters.new_tensor(GAPS[:, 0] >= 0),
    "pruning": lambda c: pc.prune(c, pc.flow_importance(c, GAPS), 0.5).parameters,
    "top-down pruning": lambda c: pc.prune(c, pc.top_down_importance(c), 0.5).parameters,
    "growing": lambda c: pc.log_prob(pc.grow(c, seed=0), [3 * [np.nan]]),
    "training": trained,
    "Anemone": lambda c: trained(c, optimizer=pc.Anemone()),
}


@pytest.fixture
def device_mode(monkeypatch):
    """The device, and the mode to use it in."""
    from pccore.kernels.cuda import launching

    if GPU:
        return torch.device("cuda:0"), nullcontext
    launch = launching.launch

    def checked(kernel, grid, *arguments, **options):
        assert all(isinstance(value, Far) for value in tree_leaves(arguments) if torch.is_tensor(value))
        with torch.utils._python_dispatch._disable_current_modes():
            launch(kernel, grid, *near(arguments), **options)

    monkeypatch.setattr(launching, "launch", checked)
    return DEVICE, pretending


@pytest.mark.parametrize("engine", ["torch", "cuda"])
@pytest.mark.parametrize("use", USES)
def test_every_use_of_a_circuit_on_a_device(use, engine, device_mode):
    device, mode = device_mode
    expected = USES[use](pc.hclt(DATA, 3))
    circuit = pc.hclt(DATA, 3)
    with mode(), kernels() if engine == "cuda" else pc.backend("torch"):
        found = USES[use](circuit.to(device))
        assert found.device == device
        found = found.cpu()
    close(found, expected.numpy(), 1e-4)


def test_the_pretended_device_refuses_cpu_tensors():
    with pretending() as rules:
        far = torch.ones(3).to(DEVICE)
        assert float(far.sum()) == 3 and len(rules.waits) == 1
        with pytest.raises(AssertionError, match="met a device tensor"):
            far.index_add_(0, torch.arange(3), far)


@pytest.fixture
def chains_are_wide(monkeypatch):
    monkeypatch.setattr(backends, "_is_wide_chain", lambda circuit: chain_of(circuit.structure) is not None)


def test_a_chain_redoes_rows_on_the_device_until_it_hears_of_them(device_mode, chains_are_wide, monkeypatch):
    """Neither state is ever left. The first token rules out the one that explains all the others."""
    circuit = pc.tied_chain(torch.tensor([0.5, 0.5]), torch.eye(2), torch.tensor([[0, 1], [1, 1e-20]]), 6)
    rows, weights = np.array([[0, 1, 1, 1, 1, 1], [0, 0, 0, 0, 0, 0], [0, 1, 1, -1, 1, 1]]), np.array([3, 5, 0.5])
    with pc.backend("torch"):
        scores, flows = pc.log_prob(circuit.to(torch.float64), rows), pc.flows(circuit.to(torch.float64), rows, weights)
    (device, mode), picked, pick = device_mode, [], chain._doubtful
    monkeypatch.setattr(chain, "_doubtful", lambda found: (picked.append(1), pick(found))[1])
    with mode(), kernels():
        for query, expected in (pc.log_prob, scores), (partial(pc.flows, weights=weights), flows):
            fresh = pc.Circuit(replace(circuit.structure), circuit.parameters.to(device))
            for waits in 0, 1:
                picked.clear()
                close(query(fresh, rows).cpu(), expected.numpy())
                assert len(picked) == waits


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("bfloat16x3", 1e-4), ("bfloat16", 5e-2)])
def test_a_chain_in_bfloat16_planes(precision, tolerance, device_mode, chains_are_wide, monkeypatch):
    monkeypatch.setattr("pccore.kernels.chain.products.DEPTH", 16)
    (device, mode), circuit = device_mode, pc.hmm(ROWS[:, :2], 40, tied=True)
    with pc.backend("torch"):
        expected = pc.flows(circuit.to(torch.float64), GAPS[:, :2])
    with mode(), kernels(precision):
        found = pc.flows(circuit.to(device), GAPS[:, :2]).cpu()
    np.testing.assert_allclose(found, expected, tolerance)


@pytest.mark.parametrize("optimizer", [pc.StepwiseEM(), pc.Anemone()], ids=["stepwise", "Anemone"])
@pytest.mark.parametrize("tied", [False, True])
def test_a_step_never_waits_for_the_device(tied, optimizer, device_mode, chains_are_wide):
    data = pc.dataset(ROWS[:, :2]) if tied else DATA
    (device, mode), circuit, memory = device_mode, pc.hmm(data, 3, tied=True) if tied else pc.hclt(data, 3), None
    with mode() as rules, kernels():
        workers, circuit = LocalWorkers(device=str(device)), circuit.to(device)
        shards = workers.load(data, np.arange(24.0))
        try:
            for step in range(4 if GPU else 1):
                found = workers.flows(circuit, shards, np.arange(step, 24, 2)[:10])
                circuit, memory = optimizer.update(circuit, Step(found.flows, 2.0, 24.0, 0.5), memory)
                if GPU:  # The first step has moved the plan there.
                    torch.cuda.set_sync_debug_mode("error")
        finally:
            if GPU:
                torch.cuda.set_sync_debug_mode("default")
        assert GPU or not rules.waits
        assert found.log_likelihood < 0
