"""Beam search and sampling, for one request. A generator runs many of them on one batch of the language model."""

from __future__ import annotations

import heapq
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from pclanguage.generation.requests import Settings
from pclanguage.guidance.mask import Gains, Mask, Rows
from pclanguage.guidance.shortlist import largest

GROUP = 256


class Path(NamedTuple):
    parent: int
    tokens: tuple[int, ...]
    data: bytes
    score: float
    log_prob: float


class Search(ABC):
    """Each step is `propose`, on the device, and then `choose`, on the host."""

    def __init__(self, guide: Mask, rows: Rows, settings: Settings, token_bytes: Sequence[bytes], eos: int) -> None:
        self.guide, self.rows, self.settings = guide, rows, settings
        self.live = [Path(0, (), b"", 0.0, 0.0)]
        self._scores = torch.zeros(1, device=guide.device)
        self._token_bytes, self._eos = token_bytes, eos

    def propose(self, log_probs: Tensor) -> Tensor:
        """[candidate, 4]: a row, a token, and the token's log-probability under guidance and under the model."""
        gains = self.guide.gains(self.rows, log_probs, self.settings.weight, self.settings.shortlist)
        parents, tokens, chosen = self._candidates(gains, log_probs)
        return torch.stack([part.double() for part in (parents, tokens, chosen, log_probs[parents, tokens])], dim=1)

    def choose(self, proposed: Tensor) -> None:
        self.live = self._survivors(
            self._extended(int(parent), int(token), score, log_prob)
            for parent, token, score, log_prob in proposed.tolist()
            if score > -math.inf
        )
        if self.live:
            chosen = torch.tensor([(path.parent, path.tokens[-1]) for path in self.live], device=self.guide.device)
            self._scores = torch.tensor([path.score for path in self.live], device=self.guide.device)
            self.rows = self.guide.advance(self.rows, *chosen.T.contiguous())

    @abstractmethod
    def finished(self) -> list[Path]: ...

    @abstractmethod
    def _candidates(self, gains: Gains, log_probs: Tensor) -> tuple[Tensor, Tensor, Tensor]: ...

    @abstractmethod
    def _survivors(self, paths: Iterable[Path]) -> list[Path]: ...

    def _extended(self, parent: int, token: int, score: float, log_prob: float) -> Path:
        old = self.live[parent]
        data = old.data + self._token_bytes[token]
        return Path(parent, (*old.tokens, token), data, old.score + score, old.log_prob + log_prob)

    def _ends(self, path: Path) -> bool:
        return path.tokens[-1] == self._eos or self.rows.left == 1


class BeamSearch(Search):
    """As transformers' with no early stopping, but beams that spell the same text are one.

    Renormalising each step makes a keyword that is forced in at the last moment cost nothing, so it is not the default.
    """

    def __init__(
        self, guide: Mask, rows: Rows, settings: Settings, token_bytes: Sequence[bytes], eos: int, rerank: bool
    ) -> None:
        super().__init__(guide, rows, settings, token_bytes, eos)
        self._rank = self._reranked if rerank else self._penalised
        self._rerank = rerank
        self._finished: dict[bytes, Path] = {}

    def finished(self) -> list[Path]:
        return heapq.nlargest(self.settings.beams, self._finished.values(), key=self._rank)

    def _candidates(self, gains: Gains, log_probs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        scores = gains.values
        if self.settings.renormalise:
            scores = scores - self.guide.spread(gains, log_probs).logsumexp(1, keepdim=True)
        best = largest((scores + self._scores[:, None]).reshape(1, -1), 2 * self.settings.beams)[0]
        parents, places = best // scores.shape[1], best % scores.shape[1]
        return parents, places if gains.tokens is None else gains.tokens[parents, places], scores[parents, places]

    def _survivors(self, paths: Iterable[Path]) -> list[Path]:
        beams = self.settings.beams
        live: dict[bytes, Path] = {}
        for place, path in enumerate(sorted(paths, key=lambda path: (-path.score, path.tokens))):
            if not self._ends(path):
                live.setdefault(path.data, path)
            elif place < beams:
                text = path.data.removeprefix(b" ")
                self._finished[text] = max(self._finished.get(text, path), path, key=self._rank)
        kept = list(live.values())[:beams]
        best = heapq.nlargest(beams, map(self._penalised, self._finished.values()))
        if len(best) == beams and kept and self._penalised(kept[0]) <= best[-1]:
            return []
        if self._rerank and len(self._finished) >= self.settings.count:
            # A text's probability only falls as it grows, so these beams could never win the re-ranking.
            bar = heapq.nlargest(self.settings.count, map(self._reranked, self._finished.values()))[-1]
            return [path for path in kept if path.log_prob > bar * self.guide.max_tokens**self.settings.rerank_penalty]
        return kept

    def _penalised(self, path: Path) -> float:
        return path.score / len(path.tokens) ** self.settings.length_penalty

    def _reranked(self, path: Path) -> float:
        return path.log_prob / len(path.tokens) ** self.settings.rerank_penalty


class Sampling(Search):
    def __init__(
        self, guide: Mask, rows: Rows, settings: Settings, token_bytes: Sequence[bytes], eos: int, seed: int
    ) -> None:
        super().__init__(guide, rows, settings, token_bytes, eos)
        self._random = torch.Generator(guide.device).manual_seed(seed)
        self._numbers = list(range(settings.count))
        self._finished: dict[int, Path] = {}

    def finished(self) -> list[Path]:
        """In the order of the draws, not of their ends, which would favour short texts."""
        return [path for _, path in sorted(self._finished.items())]

    def _candidates(self, gains: Gains, log_probs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        scores = self.guide.spread(gains, log_probs).log_softmax(1)
        # The first step has one row for all the draws.
        parents = torch.arange(len(self._numbers), device=scores.device) % len(scores)
        chances = (scores / self.settings.temperature).softmax(1)
        groups = functional.pad(chances, (0, -chances.shape[1] % GROUP)).unflatten(1, (-1, GROUP))
        group = self._draw(groups.sum(2)[parents])
        tokens = group * GROUP + self._draw(groups[parents, group])
        return parents, tokens, scores[parents, tokens]

    def _draw(self, chances: Tensor) -> Tensor:
        return torch.multinomial(chances.double(), 1, generator=self._random)[:, 0]

    def _survivors(self, paths: Iterable[Path]) -> list[Path]:
        numbered = dict(zip(self._numbers, paths, strict=True))
        self._finished |= {number: path for number, path in numbered.items() if self._ends(path)}
        self._numbers = [number for number in numbered if number not in self._finished]
        return [numbered[number] for number in self._numbers]
