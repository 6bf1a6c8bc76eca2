"""Guidance against a list of every text, judged by plain Python."""

import re

import numpy as np
import psutil
import pytest
import torch
from toy_language import Toy, random_hmm

import pccore as pc
import pclanguage as pl
from pclanguage.constraints.tokens import Vocabulary
from pclanguage.guidance import guide as guide_module
from pclanguage.guidance.dots import gathered_dots, plain_dots
from pclanguage.guidance.guides import Guides
from pclanguage.guidance.hmm import HMM
from pclanguage.guidance.shortlist import largest, shortlisted
from pclanguage.guidance.table import edge_sums, plain_edge_sums

TOKENS = [" a", "b", " ab", ".", " ", b"\xc3", b"\xa9", " b a", b""]


def words(*entries, **options):
    return pl.keywords(entries, inflect=False, **options)


def has(word):
    return lambda text: re.search(rf"\b{word}\b", text)


KINDS = {
    "nothing": (pl.anything(), lambda text: True),
    "keyword": (words("ab"), has("ab")),
    "two bytes": (words("bé"), has("bé")),
    "inflections": (words(["a", "ab", "abb"]), has("ab{0,2}")),
    "phrase": (pl.phrase("a b"), has("a +b")),
    "cnf": (words(["a", "bb"], ["ab", "b"]), lambda text: has("(a|bb)")(text) and has("(ab|b)")(text)),
    "order": (words("ab", "b", "a", ordered=True), has(r"ab\b.*\bb\b.*\ba")),
    "ban": (pl.ban(["ab", "b"], inflect=False), lambda text: not has("a?b")(text)),
    "count": (pl.word_count(2, 3), lambda text: 2 <= len(text.split()) <= 3),
    "open count": (pl.word_count(3), lambda text: len(text.split()) >= 3),
    "prefix": (pl.starts_with("ab."), lambda text: text.startswith("ab.")),
    "suffix": (pl.ends_with(" ab."), lambda text: text.endswith(" ab.")),
    "infill": (pl.infill(["a", "b."]), lambda text: text[:1] + text[-2:] == "ab." and text[1:-2].strip()),
    "regex": (pl.regex(r"(a|ab)+( [^a])?\.?"), lambda text: re.fullmatch(r"(a|ab)+( [^a])?\.?", text)),
    "or": (words("ab") | pl.ends_with("."), lambda text: has("ab")(text) or text.endswith(".")),
    "and not": (words("a") & ~pl.word_count(2, 2), lambda text: has("a")(text) and len(text.split()) != 2),
    "then": (pl.regex("ab*") + pl.regex(r"b\."), lambda text: re.fullmatch(r"ab+\.", text)),
}


def assert_equals_the_list(toy, constraint, holds, max_tokens=4, min_tokens=0, tolerance=2e-5):
    found, size = toy.listed(holds, max_tokens, min_tokens), len(toy.spelt)
    guide = toy.guides.get(constraint, max_tokens, min_tokens)
    assert 0 < found[()][1] < 1 + 1e-9
    for length in range(max_tokens):
        texts = [text for text in found if len(text) == length and (*text, 0) in found and found[text][1]]
        if not texts:
            continue
        rows = toy.rows(guide, texts)
        before = np.array([found[text] for text in texts])
        alone, joint = np.array([[found[(*text, token)] for token in range(size)] for text in texts]).transpose(2, 0, 1)
        model = np.random.default_rng(0).dirichlet(np.ones(size), len(texts))
        log_probs = torch.tensor(np.log(model), device=toy.device, dtype=rows.beliefs.dtype)
        first, second = model * joint / alone, joint**0.3 * model**0.7
        pairs = [
            (guide.log_probability(rows), before[:, 1] / before[:, 0]),
            *zip(guide.look_ahead(rows), (joint / before[:, :1], alone / before[:, :1]), strict=True),
            (guide.scores(rows, log_probs), first / first.sum(1, keepdims=True)),
            (guide.scores(rows, log_probs, 0.3), second / second.sum(1, keepdims=True)),
        ]
        for logs, expected in pairs:
            np.testing.assert_allclose(logs.double().exp().cpu(), expected, rtol=tolerance)
        assert (guide.allowed(rows).cpu().numpy() == (joint > 0)).all()


@pytest.mark.parametrize("kind", KINDS)
def test_guidance_equals_brute_force(kind, device):
    assert_equals_the_list(Toy(TOKENS, device=device), *KINDS[kind])


@pytest.mark.parametrize("kind", ["cnf", "ban", "count"])
def test_so_it_does_with_an_absorbing_end_a_least_length_and_large_classes(kind, device, monkeypatch):
    monkeypatch.setattr(guide_module, "SMALL_CLASS", 1)
    monkeypatch.setitem(guide_module.PIECE, device, 8)
    monkeypatch.setattr("pclanguage.guidance.hmm.BLOCK", 2)
    tokens = [*TOKENS[:5], "x", "xy", "y", " x"]
    toy = Toy(tokens, random_hmm(10, states=4, seed=1, eos=Toy.eos), device=device)
    assert_equals_the_list(toy, *KINDS[kind], min_tokens=2)


def test_float64_is_exact(device):
    assert_equals_the_list(Toy(TOKENS, device=device, dtype=torch.float64), *KINDS["cnf"], tolerance=1e-11)


def test_keywords_far_rarer_than_float32_can_say(device):
    initial, transitions, emissions = random_hmm(6)
    emissions[2:] *= 1e-20
    toy = Toy([" x", " a", " b", " c", " d"], (initial, transitions, emissions / emissions.sum(0)), device)
    holds = lambda text: set("abcd") <= set(text.split())  # noqa: E731
    guide = toy.guides.get(words(*"abcd"), 5)
    assert float(guide.log_probability(guide.start())) == pytest.approx(np.log(toy.listed(holds, 5)[()][1]), abs=1e-4)
    assert float(guide.log_probability(guide.start())) < -170


@pytest.mark.parametrize("options", [{}, {"weight": 0.3}, {"weight": 0.0}, {"shortlist": 2}])
def test_unseen_tokens_and_dead_states_give_no_nan(options, device):
    initial, transitions, emissions = random_hmm(5, states=4, eos=Toy.eos)
    emissions[2] = initial[0] = transitions[:, 0] = transitions[0] = emissions[:, 0] = 0
    toy = Toy([" x", " cat", " dog", "."], (initial, transitions, emissions), device)
    guide = toy.guides.get(words("cat", "dog"), 3)
    assert float(guide.log_probability(guide.start())) == -np.inf
    for text in [(), (" cat",), (" x", " dog"), (" cat", " dog")]:
        assert toy.next_token(guide, *text, **options).sum() == pytest.approx(1, abs=2e-3)
    # The HMM holds every feasible token impossible, so the mask and the language model decide.
    assert toy.next_token(guide, " x", **options) == pytest.approx([0, 0, 0.5, 0.5, 0], abs=2e-3)


@pytest.mark.parametrize("weight", [None, 0.3])
def test_a_shortlist_is_exact_among_its_tokens_and_rules_out_the_same(weight, device):
    toy = Toy([" cat", *(f"{gap}{a}{b}" for gap in ("", " ") for a in "catdog" for b in "catdog.")], device=device)
    guide = toy.guides.get(words("cat", "dog"), 4)
    rows = toy.rows(guide, [toy.ids(" cat"), toy.ids(" do")])
    logits = 4 * torch.randn(2, len(toy.spelt), generator=torch.Generator().manual_seed(0))
    exact, short = (guide.scores(rows, logits.log_softmax(1).to(device), weight, count) for count in (0, 30))
    assert torch.equal(exact.isinf(), short.isinf())
    offsets = (exact - short).gather(1, exact.topk(3).indices)
    assert (offsets - offsets[:, :1]).abs().max() < 1e-4
    assert (exact.exp() - short.exp()).abs().sum(1).max() < (0.01 if weight is None else 0.05)


def test_a_masks_shortlist_changes_nothing(device):
    toy = Toy(TOKENS, device=device)
    mask = toy.guides.get(KINDS["cnf"][0], 3, mask=True)
    rows, log_probs = toy.rows(mask, [toy.ids(" a"), toy.ids(".")]), torch.randn(2, len(toy.spelt), device=device)
    assert torch.equal(mask.scores(rows, log_probs, shortlist=3), mask.scores(rows, log_probs))


@pytest.mark.parametrize("min_tokens", [0, 7])
def test_shared_rows_are_far_fewer_and_change_little(min_tokens, device):
    names = ["cat", "dog", "frisbee"]
    tokens = [" cat", " dog", " fris", "bee", " the", " a", ".", *" acdefgiorstb", " c", " d", " f", b"\xc3", b"\xa9"]
    initial, transitions, emissions = random_hmm(len(tokens) + 1, states=5)
    emissions[8:] *= 0.003
    toy = Toy(tokens, (initial, transitions, emissions / emissions.sum(0)), device)
    exact, shared = (toy.guides.get(words(*names), 10, min_tokens, tolerance=tolerance) for tolerance in (0, 1e-3))
    assert len(shared.table[0]) < len(exact.table[0]) / 2
    for text in [(), (" the", " cat"), (" dog", " fris"), (" d", "o"), (" a", " c", "a", "t", ".")]:
        one, other = (toy.next_token(guide, *text) for guide in (exact, shared))
        assert ((one > 0) == (other > 0)).all() and np.abs(one - other).sum() < 0.05
    assert float(shared.log_probability(shared.start())) == pytest.approx(
        float(exact.log_probability(exact.start())), abs=0.02
    )


def test_the_cpus_dot_products_are_torchs(monkeypatch):
    monkeypatch.setitem(guide_module.PIECE, "cpu", 400)
    torch.manual_seed(0)
    beliefs, emitted, table = torch.rand(3, 37), torch.rand(9, 37), torch.rand(4, 37)
    arguments = beliefs, emitted, torch.randint(9, (3, 5)), table, torch.randint(4, (3, 5))
    torch.testing.assert_close(gathered_dots(*arguments), plain_dots(*arguments))


def test_the_cpus_sums_over_edges_are_torchs():
    torch.manual_seed(0)
    values, scales, masses = torch.rand(6, 37), -100 * torch.rand(6), torch.rand(9, 37)
    targets, edges = torch.arange(9) % 6, torch.randint(9, (6, 3))
    masses[0] = values[1] = edges[0] = 0
    scales[2] = -torch.inf
    arguments = values, scales, masses, targets, edges
    torch.testing.assert_close(edge_sums(*arguments), plain_edge_sums(*arguments), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("size", [5, 160, 1000, 1009])
def test_largest_is_topk(size, device):
    values = torch.randn(3, size, generator=torch.Generator().manual_seed(0)).to(device)
    values[0, -1] = 9
    assert torch.equal(largest(values, 4).sort().values, values.topk(4).indices.sort().values)


@pytest.mark.parametrize("count", [1, 6, 150, 199])
def test_a_shortlist_holds_the_best_tokens_once_each_even_if_few_are_feasible(count, device):
    torch.manual_seed(0)
    log_probs, by_class, classes = torch.randn(3, 200), torch.randn(3, 5), torch.randint(5, (200,))
    by_class[1, 1:] = by_class[2] = -torch.inf
    tokens = shortlisted(log_probs.to(device), by_class.to(device), classes.to(device), count).cpu()
    values = log_probs + by_class[:, classes]
    assert torch.equal(values.gather(1, tokens).sort(descending=True).values, values.topk(count).values)
    assert [len(row.unique()) for row in tokens] == [count] * 3


@pytest.mark.gpu
def test_a_step_never_waits_for_the_gpu():
    toy = Toy([" cat", *(f"{gap}{a}{b}" for gap in ("", " ") for a in "catdog" for b in "catdog.")], device="cuda")
    guide = toy.guides.get(words("cat", "dog"), 6)
    rows, log_probs = toy.rows(guide, [[0], [5]]), torch.randn(2, len(toy.spelt), device="cuda").log_softmax(1)
    parents = torch.tensor([1, 0], device="cuda")
    torch.cuda.set_sync_debug_mode("error")
    try:
        for options in ({}, {"weight": 0.3}, {"shortlist": 2}):
            rows = guide.advance(rows, parents, guide.scores(rows, log_probs, **options).argmax(1)[parents])
        found = guide.log_probability(rows)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert found.is_cuda and found.isfinite().all()


@pytest.mark.full
def test_emissions_past_the_offset_2_to_the_31():
    if psutil.virtual_memory().total < 12e9:
        pytest.skip("needs 12 GB of memory, which it reserves and does not use")
    states = 2048
    small = Toy(TOKENS, random_hmm(len(TOKENS) + 1, states))
    used = np.r_[0, 1, 2**31 // states + np.arange(len(small.spelt) - 2)]
    spelt, emissions = np.full(used[-1] + 1, b"", object), np.zeros((used[-1] + 1, states), np.float32)
    spelt[used], emissions[used] = np.array(small.spelt, object), small.parameters[2]
    vocabulary, chain = Vocabulary(spelt, Toy.eos), (torch.from_numpy(part).float() for part in small.parameters[:2])
    large = Guides(vocabulary, HMM(*chain, torch.from_numpy(emissions), vocabulary), small.device)
    one, other = (guides.get(KINDS["cnf"][0], 4) for guides in (small.guides, large))
    rows, log_probs = small.rows(other, [used[small.ids(" ab", ".")]]), torch.zeros(1, len(spelt))
    for shortlist in 0, 20:
        found = other.scores(rows, log_probs, shortlist=shortlist)[0, used].exp()
        np.testing.assert_allclose(found, small.next_token(one, " ab", "."), rtol=1e-4)


def test_a_table_past_the_memory_limit_is_refused_and_the_cache_is_bounded():
    toy = Toy(TOKENS, memory=2**-13)
    with pytest.raises(pc.InputError, match=r"table needs .* GiB .* --memory"):
        toy.guides.get(words("a"), 4000)
    first = toy.guides.get(words("a"), 4)
    assert toy.guides.get(words("a"), 4) is first
    for length in range(5, 25):
        toy.guides.get(words("a"), length)
        assert 0 < toy.guides.cache.nbytes <= 2**14
    assert toy.guides.get(words("a"), 4) is not first
