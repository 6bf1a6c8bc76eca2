"""Compiling the CPU kernels before their first use: `python -m pccore.learning.warmup`."""

import numpy as np

from pccore.circuit.families import Bernoulli
from pccore.circuit.nodes import build
from pccore.circuit.verbs import inputs, product
from pccore.inference.flows import flows
from pccore.inference.likelihood import log_prob
from pccore.inference.posteriors import posteriors
from pccore.inference.sampling import sample
from pccore.learning.training import fit
from pccore.storage.dataset import dataset
from pccore.structures.hidden import hclt
from pccore.structures.observed import chow_liu


def warm_up() -> None:
    """Run every kernel on a few rows of each type. Numba keeps what it compiles on disk."""
    random = np.random.default_rng(0)
    fit(chow_liu(bits := random.integers(0, 2, (64, 4))), bits, workers=1, device="cpu")
    flows(hclt(bits, 48), bits)
    with_gaps, wide = random.integers(-1, 3, bits.shape), random.integers(-1, 256, bits.shape)
    for rows in bits, with_gaps, wide, np.hstack([bits, random.normal(size=(64, 1))]):
        data = dataset(rows)
        circuit = fit(hclt(data, 16), data, epochs=2, rounds=1, workers=1, device="cpu")
        log_prob(circuit, data)
        posteriors(circuit, data)
        sample(circuit, 2, seed=0)
        sample(circuit, evidence=data, seed=0)
    # The root rests on a unit that is far below the other, so most rows are redone in log space.
    leaves = [inputs(variable, Bernoulli(), p=[1e-30, 1 - 1e-7]) for variable in range(4)]
    flows(build(product(*leaves)[0]), bits)


if __name__ == "__main__":
    warm_up()
