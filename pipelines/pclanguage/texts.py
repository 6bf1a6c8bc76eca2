"""Text files with one entry a line."""

from __future__ import annotations

import codecs
import gzip
import os
import re
import zlib
from pathlib import Path

import pccore as pc

Source = str | os.PathLike[str]


def read_text(path: Source) -> str:
    """UTF-8, or UTF-16 with its mark; plain or gzipped."""
    try:
        data = Path(path).read_bytes()
        data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise pc.InputError(f"{path}, line {line}, is not UTF-8 text. Save the file as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise pc.InputError(f"Cannot read {path}: {getattr(error, 'strerror', 0) or error}. Check the file.") from None
    if "\0" in text:
        raise pc.InputError(f"{path} is not text: it holds zero bytes. Save it as plain UTF-8 text.")
    return text


def read_lines(path: Source) -> dict[int, str]:
    """The lines that are not blank, by number, with single spaces."""
    return {number: " ".join(line.split()) for number, line in _lines(path).items()}


def read_prompts(path: Source, *, concepts: bool = False) -> list[str]:
    """Each line as it is, its first space included; or a supervised model's prompt for the concepts on it."""
    return [concept_prompt(split_concepts(line)) if concepts else line for line in _lines(path).values()]


def split_lines(text: str) -> list[str]:
    return re.split(r"\r\n?|\n", text)


def _lines(path: Source) -> dict[int, str]:
    lines = {number: line for number, line in enumerate(split_lines(read_text(path)), 1) if line.strip()}
    if not lines:
        raise pc.InputError(f"{path} is empty. Give a text file with one entry on each line.")
    return lines


def read_pairs(concepts: Source, sentences: Source) -> dict[int, tuple[list[str], str]]:
    """From two files whose lines match: the concepts and the sentence, by the sentence's line number."""
    left, right = read_lines(concepts), read_lines(sentences)
    sizes = {len(split_lines(read_text(path))) for path in (concepts, sentences)}
    if len(sizes) == 1 and len(left) == len(right) and (odd := left.keys() ^ right.keys()):
        raise pc.InputError(f"Line {min(odd)} is blank in only one of {concepts} and {sentences}. Make them match.")
    if len(left) != len(right):
        raise pc.InputError(
            f"{concepts} has {len(left):,} lines and {sentences} has {len(right):,}, blank ones aside. "
            "Give each sentence one line of concepts."
        )
    return {number: (split_concepts(words), right[number]) for words, number in zip(left.values(), right, strict=True)}


def split_concepts(line: str) -> list[str]:
    """Without a spreadsheet's quotes, or CommonGen's marks for nouns and verbs."""
    return [re.sub("_[NV]$", "", word) for word in re.findall(r'[^\s,;#"]+', line)]


def concept_prompt(concepts: list[str]) -> str:
    """What a supervised model reads before its sentence."""
    return f" {' '.join(concepts)} ="


def tidy(sentence: str) -> str:
    """A caption as a sentence: a capital first, no space before punctuation, and a full stop."""
    sentence = re.sub(r" (?=[.,;:!?]+(?: |$)|'s\b|n't\b)", "", sentence).rstrip(",;: ")
    return sentence[:1].upper() + sentence[1:] + ("" if re.search(r"[.!?][\"')]*$", sentence) else ".")
