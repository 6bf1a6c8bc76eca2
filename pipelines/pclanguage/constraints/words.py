"""Keywords, phrases, bans and word counts."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from importlib.util import find_spec

import pccore as pc
from pclanguage.constraints.automata import Automaton
from pclanguage.constraints.logic import Constraint, Span, all_of, anything, require_text
from pclanguage.constraints.paths import EVERY, Paths, Ranges, outside, ranges_of

# What words are made of. A character's first byte decides, so that boundaries cost few states. Beyond ASCII these
# are the alphabets and Hangul; Chinese and Japanese, which have no spaces, are left out with the symbols.
LETTERS: Ranges = ((0x30, 0x39), (0x41, 0x5A), (0x5F, 0x5F), (0x61, 0x7A), (0xC0, 0x1FFF), (0xA000, 0xD7FF))
APOSTROPHES = "'\u2019"
GAP = " \t\n\r"
SPACES = ranges_of(filter(str.isspace, map(chr, range(0x3001))))
CASES = ("exact", "capital", "any")
Clause = str | Iterable[str]


@dataclass(frozen=True)
class Words(Constraint):
    """One form of each clause, as whole words, in this order."""

    clauses: tuple[tuple[str, ...], ...]
    case: str

    def spans(self, text: str) -> list[Span] | None:
        found = [(0, 0)]
        for forms in self.clauses:
            matches = [span for form in forms if (span := self._find(form, text, found[-1][1]))]
            if not matches:
                return None
            found.append(min(matches, key=lambda span: span[1]))
        return found[1:]

    def _find(self, form: str, text: str, start: int) -> Span | None:
        if form.isascii() and form.split()[0].split("'")[0].lower() not in text.lower():
            return None
        pattern = "".join(f"[{re.escape(choice)}]" + "+" * (choice == GAP) for choice in self._spelt(form))
        for match in re.compile(f"(?=({pattern}))").finditer(text, start):
            ends = match.span(1)
            if not any(0 < end < len(text) and all(map(self._is_letter, text[end - 1 : end + 1])) for end in ends):
                return ends
        return None

    def _compiled(self) -> Automaton:
        paths, letters, others = Paths(), self._letters, outside(self._letters)
        # Before each clause the text is between words, in a word, or at the end of the last clause's word.
        between, inside, ended = 0, paths.state(), paths.state()
        for forms in self.clauses:
            for state in (between, inside):
                paths.read(state, letters, inside)
            for state in (between, inside, ended):
                paths.read(state, others, between)
            loose = paths.state()
            for state in (between, inside, ended):
                paths.skip(state, loose)
            starts = {True: between, False: loose}
            between, inside, ended = paths.state(), paths.state(), paths.state()
            for form in forms:
                state = starts[self._is_letter(form[0])]
                for choice in self._spelt(form):
                    state = paths.read(state, ranges_of(choice))
                    if choice == GAP:
                        paths.read(state, ranges_of(choice), state)
                paths.skip(state, ended if self._is_letter(form[-1]) else between)
        paths.read(ended, others, between)
        paths.skip(paths.read(between, EVERY, between), 1)
        paths.skip(ended, 1)
        return paths.automaton()

    def _spelt(self, form: str) -> list[str]:
        """The characters that may stand at each place."""
        choices = []
        for place, own in enumerate(form):
            cased = {own.lower(), own.upper(), own.title()} if self.case == "any" else {own}
            cased |= {own.title()} if self.case == "capital" and not place else {own}
            cased |= set(APOSTROPHES) if own in APOSTROPHES else {own}
            alike = [other for other in cased if len(other) == 1 and self._is_letter(other) == self._is_letter(own)]
            choices.append(GAP if own == " " else "".join(sorted(alike)))
        return choices

    def _is_letter(self, character: str) -> bool:
        return any(low <= ord(character) <= high for low, high in self._letters)

    @cached_property
    def _letters(self) -> Ranges:
        """Less the punctuation of the forms' own scripts, such as the Arabic comma and the danda."""
        blocks = {ord(own) >> 8 for forms in self.clauses for form in forms for own in form if not own.isascii()}
        nearby = (chr(point) for block in blocks for point in range(max(block << 8, 128), (block + 1) << 8))
        marks = ranges_of(own for own in nearby if unicodedata.category(own)[0] in "PSZ")
        return outside(outside(LETTERS) + marks)


@dataclass(frozen=True)
class WordCount(Constraint):
    least: int
    most: int | None

    def spans(self, text: str) -> list[Span] | None:
        count = len(text.split())
        return [] if self.least <= count and (self.most is None or count <= self.most) else None

    def _compiled(self) -> Automaton:
        paths, visible = Paths(), outside(SPACES)
        between = inside = paths.read(0, SPACES, 0)
        for count in range((self.least if self.most is None else self.most) + 1):
            if count:
                inside = paths.read(between, visible)
                paths.read(inside, visible, inside)
                between = paths.read(inside, SPACES)
                paths.read(between, SPACES, between)
            if count >= self.least:
                paths.skip(inside, 1)
                paths.skip(between, 1)
        if self.most is None:
            paths.read(1, EVERY, 1)
        return paths.automaton()


def keywords(
    words: Clause | Iterable[Clause], inflect: bool = True, ordered: bool = False, *, case: str = "capital"
) -> Constraint:
    """Every one of `words`, as a whole word. An entry may be a phrase, or a list of which any one will do.

    `case` is "exact", "capital" (as written, or with a capital first) or "any".
    """
    _require_flags(inflect, ordered)
    if case not in CASES:
        raise pc.InputError(f"The case is {case!r}. Use one of {', '.join(CASES)}.")
    given = [[_phrase(form) for form in _listed(clause)] for clause in _listed(words)]
    if not all(given):
        raise pc.InputError("A keyword is an empty list of alternatives. Give at least one word in it.")
    # "stand" and "standing" ask for two words.
    taken = {form for forms in given for form in forms}
    clauses = [
        tuple(sorted({*forms, *(set().union(*map(inflections, forms)) - taken if inflect else ())})) for forms in given
    ]
    if ordered and clauses:
        return Words(tuple(clauses), case)
    return all_of(Words((forms,), case) for forms in sorted(clauses))


def phrase(text: str, *, case: str = "capital") -> Constraint:
    """These words, together and as they are."""
    return keywords([text], inflect=False, case=case)


def ban(words: Clause, inflect: bool = True, *, case: str = "any") -> Constraint:
    """None of these words or phrases."""
    _require_flags(inflect)
    banned = [_phrase(word) for word in _listed(words)]
    forms = [form for word in banned for form in (_banned_forms(word) if inflect else [word])]
    return ~keywords([forms], inflect=False, case=case) if banned else anything()


def word_count(least: int = 0, most: int | None = None) -> Constraint:
    """From `least` to `most` words, which white space parts."""
    pc.require_counts(min_words=(-1 if least is None else least, 0))
    pc.require_counts(max_words=(most, least))
    return WordCount(least, most)


@lru_cache(maxsize=4096)
def inflections(word: str) -> frozenset[str]:
    """The English forms of a word, for all its parts of speech. A phrase has only itself."""
    if not (word.isalpha() and word.isascii()):
        return frozenset([word])
    if find_spec("lemminflect") is None:
        raise pc.InputError("Inflections need lemminflect. In pccore's clone, run `pip install '.[language]'`.")
    import lemminflect

    found = lemminflect.getAllInflections(word)
    # A word that it lacks is taken for a noun, unless it is short: "is" is no plural of "i".
    if not found and len(word) > 3 and not lemminflect.getAllLemmas(word):
        found = lemminflect.getAllInflectionsOOV(word, "NOUN")
    return frozenset([word, *(form for forms in found.values() for form in forms)])


def _banned_forms(word: str) -> set[str]:
    """More than its inflections, since a ban that leaks is the worse mistake. Any word may be made a verb."""
    start, hyphen, last = word.rpartition("-")
    if not last.isalpha():
        return {word}
    forms = set(inflections(last))
    import lemminflect

    if not lemminflect.getAllInflections(last):
        lemmas = {lemma for found in lemminflect.getAllLemmas(last).values() for lemma in found}
        if lemmas:
            return {word, *(start + hyphen + form for lemma in lemmas for form in inflections(lemma))}
        forms |= {f"{last}s"} if len(last) > 2 else set()
    if len(last) > 3 and last.isascii() and "VBG" not in lemminflect.getAllInflections(last):
        forms.update(*lemminflect.getAllInflectionsOOV(last, "VERB").values())
    return {start + hyphen + form for form in forms}


def _require_flags(*flags: object) -> None:
    for flag in flags:
        if not isinstance(flag, bool):
            raise pc.InputError(f"{flag!r:.60} stands where True or False belongs. Put several words in one list.")


def _listed(words: object) -> Sequence:
    if isinstance(words, dict | bytes) or not isinstance(words, Iterable):
        raise pc.InputError(f"{words!r} is not a word or a list of words. Put each word in quotes.")
    return [words] if isinstance(words, str) else list(words)


def _phrase(text: str) -> str:
    if not (form := " ".join(require_text(text, "A keyword").split())):
        raise pc.InputError("A keyword is empty. Remove it.")
    if re.search(r"[^\W\d][,|][^\W\d]", form):
        raise pc.InputError(f"{form!r} looks like several words. Give them as a list, or use a regular expression.")
    return form
