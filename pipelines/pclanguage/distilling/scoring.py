"""An HMM's likelihood of samples, beside that of the language model which drew them."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass

import numpy as np

import pccore as pc
from pclanguage.run import Distilled, load_run
from pclanguage.samples import Samples, open_samples


@dataclass(frozen=True)
class Likelihood:
    """Means in nats. A real token is any but EOS, so padding flatters no figure."""

    sequences: int
    tokens: int
    log_likelihood: float
    log_likelihood_per_token: float
    lm_log_likelihood: float
    lm_log_likelihood_per_token: float


def score(
    run: str | os.PathLike[str] | Distilled,
    samples: str | os.PathLike[str] | Samples,
    *,
    first: int = 0,
    workers: int | pc.Workers | None = None,
    device: str | None = None,
) -> Likelihood:
    """Score the samples from number `first` on."""
    samples, run = open_samples(samples), load_run(run)
    pc.require_counts(first=(first, 0))
    if first >= len(samples):
        raise pc.InputError(f"{samples.path} has {len(samples):,} sequences, so none from {first:,} on. Start lower.")
    if samples.fingerprint != run.fingerprint:
        raise pc.InputError(
            f"{samples.path} holds tokens of {samples.language_model}, and the HMM was made for another tokenizer, "
            f"that of {run.language_model}. Give samples of that model."
        )
    require_chain(samples)
    circuit, tokens = run.unrolled(samples.length), read_tokens(samples, first, len(samples))
    with pc.using_workers(workers, device=None if isinstance(workers, pc.Workers) else device) as team:
        found = team.score(circuit, team.load(pc.dataset(tokens, circuit.columns)))
    shard, skipped = divmod(first, samples.shard_size)
    teacher = np.concatenate([samples.log_prob(later) for later in range(shard, samples.shards)])[skipped:]
    totals = -math.inf if found.impossible else found.log_likelihood, float(teacher.sum(dtype=np.float64))
    counts = len(tokens), int((tokens != samples.eos).sum())
    return Likelihood(*counts, *(total / max(count, 1) for total in totals for count in counts))


def read_tokens(samples: Samples, start: int, stop: int) -> np.ndarray:
    tokens, size = np.empty((stop - start, samples.length), np.int32), samples.shard_size
    for shard in range(start // size, -(-stop // size)):
        own = samples.tokens(shard)[max(start - shard * size, 0) : stop - shard * size]
        tokens[max(shard * size - start, 0) :][: len(own)] = own
    return tokens


def require_chain(samples: Samples) -> None:
    if samples.length < 2:
        raise pc.InputError(f"{samples.path} has sequences of one token. Sample again with a --length of 2 or more.")
