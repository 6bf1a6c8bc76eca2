"""BLEU-4, ROUGE-L and CIDEr as GeLaTo computes them. Each takes texts, and a list of references for each text."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from statistics import fmean

from nltk.stem.porter import PorterStemmer

ORDERS = range(1, 5)
CIDER_SIGMA = 6.0

References = Sequence[Sequence[str]]
Grams = Counter[tuple[str, ...]]

# The rules of spaCy's English tokenizer that ordinary sentences meet.
_TOKEN = re.compile(
    r"""(?:Mrs?|Ms|Dr|St|Jr|Mt|vs)\. | (?:[A-Za-z]\.){2,}   # abbreviations
    | \b(?i:can)(?=not\b) | \w+?(?=n['\u2019]t\b) | n['\u2019]t\b | ['\u2019](?:s|S|m|d|re|ve|ll)\b
    | \d+(?:[.,:]\d+)+ | \w+(?:['\u2019](?!(?:s|S|m|d|re|ve|ll)\b)\w+)* | \.{2,} | -{2,} | \S""",
    re.VERBOSE,
)
_stem = lru_cache(maxsize=1 << 16)(PorterStemmer().stem)


def tokens_of(text: str) -> list[str]:
    """Case is kept, and punctuation counts."""
    return _TOKEN.findall(text)


def bleu(texts: Sequence[str], references: References) -> float:
    """Of the whole corpus, unsmoothed, out of 100. The brevity penalty takes each text's closest reference."""
    matched, guessed, wanted = Counter[int](), Counter[int](), 0
    for text, own in zip(texts, references, strict=True):
        words, others = tokens_of(text), [tokens_of(reference) for reference in own]
        wanted += min((abs(len(other) - len(words)), len(other)) for other in others)[1]
        for order in ORDERS:
            grams, most = _grams(words, order), Grams()
            for other in others:
                most |= _grams(other, order)
            matched[order] += (grams & most).total()
            guessed[order] += grams.total()
    if not all(matched[order] for order in ORDERS):
        return 0.0
    precision = fmean(math.log(matched[order] / guessed[order]) for order in ORDERS)
    return 100 * math.exp(precision + min(0, 1 - wanted / guessed[1]))


def rouge_l(texts: Sequence[str], references: References) -> float:
    """The F-measure on stemmed, lower-case words, averaged over references and then over texts, out of 100."""
    pairs = zip(map(_stems, texts), references, strict=True)
    return 100 * fmean(fmean(_f_measure(words, _stems(reference)) for reference in own) for words, own in pairs)


def cider(texts: Sequence[str], references: References) -> float:
    """COCO's CIDEr-D times 10, the scale of CommonGen's tables. Rare n-grams are those rare in these references."""
    others = [[tokens_of(reference) for reference in own] for own in references]
    documents = Counter(
        gram for own in others for gram in {gram for other in own for order in ORDERS for gram in _grams(other, order)}
    )

    def vector(words: list[str], order: int) -> dict[tuple[str, ...], float]:
        grams = _grams(words, order).items()
        return {gram: count * math.log(len(others) / max(documents[gram], 1)) for gram, count in grams}

    def similarity(words: list[str], other: list[str], order: int) -> float:
        ours, theirs = vector(words, order), vector(other, order)
        overlap = sum(min(weight, theirs[gram]) * theirs[gram] for gram, weight in ours.items() if gram in theirs)
        if not overlap:
            return 0.0
        penalty = math.exp(-((len(words) - len(other)) ** 2) / (2 * CIDER_SIGMA**2))
        return penalty * overlap / (math.hypot(*ours.values()) * math.hypot(*theirs.values()))

    pairs = zip(map(tokens_of, texts), others, strict=True)
    return 100 * fmean(fmean(similarity(words, other, n) for other in own for n in ORDERS) for words, own in pairs)


def _grams(words: list[str], order: int) -> Grams:
    return Counter(zip(*(words[start:] for start in range(order)), strict=False))


def _stems(text: str) -> list[str]:
    """As rouge-score has them, but letters outside ASCII are letters too."""
    return [_stem(word) if len(word) > 3 else word for word in re.findall(r"[^\W_]+", text.lower())]


def _f_measure(words: list[str], other: list[str]) -> float:
    common = [0] * (len(other) + 1)
    for word in words:
        above, common = common, [0]
        for at, theirs in enumerate(other):
            common.append(above[at] + 1 if word == theirs else max(above[at + 1], common[at]))
    return 2 * common[-1] / (len(words) + len(other) or 1)
