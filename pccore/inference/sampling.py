"""Drawing rows from a circuit."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from pccore.circuit.circuit import Circuit
from pccore.circuit.scopes import require_tractable
from pccore.errors import require_counts
from pccore.inference.evidence import empty_rows, keep_observed, own_numbers, require_possible, rows_for
from pccore.kernels import inputs
from pccore.kernels.backends import engine_for
from pccore.kernels.engine import Batch
from pccore.storage.dataset import Data, Dataset


def sample(
    circuit: Circuit, count: int | None = None, *, evidence: Data | None = None, seed: int | None = None
) -> Tensor:
    """[row, variable]: `count` rows, or `count` completions of each row of `evidence` in turn. By default one."""
    known = _checked(circuit, count, evidence, seed)
    out, start = empty_rows(circuit, _total(count, known)), 0
    for batch in _batches(circuit, count, known, seed):
        out[start : (start := start + len(batch))] = batch
    return own_numbers(circuit, out)


def sample_batches(
    circuit: Circuit, count: int | None = None, *, evidence: Data | None = None, seed: int | None = None
) -> Iterator[Tensor]:
    """The same rows as `sample`, in bounded memory."""
    known = _checked(circuit, count, evidence, seed)
    return (own_numbers(circuit, batch) for batch in _batches(circuit, count, known, seed))


def _checked(circuit: Circuit, count: int | None, evidence: Data | None, seed: int | None) -> Dataset | None:
    require_tractable(circuit, "Sampling")
    require_counts(count=(count, 0), seed=(seed, 0))
    return None if evidence is None else rows_for(circuit, evidence, partial=True)


def _total(count: int | None, known: Dataset | None) -> int:
    return (1 if count is None else int(count)) * (1 if known is None else len(known))


@torch.no_grad()
def _batches(circuit: Circuit, count: int | None, known: Dataset | None, seed: int | None) -> Iterator[Tensor]:
    s, key = circuit.structure, int(np.random.SeedSequence(seed).generate_state(1, np.uint64)[0] >> 1)
    supplied = inputs.Selection.supplied(s)
    engine, total = engine_for(circuit, supplied.blocks), _total(count, known)
    step = max(256, min(1 << 16, (1 << 22) // (s.variables + supplied.units)) // 256 * 256)
    for start in range(0, total, step):
        made = empty_rows(circuit, min(step, total - start))
        if known is None:
            units = engine.choose_freely(len(made), key, start)
        else:
            sources = np.arange(start, start + len(made)) // (count or 1)
            rows = known.take(sources)
            scores, units = engine.choose(Batch(rows, supplied.log_values(circuit.parameters, rows)), key, start)
            require_possible(scores[np.unique(sources, return_index=True)[1]], known, int(sources[0]))
        engine.draw_categories(units, made, key, start)
        noise = inputs.generator(made.device, key, start, 2)
        for leaf, place, parameters in inputs.chosen(s, circuit.parameters, units, lambda f: not inputs.is_fused(f)):
            made[place] = leaf.sample(parameters, noise).to(made.dtype)
        yield made if known is None else keep_observed(made, rows)
