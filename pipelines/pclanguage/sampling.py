"""Filling a folder of samples on workers, a shard at a time."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

import pccore as pc
from pclanguage import models
from pclanguage.drawing import BATCH_SIZE, draw
from pclanguage.samples import MANIFEST, Samples, read_manifest

Loader = Callable[[], models.LanguageModel]

# What decides a shard's content, by the name that a message gives it.
SETTINGS = {
    "language_model": "the language model",
    "weights": "the checksum of its weights",
    "fingerprint": "its tokenizer",
    "dtype": "the dtype",
    "length": "the length",
    "seed": "the seed",
    "shard_size": "the shard size",
    "prompts": "the list of prompts",
}


def sample(
    lm: str | os.PathLike[str] | models.LanguageModel,
    count: int,
    out: str | os.PathLike[str],
    *,
    length: int = 32,
    prompts: Sequence[str] | None = None,
    hidden: int = 20_000,
    seed: int = 0,
    shard_size: int = 4096,
    batch_size: int = BATCH_SIZE,
    workers: int | pc.Workers | None = None,
    device: str | None = None,
    dtype: models.DType = None,
    overwrite: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> Samples:
    """Draw `count` sequences of at most `length` tokens into the folder `out`.

    The first `hidden` or more keep the vectors that predicted their tokens. Shards that `out` already holds are kept,
    so the same call finishes a stopped one, and a greater `count` adds to it.
    """
    pc.require_counts(count=(count, 1), length=(length, 1), hidden=(hidden, 0), seed=(seed, 0))
    pc.require_counts(shard_size=(shard_size, 1), batch_size=(batch_size, 1))
    texts = [prompts] if isinstance(prompts, str) else list(prompts or [""])
    path = Path(out).expanduser().absolute()
    _require_ours(path)
    started = isinstance(workers, pc.Workers)
    with pc.using_workers(workers, device=None if started else device) as team:
        load = models.loader(lm, device=device, dtype=dtype)
        [facts] = team.map(partial(_describe, load, length), [texts])
        plan = Samples(
            path,
            **facts,
            length=int(length),
            seed=int(seed),
            prompts=texts,
            sequences=int(count),
            shard_size=int(shard_size),
            hidden_shards=int(-(-min(hidden, count) // shard_size)),
        )
        with _claimed(plan, overwrite), pc.keeping_status(path):
            real = 0
            for shard, tokens in enumerate(team.map(ShardMaker(load, plan, batch_size), range(plan.shards))):
                real += tokens
                pc.checkpointed()
                if progress:
                    progress(min((shard + 1) * shard_size, count), count)
            (samples := replace(plan, real_tokens=real)).write_manifest()
    return samples


@dataclass(frozen=True)
class ShardMaker:
    load: Loader
    plan: Samples
    batch_size: int

    def __call__(self, shard: int) -> int:
        """Write the shard unless it is there and whole, and count its real tokens."""
        plan = self.plan
        try:
            tokens, _, _ = plan.tokens(shard), plan.log_prob(shard), plan.hidden(shard)
        except pc.InputError:
            tokens = self._make(shard)
        return int((tokens != plan.eos).sum())

    def _make(self, shard: int) -> np.ndarray:
        plan, lm, rows = self.plan, self.load(), self.plan.rows(shard)
        turns = (shard * plan.shard_size + np.arange(min(rows, len(plan.prompts)))) % len(plan.prompts)
        drawn = draw(
            lm,
            rows,
            length=plan.length,
            seed=np.random.SeedSequence(plan.seed, spawn_key=(shard,)),
            prompts=models.encode(lm.tokenizer, [plan.prompts[turn] for turn in turns]),
            hidden=shard < plan.hidden_shards,
            batch_size=self.batch_size,
        )
        # If this is stopped between its two files, new vectors must not stand beside old tokens.
        plan.file("tokens", shard).unlink(missing_ok=True)
        plan.file("hidden", shard).unlink(missing_ok=True)
        if drawn.hidden is not None:
            plan.write("hidden", shard, hidden=drawn.hidden)
        plan.write("tokens", shard, tokens=drawn.tokens, log_prob=drawn.log_prob)
        return drawn.tokens


def _describe(load: Loader, length: int, prompts: list[str]) -> dict[str, Any]:
    """On a worker, so that the driver need not hold the model."""
    lm = load()
    longest = max(map(len, models.encode(lm.tokenizer, prompts)))
    if lm.context and longest + length > lm.context:
        raise pc.InputError(
            f"{lm.name} reads at most {lm.context:,} tokens, and the length is {length:,}"
            + (f" after a prompt of {longest:,}. Shorten either." if longest else ". Give a shorter one.")
        )
    return {
        "language_model": lm.name,
        "weights": models.stamp_of(lm.name),
        "dtype": str(lm.dtype).removeprefix("torch."),
        "fingerprint": lm.fingerprint,
        "vocabulary": lm.vocabulary,
        "eos": lm.eos,
    }


def _require_ours(path: Path) -> None:
    if path.is_dir():
        if (path / MANIFEST).is_file() or all(file.name.startswith((".lock", ".partial")) for file in path.iterdir()):
            return
    elif not os.path.lexists(path):
        return
    raise pc.InputError(f"{path} exists and is not a folder of samples, so it is kept. Choose another name.")


@contextmanager
def _claimed(plan: Samples, overwrite: bool) -> Iterator[None]:
    """Hold the folder, with a manifest that says that it is unfinished."""
    lock = FileLock(plan.path / ".lock", timeout=0)
    try:
        plan.path.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise pc.InputError(f"Another process is filling {plan.path}. Wait for it, or use another name.") from None
    except OSError as error:
        raise pc.InputError(f"Cannot write {plan.path}: {error.strerror}. Choose another place.") from None
    try:
        stale = list(plan.path.glob(".partial-*"))
        if (plan.path / MANIFEST).exists() and not _goes_on(plan, overwrite):
            stale += [*plan.path.glob("tokens-*.arrow"), *plan.path.glob("hidden-*.arrow")]
        for file in stale:
            file.unlink()
        plan.write_manifest()
        yield
    finally:
        lock.release()


def _goes_on(plan: Samples, overwrite: bool) -> bool:
    """Whether the shards that are there belong to this plan. If not, they may go only with `overwrite`."""
    try:
        earlier = read_manifest(plan.path)
        changes = [
            f"{name} was {old!r:.80}, and is now {new!r:.80}"
            for key, name in SETTINGS.items()
            if (old := getattr(earlier, key)) != (new := getattr(plan, key))
        ]
        if len(plan) < len(earlier) and len(plan) < (least := _least_count(earlier)):
            changes.append(f"the count is now {len(plan):,}, and it takes {least:,} to keep every shard")
        if changes:
            raise pc.InputError(
                f"{plan.path} holds other samples: {'; '.join(changes)}. Repeat the first command, "
                "choose another name, or start again with --force (overwrite=True)."
            )
    except pc.InputError:
        if overwrite:
            return False
        raise
    return True


def _least_count(earlier: Samples) -> int:
    """A stopped run may be given a lower count, if that loses no shard."""
    shards = max((int(file.stem[7:]) + 1 for file in earlier.path.glob("tokens-[0-9]*[0-9].arrow")), default=0)
    return len(earlier) if earlier.real_tokens is not None else min(shards * earlier.shard_size, len(earlier))
