import numpy as np
import pytest
import torch
from tables import clustered

import pccore as pc

UNSMOOTHED = pc.EM(pseudocount=0)


def mean_log_prob(circuit, rows):
    return float(pc.log_prob(circuit, rows).mean())


def mixed_table(rows=400):
    random = np.random.default_rng(0)
    group = random.integers(2, size=rows)
    x = np.stack(
        [
            random.binomial(1, 0.2 + 0.6 * group),
            random.binomial(9, 0.2 + 0.5 * group),
            random.normal(1e6 + 5 * group, 1),
            random.logistic(5 + 12 * group, 1.5).round().clip(0, 19),
            (group + random.integers(2, size=rows)),
        ],
        axis=1,
    )
    x[random.random(x.shape) < 0.1] = np.nan
    leaves = [pc.Bernoulli(), pc.Binomial(9), pc.Gaussian(), pc.DiscretizedLogistic(20), pc.Categorical(3)]
    return pc.dataset(x, leaves=dict(enumerate(leaves)))


def shared_by_hand():
    x, y, z = (pc.inputs(v, pc.Bernoulli(), 3) for v in range(3))
    pair = pc.sum(pc.product(x, y), units=2)
    other = pc.sum(pc.product(y[[2, 0]], z[:2]), units=2)
    return pc.build(pc.sum(pc.product(pair, z[1:]), pc.product(x[:2], other), pc.product(pair[[1, 0]], z[:2])))


CASES = {
    "hclt": lambda: (pc.hclt(rows := clustered(missing=0.2), 5), rows),
    "tied": lambda: (pc.hmm(rows := clustered(categories=4), 6, tied=True), rows),
    "rat": lambda: (pc.rat_spn(rows := clustered(), 3, depth=2, repetitions=2), rows),
    "mixed": lambda: (pc.hclt(rows := mixed_table(), 3), rows),
    "by hand": lambda: (shared_by_hand(), clustered(variables=3)),
}


@pytest.mark.parametrize("case", CASES)
def test_full_batch_em_never_lowers_the_likelihood(case, backend):
    circuit, rows = CASES[case]()
    history = pc.History()
    pc.fit(circuit, rows, optimizer=UNSMOOTHED, epochs=25, callbacks=[history])
    scores = np.array([epoch["train_log_likelihood"] for epoch in history])
    assert len(scores) == 25
    assert np.diff(scores).min() > -1e-6
    assert scores[-1] > scores[0] + 0.01


@pytest.mark.parametrize("optimizer", [None, pc.EM(), pc.MiniBatchEM(), pc.StepwiseEM(), pc.Anemone()], ids=repr)
def test_every_optimizer_comes_near_the_true_model(optimizer):
    train, test = clustered(2000), clustered(2000, seed=1)
    prototypes = np.random.default_rng(99).integers(2, size=(4, 12))
    truth = np.log(np.where(test[:, None] == prototypes, 0.9, 0.1).prod(2).mean(1)).mean()
    circuit = pc.fit(pc.naive_bayes(train, 8), train, optimizer=optimizer)
    assert mean_log_prob(circuit, test) > truth - 0.06
    assert float(pc.log_prob(circuit, {})) == pytest.approx(0, abs=1e-5)


def two_steps(optimizer):
    rows = clustered(100, 4, 3)
    start, seen = pc.naive_bayes(rows, 3), []
    pc.fit(start, rows, optimizer=optimizer, epochs=2, callbacks=[lambda report: seen.append(report.circuit)])
    return [start, *seen], [pc.flows(circuit, rows).double() for circuit in (start, seen[0])]


def normalised(flat):
    """For `two_steps`: three weights, then four tables [category, unit]."""
    tables = flat[3:].view(4, 3, 3)
    return torch.cat([flat[:3] / flat[:3].sum(), (tables / tables.sum(1, keepdim=True)).flatten()])


SETTINGS = {"step": 0.3, "final_step": 0.3, "batch_size": 100, "pseudocount": 0.6}


def test_mini_batch_em_averages_parameters(backend):
    circuits, flows = two_steps(pc.MiniBatchEM(**SETTINGS))
    expected = 0.7 * circuits[1].parameters + 0.3 * normalised(flows[1] + 0.2)
    np.testing.assert_allclose(circuits[2].parameters, expected, rtol=1e-5)


def test_stepwise_em_averages_counts(backend):
    circuits, flows = two_steps(pc.StepwiseEM(**SETTINGS))
    first = flows[0] + 0.2
    counts = circuits[1].parameters * first / normalised(first)
    np.testing.assert_allclose(circuits[2].parameters, normalised(0.7 * counts + 0.3 * (flows[1] + 0.2)), rtol=1e-5)


def test_anemone_weighs_old_parameters_by_top_down_probability(backend):
    circuits, flows = two_steps(pc.Anemone(**SETTINGS | {"pseudocount": 0}))
    old = circuits[1].parameters
    top_down = torch.cat([torch.ones(3), old[:3].repeat(12)])
    expected = normalised(0.7 * top_down * old + 0.3 * (0.9 * flows[0] + 0.1 * flows[1]) / 100)
    np.testing.assert_allclose(circuits[2].parameters, expected, rtol=1e-5)


def test_a_deterministic_circuit_is_fitted_by_counting():
    history = pc.History()
    circuit = pc.build(pc.sum(pc.inputs(0, pc.Indicator(3))))
    fitted = pc.fit(circuit, [[0], [0], [0], [2]], callbacks=[history])
    np.testing.assert_allclose(fitted.weights, (np.array([3, 0, 1]) + 1 / 3) / 5, rtol=1e-6)
    assert len(history) == 1


def test_missing_values_make_counting_iterate():
    rows = clustered(missing=0.4)
    once = pc.chow_liu(rows)
    assert mean_log_prob(pc.fit(once, rows), rows) > mean_log_prob(once, rows) + 0.05


def test_row_weights_count_as_copies(backend):
    rows, counts = clustered(80, missing=0.1), np.arange(80) % 4
    start = pc.hclt(rows, 3)
    weighted = pc.fit(start, rows, weights=counts, optimizer=pc.EM(), epochs=3)
    copied = pc.fit(start, rows.repeat(counts, axis=0), optimizer=pc.EM(), epochs=3)
    np.testing.assert_allclose(weighted.parameters, copied.parameters, rtol=1e-4)


def test_smoothing_adds_no_edge_and_moves_no_fixed_unit(backend):
    x = pc.inputs(0, pc.Categorical(3), probabilities=[[1, 0, 0], [0.2, 0.3, 0.5]], fixed=[True, False])
    y = pc.inputs(1, pc.Gaussian(), mean=[0, 1], variance=[1, 1], fixed=[False, True])
    middle = pc.sum(x, weights=[[1, 0], [0.4, 0.6]])
    circuit = pc.build(pc.sum(pc.product(middle, y), weights=[0.25, 0.75], fixed=True))
    rows = np.random.default_rng(0).integers(3, size=(200, 2)).astype(float)
    x, middle, y, _, root = pc.fit(circuit, rows, epochs=3).blocks
    assert x.parameters["probabilities"][0].tolist() == [1, 0, 0]
    assert x.parameters["probabilities"][1, 0] != pytest.approx(0.2, abs=0.01)
    assert middle.weights[0].tolist() == [1, 0]
    assert root.weights.tolist() == [[0.25, 0.75]]
    assert (y.parameters["mean"][1], y.parameters["variance"][1]) == (1, 1)
    assert y.parameters["mean"][0] > 0.3


def test_a_gaussian_stops_at_its_floor():
    rows = np.array([3.0] * 50 + [0.5, 7.25, 9.0])[:, None]
    leaves = pc.inputs(0, pc.Gaussian(min_variance=0.01), mean=[3, 6], variance=[1, 9])
    fitted = pc.fit(pc.build(pc.sum(leaves)), rows, optimizer=UNSMOOTHED, epochs=20)
    assert float(fitted.blocks[0].parameters["variance"][0]) == pytest.approx(0.01)
