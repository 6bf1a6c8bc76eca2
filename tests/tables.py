"""Small seeded data with something to learn."""

import numpy as np


def clustered(rows=600, variables=12, categories=2, missing=0.0, seed=0):
    """Noisy copies of four prototypes, which are the same for every seed."""
    prototypes = np.random.default_rng(99).integers(categories, size=(4, variables))
    random = np.random.default_rng(seed)
    x = prototypes[random.integers(4, size=rows)]
    x = np.where(random.random(x.shape) < 0.2, random.integers(categories, size=x.shape), x)
    return np.where(random.random(x.shape) < missing, -1, x)
