"""The scores of one system's texts. The check of their keywords shares no code with the constraints."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import fmean

import lemminflect

import pccore as pc
from pclanguage.evaluation.metrics import bleu, cider, rouge_l
from pclanguage.evaluation.tasks import Task


@dataclass(frozen=True)
class Scores:
    bleu_4: float
    rouge_l: float
    cider: float
    coverage: float  # The mean percentage of an item's keywords that its text has.
    success: float  # The percentage of texts that have them all, in order if the task asks for it.
    words: float  # In a text.
    keyword_position: float | None  # Of the keywords found, from 0 at a text's start to 1 at its end.


def score_texts(task: Task, texts: Sequence[str | None]) -> Scores:
    """One text for each item of the task, in its order. None counts as an empty one."""
    if len(texts) != len(task):
        raise pc.InputError(f"There are {len(texts):,} texts for {len(task):,} sets of keywords. Give one for each.")
    covered, passed, positions, given = [], [], [], [text or "" for text in texts]
    for item, text in zip(task.items, given, strict=True):
        words = _words(text)
        found = [_places(keyword, words, task.ordered) for keyword in item.keywords]
        covered.append(fmean(map(bool, found)))
        passed.append(_in_order(found) if task.ordered else all(found))
        positions += [(places[0].start + 0.5) / len(words) for places in found if places]
    references = [item.references for item in task.items]
    return Scores(
        bleu_4=bleu(given, references),
        rouge_l=rouge_l(given, references),
        cider=cider(given, references),
        coverage=100 * fmean(covered),
        success=100 * fmean(passed),
        words=fmean(len(text.split()) for text in given),
        keyword_position=fmean(positions) if positions else None,
    )


def _words(text: str) -> list[str]:
    """Runs of letters and digits, and each other mark alone."""
    return re.findall(r"\w+|\S", text)


def _places(keyword: str, words: list[str], exact: bool) -> list[range]:
    if not exact:
        words = [word.lower() for word in words]
    forms = [_words(form) for form in ([keyword] if exact else _forms(keyword))]
    spans = (range(at, at + len(form)) for form in forms for at in range(len(words)) if words[at:][: len(form)] == form)
    return sorted(spans, key=lambda span: span.start)


@lru_cache(maxsize=4096)
def _forms(keyword: str) -> frozenset[str]:
    """A word that LemmInflect does not know is taken for a noun."""
    table = lemminflect.getAllInflections(keyword) or lemminflect.getAllInflectionsOOV(keyword, "NOUN")
    return frozenset(form.lower() for forms in ([keyword], *table.values()) for form in forms)


def _in_order(found: list[list[range]]) -> bool:
    reached = 0
    for places in found:
        if not (later := [place.stop for place in places if place.start >= reached]):
            return False
        reached = later[0]
    return True
