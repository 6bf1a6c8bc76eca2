"""What is asked of a generator, and what it answers."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Any

import pccore as pc
from pclanguage.constraints.logic import Constraint, Span, all_of, anything, require_text

GUIDANCE = ("hmm", "mask", "none")
SHORTLIST = 128
TOLERANCE = 0.01
MOST_ROWS = 4096
MOST_TOKENS = 8192


@dataclass(frozen=True)
class Request:
    constraint: Constraint = field(default_factory=anything)
    prompt: str = ""  # Only the language model reads it, and it is no part of the text.
    prefix: str = ""  # The text's given beginning. It costs none of `max_tokens`.
    id: Any = None
    max_tokens: int | None = None  # In place of the settings'.
    min_tokens: int | None = None

    def __post_init__(self) -> None:
        all_of([self.constraint])
        require_text(self.prompt, "The prompt")
        require_text(self.prefix, "The prefix")
        pc.require_counts(max_tokens=(self.max_tokens, 1), min_tokens=(self.min_tokens, 0))


@dataclass(frozen=True)
class Settings:
    guidance: str = "hmm"
    weight: float | None = None  # Equation 5.2's. None means equation 5.1.
    beams: int = 16
    count: int = 1  # Texts for each request.
    max_tokens: int = 32
    min_tokens: int = 1
    length_penalty: float = 0.2  # The search divides a finished text's score by its length to this power.
    renormalise: bool = False  # Each step's scores in the search, as the thesis does.
    rerank: bool = True
    rerank_penalty: float = 0.0  # The same, for the log-probability by which texts are re-ranked.
    sample: bool = False
    temperature: float = 1.0
    seed: int = 0
    exact: bool = False  # Give every token its own look-ahead, and every state its own row of the table.

    def __post_init__(self) -> None:
        if self.guidance not in GUIDANCE:
            raise pc.InputError(f"The guidance is {self.guidance!r}. Use one of {', '.join(GUIDANCE)}.")
        least = {"beams": 1, "count": 1, "max_tokens": 1, "min_tokens": 0, "seed": 0}
        pc.require_counts(**{name: (getattr(self, name), value) for name, value in least.items()})
        limits = {"weight": (0, 1), "length_penalty": (0, 10), "rerank_penalty": (0, 10), "temperature": (1e-3, 1e3)}
        for name, (low, high) in (limits | {"beams": (1, MOST_ROWS), "count": (1, MOST_ROWS)}).items():
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Real) and low <= float(value) <= high):
                raise pc.InputError(f"`{name}` must be a number from {low:g} to {high:g}; got {value!r}.")
        if self.temperature != 1 and not self.sample:
            raise pc.InputError("A temperature is for sampling. Add --sample (sample=True), or leave it out.")
        if self.count > self.beams and not self.sample:
            raise pc.InputError(f"{self.beams} beams cannot give {self.count} texts. Use {self.count} beams or more.")

    @classmethod
    def of(cls, options: dict[str, Any]) -> Settings:
        """None stands for the default."""
        names = [setting.name for setting in fields(cls)]
        for name in options.keys() - names:
            raise pc.InputError(f"There is no setting `{name}`. The settings are {', '.join(names)}.")
        return cls(**{name: value for name, value in options.items() if value is not None})

    @property
    def shortlist(self) -> int:
        """A step of the search keeps twice as many candidates as beams, so a narrow one needs fewer."""
        if self.exact:
            return 0
        return SHORTLIST if self.sample else min(2 * max(self.beams, 16), SHORTLIST)

    @property
    def tolerance(self) -> float:
        return 0.0 if self.exact else TOLERANCE

    @property
    def rows(self) -> int:
        return self.count if self.sample else self.beams


@dataclass(frozen=True)
class Candidate:
    text: str
    tokens: tuple[int, ...]  # Those generated, with EOS unless the text ran to `max_tokens`.
    log_prob: float  # Of those tokens, under the language model, or under the ranker if there is one.
    score: float  # What the search maximised. For a sample, its log-probability under guidance.


@dataclass(frozen=True)
class Generated:
    """A request's answer: its texts, best first, or an error."""

    id: Any = None
    candidates: tuple[Candidate, ...] = ()
    spans: tuple[Span, ...] = ()  # Where the best text has its keywords.
    satisfied: bool = False  # Checked on the best text.
    log_probability: float | None = None  # log P(constraint | prefix) under the HMM.
    error: str | None = None

    @property
    def text(self) -> str | None:
        return self.candidates[0].text if self.candidates else None

    def as_dict(self) -> dict[str, Any]:
        """What a line of JSON holds."""
        return {
            "id": self.id,
            "text": self.text,
            "error": self.error,
            "satisfied": self.satisfied,
            "spans": [list(span) for span in self.spans],
            "probability": None if self.log_probability is None else math.exp(self.log_probability),
            "candidates": [{"text": c.text, "log_prob": c.log_prob, "score": c.score} for c in self.candidates],
        }
