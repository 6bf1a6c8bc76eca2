import json
import pickle
import subprocess
import sys
import time

import numpy as np
import pyarrow as pa
import pytest
import torch
import transformers
from filelock import FileLock
from scipy import stats

import pccore as pc
import pclanguage as pl
from pccore.cli import main
from pclanguage.drawing import choose

SMALL = {"length": 6, "shard_size": 16, "hidden": 20}


@pytest.fixture(scope="module")
def plain(tiny_folder):
    return transformers.AutoModelForCausalLM.from_pretrained(tiny_folder).requires_grad_(False)


def all_tokens(samples):
    return np.concatenate([samples.tokens(shard) for shard in range(samples.shards)])


def written(folder):
    return {file.name: file.stat().st_ino for file in folder.glob("*.arrow")}


@pytest.mark.parametrize("vocabulary", [3, 256, 257, 1000])
def test_choosing_inverts_the_distribution_function(vocabulary, device):
    generator = torch.Generator().manual_seed(0)
    logits = 3 * torch.randn(4, vocabulary, generator=generator)
    logits[1, ::2] = logits[2, -1] = -torch.inf
    rows, uniforms = torch.arange(400) % 4, torch.rand(400, generator=generator, dtype=torch.float64)
    uniforms[:4], uniforms[4:8] = 0, 1 - 2**-53
    tokens, found = (part.cpu() for part in choose(logits.to(device), rows.to(device), uniforms.to(device)))
    probabilities = logits.double().softmax(1)
    own, high = probabilities[rows, tokens], probabilities.cumsum(1)[rows, tokens]
    assert (own > 0).all() and (high - own - 1e-6 <= uniforms).all() and (uniforms <= high + 1e-6).all()
    torch.testing.assert_close(found, own.float())


@pytest.mark.parametrize("batch_size", [7, 100])
def test_draws_equal_those_of_the_plain_model_a_sequence_at_a_time(tiny_folder, plain, device, batch_size):
    lm, prompts = pl.load_language_model(tiny_folder, device=device), [[], [30, 31], [32]]
    drawn = pl.draw(lm, 60, length=5, seed=3, prompts=prompts, hidden=True, batch_size=batch_size)
    vectors = []
    for row, uniforms in enumerate(np.random.default_rng(3).random((60, 5))):
        tokens, prompt = drawn.tokens[row].tolist(), prompts[row % 3]
        real = [*tokens, 2].index(2)
        assert set(tokens[real:]) <= {2}
        output = plain(torch.tensor([[1, *prompt, *tokens[:-1]]]), output_hidden_states=True)
        probabilities = output.logits[0, len(prompt) :].double().softmax(1)[: real + 1].numpy()
        expected = (probabilities.cumsum(1) <= uniforms[: real + 1, None]).sum(1)
        assert tokens[: real + 1] == expected.tolist()
        assert drawn.log_prob[row] == pytest.approx(np.log(probabilities[range(len(expected)), expected]).sum(), 1e-4)
        vectors.append(output.hidden_states[-1][0, len(prompt) :][:real])
    np.testing.assert_allclose(drawn.hidden, torch.cat(vectors), atol=5e-3)


def test_the_distribution_is_that_of_generate_with_no_top_k(tiny_lm, plain):
    def p_value(top_k):
        torch.manual_seed(0)
        start = torch.ones(2000, 1, dtype=torch.long)
        theirs = plain.generate(
            start, attention_mask=start, do_sample=True, top_k=top_k, max_new_tokens=2, pad_token_id=2
        )
        counts = np.array([np.bincount(tokens, minlength=330) for tokens in (ours[:, 1], theirs[:, 2])])
        common = counts.sum(0) >= 10
        return stats.chi2_contingency(np.c_[counts[:, common], counts[:, ~common].sum(1)]).pvalue

    ours = pl.draw(tiny_lm, 2000, length=2).tokens
    assert p_value(top_k=0) > 0.01 and p_value(top_k=50) < 1e-6


def test_a_folder_holds_plain_arrow_shards(tiny_lm, tmp_path):
    made = pl.sample(tiny_lm, 40, tmp_path / "s", **SMALL)
    samples = pickle.loads(pickle.dumps(pl.open_samples(tmp_path / "s")))
    assert samples == made and (len(samples), samples.shards, samples.eos, samples.vocabulary) == (40, 3, 2, 330)
    assert samples.real_tokens == (all_tokens(samples) != 2).sum() and all_tokens(samples).shape == (40, 6)
    assert samples.hidden(1).shape == ((samples.tokens(1) != 2).sum(), 32) and samples.hidden(2) is None
    assert not np.array_equal(samples.tokens(0), samples.tokens(1))
    table = pa.ipc.open_file(tmp_path / "s/tokens-000002.arrow").read_all()
    assert table["tokens"].to_pylist() == samples.tokens(2).tolist()


def test_a_shard_with_no_real_token_is_read(tiny_lm, tmp_path):
    samples = pl.sample(tiny_lm, 30, tmp_path, length=1, shard_size=1)
    assert {samples.hidden(shard).shape for shard in range(30)} == {(0, 32), (1, 32)}


def test_prompts_take_turns_across_shards(tiny_lm, plain, tmp_path):
    prompts = [" A dog", "", " The cat sat"]
    samples = pl.sample(tiny_lm, 8, tmp_path, length=1, shard_size=4, prompts=prompts)
    for row in range(8):
        logits = plain(torch.tensor([[1, *tiny_lm.encode(prompts[row % 3])]])).logits[0, -1]
        expected = logits.log_softmax(0)[samples.tokens(row // 4)[row % 4, 0]]
        assert samples.log_prob(row // 4)[row % 4] == pytest.approx(float(expected), abs=1e-4)


def test_a_stopped_run_goes_on_and_a_finished_one_grows(tiny_lm, tmp_path):
    def stop(done, total):
        if done == 32:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        pl.sample(tiny_lm, 50, tmp_path / "a", progress=stop, **SMALL)
    with pytest.raises(pc.InputError, match="unfinished"):
        pl.open_samples(tmp_path / "a")
    before = written(tmp_path / "a")
    pl.sample(tiny_lm, 50, tmp_path / "a", **SMALL)
    grown = pl.sample(tiny_lm, 70, tmp_path / "a", **SMALL)
    assert len(before) == 4 and before.items() < written(tmp_path / "a").items()
    np.testing.assert_array_equal(all_tokens(grown), all_tokens(pl.sample(tiny_lm, 70, tmp_path / "b", **SMALL)))


@pytest.mark.parametrize("damage", ["flip", "cut", "swap", "remove"])
def test_a_damaged_shard_is_refused_and_then_mended(tiny_lm, tmp_path, damage):
    samples = pl.sample(tiny_lm, 40, tmp_path, **SMALL)
    tokens, file = samples.tokens(1), samples.file("tokens", 1)
    data = file.read_bytes()
    flipped, other = data.replace(tokens.tobytes(), tokens[::-1].tobytes()), samples.file("tokens", 0).read_bytes()
    file.unlink()
    if damage != "remove":
        file.write_bytes({"flip": flipped, "cut": data[:-20], "swap": other}[damage])
    with pytest.raises(pc.InputError, match=r"tokens-000001\.arrow is missing or damaged"):
        samples.tokens(1)
    np.testing.assert_array_equal(pl.sample(tiny_lm, 40, tmp_path, **SMALL).tokens(1), tokens)


def test_other_samples_are_replaced_only_on_request(make_tiny_model, tmp_path):
    model, out = make_tiny_model(tmp_path / "model"), tmp_path / "s"
    first = all_tokens(pl.sample(model, 40, out, **SMALL))
    with pytest.raises(pc.InputError, match="the seed was 0, and is now 1; the count is now 20, and it takes 40"):
        pl.sample(model, 20, out, seed=1, **SMALL)
    with pytest.raises(pc.InputError, match="its weights"):
        pl.sample(make_tiny_model(model, seed=1), 40, out, **SMALL)
    np.testing.assert_array_equal(all_tokens(pl.open_samples(out)), first)
    assert pl.sample(model, 10, out, overwrite=True, **SMALL).shards == 1 and len(written(out)) == 2
    with pytest.raises(pc.InputError, match="not a folder of samples, so it is kept"):
        pl.sample(model, 10, model, overwrite=True)
    with FileLock(out / ".lock"), pytest.raises(pc.InputError, match="Another process"):
        pl.sample(model, 10, out, **SMALL)


@pytest.mark.parametrize("change", [{"version": 2}, {"shard_size": 0}, {"eos": "2"}, {"more": 1}])
def test_a_damaged_manifest_is_refused(tiny_lm, tmp_path, change):
    pl.sample(tiny_lm, 1, tmp_path)
    manifest = tmp_path / "samples.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    with pytest.raises(pc.InputError, match="damaged, or of another version"):
        pl.open_samples(tmp_path)


def test_the_command(tiny_folder, tmp_path, capsys):
    (tmp_path / "concepts.txt").write_bytes(b"dog, catch\r\n\r\ncat mat\r\n")
    command = f"language sample --lm {tiny_folder} --count 9 --out {tmp_path}/s --concepts {tmp_path}/concepts.txt"
    assert main([*command.split(), "--length", "127"]) == 2 and "after a prompt" in capsys.readouterr().err
    assert main([*command.split(), "--count", "0"]) == 2 and not (tmp_path / "s").exists()
    assert main([*command.split(), "--json"]) == 0 and json.loads(capsys.readouterr().out)["sequences"] == 9
    assert pl.open_samples(tmp_path / "s").prompts == [" dog catch =", " cat mat ="]


@pytest.mark.full
def test_a_killed_command_goes_on_with_other_workers(tiny_folder, tiny_lm, tmp_path):
    options = f"--lm {tiny_folder} --count 6000 --shard-size 200 --hidden 0 --device cpu --out {tmp_path}/a"
    command = [sys.executable, "-m", "pccore", "language", "sample", *options.split()]
    with subprocess.Popen(command) as process:
        while process.poll() is None and not (tmp_path / "a/tokens-000002.arrow").exists():
            time.sleep(0.005)
        process.kill()
    before = {name: inode for name, inode in written(tmp_path / "a").items() if name.startswith("tokens")}
    subprocess.run([*command, "--workers", "2"], check=True)
    assert 3 <= len(before) < 30 and before.items() < written(tmp_path / "a").items()
    whole = pl.sample(tiny_lm, 6000, tmp_path / "b", shard_size=200, hidden=0)
    np.testing.assert_array_equal(all_tokens(pl.open_samples(tmp_path / "a")), all_tokens(whole))
