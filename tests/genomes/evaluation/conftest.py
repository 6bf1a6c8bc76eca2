import numpy as np
import pytest

import pcgenomes as pg


def mosaics(count, sites=600, seed=0, switch=0.02, mutation=0.01):
    """Unrelated haplotypes from two populations, pieced together from founders; and each person's population."""
    ancestry = np.random.default_rng(sites)
    founders = ancestry.random((2, 12, sites)) < ancestry.beta(0.4, 1.2, (2, 1, sites))
    rng = np.random.default_rng(seed)
    groups = rng.integers(2, size=count // 2)
    pieces = (rng.random((count, sites)) < switch).cumsum(axis=1)
    founder = np.take_along_axis(rng.integers(12, size=(count, sites + 1)), pieces, axis=1)
    rows = founders[groups.repeat(2)[:, None], founder, np.arange(sites)] ^ (rng.random((count, sites)) < mutation)
    return rows.astype(np.int8), np.array(["north", "south"])[groups]


def sites_at(count):
    contigs = np.where(np.arange(count) < count // 2, "1", "2")
    return pg.Sites(contigs, 100 * np.arange(1, count + 1), ["A"] * count, ["G"] * count, ["."] * count)


def cohort(rows, name, sites=None, populations=None):
    samples = [f"{name}{i}" for i in range(len(rows) // 2)]
    return pg.cohort_from(rows, sites or sites_at(rows.shape[1]), samples=samples, populations=populations, name=name)


@pytest.fixture(scope="session")
def people():
    return mosaics


@pytest.fixture(scope="session")
def as_cohort():
    return cohort


@pytest.fixture(scope="session")
def mutated():
    def change(rows, share, to=None, seed=0):
        chosen = np.random.default_rng(seed).random(rows.shape) < share
        return np.where(chosen, 1 - rows if to is None else to, rows).astype(np.int8)

    return change
