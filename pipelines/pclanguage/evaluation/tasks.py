"""Keywords to write a sentence with, and the sentences that people wrote."""

from __future__ import annotations

import json
import random
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pccore as pc
from pclanguage import texts

KEYWORDS = 4  # As in News and Yelp.
WORD = re.compile(r"\w+(?:['\u2019-]\w+)*")


@dataclass(frozen=True)
class Item:
    keywords: tuple[str, ...]
    references: tuple[str, ...]


@dataclass(frozen=True)
class Task:
    items: tuple[Item, ...]
    ordered: bool = False  # Keywords come in the given order and form; else in any order and inflection.

    def __len__(self) -> int:
        return len(self.items)

    def subset(self, count: int | None, seed: int = 0) -> Task:
        pc.require_counts(count=(count, 1))
        if count is None or count >= len(self):
            return self
        kept = sorted(random.Random(seed).sample(range(len(self)), count))
        return replace(self, items=tuple(self.items[index] for index in kept))


def read_task(
    path: texts.Source,
    *,
    concepts: texts.Source | None = None,
    ordered: bool = False,
    keywords: int | None = None,
    seed: int = 0,
) -> Task:
    """CommonGen's JSON or JSON Lines; or sentences, with a file of their `concepts`.

    From sentences alone it makes the ordered task, with `keywords` words of each.
    """
    text = texts.read_text(path)
    is_json = Path(path).name.lower().removesuffix(".gz").endswith((".json", ".jsonl", ".ndjson"))
    is_json = is_json or bool(re.match(r'\s*(\[\s*)?\{\s*"', text))
    if keywords is not None and (is_json or concepts):
        raise pc.InputError(f"The keywords of {path} are given, so their number cannot be chosen. Leave it out.")
    if is_json and concepts:
        raise pc.InputError(f"{path} is JSON, which holds its own concepts. Leave out {concepts}.")
    if is_json:
        return _grouped((pair for place, row in _rows(text, path) for pair in _pairs(row, place)), ordered, path)
    if Path(path).name.lower().removesuffix(".gz").endswith((".csv", ".tsv")):
        raise pc.InputError(f"{path} is a table. Give its sentences as a text file, and its concepts with --concepts.")
    if concepts:
        return _grouped(texts.read_pairs(concepts, path).values(), ordered, concepts)
    pc.require_counts(keywords=(keywords, 1))
    sentences = list(dict.fromkeys(texts.read_lines(path).values()))
    if not (pairs := list(_keywords_of(sentences, keywords or KEYWORDS, random.Random(seed)))):
        raise pc.InputError(f"No line of {path} has {keywords or KEYWORDS} different words. Ask for fewer keywords.")
    return _grouped(pairs, True, path)


def read_outputs(path: texts.Source, task: Task) -> list[str]:
    """A text on each line; or JSON Lines with a `text` in each, as `generate` and `evaluate` write them."""
    text = texts.read_text(path)
    if text.lstrip().startswith("{"):
        outputs = []
        for place, row in _rows(text, path):
            if not isinstance(row, dict) or not isinstance(row.get("text", 0), str | None):
                raise pc.InputError(f'{place} has no text. Give it a field like "text": "A dog runs.".')
            outputs.append(row["text"] or "")
    else:
        # A blank line is an empty text only if the lines then add up.
        lines = texts.split_lines(text.removesuffix("\n").removesuffix("\r"))
        outputs = lines if len(lines) == len(task) else [line for line in lines if line.strip()]
    if len(outputs) != len(task):
        raise pc.InputError(
            f"{path} has {len(outputs):,} texts, and the task has {len(task):,} distinct sets of keywords. "
            "Give one text for each set, in the task's order."
        )
    return outputs


def _grouped(pairs: Iterable[tuple[Any, ...]], ordered: bool, path: texts.Source) -> Task:
    """Sentences with the same keywords are one item's references, unless a set's number follows and parts them."""
    groups: dict[tuple[str, ...], tuple[list[str], list[str]]] = {}
    for words, sentence, *number in pairs:
        if not words:
            raise pc.InputError(f"{path} has no concepts for the sentence {sentence!r:.80}. Give it some.")
        groups.setdefault((*number, *(words if ordered else sorted(words))), (words, []))[1].append(sentence)
    if not groups:
        raise pc.InputError(f"{path} holds no concept sets. Give a file with some.")
    return Task(tuple(Item(tuple(words), tuple(sentences)) for words, sentences in groups.values()), ordered)


def _rows(text: str, path: texts.Source) -> Iterator[tuple[str, Any]]:
    """One list, or one object after another."""
    decoder, space = json.JSONDecoder(), re.compile(r"\s*")
    at, line = len(text) - len(text.lstrip()), 1
    counted = 0
    while at < len(text):
        line, counted = line + text.count("\n", counted, at), at
        try:
            value, end = decoder.raw_decode(text, at)
        except (ValueError, RecursionError) as error:
            raise pc.InputError(f"{path} is not JSON: {error}. Mend it, or give a plain text file.") from None
        if isinstance(value, list):
            yield from ((f"{path}, entry {number},", row) for number, row in enumerate(value, 1))
        else:
            yield f"{path}, line {line},", value
        at = space.match(text, end).end()  # type: ignore[union-attr]


def _pairs(row: Any, place: str) -> Iterator[tuple[list[str], str, str]]:
    """The field names of Hugging Face's CommonGen, of GEM's, and of the original files."""
    fields = {key.strip().lower(): value for key, value in row.items()} if isinstance(row, dict) else {}
    words = _first(fields, "concepts", "keywords", "concept_set")
    if isinstance(words, str):
        words = texts.split_concepts(words)
    sentences = _first(fields, "references", "scene", "target")
    sentences = [sentences] if isinstance(sentences, str) else sentences
    for name, values, example in (("concepts", words, '["dog", "run"]'), ("target", sentences, '"A dog runs."')):
        if not isinstance(values, list) or not all(isinstance(value, str) and value.strip() for value in values):
            raise pc.InputError(f'{place} has no usable {name}. Give it a field like "{name}": {example}.')
    for sentence in sentences:
        yield [word.strip() for word in words], sentence.strip(), str(fields.get("concept_set_idx"))


def _first(fields: dict[str, Any], *names: str) -> Any:
    return next((fields[name] for name in names if fields.get(name)), None)


def _keywords_of(sentences: list[str], count: int, rng: random.Random) -> Iterator[tuple[list[str], str]]:
    """The words of each sentence that are rarest in the file, as they stand in it. Ties are drawn."""
    distinct = [list(dict.fromkeys(filter(str.isalpha, WORD.findall(sentence)))) for sentence in sentences]
    frequency = Counter(word.lower() for words in distinct for word in words)
    for sentence, words in zip(sentences, distinct, strict=True):
        if len(words) >= count:
            rarest = sorted(words, key=lambda word: (frequency[word.lower()], rng.random()))[:count]
            yield [word for word in words if word in rarest], sentence
