"""Adapting a language model to sentences, alone or after their concepts."""

from __future__ import annotations

import heapq
import json
import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

import pccore as pc
from pclanguage import models, texts
from pclanguage.folders import RECORD, recorded, require_replaceable
from pclanguage.layers import centred, fuse_activations, warn_if_emulated
from pclanguage.resuming import restored, snapshot

STAMP = {"format": "pclanguage-model", "version": 1}
ROW_TOKENS = 96
HELD_OUT_SHARE, MOST_HELD_OUT = 0.05, 256
WARM_UP_SHARE = 0.05


class Example(NamedTuple):
    tokens: tuple[int, ...]  # From BOS to EOS.
    given: int  # The first tokens, which are read and not predicted.


@dataclass(frozen=True)
class Finetuned:
    language_model: str
    supervised: bool
    sentences: int
    tokens: int
    steps: int
    held_out: int
    loss_before: float | None  # Nats for each held-out token.
    loss_after: float | None


def finetune(
    lm: texts.Source,
    sentences: texts.Source,
    out: texts.Source,
    *,
    concepts: texts.Source | None = None,
    tidy: bool = False,
    epochs: float = 1.0,
    learning_rate: float = 1e-4,
    batch_size: int = 64,
    negatives: int | None = None,
    seed: int = 0,
    device: str | None = None,
    dtype: models.DType = None,
    overwrite: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> Finetuned:
    """Train `lm` on a file with a sentence on each line, and save it as a folder that transformers loads.

    With `concepts`, a file with the same lines, it learns the sentence of "concepts = sentence".
    The weights stay in float32, and `dtype` is that of the products. Embeddings are not trained.
    With `negatives`, the softmax covers the text's own tokens, and that many drawn to stand for all others.
    The same call goes on from where it stopped.
    """
    pc.require_counts(batch_size=(batch_size, 1), negatives=(negatives, 1), seed=(seed, 0))
    for setting, value in {"epochs": epochs, "learning_rate": learning_rate}.items():
        if not 0 < value < math.inf:
            raise pc.InputError(f"`{setting}` must be a number above 0; got {value!r}.")
    place, precision, name = pc.usable_device(device), models.dtype_of(dtype), models.full_name(lm)
    require_replaceable(out := Path(out).expanduser(), overwrite, str(STAMP["format"]), "a fine-tuned model")
    lines = _read(sentences, concepts, tidy)
    model, tokenizer = models.pretrained(name, torch.float32)
    rng = np.random.default_rng(seed)
    train, held = _split(_encoded(lines, model, tokenizer, name, sentences), rng)
    batches = []
    for epoch in range(math.ceil(epochs)):
        seen = [train[index] for index in rng.permutation(len(train))[: math.ceil((epochs - epoch) * len(train))]]
        batches += [seen[start : start + batch_size] for start in range(0, len(seen), batch_size)]

    learner = Learner(model.to(place), precision)
    before = learner.score(held, batch_size)
    settings = {"epochs": epochs, "learning_rate": learning_rate, "batch_size": batch_size, "negatives": negatives}
    settings |= {"tidy": tidy, "seed": seed}
    sources = {"language model": models.stamp_of(name) or name, "text": zlib.crc32(repr(train).encode())}
    job = settings | sources | {"dtype": str(precision)}
    with pc.Unfinished(out, overwrite) as run, run.claim(job), pc.Snapshots(run) as snapshots:
        learner.train(batches, learning_rate, negatives, rng, progress, snapshots)
        after = learner.score(held, batch_size)
        count = sum(len(example.tokens) - 1 for batch in batches for example in batch)
        result = Finetuned(name, concepts is not None, len(train), count, len(batches), len(held), before, after)
        with pc.atomic_path(out, overwrite) as folder:
            learner.finished().save_pretrained(folder)
            tokenizer.save_pretrained(folder)
            (folder / RECORD).write_text(json.dumps(STAMP | asdict(result) | settings, indent=1), "utf-8")
    return result


def is_supervised(name: str) -> bool:
    """Whether `finetune` taught this model "concepts = sentence"."""
    return recorded(Path(name), "supervised") is True


class Head(nn.Module):
    """Projects only the positions that are predicted, and only on some tokens."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.table, self.offsets = weight, bias
        self.positions: Tensor | slice = slice(None)
        self.tokens: Tensor | slice = slice(None)

    def forward(self, hidden: Tensor) -> Tensor:
        bias = None if self.offsets is None else self.offsets[self.tokens]
        return nn.functional.linear(hidden[self.positions][None], self.table[self.tokens], bias)


class Learner:
    """The model stays in evaluation mode: a pass or two over the text needs no dropout."""

    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        self.model, self.dtype, self.device = model, dtype, model.device
        self.own_head = model.get_output_embeddings().requires_grad_(False)
        model.get_input_embeddings().requires_grad_(False)
        warn_if_emulated(dtype, self.device)
        fuse_activations(model)
        self.head = Head(centred(model, self.own_head.weight.data).to(dtype), self.own_head.bias)
        model.set_output_embeddings(self.head)

    def finished(self) -> Any:
        self.model.set_output_embeddings(self.own_head)
        return self.model

    def loss(self, batch: Sequence[Example], own: Tensor | None = None, others: Tensor | None = None) -> Tensor:
        """Of each predicted token. `own` are sorted tokens, the targets among them; `others` stand for the rest."""
        tokens, positions, targets = (rows.to(self.device) for rows in packed(batch))
        self.head.positions, self.head.tokens = targets >= 0, slice(None)
        targets = targets[targets >= 0]
        if own is not None and others is not None:
            self.head.tokens, targets = torch.cat([own, others]), torch.searchsorted(own, targets)
        # Where positions start again, transformers keeps the sentences of a row from seeing each other.
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
            logits = self.model(input_ids=tokens, position_ids=positions, use_cache=False).logits[0]
        if own is not None and others is not None:
            weights = torch.zeros(logits.shape[1], device=self.device)
            weights[len(own) :] = math.log((len(self.head.table) - len(own)) / len(others))
            logits = logits + weights
        return nn.functional.cross_entropy(logits.float(), targets, reduction="none")

    @torch.no_grad()
    def score(self, examples: Sequence[Example], size: int) -> float | None:
        losses = [self.loss(examples[start : start + size]) for start in range(0, len(examples), size)]
        return float(torch.cat(losses).mean()) if losses else None

    def train(
        self,
        batches: list[list[Example]],
        rate: float,
        negatives: int | None,
        rng: np.random.Generator,
        progress: Callable[[int, int], None] | None,
        snapshots: pc.Snapshots,
    ) -> None:
        weights = [weight for weight in self.model.parameters() if weight.requires_grad]
        optimizer = torch.optim.AdamW(weights, rate, betas=(0.9, 0.98), weight_decay=0.0, fused=True)
        scaler = torch.amp.GradScaler(self.device.type, enabled=self.dtype == torch.float16)
        used = np.array(sorted({token for batch in batches for example in batch for token in example.tokens}))
        unused, own = np.setdiff1d(np.arange(len(self.head.table)), used), torch.from_numpy(used).to(self.device)
        first = restored(snapshots, optimizer, scaler, rng)
        for step, batch in enumerate(batches[first:], first):
            rising, falling = (step + 1) / (WARM_UP_SHARE * len(batches)), 1 - step / len(batches)
            optimizer.param_groups[0]["lr"] = rate * min(rising, falling)
            others = None
            if negatives and negatives < len(unused):
                others = torch.from_numpy(rng.choice(unused, negatives, replace=False)).to(self.device)
            loss = self.loss(batch, own, others).mean()
            if not loss.isfinite():
                snapshots.discard()
                raise pc.InputError(f"Training diverged at step {step + 1}. Use a learning rate below {rate:g}.")
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(weights, 1.0)
            snapshots.note(None)
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            snapshots.note(partial(snapshot, step + 1, optimizer, scaler.state_dict(), rng.bit_generator.state))
            if progress:
                progress(step + 1, len(batches))


def packed(batch: Sequence[Example]) -> tuple[Tensor, Tensor, Tensor]:
    """Tokens, positions and targets (-1 for none), in rows of nearly equal length: longest first, to the emptiest."""
    count = math.ceil(sum(len(example.tokens) - 1 for example in batch) / ROW_TOKENS)
    rows: list[list[tuple[int, int, int]]] = [[] for _ in range(min(count, len(batch)))]
    filled = [(0, row) for row in range(len(rows))]
    for tokens, given in sorted(batch, key=lambda example: -len(example.tokens)):
        row = filled[0][1]
        rows[row] += [(token, at, tokens[at + 1] if at + 1 >= given else -1) for at, token in enumerate(tokens[:-1])]
        heapq.heapreplace(filled, (len(rows[row]), row))
    width = max(map(len, rows))
    table = torch.tensor([row + [(0, 0, -1)] * (width - len(row)) for row in rows])
    return table[..., 0], table[..., 1], table[..., 2]


def _read(sentences: texts.Source, concepts: texts.Source | None, tidy: bool) -> dict[int, tuple[str, str]]:
    """A prompt and a sentence by line. A sentence begins with a space, so its first word has its usual tokens."""
    if concepts is None:
        lines = {number: ("", line) for number, line in texts.read_lines(sentences).items()}
    else:
        pairs = texts.read_pairs(concepts, sentences)
        lines = {number: (texts.concept_prompt(words), line) for number, (words, line) in pairs.items()}
    return {number: (prompt, f" {texts.tidy(line) if tidy else line}") for number, (prompt, line) in lines.items()}


def _encoded(
    lines: dict[int, tuple[str, str]], model: Any, tokenizer: Any, name: str, path: texts.Source
) -> list[Example]:
    """Each distinct line once."""
    bos, eos = models.ends_of(tokenizer, name)
    context = getattr(model.config, "max_position_embeddings", math.inf)
    prompts, sentences = (models.encode(tokenizer, column) for column in zip(*lines.values(), strict=True))
    examples = []
    for number, prompt, sentence in zip(lines, prompts, sentences, strict=True):
        if (length := 1 + len(prompt) + len(sentence)) > context:
            raise pc.InputError(
                f"{path}, line {number}, has {length:,} tokens, and {name} reads at most {context:,}. "
                "Put each sentence on a line of its own."
            )
        examples.append(Example((bos, *prompt, *sentence, eos), 1 + len(prompt)))
    return list(dict.fromkeys(examples))


def _split(examples: list[Example], rng: np.random.Generator) -> tuple[list[Example], list[Example]]:
    """A sentence that is held out is not trained on after other concepts."""
    sentences = {tokens[given:]: Example(tokens, given) for tokens, given in examples}
    count = min(int(HELD_OUT_SHARE * len(sentences)), MOST_HELD_OUT)
    keys = list(sentences)
    held = {keys[index]: sentences[keys[index]] for index in rng.choice(len(keys), count, replace=False)}
    return [example for example in examples if example.tokens[example.given :] not in held], list(held.values())
