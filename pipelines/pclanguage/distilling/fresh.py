"""New samples for each epoch, drawn on the workers that train, and never stored."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

import pccore as pc
from pclanguage import models
from pclanguage.drawing import draw
from pclanguage.samples import Samples

Loader = Callable[[], models.LanguageModel]


class FreshSamples:
    """`count` at a time, with the model, the prompts and the length of the stored `samples`."""

    def __init__(
        self, samples: Samples, count: int, seed: int, workers: pc.Workers, device: str | None, dtype: models.DType
    ) -> None:
        self.samples, self.count, self.seed, self.workers = samples, count, seed, workers
        self.load = models.loader(samples.language_model, device=device, dtype=dtype or samples.dtype)
        # Each worker loads the model now, so that the check of memory sees it.
        if set(workers.map(_identity, [self.load] * workers.count)) != {(samples.weights, samples.fingerprint)}:
            raise pc.InputError(
                f"{samples.language_model} has changed since it drew {samples.path}. "
                "Sample again, or train on the stored samples alone."
            )

    def rows(self, epoch: int, progress: Callable[[int, int], None]) -> np.ndarray:
        size, parts = self.samples.shard_size, []
        blocks = [range(start, min(start + size, self.count)) for start in range(0, self.count, size)]
        maker = partial(_drawn, self.load, self.samples, (self.seed, epoch))
        for block, tokens in zip(blocks, self.workers.map(maker, blocks), strict=True):
            parts.append(tokens)
            progress(block.stop, self.count)
        return np.concatenate(parts)


def _identity(load: Loader) -> tuple[str, str]:
    return models.stamp_of(load().name), load().fingerprint


def _drawn(load: Loader, samples: Samples, key: tuple[int, int], block: range) -> np.ndarray:
    lm, first = load(), (key[1] * len(samples) + block.start)
    turns = (first + np.arange(min(len(block), len(samples.prompts)))) % len(samples.prompts)
    prompts = models.encode(lm.tokenizer, [samples.prompts[turn] for turn in turns])
    # A stored shard's key has one entry, so these never repeat the held-out samples.
    seed = np.random.SeedSequence(samples.seed, spawn_key=(*key, block.start))
    return draw(lm, len(block), length=samples.length, seed=seed, prompts=prompts).tokens
