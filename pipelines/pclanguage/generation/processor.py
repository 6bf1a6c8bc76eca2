"""Guidance inside transformers' own `generate`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import pccore as pc
from pclanguage.constraints.logic import Constraint
from pclanguage.generation.generator import Generator, Start
from pclanguage.generation.requests import Request, Settings
from pclanguage.guidance.guide import FLOOR
from pclanguage.guidance.mask import Rows

Tokens = tuple[int, ...]
_OWN = ("guidance", "weight", "max_tokens", "min_tokens", "exact")


class LogitsProcessor:
    """For one batch of prompts, with one request for them all or one for each.

    Give `generate` a `max_new_tokens` of this one's or more, and read its output with `texts`.
    """

    def __init__(
        self, generator: Generator, requests: Request | Constraint | Sequence[Request | Constraint], **settings: Any
    ) -> None:
        for name in settings.keys() - _OWN:
            raise pc.InputError(f"A processor takes only {', '.join(_OWN)}. Give `{name}` to transformers' generate.")
        # transformers may sample, or search widely, so the shortlist is the longer one.
        self._settings, self._lm = Settings.of(settings | {"sample": True}), generator.lm
        generator.require_hmm(self._settings.guidance)
        listed = [requests] if isinstance(requests, Request | Constraint) else requests
        self._requests = [one if isinstance(one, Request) else Request(one) for one in listed]
        if not self._requests:
            raise pc.InputError("A processor needs a constraint. Give one, or one for each prompt.")
        self._starts = [generator.start(request, self._settings) for request in self._requests]
        self.max_new_tokens = max(start.guide.max_tokens for start in self._starts)
        self._prompts: Tensor | None = None
        self._last: dict[int, tuple[dict[Tokens, int], Rows]] = {}

    @torch.no_grad()
    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        if scores.shape[1] != self._lm.vocabulary:
            raise pc.InputError(f"This model's vocabulary is not that of {self._lm.name}. Use the generator's model.")
        self._prompts = input_ids.clone() if self._prompts is None else self._prompts
        if not torch.equal(input_ids[:, : self._prompts.shape[1]], self._prompts):
            raise pc.InputError("This processor was used for other prompts. Make a new one for each call of generate.")
        parts = scores.to(self._lm.device, torch.float32).chunk(len(self._starts))
        guided = [
            self._guided(self._starts[number], self._rows(number, texts), part)
            for number, (texts, part) in enumerate(zip(self._generated(input_ids), parts, strict=True))
        ]
        return torch.cat(guided).to(scores)

    def texts(self, sequences: Tensor) -> list[str | None]:
        """Each sequence's text, or None if it fails the check, as beam search's dead beams do."""
        found = []
        for request, start, group in zip(self._requests, self._starts, self._generated(sequences), strict=True):
            for tokens in group:
                ended = tokens[: (*tokens, self._lm.eos).index(self._lm.eos)]
                text = start.text(b"".join(self._lm.token_bytes[token] for token in ended))
                found.append(text if request.constraint.holds(text) else None)
        return found

    def _generated(self, sequences: Tensor) -> list[list[Tokens]]:
        if self._prompts is None:
            raise pc.InputError("This processor has not been used yet. Pass it to generate as `logits_processor`.")
        if len(sequences) % len(self._starts):
            raise pc.InputError(f"{len(self._starts)} requests do not fit {len(sequences)} rows. Give one a prompt.")
        groups = sequences[:, self._prompts.shape[1] :].chunk(len(self._starts))
        return [list(map(tuple, group.tolist())) for group in groups]

    def _rows(self, number: int, texts: list[Tokens]) -> Rows:
        """A processor is not told how beams were reordered, so each row's parent is found by its tokens."""
        start, length = self._starts[number], len(texts[0])
        places, rows = self._last.get(number, ({}, start.rows))
        known = length - 1
        if not length or any(text[:-1] not in places for text in texts):
            places, rows, known = {(): 0}, start.rows, 0
        parents = torch.tensor([places[text[:known]] for text in texts], device=self._lm.device)
        rows = Rows(rows.left, rows.states[parents], rows.beliefs[parents])
        for tokens in list(zip(*texts, strict=True))[known:]:
            own = torch.arange(len(texts), device=self._lm.device)
            rows = start.guide.advance(rows, own, torch.tensor(tokens, device=self._lm.device))
        self._last[number] = {text: place for place, text in enumerate(texts)}, rows
        return rows

    def _guided(self, start: Start, rows: Rows, scores: Tensor) -> Tensor:
        """What other processors removed comes back only if nothing else is feasible. Rows with no future get EOS."""
        guided = torch.full_like(scores, -torch.inf)
        if rows.left > 0:
            log_probs = scores.clamp(min=FLOOR).log_softmax(1)
            guided = start.guide.scores(rows, log_probs, self._settings.weight, self._settings.shortlist)
            guided = (guided + 10 * FLOOR * scores.isinf()).log_softmax(1)
            guided = guided.masked_fill(guided.isnan(), -torch.inf)
        guided[:, self._lm.eos].masked_fill_(guided.isinf().all(1), 0 if rows.left <= 0 else 10 * FLOOR)
        return guided
