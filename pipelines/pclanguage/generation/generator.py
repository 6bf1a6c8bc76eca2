"""A language model and its HMM, kept in memory to answer requests."""

from __future__ import annotations

import hashlib
import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

import pccore as pc
from pclanguage.constraints.logic import Constraint, anything
from pclanguage.constraints.patterns import starts_with
from pclanguage.constraints.tokens import Impossible, Vocabulary
from pclanguage.generation.requests import MOST_TOKENS, Candidate, Generated, Request, Settings
from pclanguage.generation.search import BeamSearch, Sampling, Search
from pclanguage.guidance.guide import Guide
from pclanguage.guidance.guides import MEMORY, Guides
from pclanguage.guidance.hmm import HMM
from pclanguage.guidance.mask import Mask, Rows
from pclanguage.models import DType, LanguageModel, load_language_model
from pclanguage.run import Distilled, load_run

ROWS = {"cpu": 128, "cuda": 1024}
CACHED_TOKENS = 48  # For each of those rows. Longer rows make smaller batches.
Model = str | os.PathLike[str] | LanguageModel


@dataclass(frozen=True)
class Start:
    """A request, ready for its first token."""

    guide: Mask
    rows: Rows
    context: list[int]  # What the language model has read.
    prefix: bytes

    def text(self, generated: bytes) -> str:
        return (self.prefix + generated).decode(errors="replace").removeprefix(" ")


class Generator:
    """`lm` defaults to the run's own, and may be any model with the same tokenizer. With no `run` there is only a mask.

    A `ranker` is another language model, which re-ranks the beams. `memory` bounds the tables, in GiB.
    """

    def __init__(
        self,
        run: str | os.PathLike[str] | Distilled | None,
        lm: Model | None = None,
        *,
        ranker: Model | None = None,
        device: str | None = None,
        dtype: DType = None,
        memory: float = MEMORY,
    ) -> None:
        distilled = None if run is None else load_run(run)
        if (name := lm or (distilled.language_model if distilled else None)) is None:
            raise pc.InputError("There is no run and no language model. Give at least one of them.")
        if not lm and os.path.isabs(name := str(name)) and not os.path.isdir(name):
            raise pc.InputError(f"The run's language model was in {name}, which is gone. Name it with --lm (lm=).")
        self.lm = load_language_model(name, device=device, dtype=dtype)
        self.device = self.lm.device
        self.ranker = load_language_model(ranker, device=device, dtype=dtype) if ranker else None
        vocabulary, hmm = Vocabulary(self.lm.token_bytes, self.lm.eos), None
        if distilled is not None:
            if distilled.fingerprint != self.lm.fingerprint or len(distilled.emissions) != self.lm.vocabulary:
                raise pc.InputError(
                    f"The HMM was made for the tokenizer of {distilled.language_model}, and {self.lm.name} has "
                    "another. Use a model with the same tokenizer, or distil an HMM from this one."
                )
            parameters = (distilled.initial, distilled.transitions, distilled.emissions)
            initial, transitions, emissions = (tensor.detach().to(self.device) for tensor in parameters)
            hmm = HMM(initial, transitions, emissions, vocabulary)
        self.guides = Guides(vocabulary, hmm, self.device, memory)

    def generate(self, requests: Iterable[Request | Constraint], **settings: Any) -> list[Generated]:
        """An answer for each request, in order. One that cannot be met has an `error`, and does not stop the rest."""
        return list(self.stream(requests, **settings))

    def text(self, request: Request | Constraint, **settings: Any) -> str:
        """The best text for one request. An error is raised."""
        (answer,) = self.generate([request], **settings)
        if answer.text is None:
            raise pc.InputError(answer.error)
        return answer.text

    def stream(self, requests: Iterable[Request | Constraint], **settings: Any) -> Iterator[Generated]:
        """As `generate`, reading and answering a batch at a time."""
        chosen = Settings.of(settings)
        self.require_hmm(chosen.guidance)
        batch: list[tuple[Request, Start | str]] = []
        for place, given in enumerate([requests] if isinstance(requests, Request | Constraint) else requests):
            request = given if isinstance(given, Request) else Request(given)
            request = replace(request, id=place) if request.id is None else request
            try:
                entry: tuple[Request, Start | str] = request, self.start(request, chosen)
            except pc.InputError as error:
                entry = request, str(error)
            if not self._fit([start for _, start in (*batch, entry) if isinstance(start, Start)], chosen):
                yield from self._answers(batch, chosen)
                batch = []
            batch.append(entry)
            held = sum(guide.nbytes for guide in {start.guide for _, start in batch if isinstance(start, Start)})
            if len(batch) * chosen.rows >= ROWS[self.device.type] or held > self.guides.limit // 2:
                yield from self._answers(batch, chosen)
                batch = []
        yield from self._answers(batch, chosen)

    def probability(self, constraint: Constraint, prefix: str = "", *, max_tokens: int = 32) -> float:
        """P(constraint | prefix) under the HMM, whose text ends at EOS, or after `max_tokens` more tokens."""
        self.require_hmm("hmm")
        request, settings = (
            Request(constraint, prefix=prefix),
            Settings(max_tokens=max_tokens, min_tokens=0, exact=True),
        )
        try:
            start = self.start(request, settings)
        except Impossible:
            return 0.0
        return math.exp(self._log_probability(request, start, settings) or 0.0)

    def require_hmm(self, guidance: str) -> None:
        if guidance == "hmm" and self.guides.hmm is None:
            raise pc.InputError('This generator has no HMM. Give it a run, or use guidance="mask".')

    def start(self, request: Request, settings: Settings) -> Start:
        """Build the request's guide, or refuse it."""
        max_tokens = request.max_tokens or settings.max_tokens
        min_tokens = settings.min_tokens if request.min_tokens is None else request.min_tokens
        if min_tokens > max_tokens:
            raise pc.InputError(f"min_tokens is {min_tokens}, above max_tokens, {max_tokens}. Change one of them.")
        constraint = anything() if settings.guidance == "none" else request.constraint
        # A space belongs to the token after it, so the models read a prompt or prefix without its last ones.
        prompt, prefix = request.prompt.rstrip(" "), request.prefix.strip(" ")
        if prefix and request.prefix.endswith(" "):
            constraint &= starts_with(request.prefix.lstrip(" "))
        context = self.lm.encode(prompt)
        tokens = self.lm.encode(prefix if prompt[-1:].isspace() else f" {prefix}") if prefix else []
        if len(context) + len(tokens) + max_tokens > (most := min(self.lm.context or MOST_TOKENS, MOST_TOKENS)):
            raise pc.InputError(
                f"The prompt and prefix have {len(context) + len(tokens):,} tokens and max_tokens is {max_tokens:,}, "
                f"but the limit for both together is {most:,}. Shorten one of them."
            )
        data = f" {prefix}".encode() if prefix else b""
        guide = self.guides.get(
            constraint,
            max_tokens,
            min_tokens,
            prefix=data,
            new_word=request.prompt[-1:] == " " or prompt[-1:].isalnum(),
            mask=settings.guidance != "hmm",
            tolerance=settings.tolerance,
        )
        return Start(guide, guide.start(tokens), context + tokens, data)

    def _fit(self, starts: list[Start], settings: Settings) -> bool:
        """In one batch, whose rows are all padded to the longest, and take that much of the model's cache."""
        length = max((len(start.context) for start in starts), default=0)
        length += max((start.guide.max_tokens for start in starts), default=0)
        tokens = len(starts) * settings.rows * length
        return length <= (self.lm.context or length) and tokens <= ROWS[self.device.type] * CACHED_TOKENS

    def _log_probability(self, request: Request, start: Start, settings: Settings) -> float | None:
        """Given what any answer would meet: it is UTF-8, and keeps the last space of the prompt or prefix."""
        if not isinstance(start.guide, Guide):
            return None
        free = self.start(replace(request, constraint=anything(), min_tokens=0), settings)
        assert isinstance(free.guide, Guide)
        found = start.guide.log_probability(start.rows) - free.guide.log_probability(free.rows)
        return float(found.nan_to_num(-math.inf, 0, -math.inf).clamp(max=0))

    def _answers(self, batch: list[tuple[Request, Start | str]], settings: Settings) -> Iterator[Generated]:
        ready = [(request, start) for request, start in batch if isinstance(start, Start)]
        searches = [self._search(request, start, settings) for request, start in ready]
        if ready:
            self._run(searches, [start.context for _, start in ready])
        finished = iter(searches)
        for request, start in batch:
            if isinstance(start, str):
                yield Generated(request.id, error=start)
            else:
                yield self._checked(request, start, next(finished), settings)

    def _search(self, request: Request, start: Start, settings: Settings) -> Search:
        shared = (start.guide, start.rows, settings, self.lm.token_bytes, self.lm.eos)
        if not settings.sample:
            return BeamSearch(*shared, rerank=settings.rerank and self.ranker is None)
        digest = hashlib.sha256(repr((settings.seed, request.id)).encode()).digest()
        return Sampling(*shared, seed=int.from_bytes(digest[:7]))

    @torch.no_grad()
    def _run(self, searches: list[Search], contexts: list[list[int]]) -> None:
        decoder = self.lm.decoder()
        logits = decoder.start(contexts)
        while True:
            parts = logits.split([len(search.live) for search in searches])
            proposals = [search.propose(part.log_softmax(1)) for search, part in zip(searches, parts, strict=True)]
            chosen, first = [], 0
            for search, proposed, part in zip(searches, proposals, parts, strict=True):
                search.choose(proposed)
                chosen += [(first + path.parent, path.tokens[-1]) for path in search.live]
                first += len(part)
            if not (searches := [search for search in searches if search.live]):
                return
            parents, tokens = torch.tensor(chosen, device=self.device).T
            decoder.select(parents)
            logits = decoder.step(tokens)

    def _checked(self, request: Request, start: Start, search: Search, settings: Settings) -> Generated:
        """Nothing is returned on the automaton's word alone."""
        candidates = [Candidate(start.text(one.data), one.tokens, one.log_prob, one.score) for one in search.finished()]
        if self.ranker and settings.rerank and not settings.sample:
            candidates = _reranked(candidates, self.ranker, self.lm.eos, settings.rerank_penalty)
        candidates = candidates[: settings.count]
        spans = [request.constraint.spans(candidate.text) for candidate in candidates]
        if not spans or (None in spans and settings.guidance != "none"):
            return Generated(request.id, error="The search found no text that passes the check. Please report this.")
        log_probability = self._log_probability(request, start, settings)
        return Generated(request.id, tuple(candidates), tuple(spans[0] or ()), spans[0] is not None, log_probability)


@torch.no_grad()
def _reranked(candidates: list[Candidate], ranker: LanguageModel, eos: int, penalty: float) -> list[Candidate]:
    """By the ranker's probability of each text alone. It has its own tokenizer, and reads no prompt."""
    texts = [ranker.encode(f" {one.text}") + [ranker.eos] * (one.tokens[-1] == eos) for one in candidates]
    totals = []
    for first in range(0, len(texts), 16):
        rows = [torch.tensor([ranker.bos, *text], device=ranker.device) for text in texts[first : first + 16]]
        tokens = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=ranker.eos)
        logits = ranker.model(
            input_ids=tokens[:, :-1], attention_mask=torch.ones_like(tokens[:, 1:]), use_cache=False
        ).logits
        for own, row in zip(logits, rows, strict=True):
            totals.append(-torch.nn.functional.cross_entropy(own[: len(row) - 1].float(), row[1:], reduction="sum"))
    scored = [replace(one, log_prob=total) for one, total in zip(candidates, torch.stack(totals).tolist(), strict=True)]
    return sorted(scored, key=lambda one: -one.log_prob / len(one.tokens) ** penalty)
