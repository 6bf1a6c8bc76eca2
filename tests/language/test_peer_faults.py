"""Faults of Ctrl-G and GeLaTo, which this package must not have.

Ctrl-G's 7th and GeLaTo's 3rd need a language model, and are in test_generation.py. GeLaTo's 4th, that it cannot
print ROUGE, is in test_evaluate.py's test of the command.
"""

import numpy as np
import pytest
from toy_language import Toy, random_hmm

import pccore as pc
import pclanguage as pl


def words(*entries):
    return pl.keywords(entries, inflect=False)


def test_ctrlg_1_an_impossible_constraint_is_refused_with_the_least_length():
    toy = Toy([" fr", "is", "bee", "#"])
    with pytest.raises(pc.InputError, match="at least 3 tokens"):
        toy.guides.get(words("frisbee"), 2)
    assert toy.next_token(toy.guides.get(words("frisbee"), 3)).tolist() == [1, 0, 0, 0, 0]


def test_ctrlg_2_catfish_is_no_cat():
    toy = Toy([" cat", "fish", "walk", " catfish", "."])
    chances = toy.next_token(toy.guides.get(words("cat"), 2), " cat")
    assert not chances[toy.ids("fish", "walk")].any() and chances[toy.ids(".")] > 0
    assert toy.next_token(toy.guides.get(words("cat"), 1)).tolist() == [1, 0, 0, 0, 0, 0]


def test_ctrlg_3_no_pattern_is_dropped_for_its_token_id():
    tokens = [f" {number}" for number in range(3300)]
    tokens[289], tokens[3289] = " and", " dog"
    toy = Toy(tokens)
    assert toy.ids(" and", " dog") == [290, 3290]
    assert np.flatnonzero(toy.next_token(toy.guides.get(words(["dog", "and"]), 1))).tolist() == [290, 3290]
    assert np.flatnonzero(toy.next_token(toy.guides.get(pl.ban(["dog", "and"], False), 1)) == 0).tolist() == [290, 3290]


def test_ctrlg_4_a_ban_holds_under_every_tokenisation():
    toy = Toy([" do", "g", " dog", "ma", ".", "g."])
    guide = toy.guides.get(pl.ban("dog", False), 3)
    assert toy.next_token(guide, " do")[toy.ids("g.")] == 0
    assert np.flatnonzero(toy.next_token(guide, " do", "g")).tolist() == toy.ids("g", "ma", "g.")


@pytest.mark.parametrize("length", [1, 8, 40])
def test_ctrlg_5_no_constraint_has_probability_one(length):
    toy = Toy([" a", "b", "."], random_hmm(4, eos=Toy.eos))
    parts = [toy.guides.get(part, length) for part in (pl.anything(), words("a"), ~words("a"))]
    whole, some, rest = (float(guide.log_probability(guide.start()).exp()) for guide in parts)
    assert whole == pytest.approx(1, abs=1e-5) and some + rest == pytest.approx(1, abs=1e-5)


def test_ctrlg_6_the_text_cannot_end_while_a_keyword_is_unmet():
    toy = Toy([" a", " dog"])
    guide = toy.guides.get(words("dog"), 5)
    assert toy.next_token(guide)[toy.eos] == toy.next_token(guide, " a")[toy.eos] == 0
    assert toy.next_token(guide, " dog")[toy.eos] > 0


def test_ctrlg_8_words_are_counted_by_white_space():
    toy = Toy(["3", ".", "14", "one", "\t", "two"])
    one, two = (toy.guides.get(pl.word_count(count, count), 6) for count in (1, 2))
    assert toy.next_token(one, "3", ".", "14")[toy.eos] > 0 == toy.next_token(two, "3", ".", "14")[toy.eos]
    assert toy.next_token(two, "one", "\t", "two")[toy.eos] > 0 == toy.next_token(one, "one", "\t")[toy.ids("two")]


def test_ctrlg_9_concatenation_tries_every_cut_and_errors_are_raised():
    automaton = (pl.regex("a|ab") + pl.regex("c|bd")).automaton()
    assert [automaton.accepts(text) for text in (b"ac", b"abc", b"abd", b"abbd", b"ab")] == [1, 1, 1, 1, 0]
    with pytest.raises(pc.InputError):
        pl.regex("a") + None


def test_gelato_1_an_inflection_may_extend_its_base_and_end_the_text():
    toy = Toy([" snow", "ing", "ed", "!", "man"])
    guide = toy.guides.get(words(["snow", "snowing", "snowed"]), 2)
    assert np.flatnonzero(toy.next_token(guide, " snow") == 0).tolist() == toy.ids("man")


def test_gelato_2_a_keywords_first_token_may_begin_another_word():
    toy = Toy([" fr", "isbee", "og"])
    guide = toy.guides.get(words("frisbee"), 4)
    found = toy.listed(lambda text: "frisbee" in text.split(), 4)
    assert found[tuple(toy.ids(" fr", "og"))][1] > 0
    assert float(guide.log_probability(guide.start()).exp()) == pytest.approx(found[()][1], rel=1e-5)
    assert toy.next_token(guide, " fr")[toy.ids("og")] > 0
