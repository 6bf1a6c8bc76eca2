"""From constraints to guides, for one HMM and one tokenizer."""

from __future__ import annotations

import torch

import pccore as pc
from pclanguage.caching import Cache
from pclanguage.constraints.logic import Constraint
from pclanguage.constraints.tokens import Vocabulary, lifted, opened
from pclanguage.guidance.guide import Guide
from pclanguage.guidance.hmm import HMM
from pclanguage.guidance.mask import Mask

MEMORY = 4.0  # GiB


class Guides:
    """No guide may need more than `memory` GiB, and an eighth of that is kept of those last used."""

    def __init__(self, vocabulary: Vocabulary, hmm: HMM | None, device: torch.device, memory: float = MEMORY) -> None:
        if not 0 < memory < 1e6:
            raise pc.InputError(f"The memory for tables is {memory!r}. Give a positive number of GiB.")
        self.vocabulary, self.hmm, self.device, self.limit = vocabulary, hmm, device, int(memory * 2**30)
        self.cache = Cache(self.limit // 8)

    def get(
        self,
        constraint: Constraint,
        max_tokens: int,
        min_tokens: int = 0,
        *,
        prefix: bytes = b"",
        new_word: bool = False,
        mask: bool = False,
        tolerance: float = 0.0,
    ) -> Mask:
        """For what follows `prefix`. A `mask` leaves the HMM out."""
        automaton = opened(constraint.automaton(), new_word)
        start, hmm = automaton.read(prefix), None if mask else self.hmm

        def make() -> Mask:
            tokens = lifted(automaton, self.vocabulary, start)
            if hmm is None:
                return Mask(tokens, max_tokens, min_tokens, self.device)
            return Guide(hmm, tokens, max_tokens, min_tokens, tolerance, self.limit)

        return self.cache.get((constraint, new_word, start, max_tokens, min_tokens, mask, tolerance), make)
