"""The generator and the logits processor, on a tiny random model."""

import itertools
import math
import re
from collections import Counter

import pytest
import torch
from toy_language import toy_run

import pccore as pc
import pclanguage as pl
from pclanguage.generation.requests import Settings

transformers = pytest.importorskip("transformers")


def words(*entries, **options):
    return pl.keywords(entries, inflect=False, **options)


@pytest.fixture(scope="module")
def run(tiny_lm):
    return toy_run(tiny_lm)


@pytest.fixture
def generator(run, tiny_lm, device):
    return pl.Generator(run, tiny_lm if device == "cpu" else None, device=None if device == "cpu" else device)


def log_probs_of(lm, tokens, context=()):
    """[position, token], with no cache and no batch."""
    read = torch.tensor([[lm.bos, *context, *tokens[:-1]]], device=lm.device)
    return lm.model(input_ids=read).logits[0, len(context) :].log_softmax(1)


def log_prob_of(lm, tokens, context=()):
    return float(log_probs_of(lm, tokens, context)[range(len(tokens)), list(tokens)].sum())


CASES = [
    (pl.Request(words("dog", "frisbee", "café")), r"(?=.*\b[dD]og\b)(?=.*\b[fF]risbee\b)(?=.*\b[cC]afé\b).*"),
    (pl.Request(words("park", "cat", ordered=True), prompt="A man"), r"(?=.*\b[pP]ark\b.*\b[cC]at\b).*"),
    (
        pl.Request(pl.ends_with(" the mat.") & pl.word_count(6, 6), prefix="The cat "),
        r"The cat \s*(\S+\s+){2}the mat\.",
    ),
    (pl.Request(pl.regex(r"\d{3}-[a-z]+"), max_tokens=6), r"\d{3}-[a-z]+"),
    (pl.Request(pl.infill(["A", "in", "."])), r"A.+in.+\."),
]


@pytest.mark.parametrize(
    "settings", [{}, {"weight": 0.3, "exact": True}, {"guidance": "mask"}, {"sample": True}, {"renormalise": True}]
)
def test_every_text_meets_its_constraint(generator, settings):
    answers = generator.generate([request for request, _ in CASES], beams=4, count=3, max_tokens=16, **settings)
    for place, (answer, (request, pattern)) in enumerate(zip(answers, CASES, strict=True)):
        assert (answer.id, answer.error, answer.satisfied) == (place, None, True) and len(answer.candidates) <= 3
        for candidate in answer.candidates:
            assert re.fullmatch(pattern, candidate.text, re.DOTALL)
            assert len(candidate.tokens) <= (request.max_tokens or 16)
    assert sorted(answers[0].text[a:b].lower() for a, b in answers[0].spans) == ["café", "dog", "frisbee"]


def test_a_batch_gives_what_each_request_gives_alone(generator):
    requests, settings = [request for request, _ in CASES], {"beams": 3, "max_tokens": 16}
    alone = [generator.text(request, **settings) for request in requests]
    assert [answer.text for answer in generator.generate(requests, **settings)] == alone


def test_beams_are_distinct_and_ranked_by_the_models_own_probability(generator):
    lm, request = generator.lm, pl.Request(words("dog"), prompt="Two kids", prefix="The")
    (answer,) = generator.generate([request], beams=6, count=6, max_tokens=6)
    assert len({candidate.text for candidate in answer.candidates}) == 6
    expected = [log_prob_of(lm, one.tokens, lm.encode("Two kids The")) for one in answer.candidates]
    assert [candidate.log_prob for candidate in answer.candidates] == pytest.approx(expected, abs=1e-3)
    assert expected == sorted(expected, reverse=True)
    assert len(generator.generate([pl.regex("a|the")], beams=6, count=6)[0].candidates) == 2


def test_a_searchs_score_is_the_models_given_the_constraint_or_the_guided_one(generator):
    constraint, settings = words("dog"), {"beams": 3, "max_tokens": 5, "exact": True}
    (answer,) = generator.generate([constraint], **settings)
    best = answer.candidates[0]
    start = generator.start(pl.Request(constraint), Settings(**settings))
    assert best.score == pytest.approx(best.log_prob - float(start.guide.log_probability(start.rows)), abs=1e-3)

    best = generator.generate([constraint], renormalise=True, **settings)[0].candidates[0]
    rows, total, place = start.rows, 0, torch.zeros(1, dtype=torch.long, device=generator.device)
    for token, log_probs in zip(best.tokens, log_probs_of(generator.lm, best.tokens), strict=True):
        total += float(start.guide.scores(rows, log_probs[None])[0, token])
        rows = start.guide.advance(rows, place, place + token)
    assert best.score == pytest.approx(total, abs=1e-3)


def test_a_wide_search_finds_the_likeliest_text_though_it_stops_early(generator):
    lm, constraint = generator.lm, pl.regex("(a|t)h?e?")
    pieces = [token for token, piece in enumerate(lm.token_bytes) if re.fullmatch(b"(?=.) ?[at]?h?e?", piece)]
    sequences = [(*tokens, lm.eos)[:2] for size in (1, 2) for tokens in itertools.product(pieces, repeat=size)]
    valid = [tokens for tokens in sequences if constraint.holds(lm.decode(tokens).removeprefix(" "))]
    (answer,) = generator.generate([constraint], beams=64, max_tokens=2)
    assert answer.candidates[0].tokens == max(valid, key=lambda tokens: log_prob_of(lm, tokens))


def test_another_model_can_rank_the_beams(run, tiny_lm, make_tiny_model, tmp_path):
    generator = pl.Generator(run, tiny_lm, ranker=make_tiny_model(tmp_path, vocabulary=300, seed=1))
    ranker = generator.ranker
    (answer,) = generator.generate([words("dog") & pl.regex("[ a-z]+")], beams=4, count=4, max_tokens=5)
    ends = [[ranker.eos] * (one.tokens[-1] == tiny_lm.eos) for one in answer.candidates]
    texts = [ranker.encode(f" {one.text}") + end for one, end in zip(answer.candidates, ends, strict=True)]
    expected = [log_prob_of(ranker, text) for text in texts]
    assert [one.log_prob for one in answer.candidates] == pytest.approx(sorted(expected, reverse=True), abs=1e-3)


def test_samples_follow_the_guided_distribution_and_the_seed(generator):
    constraint, settings = pl.regex("[a-e]{1,2}"), {"sample": True, "max_tokens": 2, "count": 1500, "exact": True}
    (answer,) = generator.generate([constraint], **settings)
    counts = Counter(candidate.tokens for candidate in answer.candidates)
    chances = {candidate.tokens: math.exp(candidate.score) for candidate in answer.candidates}
    assert sum(chances.values()) == pytest.approx(1, abs=0.02)
    for tokens, chance in chances.items():
        assert abs(counts[tokens] - 1500 * chance) < 4 * math.sqrt(1500 * chance) + 2
    first, again, other = (
        generator.generate([constraint] * 2, **settings | {"count": 9, "seed": n}) for n in (1, 1, 2)
    )
    assert first == again != other and first[0].candidates != first[1].candidates


def test_probability_is_the_hmms(generator, run):
    lm, constraint = generator.lm, words("cat") | pl.ends_with("e")
    belief = run.initial.double()
    for token in lm.encode(" A dog"):
        belief = (belief * run.emissions[token]) @ run.transitions.double()
    valid = [bool(piece) and piece.decode(errors="ignore").encode() == piece for piece in lm.token_bytes]
    passing = [own and constraint.holds("A dog" + lm.decode([token])) for token, own in enumerate(valid)]
    chances = run.emissions.double() @ belief
    expected = float(chances[passing].sum() / (chances[valid].sum() + chances[lm.eos]))
    assert generator.probability(constraint, "A dog", max_tokens=1) == pytest.approx(expected, rel=1e-4)
    assert generator.probability(pl.ban("dog", False), "A dog ran") == 0


def test_a_keyword_is_not_glued_to_the_prompt_or_the_prefix(generator):
    (answer,) = generator.generate([pl.Request(pl.regex("cat"), prompt="bob")], count=4, sample=True)
    assert all(generator.lm.decode(one.tokens) == " cat" for one in answer.candidates)
    assert generator.text(pl.Request(words("cat"), prefix="bob"), max_tokens=1).lower() == "bob cat"


def test_acceptance_permits_the_end_and_does_not_force_it(generator):
    (answer,) = generator.generate([pl.starts_with("a")], sample=True, count=200, max_tokens=4)
    assert {len(one.text) for one in answer.candidates} > {1}
    assert len(generator.text(pl.regex("a+"), min_tokens=5)) >= 4


def test_a_bad_request_has_its_own_error(generator):
    requests = [
        pl.Request(words("dog") & pl.ban("dog", False), id="never"),
        pl.Request(words("xyz"), max_tokens=2),
        pl.Request(pl.regex("a"), min_tokens=4),
        pl.Request(prompt="dog " * 200),
        words("dog"),
    ]
    answers = generator.generate(requests, beams=2, max_tokens=6)
    causes = ["at any length", "at least 3 tokens", "Lower min_tokens to 1", "limit for both together is 128"]
    assert all(cause in answer.error and answer.text is None for cause, answer in zip(causes, answers, strict=False))
    assert answers[0].id == "never" and answers[4].satisfied
    assert not generator.generate(requests[:1], guidance="none", beams=2, max_tokens=6)[0].satisfied


def test_an_output_that_fails_the_check_is_never_returned(generator, monkeypatch):
    monkeypatch.setattr(type(words("a")), "spans", lambda self, text: None)
    (answer,) = generator.generate([words("dog")], beams=2, max_tokens=4)
    assert answer.text is None and "check" in answer.error


@pytest.mark.parametrize(
    "settings", [{"beams": 0}, {"weight": 2}, {"weight": math.nan}, {"temperature": 2}, {"count": 17}, {"beam": 1}]
)
def test_bad_settings_are_refused(run, tiny_lm, settings):
    with pytest.raises(pc.InputError):
        pl.Generator(run, tiny_lm).generate([], **settings)


def test_an_hmm_for_another_tokenizer_is_refused(run, make_tiny_model, tmp_path):
    with pytest.raises(pc.InputError, match="made for the tokenizer of"):
        pl.Generator(run, make_tiny_model(tmp_path, texts=["other words, wholly"] * 3))


def generated(generator, processor, prompts, **options):
    lm = generator.lm
    tokens = torch.tensor([[lm.bos]] * prompts, device=lm.device)
    options |= {"max_new_tokens": processor.max_new_tokens + 2, "pad_token_id": 0}
    torch.manual_seed(0)
    output = lm.model.generate(tokens, attention_mask=torch.ones_like(tokens), logits_processor=[processor], **options)
    return processor.texts(output)


@pytest.mark.parametrize("options", [{}, {"do_sample": True, "num_return_sequences": 3}, {"num_beams": 3}])
def test_the_processor_guides_transformers_generate(generator, options):
    processor = pl.LogitsProcessor(generator, [words("dog", "park"), pl.regex(r"\d\d")], max_tokens=8)
    texts = generated(generator, processor, 2, **options)
    first, second = texts[: len(texts) // 2], texts[len(texts) // 2 :]
    assert all(re.search(r"\b[dD]og\b", text) and re.search(r"\b[pP]ark\b", text) for text in first)
    assert all(re.fullmatch(r"\d\d", text) for text in second)
    assert generated(generator, processor, 2, **options) == texts
    with pytest.raises(pc.InputError, match="other prompts"):
        processor(torch.tensor([[7], [7]], device=generator.device), torch.zeros(2, generator.lm.vocabulary))


def test_greedy_search_is_the_same_in_both(generator):
    processor = pl.LogitsProcessor(generator, words("dog", "park"), max_tokens=8)
    own = generator.text(words("dog", "park"), max_tokens=8, sample=True, temperature=1e-3)
    assert generated(generator, processor, 1) == [own]


def test_gelato_3_an_ngram_ban_cannot_remove_the_only_feasible_token(generator):
    constraint = pl.regex("(7 ){5}7")
    processor = pl.LogitsProcessor(generator, constraint, max_tokens=14)
    assert generated(generator, processor, 1, no_repeat_ngram_size=4) == ["7 7 7 7 7 7"]
    assert generator.text(constraint, max_tokens=14) == "7 7 7 7 7 7"


def test_ctrlg_7_a_keyword_that_begins_the_suffix_is_kept(generator):
    constraint = (words("dog") + pl.regex(" dog ran")) & pl.word_count(3, 3)
    text = generator.text(constraint, max_tokens=10, beams=4)
    assert re.search(r"[dD]og\S* dog ran$", text)


def test_a_long_prompt_and_a_long_text_do_not_share_a_batch(generator):
    requests = [pl.Request(words("dog"), prompt="é" * 55, max_tokens=6), pl.Request(words("cat"), max_tokens=60)]
    assert len(generator.lm.encode(requests[0].prompt)) + 60 > generator.lm.context
    never_ends = {"min_tokens": 6, "beams": 1}
    batches, run = [], generator._run
    generator._run = lambda searches, contexts: (batches.append(len(contexts)), run(searches, contexts))
    assert all(answer.satisfied for answer in generator.generate(requests, **never_ends)) and batches == [1, 1]
    generator.generate(4 * requests[:1], beams=32)
    assert max(batches[2:]) * 32 * 110 <= 1024 * 48 and (generator.device.type != "cpu" or max(batches) == 1)


@pytest.mark.parametrize("prefix", ["", "A cat", "A cat "])
def test_a_constraint_and_its_opposite_share_all_the_probability(generator, prefix):
    both = [generator.probability(wanted, prefix, max_tokens=6) for wanted in (words("the"), ~words("the"))]
    assert sum(both) == pytest.approx(1, abs=1e-4) and min(both) > 0
