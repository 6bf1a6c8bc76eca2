"""k-means over the hidden vectors of samples. Workers read one shard at a time, and compute on their own devices."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

import pccore as pc
from pclanguage.samples import Samples

_DISTANCES = 1 << 24  # Computed at once.


@dataclass(frozen=True)
class Points:
    """One for each real token of the first `rows` sequences: the hidden vectors before and after it, standardised.

    A state must both emit its token and tell what comes next, and only the later vector has seen the token.
    """

    samples: Samples
    rows: int
    device: str | None = None
    dtype: torch.dtype = torch.float32
    moments: np.ndarray | None = None  # [mean or deviation, width]

    @property
    def shards(self) -> range:
        return range(min(self.samples.hidden_shards, -(-self.rows // self.samples.shard_size)))

    def tokens(self, shard: int) -> np.ndarray:
        return self.samples.tokens(shard)[: self.rows - shard * self.samples.shard_size]

    def standardised(self) -> Points:
        """A few of GPT-2's dimensions are a hundred times the others, and would decide every distance."""
        vectors = self._vectors(0)[0][: 1 << 16].float()
        if not len(vectors):
            raise pc.InputError(f"The first samples of {self.samples.path} are all empty. Sample another model.")
        deviation, mean = torch.std_mean(vectors, 0, correction=0)
        return replace(self, moments=torch.stack([mean, deviation.clamp(min=1e-3)]).numpy(force=True))

    def read(self, shard: int, step: int) -> Iterator[Tensor]:
        """A shard's points, `step` at a time."""
        assert self.moments is not None
        vectors, lengths = self._vectors(shard)
        mean, deviation = torch.from_numpy(self.moments).to(vectors.device)
        last = torch.zeros(len(vectors), dtype=torch.bool)
        last[lengths.cumsum()[lengths > 0] - 1] = True
        for start in range(0, len(vectors), step):
            scaled = vectors[start : start + step + 1].float().sub_(mean).div_(deviation)
            ends = last[start : start + step].to(vectors.device)
            points = torch.cat([scaled[: len(ends)], scaled.roll(-1, 0)[: len(ends)]], 1)
            points[ends, len(mean) :] = 0
            yield points

    def _vectors(self, shard: int) -> tuple[Tensor, np.ndarray]:
        lengths, vectors = (self.tokens(shard) != self.samples.eos).sum(1), self.samples.hidden(shard)
        assert vectors is not None
        return torch.from_numpy(vectors[: lengths.sum()]).to(pc.usable_device(self.device)), lengths


def first_centres(points: Points, count: int, seed: int, workers: pc.Workers) -> np.ndarray:
    """Random points, which are distinct if there are enough: many sequences begin alike."""
    wanted = -(-3 * count // len(points.shards))
    drawn = np.concatenate(list(workers.map(partial(_some_points, points, wanted, seed), points.shards)))
    distinct = np.unique(drawn.view(f"V{drawn[0].nbytes}")[:, 0], return_index=True)[1]
    return drawn[np.resize(np.random.default_rng(seed).permutation(np.sort(distinct)), count)]


def moved_centres(points: Points, centres: np.ndarray, workers: pc.Workers) -> np.ndarray:
    """One step of Lloyd's algorithm. A centre that has no point stays."""
    shares = [points.shards[rank :: workers.count] for rank in range(min(workers.count, len(points.shards)))]
    sums, counts = np.zeros(centres.shape), np.zeros((len(centres), 1))
    for own_sums, own_counts in workers.map(partial(_totals, points, centres), shares):
        sums += own_sums
        counts[:, 0] += own_counts
    return np.divide(sums, counts, out=centres.astype(np.float64), where=counts > 0).astype(np.float32)


def labels(points: Points, centres: np.ndarray, workers: pc.Workers) -> Iterator[np.ndarray]:
    """For each shard, the nearest centre of each point."""
    return workers.map(partial(_labels, points, centres), points.shards)


def _some_points(points: Points, count: int, seed: int, shard: int) -> np.ndarray:
    assert points.moments is not None
    total, step = int((points.tokens(shard) != points.samples.eos).sum()), 4096
    chosen = torch.from_numpy(np.random.default_rng([seed, shard]).permutation(total) < count)
    parts = [part[own].cpu() for part, own in zip(points.read(shard, step), chosen.split(step), strict=False)]
    return torch.cat([torch.empty(0, points.moments.size), *parts]).numpy()


def _totals(points: Points, centres: np.ndarray, shards: range) -> tuple[np.ndarray, np.ndarray]:
    """Shards add up in float64, so that it hardly matters which worker has which."""
    sums = torch.zeros(centres.shape, dtype=torch.float64, device=pc.usable_device(points.device))
    counts = sums.new_zeros(len(centres))
    for shard in shards:
        own = torch.zeros_like(sums, dtype=torch.float32)
        for part, nearest in _assigned(points, centres, shard):
            own.index_add_(0, nearest, part)
            counts += nearest.bincount(minlength=len(centres))
        sums += own
    return sums.numpy(force=True), counts.numpy(force=True)


def _labels(points: Points, centres: np.ndarray, shard: int) -> np.ndarray:
    found = (nearest.numpy(force=True) for _, nearest in _assigned(points, centres, shard))
    return np.concatenate([np.empty(0, np.int64), *found])


def _assigned(points: Points, centres: np.ndarray, shard: int) -> Iterator[tuple[Tensor, Tensor]]:
    targets = torch.tensor(centres, device=pc.usable_device(points.device))
    halves, targets = targets.square().sum(1) / 2, targets.to(points.dtype)
    for part in points.read(shard, min(2048, _DISTANCES // len(centres))):
        products = pc.matrix_product(part.to(points.dtype), targets.T, targets.new_empty(len(part), len(centres)))
        yield part, (products - halves).max(1).indices
