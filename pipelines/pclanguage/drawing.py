"""Exact samples of a language model. Sequences that begin alike share their work, and finished ones leave the batch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

import pccore as pc
from pclanguage.models import LanguageModel

BATCH_SIZE = 1024
TOKENS_IN_A_GROUP = 256
CPU_ROWS_AT_ONCE = 32  # Their probabilities stay in the processor's cache.


@dataclass(frozen=True)
class Drawn:
    tokens: np.ndarray  # int32 [sequence, length], padded with EOS.
    log_prob: np.ndarray  # float32 [sequence], the first EOS included.
    hidden: np.ndarray | None  # float16 [real token, width]: the vector that predicted each, in row order.


def draw(
    lm: LanguageModel,
    count: int,
    *,
    length: int = 32,
    seed: int | np.random.SeedSequence = 0,
    prompts: Sequence[Sequence[int]] = ((),),
    hidden: bool = False,
    batch_size: int = BATCH_SIZE,
) -> Drawn:
    """`count` sequences in memory, which take the prompts in turn and do not include them."""
    pc.require_counts(count=(count, 1), length=(length, 1), batch_size=(batch_size, 1))
    uniforms = torch.from_numpy(np.random.default_rng(seed).random((count, length))).to(lm.device)
    turns = np.arange(count) % len(prompts)
    parts = []
    for start in range(0, count, batch_size):
        used, nodes = np.unique(turns[start : start + batch_size], return_inverse=True)
        starts, luck = [prompts[turn] for turn in used], uniforms[start : start + batch_size]
        parts.append(_draw_batch(lm, starts, torch.from_numpy(nodes).to(lm.device), luck, hidden))
    tokens, log_prob, vectors = (torch.cat(column).numpy() for column in zip(*parts, strict=True))
    return Drawn(tokens, log_prob, vectors if hidden else None)


def _draw_batch(
    lm: LanguageModel, prompts: list[Sequence[int]], nodes: Tensor, uniforms: Tensor, hidden: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The decoder has a row for each distinct prefix, and `nodes` gives each live sequence's, in rising order."""
    count, length = uniforms.shape
    tokens = torch.full((count, length), lm.eos, dtype=torch.int32, device=lm.device)
    log_prob = torch.zeros(count, device=lm.device)
    vectors = torch.empty((count, length, lm.width * hidden), dtype=torch.float16, device=lm.device)
    nodes, live = nodes.sort(stable=True)
    decoder = lm.decoder(lm.dtype)
    logits = decoder.start(prompts)
    for position in range(length):
        chosen, probability = _choose_in_parts(logits, nodes, uniforms[live, position])
        tokens[live, position] = chosen.int()
        log_prob[live] += probability.log()
        if hidden:
            vectors[live, position] = decoder.hidden[nodes].half()
        going = chosen != lm.eos
        prefixes, order = (nodes * lm.vocabulary + chosen)[going].sort(stable=True)
        live = live[going][order]
        if not len(live) or position == length - 1:
            break
        prefixes, nodes = prefixes.unique_consecutive(return_inverse=True)
        decoder.select(prefixes // lm.vocabulary)
        logits = decoder.step(prefixes % lm.vocabulary)
    if not log_prob.isfinite().all():
        raise pc.InputError(f"{lm.name} gives logits that are not numbers in {lm.dtype}. Use the dtype float32.")
    return tokens.cpu(), log_prob.cpu(), vectors[tokens != lm.eos].cpu()


def _choose_in_parts(logits: Tensor, rows: Tensor, uniforms: Tensor) -> tuple[Tensor, Tensor]:
    if logits.device.type != "cpu":
        return choose(logits, rows, uniforms)
    starts = torch.arange(0, len(logits), CPU_ROWS_AT_ONCE)
    cuts = torch.searchsorted(rows, starts[1:])
    parts = zip(logits.split(CPU_ROWS_AT_ONCE), rows.tensor_split(cuts), uniforms.tensor_split(cuts), strict=True)
    tokens, probabilities = zip(*(choose(part, own % CPU_ROWS_AT_ONCE, luck) for part, own, luck in parts), strict=True)
    return torch.cat(tokens), torch.cat(probabilities)


def choose(logits: Tensor, rows: Tensor, uniforms: Tensor) -> tuple[Tensor, Tensor]:
    """The token of each row at which the distribution function passes its uniform number, and its probability.

    It finds a group of tokens, then a token in it. So running sums are short, and in float64 the tail keeps its mass.
    """
    size, probabilities = TOKENS_IN_A_GROUP, logits.softmax(1, dtype=torch.float32)
    vocabulary = logits.shape[1]
    whole = (vocabulary - 1) // size
    groups, rest = probabilities.split([whole * size, vocabulary - whole * size], 1)
    masses = torch.cat([groups.unflatten(1, (whole, size)).sum(2), rest.sum(1, keepdim=True)], 1)
    group, uniforms = _invert(masses[rows], uniforms)
    members = group[:, None] * size + torch.arange(size, device=logits.device)
    inside = probabilities[rows[:, None], members.clamp(max=vocabulary - 1)] * (members < vocabulary)
    tokens = (group * size + _invert(inside, uniforms)[0]).clamp(max=vocabulary - 1)
    return tokens, probabilities[rows, tokens]


def _invert(masses: Tensor, uniforms: Tensor) -> tuple[Tensor, Tensor]:
    """The entry that each number falls in, which has some mass, and how far into it."""
    bounds = torch.nn.functional.pad(masses.double().cumsum(1), (1, 0))
    points = uniforms.clamp(max=1 - 1e-15)[:, None] * bounds[:, -1:]
    entries = (bounds[:, 1:-1] <= points).sum(1, keepdim=True)
    low, high = bounds.gather(1, entries), bounds.gather(1, entries + 1)
    return entries[:, 0], ((points - low) / (high - low))[:, 0]
