"""From samples to constrained text, with models of the Hugging Face hub. SmolLM2's BOS and EOS are not GPT-2's."""

import re

import pytest
import torch

import pccore as pc
import pclanguage as pl

pytestmark = pytest.mark.full
WORDS = [r"\b[dD]og(s|ged|ging)?\b", r"\b[cC](atch(es|ing)?|aught)\b", r"\b[fF]risbees?\b"]


@pytest.fixture(scope="module", params=["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def generator(request, tmp_path_factory):
    pytest.importorskip("lemminflect")
    try:
        lm = pl.load_language_model(request.param)
    except pc.InputError as error:
        pytest.skip(str(error))
    folder = tmp_path_factory.mktemp("real")
    samples = pl.sample(lm, 100, folder / "samples", length=12, workers=1)
    return pl.Generator(pl.distill(samples, folder / "hmm", states=8, epochs=1, iterations=1, workers=1).hmm, lm)


def test_texts_meet_their_constraints_as_the_tokenizer_decodes_them(generator):
    wanted = pl.keywords(["dog", "catch", "frisbee"]) & pl.ban("the") & pl.ends_with(" ☃.")
    for settings in {"beams": 2}, {"sample": True}:
        (answer,) = generator.generate([wanted], count=2, max_tokens=16, **settings)
        assert answer.candidates
        for candidate in answer.candidates:
            text = generator.lm.tokenizer.decode(candidate.tokens, skip_special_tokens=True)
            assert text.removeprefix(" ") == candidate.text and text.endswith(" ☃.")
            assert all(re.search(word, text) for word in WORDS) and not re.search(r"(?i)\bthe\b", text)


def test_the_least_length_is_enough_and_one_fewer_is_not(generator):
    wanted = pl.keywords(["frisbee", "hippopotamus"])
    with pytest.raises(pc.InputError, match="needs at least") as refusal:
        generator.text(wanted, max_tokens=2)
    least = int(re.search(r"at least (\d+)", str(refusal.value))[1])
    assert "risbee" in generator.text(wanted, max_tokens=least, beams=2)
    assert generator.probability(wanted, max_tokens=least - 1) == 0 < generator.probability(wanted, max_tokens=least)


def test_the_processor_guides_transformers_own_model(generator):
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(generator.lm.name, dtype=torch.float32)
    inputs = generator.lm.tokenizer(["In the park"], return_tensors="pt")
    processor = pl.LogitsProcessor(generator, pl.Request(pl.keywords(["dog", "catch", "frisbee"]), max_tokens=10))
    output = model.generate(**inputs, logits_processor=[processor], max_new_tokens=processor.max_new_tokens)
    text = generator.lm.tokenizer.decode(output[0])
    assert processor.texts(output)[0] in text and all(re.search(word, text) for word in WORDS)
