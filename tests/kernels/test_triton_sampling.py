"""Samples follow the distribution that enumeration gives."""

import numpy as np
import pytest
import torch
from on_triton import GPU, kernels, marks, placed, slow
from random_circuits import random_circuit
from scipy.stats import chisquare

import pccore as pc
from pccore.kernels.cuda import patterns, plan

pytestmark = marks
SIZES = 2, 3, 2
COUNT, TILE = (100_000, {}) if GPU else (2048, {"rows": 1024})


def assert_follows(circuit, sample, evidence):
    every = np.indices(SIZES).reshape(len(SIZES), -1).T
    fits = ((every == evidence) | (evidence < 0)).all(1)
    expected = pc.log_prob(circuit, every).exp().numpy() * fits
    seen = np.bincount(np.ravel_multi_index(sample.cpu().numpy().T, SIZES), minlength=len(every))
    assert not seen[expected == 0].any()
    assert chisquare(seen[expected > 0], len(sample) * expected[expected > 0] / expected.sum()).pvalue > 1e-4


@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize(("seed", "edge_cost"), [(0, 12), (3, 0), *(slow(seed, seed % 2 * 12) for seed in range(4, 9))])
def test_random_circuits(seed, edge_cost, given, monkeypatch):
    monkeypatch.setattr(patterns, "EDGE_COST", edge_cost)
    circuit = random_circuit(seed, SIZES, deterministic=seed % 3 == 0 and seed > 0)
    likeliest = int(pc.posteriors(circuit)[0, 0].argmax())
    evidence = np.array([likeliest if given else -1, -1, -1])
    with kernels(width=16, **TILE):
        sample = pc.sample(placed(circuit), COUNT, evidence=evidence if given else None, seed=seed)
    assert_follows(circuit, sample, evidence)


def test_a_tall_table():
    table = np.random.default_rng(0).random(100) * (np.arange(100) % 7 > 0)
    circuit = pc.build(pc.inputs(0, pc.Categorical(100), probabilities=table))
    with kernels(**TILE):
        seen = np.bincount(pc.sample(placed(circuit), COUNT, seed=0).cpu()[:, 0], minlength=100)
    assert not seen[table == 0].any()
    assert chisquare(seen[table > 0], COUNT * table[table > 0] / table.sum()).pvalue > 1e-4


def test_a_seed_gives_the_same_rows_however_they_are_split(monkeypatch):
    circuit = pc.hclt(np.random.default_rng(0).integers(5, size=(50, 3)), 4)
    with kernels():
        whole, other = (pc.sample(placed(circuit), 70, seed=seed) for seed in (1, 2))
        monkeypatch.setattr(plan, "MOST_ROWS", 32)
        assert torch.equal(pc.sample(placed(circuit), 70, seed=1), whole) and not torch.equal(other, whole)
