"""Running a language model a token at a time, on a batch that shrinks, grows and is reordered."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import pccore as pc


class Decoder:
    """`start` and `step` return logits [row, token] in `dtype`, right up to a constant for each row.

    `hidden` [row, width] holds the vectors that gave the last logits.
    """

    hidden: Tensor

    def __init__(self, model: Any, bos: int, device: torch.device, context: int | None, dtype: torch.dtype) -> None:
        self._dtype = dtype
        self._model, self._bos, self._device, self._context = model, bos, device, context
        self._cache_name = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"

    def start(self, prompts: Sequence[Sequence[int]]) -> Tensor:
        """A row for each prompt, which may be empty. The token that begins a text is put before each."""
        longest = max(map(len, prompts))
        rows = [[self._bos] * (1 + longest - len(prompt)) + list(prompt) for prompt in prompts]
        padding = [longest - len(prompt) for prompt in prompts]
        self._cache: Any = None
        self._seen, self._padded = 0, any(padding)
        self._padding = torch.tensor(padding, device=self._device)
        return self._advance(torch.tensor(rows, device=self._device))

    def step(self, tokens: Tensor) -> Tensor:
        """Add one token to each row."""
        return self._advance(tokens.to(self._device, torch.long)[:, None])

    def select(self, rows: Tensor) -> None:
        """Keep these rows, in this order. They may repeat."""
        rows = rows.to(self._device, torch.long)
        self._cache.reorder_cache(rows)
        self._padding = self._padding[rows]

    @torch.no_grad()
    def _advance(self, tokens: Tensor) -> Tensor:
        self._seen += tokens.shape[1]
        if self._context and self._seen > self._context:
            raise pc.InputError(f"The language model reads at most {self._context} tokens. Shorten the prompt or text.")
        positions = torch.arange(self._seen, device=self._device) - self._padding[:, None]
        with self._model.get_output_embeddings().register_forward_pre_hook(self._keep_hidden):
            output = self._model(
                input_ids=tokens,
                attention_mask=(positions >= 0).long() if self._padded else None,
                position_ids=positions[:, -tokens.shape[1] :].clamp(min=0),
                use_cache=True,
                logits_to_keep=1,
                **{self._cache_name: self._cache},
            )
        self._cache = getattr(output, self._cache_name)
        return output.logits[:, -1].to(self._dtype)

    def _keep_hidden(self, _: Any, inputs: tuple[Tensor, ...]) -> None:
        self.hidden = inputs[0][:, -1]
