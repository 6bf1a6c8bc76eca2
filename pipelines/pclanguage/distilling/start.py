"""Latent variable distillation: clusters of the language model's hidden vectors stand for states, and are counted."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import torch

import pccore as pc
from pclanguage.distilling import clustering
from pclanguage.samples import Samples

CENTRES = "centres.npz"


def clustered(
    points: clustering.Points,
    count: int,
    iterations: int,
    seed: int,
    folder: Path,
    workers: pc.Workers,
    progress: Callable[[int, int], None],
) -> list[np.ndarray]:
    """For each shard, its points' clusters. The centres are kept in `folder`, to go on from."""
    [points] = workers.map(clustering.Points.standardised, [points])
    try:
        with np.load(folder / CENTRES) as kept:
            centres, done = kept["centres"], int(kept["iterations"])
    except (OSError, ValueError, KeyError, BadZipFile):
        centres, done = clustering.first_centres(points, count, seed, workers), 0
    for iteration in range(done + 1, iterations + 1):
        centres = clustering.moved_centres(points, centres, workers)
        with pc.atomic_path(folder / CENTRES, overwrite=True) as path:
            np.savez(path, centres=centres, iterations=iteration)
        progress(iteration, iterations)
    return list(clustering.labels(points, centres, workers))


def blank(states: int, samples: Samples) -> pc.Circuit:
    """Zeros, but for the last state, which emits EOS for ever."""
    shapes = (states,), (states, states), (samples.vocabulary, states)
    initial, transitions, emissions = (torch.zeros(()).expand(shape) for shape in shapes)
    circuit = pc.tied_chain(initial, transitions, emissions, samples.length, fixed=True)
    tables = pc.chain_tables(circuit)
    tables.transitions[-1, -1] = tables.emissions[samples.eos, -1] = 1
    return circuit


def counted(circuit: pc.Circuit, points: clustering.Points, clusters: list[np.ndarray]) -> torch.Tensor:
    """The flows if the states were observed. A sequence that was cut off does not move to the last state."""
    flows, one = torch.zeros_like(circuit.parameters), torch.ones(())
    initial, transitions, emissions = pc.chain_tables(circuit, flows)
    for shard, own in zip(points.shards, clusters, strict=True):
        tokens = torch.from_numpy(points.tokens(shard)).long()
        states = torch.full_like(tokens, len(initial) - 1)
        states[tokens != points.samples.eos] = torch.from_numpy(own)
        initial.index_put_((states[:, 0],), one, accumulate=True)
        transitions.index_put_((states[:, :-1], states[:, 1:]), one, accumulate=True)
        emissions.index_put_((tokens, states), one, accumulate=True)
    return flows
