"""The back end of tied chains, against the torch back end in float64."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import pccore as pc
from pccore.circuit.chains import chain_of
from pccore.kernels import backends, passes
from pccore.kernels.chain import engine
from pccore.kernels.chain.engine import ChainEngine
from pccore.kernels.chain.packing import packs
from pccore.kernels.engine import Update


@pytest.fixture
def redone(monkeypatch):
    """Every chain takes the fast path. For each pass, how many rows it left to the general back end."""
    counts, doubtful = [], engine._doubtful
    monkeypatch.setattr(backends, "_is_wide_chain", lambda circuit: chain_of(circuit.structure) is not None)
    monkeypatch.setattr(engine, "_doubtful", lambda scores: (counts.append(len(rows := doubtful(scores))), rows)[1])
    monkeypatch.setattr(ChainEngine, "_trusting", lambda *_: False)
    return counts


def random_chain(states=7, categories=5, length=6, absorbing=False, spread=1.0, zeros=0.0, seed=0):
    """With `absorbing`, the last state alone emits the category 1, for ever."""
    random = np.random.default_rng(seed)

    def table(*shape):
        logs = spread * random.normal(size=shape)
        logs -= logs.max(-1, keepdims=True)
        return torch.from_numpy(np.exp(logs.clip(-85)) * ((random.random(shape) >= zeros) | (logs == 0)))

    initial, transitions, emissions = table(states), table(states, states), table(states, categories)
    if absorbing:
        emissions[:, 1] = emissions[-1] = transitions[-1] = 0
        emissions[-1, 1] = transitions[-1, -1] = 1
        emissions[:-1, 0] += 1e-3
    initial, transitions, emissions = (t / t.sum(-1, keepdim=True) for t in (initial, transitions, emissions))
    return pc.tied_chain(initial.float(), transitions.float(), emissions.T.float(), length, fixed=absorbing)


def padded_rows(count, categories=5, length=6, missing=0.0, seed=0):
    random = np.random.default_rng(seed)
    rows = random.choice([0, *range(2, categories)], (count, length))
    rows[random.random(rows.shape) < missing] = -1
    return np.where(np.arange(length) < random.integers(length + 1, size=(count, 1)), rows, 1).astype(np.int32)


def assert_agrees(circuit, rows, device, weights=None):
    fast = circuit.to(device)
    found = pc.log_prob(fast, rows), pc.flows(fast, rows, weights)
    with pc.backend("torch"):
        exact = circuit.to(torch.float64)
        expected = pc.log_prob(exact, rows), pc.flows(exact, rows, weights)
    scale = 1 if weights is None else weights.max()
    np.testing.assert_allclose(found[0].cpu(), expected[0], rtol=2e-6, atol=2e-6)
    np.testing.assert_allclose(found[1].cpu(), expected[1], rtol=5e-5, atol=1e-9 * scale)


@pytest.mark.parametrize("absorbing", [False, True])
@pytest.mark.parametrize(("states", "length", "count"), [(7, 6, 1), (2, 2, 9), (33, 9, 700), (5, 300, 4)])
def test_padded_rows_agree_without_being_redone(states, length, count, absorbing, device, redone):
    circuit, rows = random_chain(states, length=length, absorbing=absorbing), padded_rows(count, length=length)
    assert_agrees(circuit, rows, device)
    assert_agrees(circuit, rows, device, np.random.default_rng(0).integers(0, 4, count) + np.eye(count)[0])
    assert redone == [0] * 4


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_missing_values_and_many_packs(dtype, device, redone, monkeypatch):
    monkeypatch.setattr(engine, "slots_in_pack", lambda *_: 20)
    rows = padded_rows(60, missing=0.3)
    assert_agrees(random_chain().to(dtype), rows, device)
    assert_agrees(random_chain().to(dtype), np.where(rows == 1, -1, rows), device)
    assert_agrees(random_chain(), rows[:0], device)
    assert not any(redone)


@pytest.mark.parametrize("seed", range(12))
def test_underflow_zeros_and_impossible_rows_change_no_answer(seed, device, redone):
    circuit = random_chain(4, spread=(12, 25, 60)[seed % 3], zeros=0.3 * (seed % 2), absorbing=seed > 7, seed=seed)
    rows = np.vstack([padded_rows(150, missing=0.1, seed=seed), [1, 0, 1, 0, 1, 0]])
    assert_agrees(circuit, rows, device)


def test_an_answer_that_rests_on_a_state_that_underflowed(device, redone):
    """Neither state is ever left. The first token rules out the one that explains all the others."""
    emissions = torch.tensor([[0, 1], [1, 1e-20]])
    circuit = pc.tied_chain(torch.tensor([0.5, 0.5]), torch.eye(2), emissions, 6)
    scores = pc.log_prob(circuit.to(device), np.array([[0, 1, 1, 1, 1, 1], [0, 0, 0, 0, 0, 0]]))
    np.testing.assert_allclose(scores.cpu(), np.log([0.5e-100, 0.5]), rtol=1e-6)
    assert redone == [1]


@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_extreme_row_weights(size, device, redone):
    assert_agrees(random_chain(), padded_rows(9), device, size * np.arange(9.0))


def test_gradients_posteriors_and_samples(device, redone):
    circuit, rows, found = random_chain().to(device), padded_rows(20, missing=0.2), []
    for name in "cpu", "torch":
        with pc.backend(name):
            parameters = circuit.parameters.clone().requires_grad_()
            signs = torch.linspace(-1, 2, 20, device=device)
            (pc.log_prob(circuit.with_parameters(parameters), rows) * signs).sum().backward()
            found.append((parameters.grad, pc.posteriors(circuit, rows)))
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)
    drawn = pc.sample(circuit, evidence=rows, seed=0).cpu().numpy()
    assert (drawn >= 0).all() and (drawn == rows)[rows >= 0].all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_m_step(dtype, device, redone):
    circuit = random_chain(absorbing=True).to(device, dtype)
    keep, smoothed = torch.linspace(0, 5, 15, device=device).double(), Update(2.5, 0.3, 0.7, inertia=1.5)
    for count, update in (30, Update()), (0, Update()), (9, smoothed), (9, replace(smoothed, keep=keep)):
        flows = pc.flows(circuit, padded_rows(count))
        fast, totals = passes.reestimate(circuit, flows, update)
        with pc.backend("torch"):
            plain, plain_totals = passes.reestimate(circuit, flows, update)
        torch.testing.assert_close((fast.parameters, totals), (plain.parameters, plain_totals), rtol=1e-5, atol=1e-9)


def test_padding_takes_one_slot_a_position():
    rows = padded_rows(500, length=32)
    (pack,) = packs(rows, 10**6)
    assert len(pack.codes) <= (rows != 1).sum() + (rows[:, 0] == 1).sum() + 32
    assert (pack.codes[pack.slot] == rows[pack.rows]).all()


def test_chains_are_recognised_by_shape(device):
    rows = np.random.default_rng(0).integers(3, size=(20, 4))
    wide = pc.hmm(rows, 1024, tied=True).to(device)
    assert isinstance(backends.engine_for(wide), ChainEngine)
    assert_agrees(wide.to("cpu"), rows, device)
    with pc.backend("torch"):
        assert not isinstance(backends.engine_for(wide), ChainEngine)
    narrow = pc.hmm(rows, 4, tied=True)
    assert chain_of(narrow.structure) and not isinstance(backends.engine_for(narrow), ChainEngine)
    pruned = pc.prune(narrow, narrow.weights, 0.3)
    for other in pc.hmm(rows, 4), pc.naive_bayes(rows, 4), pruned, pc.hmm(rows + 0.5, 4, tied=True):
        with pytest.raises(pc.InputError, match="not a tied chain"):
            pc.chain_tables(other)


def test_a_chain_may_take_its_variables_in_any_order(device, redone):
    emission = joint = pc.inputs(1, pc.Categorical(5), 3)
    transition = pc.sum(joint, units=3)
    joint = pc.product(transition, pc.inputs(2, tie=emission))
    joint = pc.product(pc.inputs(0, tie=emission), pc.sum(joint, tie=transition))
    assert_agrees(pc.build(pc.sum(joint)), padded_rows(30, length=3), device)
    assert redone == [0, 0]


class Allocations(TorchDispatchMode):
    """The sizes in bytes of the tensors that operations make. Meta tensors cannot be read, so nothing may wait."""

    def __init__(self):
        super().__init__()
        self.sizes = []

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        made = function(*arguments, **(options or {}))
        if isinstance(made, torch.Tensor) and not any(result.alias_info for result in function._schema.returns):
            self.sizes.append(made.nbytes)
        return made


def test_a_pass_with_32768_states_never_waits_and_copies_only_the_transitions():
    h, v = 32_768, 50_257
    circuit = pc.tied_chain(*(torch.empty(shape, device="meta") for shape in [(h,), (h, h), (v, h)]), 8, fixed=True)
    assert len(circuit.parameters) == circuit.structure.flow_start[-1] == h * h + h + v * h > 2**31
    fast = ChainEngine(circuit)
    with Allocations() as made:
        fast.swept(padded_rows(64, v, 8), downward=True)
        flows = fast.accumulated()
    assert [size for size in made.sizes if size > 2**28] == [2**31, 2**32, 2**31, 2**32, 2**31, flows.nbytes]
