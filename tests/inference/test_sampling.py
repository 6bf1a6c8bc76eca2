import naive
import numpy as np
import pytest
import torch
from cases import COUNTS, case, every_case, threads
from scipy import stats

import pccore as pc

DRAWS = 4000


def assert_follows(circuit, row, drawn):
    """Each discrete state and each value is as frequent as it should be, and continuous values fit their mixture."""
    truth, drawn = naive.Enumeration(circuit, row[None]), drawn.double().numpy()
    assert (drawn == row)[:, ~np.isnan(row)].all()
    discrete = [v for v, size in enumerate(truth.sizes) if size]
    counts = (drawn[:, None, discrete] == truth.filled[:, discrete]).all(2).sum(0)
    assert counts.sum() == len(drawn)
    events = [np.eye(len(counts)), *(truth.filled[:, v] == np.arange(truth.sizes[v])[:, None] for v in discrete)]
    seen, chance = np.vstack(events) @ counts, (np.vstack(events) @ truth.shares).clip(0, 1 - 1e-12)
    assert (
        np.minimum(stats.binom.cdf(seen, len(drawn), chance), stats.binom.sf(seen - 1, len(drawn), chance)).min() > 1e-7
    )
    for variable in [v for v, size in enumerate(truth.sizes) if size is None and np.isnan(row[v])]:
        flow, x, levels = naive.flows(circuit, row[None]).units[0], np.sort(drawn[:, variable])[::40, None], 0
        for block in [block for block in circuit.blocks if block.kind == "input" and block.variable == variable]:
            mean, variance = block.parameters.values()
            levels += stats.norm.cdf(x, mean, variance.sqrt()) @ flow[block.units]
        assert np.abs(levels - np.arange(0, len(drawn), 40) / len(drawn)).max() < 2.5 / len(drawn) ** 0.5


@every_case
def test_frequencies(name, backend):
    c = case(name)
    assert_follows(c.circuit, np.full(len(c.sizes), np.nan), pc.sample(c.circuit, DRAWS, seed=0))


@every_case
def test_frequencies_given_evidence(name, backend):
    c = case(name)
    unseen = np.isnan(c.rows).sum(1)
    rows = c.rows[c.truth.possible & (unseen == (len(c.sizes) + 1) // 2)][:2]
    drawn = pc.sample(c.circuit, DRAWS // 2, evidence=rows, seed=0)
    for row, own in zip(rows, drawn.split(DRAWS // 2), strict=True):
        assert_follows(c.circuit, row, own)


@pytest.mark.parametrize("name", ["mixed", "deterministic-pruned"])
def test_any_count(name, backend):
    c = case(name)
    for count in COUNTS:
        rows = c.rows[c.truth.possible][:count]
        free, given = pc.sample(c.circuit, count, seed=1), pc.sample(c.circuit, evidence=rows, seed=1).numpy()
        assert free.shape == (count, len(c.sizes)) and ((given == rows) | np.isnan(rows)).all()
        assert np.isfinite(naive.log_prob(c.circuit, np.vstack([free, given]))).all()


@pytest.mark.parametrize("evidence", [None, {0: 1}])
def test_a_seed_fixes_the_rows_for_any_threads(evidence, backend):
    circuit, drawn = case("product").circuit, []
    for count in 1, 3:
        with threads(count):
            drawn.append(pc.sample(circuit, 700, evidence=evidence, seed=5))
    assert torch.equal(*drawn)
    for seed in 6, None:
        assert not torch.equal(drawn[0], pc.sample(circuit, 700, evidence=evidence, seed=seed))


@pytest.mark.parametrize("evidence", [None, {0: 1}])
def test_batches_are_the_same_rows_and_do_not_repeat(evidence, backend):
    leaves = pc.inputs(0, pc.Bernoulli(), 2), pc.inputs(1, pc.Categorical(9), 2), pc.inputs(2, pc.Gaussian(), 2)
    circuit = pc.build(pc.sum(pc.product(*leaves)))
    first, second = pc.sample_batches(circuit, 70_000, evidence=evidence, seed=2)
    assert torch.equal(torch.cat([first, second]), pc.sample(circuit, 70_000, evidence=evidence, seed=2))
    assert np.abs(np.corrcoef(first[: len(second), 1:].T, second[:, 1:].T)[:2, 2:]).max() < 0.06


def test_impossible_evidence_is_named(backend):
    circuit = pc.build(pc.product(pc.inputs(0, pc.Bernoulli(), p=1), pc.inputs(1, pc.Gaussian())))
    with pytest.raises(pc.InputError, match="row 2 has probability zero"):
        pc.sample(circuit, 3, evidence=[{0: 1}, {0: 0}])
