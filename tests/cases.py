"""The random circuits that every query is checked on, each with rows and the twin's answers."""

from contextlib import contextmanager
from functools import cache, cached_property

import naive
import numpy as np
import pytest
import torch
from random_circuits import DISCRETE, MIXED, random_circuit, random_rows

import pccore as pc

COUNTS = (0, 1, 63, 65, 200)
_RECIPES = {
    "mixed": (1, MIXED, {}),
    "wide": (2, (2, None, 3), {"widest": 67}),
    "discrete": (3, DISCRETE, {"widest": 9}),
    "tables": (4, DISCRETE, {"tables_only": True}),
    "product": (9, MIXED, {"root": "product"}),
    "input": (5, (17,), {"root": "input"}),
    "gaussian": (7, (None,), {"root": "input"}),
    "deterministic": (13, DISCRETE, {"deterministic": True}),
    "deterministic_mixed": (10, MIXED, {"deterministic": True}),
}
NAMES = [*_RECIPES, "mixed-pruned", "tables-pruned", "deterministic-pruned"]
NAMES += ["discrete-grown", "product-grown", "input-grown", "tables-pruned-grown"]

every_case = pytest.mark.parametrize("name", NAMES)


class Case:
    def __init__(self, circuit):
        self.circuit, self.rows = circuit, random_rows(circuit, max(COUNTS))
        self.sizes = [column.leaf.cardinality for column in circuit.columns]

    @cached_property
    def truth(self):
        return naive.Enumeration(self.circuit, self.rows)

    @cached_property
    def flows(self):
        return naive.flows(self.circuit, self.rows)

    @cached_property
    def prior(self):
        return naive.Enumeration(self.circuit, np.full((1, len(self.sizes)), np.nan))

    @cached_property
    def soft(self):
        """Likelihoods on two variables for the first 65 rows, with some zeros."""
        random, discrete = np.random.default_rng(0), [v for v, size in enumerate(self.sizes) if size]
        return {v: (3 * random.random((65, self.sizes[v])) - 0.3).clip(0) for v in discrete[:2]}

    @cached_property
    def soft_truth(self):
        return naive.Enumeration(self.circuit, self.rows[:65], self.soft)


@cache
def case(name):
    earlier, _, step = name.rpartition("-")
    if not earlier:
        seed, sizes, options = _RECIPES[name]
        return Case(random_circuit(seed, sizes, **options))
    circuit = case(earlier).circuit
    return Case(pc.grow(circuit) if step == "grown" else pc.prune(circuit, pc.random_importance(circuit), 0.5))


def close(found, expected, tolerance=1e-5):
    """Equal in shape, infinities and NaNs, and to `tolerance`, which is relative above 1."""
    found = found.detach().numpy() if hasattr(found, "detach") else np.asarray(found)
    assert found.shape == np.shape(expected)
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


@contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
