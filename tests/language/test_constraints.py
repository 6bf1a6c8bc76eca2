"""Automata over bytes, against `re`, `str` and the constraints' own checks."""

import itertools
import random
import re

import pytest

import pccore as pc
import pclanguage as pl
from pclanguage.constraints.tokens import Vocabulary, lifted, opened


def words(*entries, **options):
    return pl.keywords(entries, inflect=False, **options)


def verdict(constraint, text):
    holds = constraint.holds(text)
    assert constraint.automaton().accepts(text.encode()) == holds, text
    return holds


@pytest.mark.parametrize(
    ("constraint", "passing", "failing"),
    [
        (words("cat"), ["cat", "Cat.", "a (cat)", "cat's", "“cat”", "x-cat😀"], ["cats", "bobcat", "caté", "CAT", ""]),
        (words("Paris", case="exact"), ["in Paris"], ["in paris"]),
        (words("cat", case="exact"), ["cat"], ["Cat"]),
        (words("été"), ["Été!", "l'été"], ["étés", "société"]),
        (words("猫"), ["黑猫在", "a猫b"], ["狗"]),
        (words("C++", "$5"), ["C++11 is US$5"], ["ABC++ $5", "C++ $50"]),
        (pl.phrase("hot dog"), ["a hot dog.", "Hot\n dog"], ["hotdog", "dog hot", "hot dogs"]),
        (pl.ban("dog", False), ["dogma", "", "do g"], ["DOG", "the Dog\u2019s", "—dog—", "dog\xa0", "dog中"]),
        (pl.ban("كلب", False), ["كلبة"], ["كلب، نعم"]),
        (words("a", "b", "a", ordered=True), ["a b a", "b a,b,a"], ["a b", "aba", "b a a", "a ba"]),
        (words("a b", "b", ordered=True), ["a b b"], ["a b"]),
        (pl.word_count(2, 2), [" a  b ", "3.14 x", "a\u3000b"], ["a", "a b c", "a\u2014b"]),
        (pl.word_count(0, 0), ["", " \n"], ["a"]),
        (pl.infill(["A", "and", ""]), ["A b and c"], ["A and c", "A b and", "x A b and c"]),
        (pl.starts_with("a.") & pl.ends_with("$"), ["a.\n$"], ["ab$", "a.$\n"]),
    ],
)
def test_what_each_constraint_means(constraint, passing, failing):
    assert [verdict(constraint, text) for text in passing + failing] == [True] * len(passing) + [False] * len(failing)


def test_random_constraints_agree_with_their_checks():
    draw = random.Random(0)

    def text(least):
        return "".join(draw.choices("aabbAé .\n—", k=draw.randint(least, 2)))

    def made(depth):
        if depth and draw.random() < 0.7:
            first, second = made(depth - 1), made(depth - 1)
            return draw.choice([first & second, first | second, ~first, first + second])
        clauses = [[text(1).strip() or "a b" for _ in range(draw.randint(1, 2))] for _ in range(draw.randint(1, 3))]
        own = words(*clauses, ordered=draw.random() < 0.6, case=draw.choice(["exact", "capital", "any"]))
        return draw.choice([own, own, own, pl.word_count(1, 2), pl.ends_with(text(1))])

    verdicts = [
        verdict(constraint, "".join(text(0) for _ in range(6)))
        for constraint in [made(draw.randint(0, 2)) for _ in range(60)]
        for _ in range(60)
    ]
    assert 0.2 < sum(verdicts) / len(verdicts) < 0.8


PATTERNS = [
    *("a|ab", "(a*b?)*", "(ab){1,2}1?", "a{2,}", "(a+|b){0}1", "[^a]b", r"\w\W", r"(?u:\w)+", r"\d?\s.", "(?s).+?a"),
    *("(?i)A[B-C]", "(?i:A)b", r"^a$|\Ab\Z", "[à-中]*", "", "(a*b)?a", "(?x) a b # c"),
]


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_pattern_means_what_re_says(pattern):
    automaton = pl.regex(pattern).automaton()
    for text in map("".join, itertools.chain(*(itertools.product("ab1é\n😀", repeat=size) for size in range(5)))):
        assert automaton.accepts(text.encode()) == bool(re.fullmatch(pattern, text, re.ASCII)), text


def test_the_check_of_a_pattern_does_not_backtrack_for_ever():
    assert not pl.regex(r"(\w+ ?)+").holds("a" * 100 + "!")


def test_only_valid_utf8_is_accepted_even_by_a_negation():
    edges = [0x41, 0x80, 0x8F, 0x90, 0x9F, 0xA0, 0xBF, 0xC1, 0xC2, 0xE0, 0xED, 0xEF, 0xF0, 0xF4, 0xF5]
    automata = [pl.anything().automaton(), (~words("cat")).automaton()]
    for data in map(bytes, itertools.product(edges, edges, edges[:3], edges[:2])):
        valid = data.decode(errors="ignore").encode() == data
        assert [automaton.accepts(data) for automaton in automata] == [valid, valid], data


def test_lifting_follows_every_token_from_every_state():
    draw = random.Random(1)
    spelt = [b"", *{bytes(draw.choices(b" catdog.\xc3\xa9", k=draw.randint(1, 5))) for _ in range(300)}]
    automaton = opened((words("cat", "do") & pl.word_count(0, 4)).automaton())
    tokens = lifted(automaton, Vocabulary(spelt, 0))
    assert tokens.moves.shape[1] < len(spelt) / 2
    pairs = [(0, 0)]
    seen = {0: 0}
    for state, twin in pairs:
        assert tokens.accepting[state] == automaton.accepting[twin]
        for token in range(1, len(spelt)):
            pair = int(tokens.moves[state, tokens.classes[token]]), automaton.read(spelt[token], twin)
            pairs += [pair] * (pair[0] not in seen)
            assert seen.setdefault(*pair) == pair[1]


def test_inflections():
    pytest.importorskip("lemminflect")
    assert verdict(pl.keywords(["catch", "frisbee", "snow"]), "Caught frisbees while snowing")
    assert not verdict(pl.keywords(["stand", "standing"]), "standing")
    assert not verdict(pl.ban("dog"), "two Dogs")
    assert pl.inflections("the") == {"the"}


def test_spans_point_at_the_keywords():
    text = "A bobcat, a dog and a cat."
    assert [text[a:b] for a, b in (words("cat", "dog") & pl.ban("cow", False)).spans(text)] == ["dog", "cat"]
    assert (pl.regex("A bob") + words("cat")).spans(text) == [(5, 8)]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: words("a", " "), "empty"),
        (lambda: words([]), "empty list"),
        (lambda: words(3), "not a word"),
        (lambda: words("\ud800"), "not valid Unicode"),
        (lambda: words("a", case="upper"), "exact, capital, any"),
        (lambda: words("a") & "b", "not a constraint"),
        (lambda: pl.word_count(3, 2), "`max_words` must be a whole number of 3"),
        (lambda: pl.infill("a"), "no gap"),
        (lambda: pl.regex("(a"), "not a regular expression"),
        (lambda: pl.regex(r"a\b"), "use keywords"),
        (lambda: pl.regex("a(?=b)"), "look-around"),
        (lambda: pl.regex("(^a)+"), "inner anchor"),
    ],
)
def test_bad_constraints_are_refused(make, message):
    with pytest.raises(pc.InputError, match=message):
        make().automaton()


@pytest.mark.parametrize(
    "constraint",
    [
        pl.regex("(a|b)*a(a|b){40}"),
        pl.regex("((){9999}){99999}"),
        pl.word_count(0, 10**9),
        words(*(f"w{number}" for number in range(40))),
    ],
)
def test_an_automaton_past_the_limit_is_refused(constraint, monkeypatch):
    for name in ("automata.MOST_STATES", "paths.MOST_STATES"):
        monkeypatch.setattr(f"pclanguage.constraints.{name}", 1000)
    monkeypatch.setattr("pclanguage.constraints.paths.MOST_WORK", 100_000)
    with pytest.raises(pc.InputError, match="too large: the limit is 1,000 states"):
        constraint.automaton()


def test_pythons_and_is_refused():
    with pytest.raises(TypeError, match="would drop one"):
        _ = words("a") and words("b")


@pytest.mark.parametrize(
    ("word", "text"),
    [
        ("don't", "I don\u2019t"),
        ("don\u2019t", "I don't"),
        ("text", "texting"),
        ("app", "apps"),
        ("e-mail", "e-mails"),
        ("café", "cafés"),
        ("dogs", "a dog"),
    ],
)
def test_a_ban_covers_the_forms_that_people_write(word, text):
    assert not pl.ban(word).holds(text) and pl.ban(word).holds("another word")


@pytest.mark.parametrize(
    "make", [lambda: pl.ban("cat", "dog"), lambda: pl.keywords("a", "b", "c"), lambda: pl.ban(["cat|dog"])]
)
def test_words_are_never_silently_dropped(make):
    with pytest.raises(pc.InputError, match="list"):
        make()


def test_a_gap_is_three_underscores_or_more():
    assert pl.infill("The ______ ran___") == pl.infill(["The ", " ran", ""])
