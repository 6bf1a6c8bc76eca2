import naive
import numpy as np
import pytest
import torch
from cases import COUNTS, case, close, every_case

import pccore as pc


@every_case
def test_log_prob_adds_up_the_completions(name, backend):
    c = case(name)
    for count in COUNTS:
        close(pc.log_prob(c.circuit, c.rows[:count]), c.truth.log_prob[:count])
    close(c.prior.log_prob, [0])


@every_case
def test_float64(name):
    c = case(name)
    # Enumeration would show the rounding of the float32 tables' totals.
    close(pc.log_prob(c.circuit.to(torch.float64), c.rows), naive.log_prob(c.circuit, c.rows), 1e-12)


@every_case
def test_marginals_and_conditionals(name, backend):
    c = case(name)
    even = np.arange(c.circuit.variables) % 2 == 0
    query, given = np.where(even, c.rows, np.nan), np.where(even, np.nan, c.rows)
    marginal = naive.log_prob(c.circuit, given)
    with np.errstate(invalid="ignore"):
        conditional = c.truth.log_prob - marginal
    for count in COUNTS:
        close(pc.log_marginal(c.circuit, c.rows[:count], np.flatnonzero(~even)), marginal[:count])
        close(pc.log_conditional(c.circuit, query[:count], given[:count]), conditional[:count])


@every_case
def test_soft_evidence(name, backend):
    c = case(name)
    for count in COUNTS[:-1]:
        soft = {variable: likelihood[:count] for variable, likelihood in c.soft.items()}
        close(pc.log_prob(c.circuit, c.rows[:count], soft=soft), c.soft_truth.log_prob[:count])


def test_a_query_may_repeat_or_contradict_its_evidence():
    circuit = case("tables").circuit
    close(pc.log_conditional(circuit, [{0: 0}, {0: 1}], {0: 1, 3: 2}), [-np.inf, 0])


def test_integer_codes_use_minus_one_for_missing(backend):
    c = case("discrete")
    for dtype in (np.int8, np.int16, np.int64):
        close(pc.log_prob(c.circuit, np.nan_to_num(c.rows, nan=-1).astype(dtype)), c.truth.log_prob)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda c: pc.log_marginal(c.circuit, c.rows, [5]), "no variable 5"),
        (lambda c: pc.log_marginal(c.circuit, c.rows, "age"), "no variable 'age'"),
        (lambda c: pc.log_marginal(c.circuit, c.rows, [0.5]), "no variable 0.5"),
        (lambda c: pc.log_conditional(c.circuit, c.rows[:2], c.rows[:3]), "2 rows and the evidence 3"),
        (lambda c: pc.log_prob(c.circuit, c.rows, soft={1: [1, 1]}), "continuous"),
        (lambda c: pc.log_prob(c.circuit, c.rows, soft={0: [1, 1]}), "3 finite numbers"),
        (lambda c: pc.log_prob(c.circuit, c.rows, soft={0: [1, -1, 1]}), "3 finite numbers"),
        (lambda c: pc.flows(c.circuit, c.rows, weights=[1]), "200 finite numbers"),
        (lambda c: pc.sample(c.circuit, -1), "count"),
        (lambda c: pc.sample_batches(c.circuit, 1, seed=-1), "seed"),
        (lambda c: pc.sample(c.circuit, 1, seed=0.5), "seed"),
    ],
)
def test_bad_questions_are_refused(ask, message):
    with pytest.raises(pc.InputError, match=message):
        ask(case("mixed"))


def test_an_intractable_circuit_scores_whole_rows_only(backend):
    a, b = pc.inputs(0, pc.Bernoulli(), p=0.2), pc.inputs(1, pc.Bernoulli(), p=0.6)
    for root, value, fault in (pc.sum(a, b, weights=[1, 1]), 0.4, "differ"), (pc.product(a, a, b), 0.024, "share"):
        circuit = pc.build(root)
        close(pc.log_prob(circuit, [1, 1]), np.log([value]))
        for query in pc.posteriors, pc.most_probable, pc.sample, pc.top_down, lambda c: pc.log_prob(c, [1, -1]):
            with pytest.raises(pc.InputError, match=fault):
                query(circuit)
