from functools import partial

import naive
import numpy as np
import pytest
import torch
from cases import close

import pccore as pc

SIZES = (3, 2, 1, 4, 2)
ROWS = np.random.default_rng(0).integers(12, size=(80, 5)).cumsum(1) // 5 % SIZES
HIDDEN = [partial(make, states=states) for make in (pc.hclt, pc.hmm, pc.naive_bayes, pc.rat_spn) for states in (1, 3)]
OBSERVED = [pc.independent, pc.chow_liu, *(partial(pc.markov, order=order) for order in (1, 2, 9))]


def sized(rows):
    return pc.dataset(rows, [pc.Column(pc.Categorical(size)) for size in SIZES[: rows.shape[1]]])


def label(make):
    return f"{make.func.__name__}{list(make.keywords.values())}" if isinstance(make, partial) else make.__name__


@pytest.mark.parametrize("make", HIDDEN + OBSERVED, ids=label)
@pytest.mark.parametrize("variables", [1, 2, 5])
def test_every_structure_is_a_distribution(make, variables):
    rows = ROWS[:, :variables]
    circuit = make(sized(np.where(np.eye(*rows.shape), -1, rows)))
    logs = naive.log_prob(circuit, naive.states(circuit))
    close(np.exp(logs).sum(), 1)
    assert np.isfinite(logs).all() and pc.is_smooth(circuit) and pc.is_decomposable(circuit)
    assert make in HIDDEN or pc.is_deterministic(circuit)
    assert "rat_spn" in label(make) or pc.is_structured_decomposable(circuit)


@pytest.mark.parametrize("make", [*HIDDEN[1::2], pc.independent], ids=label)
def test_mixed_tables_are_normalised_and_scored(make):
    random = np.random.default_rng(0)
    table = {"city": ["Oslo", "Lima", None] * 30, "visits": random.integers(200, size=90), "x": random.normal(size=90)}
    circuit = make(table)
    close(pc.log_marginal(circuit, {}, []), [0])
    assert len(circuit.structure.leaves) == 3 and pc.log_prob(circuit, table).isfinite().all()


@pytest.mark.parametrize("pseudocount", [0, 1.5])
@pytest.mark.parametrize("make", OBSERVED, ids=label)
def test_observed_models_are_smoothed_counts(make, pseudocount, backend):
    order, expected = getattr(make, "keywords", {}).get("order", 0), np.zeros(len(ROWS))
    tree = pc.chow_liu_tree(sized(ROWS))
    for v, size in enumerate(SIZES):
        given = list(tree[[v]][tree[[v]] >= 0] if make is pc.chow_liu else range(max(0, v - order), v))
        context, joint = ((ROWS[:, None, some] == ROWS[:, some]).all(2).sum(1) for some in (given, [*given, v]))
        expected += np.log((joint + pseudocount / size) / (context + pseudocount))
    close(pc.log_prob(make(sized(ROWS), pseudocount=pseudocount), ROWS), expected)


def test_a_tied_hmm_has_one_set_of_parameters_for_any_length():
    for length in 2, 5:
        circuit = pc.hmm(ROWS[:, :length] % 2, states=3, tied=True)
        assert circuit.parameter_count == 3 + 9 + 6
        close(np.exp(naive.log_prob(circuit, naive.states(circuit))).sum(), 1)


def test_an_hclt_follows_the_tree_and_seed_given():
    first, again, other = (pc.hclt(ROWS, 2, tree=[1, -1, 1, 2, 2], seed=seed) for seed in (0, 0, 1))
    scopes = pc.upward(first, lambda block, below: frozenset().union(*below) or frozenset([block.variable]))
    assert {scope for scope in scopes if len(scope) > 1} == {frozenset({2, 3, 4}), frozenset(range(5))}
    assert torch.equal(first.parameters, again.parameters) and not torch.equal(first.parameters, other.parameters)


def test_a_mixture_weighs_its_parts_and_keeps_their_precision():
    a, b = pc.markov(ROWS), pc.hclt(ROWS, 3).to(torch.float64)
    mixed = pc.mixture([a, b, a], [1, 6, 1])
    close(
        pc.log_prob(mixed, ROWS),
        np.log(np.exp([naive.log_prob(part, ROWS) for part in (a, b)]).T @ [0.25, 0.75]),
        1e-12,
    )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pc.hclt(ROWS, 0), "`states`"),
        (lambda: pc.hclt(ROWS, 2.0), "`states`"),
        (lambda: pc.hclt(ROWS, 10**7), "fewer states"),
        (lambda: pc.hclt(ROWS, 2, tree=[-1, 2, 1, 0, 0]), "no cycle"),
        (lambda: pc.hclt(ROWS, 2, tree=[-1, -1, 0, 0, 0]), "one -1"),
        (lambda: pc.hmm(sized(ROWS), tied=True), "same leaf"),
        (lambda: pc.markov(np.eye(80, dtype=int), 60), "lower order"),
        (lambda: pc.chow_liu(ROWS + 0.5), "continuous"),
        (lambda: pc.independent(ROWS, pseudocount=-1), "`pseudocount`"),
        (lambda: pc.markov(sized(ROWS[:0])), "no rows"),
        (lambda: pc.mixture([pc.markov(ROWS), pc.markov(ROWS[:, :2])]), "same columns"),
    ],
)
def test_bad_settings_are_refused(make, message):
    with pytest.raises(pc.InputError, match=message):
        make()


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (pc.independent, [-490.73, -491.10]),
        (partial(pc.markov, order=5), [-433.57, -438.64]),
        (pc.chow_liu, [-414.68, -415.83]),
    ],
)
def test_published_scores_on_805_sites(make, expected, real_data):
    train, test = (pc.dataset(real_data / "genomes" / "805" / f"{part}.csv.gz") for part in ("train", "test"))
    circuit = make(train)
    assert [float(pc.log_prob(circuit, rows).mean()) for rows in (train, test)] == pytest.approx(expected, abs=0.02)
