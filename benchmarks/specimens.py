"""One circuit of each kind that back ends treat differently, with rows that have missing values."""

from collections.abc import Iterator

import numpy as np

import pccore as pc
from benchmarks import simulation


def specimens(variables: int, states: int, count: int) -> Iterator[tuple[str, pc.Circuit, np.ndarray]]:
    random = np.random.default_rng(0)
    hidden = random.random((count, variables)) < 0.1
    binary, counts = (np.where(hidden, np.nan, simulation.rows(variables, size, count)) for size in (2, 12))

    def trained(circuit: pc.Circuit, rows: np.ndarray) -> pc.Circuit:
        with pc.backend("torch"):
            return pc.fit(circuit, rows, optimizer=pc.EM(), epochs=2, workers=1, device="cpu")

    tree = simulation.tree(variables)
    dense = trained(pc.hclt(pc.dataset(binary, leaves=pc.Bernoulli()), states, tree=tree), binary)
    yield "dense", dense, binary
    yield "pruned", pc.prune(dense, pc.random_importance(dense), 0.6), binary
    yield "tied", trained(pc.hmm(pc.dataset(counts, leaves=pc.Categorical(12)), states, tied=True), counts), counts

    families = [pc.Bernoulli(), pc.Categorical(12), pc.Binomial(11), pc.DiscretizedLogistic(12), pc.Gaussian()]
    mixed = counts.copy()
    mixed[:, 0::5] = binary[:, 0::5]
    mixed[:, 4::5] += random.normal(0, 0.5, mixed[:, 4::5].shape)
    data = pc.dataset(mixed, leaves={variable: families[variable % 5] for variable in range(variables)})
    yield "mixed leaves", trained(pc.hclt(data, states, tree=tree), mixed), mixed
