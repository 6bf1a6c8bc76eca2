"""Guidance, search and k-means take their GPU paths on a pretended device, and agree with the CPU."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from pretend_device import DEVICE, pretending
from toy_language import toy_run

import pccore as pc
import pclanguage as pl
from pclanguage.distilling import clustering
from pclanguage.generation.generator import ROWS
from pclanguage.generation.requests import Settings
from pclanguage.guidance.dots import PIECE

WANTED = pl.keywords(["dog", "park"], inflect=False)


@pytest.fixture
def generators(tiny_lm, monkeypatch):
    """The second's language model still computes on the CPU, and hands its logits over."""
    for sizes in ROWS, PIECE:
        monkeypatch.setitem(sizes, DEVICE.type, sizes["cuda"])
    run, far, inner = toy_run(tiny_lm), vars(tiny_lm), tiny_lm.decoder()
    decoder = SimpleNamespace(
        start=lambda prompts: inner.start(prompts).to(DEVICE),
        step=lambda tokens: inner.step(tokens).to(DEVICE),
        select=inner.select,
    )
    lm = object.__new__(pl.LanguageModel)
    vars(lm).update(far, device=DEVICE, decoder=lambda: decoder)
    with pretending() as rules:
        yield pl.Generator(run, tiny_lm), pl.Generator(run, lm), rules


@pytest.mark.parametrize(
    "settings", [{}, {"weight": 0.3, "exact": True}, {"guidance": "mask", "renormalise": True}, {"sample": True}]
)
def test_texts(generators, settings):
    request = pl.Request(WANTED, prefix="A")
    near, far = (own.generate([request], beams=2, count=2, max_tokens=4, **settings)[0] for own in generators[:2])
    assert far.satisfied and [one.tokens for one in far.candidates] == [one.tokens for one in near.candidates]
    assert far.candidates[0].score == pytest.approx(near.candidates[0].score, abs=1e-4)


@pytest.mark.parametrize("shortlist", [0, 8])
def test_a_step_never_waits(generators, shortlist):
    _, generator, rules = generators
    start, log_probs = generator.start(pl.Request(WANTED), Settings(max_tokens=4)), torch.zeros(1, 330, device=DEVICE)
    rules.waits.clear()
    tokens = start.guide.scores(start.rows, log_probs, shortlist=shortlist).argmax(1)
    start.guide.advance(start.rows, torch.zeros_like(tokens), tokens)
    assert rules.waits == []


def test_the_processor(generators):
    found = []
    for generator in generators[:2]:
        processor, scores = pl.LogitsProcessor(generator, WANTED, max_tokens=4), torch.linspace(0, 1, 660).view(2, -1)
        for tokens in [[1], [1]], [[1, 40], [1, 41]]:
            found.append(processor(torch.tensor(tokens, device=generator.device), scores.to(generator.device)).cpu())
    torch.testing.assert_close(found[2:], found[:2])


def test_k_means(tiny_lm, tmp_path, monkeypatch):
    samples, found = pl.sample(tiny_lm, 40, tmp_path, length=6, workers=1, device="cpu"), []
    with pc.start_workers(1, device="cpu") as workers, pretending():
        for device in "cpu", DEVICE.type:
            points = clustering.Points(samples, 30, device).standardised()
            found.append(clustering.moved_centres(points, clustering.first_centres(points, 5, 0, workers), workers))
    np.testing.assert_allclose(*found, atol=1e-5)
