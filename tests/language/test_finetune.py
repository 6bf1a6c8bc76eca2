import codecs
import gzip
import json

import pytest
import torch
import transformers

import pccore as pc
import pclanguage as pl
from pccore.cli import main
from pclanguage import models, texts
from pclanguage.finetuning import Example, Learner, is_supervised

SENTENCES = ["A dog catches a frisbee.", "The cat sat on the mat.", "A man is driving a car."]
CONCEPTS = ["dog catch", "cat mat", "man drive"]
QUICK = {"epochs": 40, "learning_rate": 1e-2}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text.txt").write_text("\n".join(SENTENCES))
    (tmp_path / "concepts.txt").write_text("\n".join(CONCEPTS))


def examples(count, seed=0):
    generator = torch.Generator().manual_seed(seed)
    rows = [torch.randint(3, 40, (3 + 3 * row,), generator=generator).tolist() for row in range(count)]
    return [Example((1, *row, 2), 1 + place % 3) for place, row in enumerate(rows)]


def greedy(folder, prompt):
    model, tokenizer = models.pretrained(folder, torch.float32)
    start = torch.tensor([[1, *tokenizer(prompt)["input_ids"]]])
    tokens = model.generate(start, attention_mask=torch.ones_like(start), max_new_tokens=20, pad_token_id=0)
    return tokenizer.decode(tokens[0, start.shape[1] :])


def test_packed_sentences_have_the_loss_and_gradient_of_each_alone(tiny_folder, device):
    plain, batch, total = transformers.AutoModelForCausalLM.from_pretrained(tiny_folder), examples(12), 0
    for tokens, given in batch:
        logits = plain(torch.tensor([tokens[:-1]])).logits[0, given - 1 :]
        total += torch.nn.functional.cross_entropy(logits, torch.tensor(tokens[given:]), reduction="sum")
    total.backward()
    learner = Learner(models.pretrained(str(tiny_folder), torch.float32)[0].to(device), torch.float32)
    (loss := learner.loss(batch).sum()).backward()
    assert loss.item() == pytest.approx(total.item(), rel=1e-5)
    ours, theirs = (model.transformer.h[0].mlp.c_fc.weight.grad.cpu() for model in (learner.model, plain))
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-3)


@torch.no_grad()
def test_drawn_tokens_estimate_the_whole_softmax_without_bias(tiny_folder):
    learner, batch = Learner(models.pretrained(str(tiny_folder), torch.float32)[0], torch.float32), examples(2)
    parts = torch.arange(40, 330).view(10, 29)
    estimates = torch.stack([learner.loss(batch, torch.arange(40), others).exp() for others in parts])
    torch.testing.assert_close(estimates.mean(0), learner.loss(batch).exp(), rtol=1e-4, atol=0)


@pytest.mark.parametrize("options", [{}, {"negatives": 64, "dtype": "bfloat16"}])
def test_an_adapted_model_writes_its_text_in_plain_transformers(tiny_folder, device, options):
    made = pl.finetune(tiny_folder, "text.txt", "out", device=device, **QUICK, **options)
    assert (made.sentences, made.steps, made.supervised, is_supervised("out")) == (3, 40, False, False)
    assert greedy("out", " The") == " cat sat on the mat.</s>"


def test_a_supervised_model_writes_each_sentence_after_its_concepts(tiny_folder):
    pl.finetune(tiny_folder, "text.txt", "out", concepts="concepts.txt", **QUICK)
    assert [greedy("out", f" {words} =") for words in CONCEPTS] == [f" {sentence}</s>" for sentence in SENTENCES]
    assert is_supervised("out")


def test_the_command_reports_a_held_out_loss_and_repeats_itself(tiny_folder, tmp_path, capsys):
    lines = [f"the {a} and the {b}" for a in "abcdefgh" for b in "abcdefgh"]
    (tmp_path / "text.txt").write_text("\n".join(lines * 2))
    command = f"language finetune text.txt --lm {tiny_folder} --out out --tidy --batch-size 8 --learning-rate 0.01"
    assert main([*command.split(), "--device", "cpu", "--json"]) == 0
    made, first = json.loads(capsys.readouterr().out), (tmp_path / "out/model.safetensors").read_bytes()
    assert (made["sentences"], made["held_out"], made["steps"]) == (61, 3, 8)
    assert made["loss_after"] < made["loss_before"] - 1
    assert main(command.split()) == 2 and "--force" in capsys.readouterr().err
    assert main([*command.split(), "--device", "cpu", "--force"]) == 0
    assert (tmp_path / "out/model.safetensors").read_bytes() == first


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (b"\n \n", {}, "is empty"),
        (b"fine\ncaf\xe9\n", {}, "line 2, is not UTF-8"),
        (b"one\n\n" + b"dog " * 200, {}, r"line 3, has 20\d tokens"),
        (b"one\ntwo\n", {"concepts": "concepts.txt"}, "has 3 lines and text.txt has 2"),
        (b"one\n", {"epochs": 0}, "`epochs` must be"),
        (b"one\n", {"learning_rate": float("nan")}, "`learning_rate` must be"),
        (b"one\n", {"epochs": 9, "learning_rate": 1e30}, "diverged"),
    ],
)
def test_bad_input_is_refused_and_leaves_nothing(tiny_folder, tmp_path, text, options, message):
    (tmp_path / "text.txt").write_bytes(text)
    with pytest.raises(pc.InputError, match=message):
        pl.finetune(tiny_folder, "text.txt", "out", **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "data",
    [
        codecs.BOM_UTF8 + "a café\r\n\r\n b\tc \r\n".encode(),
        "a café\r\rb c".encode("utf-16"),
        gzip.compress("a café\n\nb c\n".encode()),
    ],
)
def test_text_files_as_people_save_them(tmp_path, data):
    (tmp_path / "text.txt").write_bytes(data)
    assert texts.read_lines("text.txt") == {1: "a café", 3: "b c"}


def test_captions_become_sentences():
    captions = ["a dog , running .", "it 's .5 m high", 'he said "no!"']
    assert list(map(texts.tidy, captions)) == ["A dog, running.", "It's .5 m high.", 'He said "no!"']


def test_an_interrupted_finetuning_goes_on_to_the_same_model(tiny_folder, tmp_path):
    def stop(done, total):
        if done == 3:
            raise KeyboardInterrupt

    settings, steps = {"epochs": 6, "learning_rate": 1e-2, "negatives": 20, "device": "cpu"}, []
    pl.finetune(tiny_folder, "text.txt", "whole", **settings)
    with pytest.raises(KeyboardInterrupt):
        pl.finetune(tiny_folder, "text.txt", "out", progress=stop, **settings)
    with pytest.raises(pc.InputError, match="seed was 0"):
        pl.finetune(tiny_folder, "text.txt", "out", seed=1, **settings)
    pl.finetune(tiny_folder, "text.txt", "out", progress=lambda done, _: steps.append(done), **settings)
    assert steps == [4, 5, 6] and not (tmp_path / "out.unfinished").exists()
    assert (tmp_path / "out/model.safetensors").read_bytes() == (tmp_path / "whole/model.safetensors").read_bytes()
