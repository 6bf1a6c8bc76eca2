import naive
import numpy as np
import pytest
import torch
from cases import close
from custom_leaf import Exponential

import pccore as pc

DISCRETE = [
    (pc.Categorical(4), {"probabilities": [0.1, 0, 0.6, 0.3]}),
    (pc.Bernoulli(), {"p": 0.8}),
    (pc.Indicator(3), {"value": 2}),
    (pc.Binomial(9), {"p": 0.37}),
    (pc.Binomial(9), {"p": 1}),
    (pc.DiscretizedLogistic(256), {"location": 100.3, "scale": 0.4}),
    (pc.DiscretizedLogistic(9), {"location": 5, "scale": 4}),
    (pc.DiscretizedLogistic(1), {"location": 2, "scale": 1}),
]


def fitted(leaf, x, epochs=1, **start):
    circuit = pc.fit(pc.build(pc.inputs(0, leaf, **start)), x[:, None], optimizer=pc.EM(pseudocount=0), epochs=epochs)
    return {name: float(value[0]) for name, value in circuit.blocks[0].parameters.items()}


@pytest.mark.parametrize(("leaf", "parameters"), DISCRETE, ids=repr)
def test_discrete_families(leaf, parameters):
    circuit, values = pc.build(pc.inputs(0, leaf, **parameters)), np.arange(leaf.cardinality)
    logs = naive.log_prob(circuit, values[:, None])
    table, moments = np.exp(logs), pc.posterior_moments(circuit)
    close(pc.log_prob(circuit, values[:, None]), logs)
    close([table.sum(), moments.mean.item()], [1, table @ values])
    close(moments.variance.item(), table @ (values - table @ values) ** 2)
    assert pc.most_probable(circuit).rows.item() == table.argmax()
    close(torch.bincount(pc.sample(circuit, 10_000, seed=0)[:, 0], minlength=len(values)) / 10_000, table, 0.015)


def test_estimates_are_the_most_likely_parameters():
    random = np.random.default_rng(0)
    x = random.binomial(9, 0.3, 500)
    close(fitted(pc.Binomial(9), x)["p"], x.mean() / 9)
    x = random.normal(3, 2, 500)
    close(list(fitted(pc.Gaussian(), x).values()), [x.mean(), x.var()])
    x = random.logistic(2, 3, 20_000).round().clip(0, 19)  # A third of the mass is in the lower end.
    close(list(fitted(pc.DiscretizedLogistic(20), x, epochs=10).values()), [2, 3], 0.03)


def test_a_gaussian_keeps_its_floor():
    close(fitted(pc.Gaussian(min_variance=0.04), np.full(20, 1.5))["variance"], 0.04)
    assert fitted(pc.Gaussian(), np.full(20, 1.5))["variance"] > 0


def test_a_gaussian_learns_values_far_from_zero():
    x = 1e9 + np.random.default_rng(0).normal(20, 2, 500)
    found = fitted(pc.Gaussian(), x, mean=1e9, variance=1)
    close([found["mean"] - 1e9, found["variance"]], [x.mean() - 1e9, x.var()], 1e-4)


def test_a_users_family_trains_and_says_what_it_lacks(backend):
    x = np.random.default_rng(0).exponential(0.25, 300)
    close(fitted(Exponential(), x)["rate"], 1 / x.mean())
    circuit = pc.build(pc.inputs(0, Exponential(), rate=2))
    close(pc.log_prob(circuit, [[1], [-1], [np.nan]]), [np.log(2) - 2, -np.inf, 0])
    for query, method in (pc.sample, "sample"), (pc.most_probable, "mode"), (pc.posterior_moments, "moments"):
        with pytest.raises(pc.InputError, match=f"Exponential has no `{method}`"):
            query(circuit)
