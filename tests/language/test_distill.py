import itertools
import json
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from scipy.cluster.vq import kmeans2
from toy_language import random_hmm

import pccore as pc
import pclanguage as pl
from pclanguage.distilling import clustering, room, start

SMALL = {"states": 6, "epochs": 3, "iterations": 2, "device": "cpu"}


@pytest.fixture(scope="module")
def samples(tiny_lm, tmp_path_factory):
    out = tmp_path_factory.mktemp("distill") / "samples"
    return pl.sample(tiny_lm, 500, out, length=8, shard_size=128, workers=1, device="cpu")


@pytest.fixture(scope="module")
def made(samples):
    return pl.distill(samples, samples.path.with_name("run"), keep_epochs=True, **SMALL)


def all_tokens(samples):
    return np.concatenate([samples.tokens(shard) for shard in range(samples.shards)])


def forward(hmm, row):
    """The textbook's recursion, over the padding too."""
    belief, transitions, emissions = (t.double().cpu().numpy() for t in pc.chain_tables(hmm.circuit))
    for token in row:
        belief = (belief * emissions[token]) @ transitions
    return np.log(belief.sum())


def test_the_hmm_is_proper_and_only_its_last_state_ends_a_text(made, samples):
    hmm = made.hmm
    for totals in hmm.initial.sum(), hmm.transitions.sum(1), hmm.emissions.sum(0):
        np.testing.assert_allclose(totals, 1, rtol=1e-5)
    assert hmm.emissions[samples.eos].tolist() == hmm.transitions[-1].tolist() == [0, 0, 0, 0, 0, 1]
    real = torch.arange(hmm.vocabulary) != samples.eos
    assert hmm.emissions[real, :-1].min() > 0 and hmm.transitions[:-1].min() > 0 and hmm.initial.min() > 0
    assert (hmm.language_model, hmm.fingerprint) == (samples.language_model, samples.fingerprint)


def test_the_report_is_of_the_last_samples_by_sequence_and_real_token(made, samples, tiny_lm):
    rows, report = all_tokens(samples)[-50:], made.held_out
    real, total = (rows != samples.eos).sum(), sum(forward(made.hmm, row) for row in rows)
    with torch.no_grad():
        given = torch.from_numpy(np.insert(rows, 0, tiny_lm.bos, 1)).long()
        logs = tiny_lm.model(given[:, :-1]).logits.log_softmax(2).gather(2, given[:, 1:, None])[..., 0]
    teacher = float(logs[given[:, :-1] != samples.eos].sum())
    assert (report.sequences, report.tokens) == (50, real)
    found = [*vars(report).values()][2:]
    np.testing.assert_allclose(found, [total / 50, total / real, teacher / 50, teacher / real], rtol=1e-5)
    assert report.log_likelihood == pytest.approx(max(epoch["valid_log_likelihood"] for epoch in made.history))


def test_the_folder_is_an_ordinary_run_and_keeps_each_epoch(made, samples):
    folder = samples.path.with_name("run")
    assert torch.equal(pc.load(folder).parameters, pl.load_run(folder).circuit.parameters)
    assert not list(folder.glob("checkpoints/*")) and not (folder / "start.safetensors").exists()
    for epoch in pc.RunFolder(folder).read_history():
        found = pl.score(folder / "epochs" / str(epoch["epoch"]), samples, first=450, device="cpu")
        assert found.log_likelihood == pytest.approx(epoch["valid_log_likelihood"])
    again = pl.distill(samples, folder, keep_epochs=True, **SMALL)
    assert again.resumed_from_step == made.history[-1]["step"] and again.held_out == made.held_out


def test_a_chain_unrolls_to_any_length(made, samples):
    rows = all_tokens(samples)[:5]
    for longer in rows[:, :3], np.pad(rows, [(0, 0), (0, 9)], constant_values=samples.eos):
        found = pc.log_prob(made.hmm.unrolled(longer.shape[1]), longer)
        np.testing.assert_allclose(found, [forward(made.hmm, row) for row in longer], rtol=1e-5)


def test_streamed_k_means_is_scipys(samples, device):
    points = clustering.Points(samples, 450, device).standardised()
    whole = torch.cat([part for shard in points.shards for part in points.read(shard, 10**6)]).cpu().numpy()
    assert len(whole) == (all_tokens(samples)[:450] != samples.eos).sum()  # Nothing that is held out.
    np.testing.assert_array_equal(torch.cat(list(points.read(0, 7))).cpu(), next(points.read(0, 10**6)).cpu())
    with pc.start_workers(1, device=device) as workers:
        first = centres = clustering.first_centres(points, 20, 0, workers)
        for _ in range(3):
            labels = np.concatenate(list(clustering.labels(points, centres, workers)))
            centres = clustering.moved_centres(points, centres, workers)
    assert len(np.unique(first, axis=0)) == 20
    expected, expected_labels = kmeans2(whole.astype(float), first.astype(float), 3, minit="matrix")
    np.testing.assert_array_equal(labels, expected_labels)
    np.testing.assert_allclose(centres, expected, atol=1e-4)


def test_the_start_counts_clusters_as_states(samples):
    points, circuit = clustering.Points(samples, 200), start.blank(4, samples)
    rows = all_tokens(samples)[:200]
    clusters = [np.arange((points.tokens(shard) != samples.eos).sum()) % 3 for shard in points.shards]
    expected = [np.zeros(table.shape) for table in pc.chain_tables(circuit)]
    labels = iter(np.concatenate(clusters))
    for row in rows:
        states = [3 if token == samples.eos else next(labels) for token in row]
        expected[0][states[0]] += 1
        np.add.at(expected[1], tuple(zip(*itertools.pairwise(states), strict=True)), 1)
        np.add.at(expected[2], (row, states), 1)
    for found, table in zip(pc.chain_tables(circuit, start.counted(circuit, points, clusters)), expected, strict=True):
        np.testing.assert_array_equal(found, table)


def test_dead_states_and_unseen_tokens_give_no_nan(tiny_lm, tmp_path, device):
    few = pl.sample(tiny_lm, 12, tmp_path / "few", length=6, workers=1, device="cpu")
    made = pl.distill(few, tmp_path / "run", states=512, epochs=2, iterations=1, device=device)
    assert made.hmm.circuit.parameters.isfinite().all()
    unseen = np.setdiff1d(np.arange(few.vocabulary), [few.eos, *few.tokens(0).ravel()])[:60].reshape(10, 6)
    assert pc.log_prob(made.hmm.circuit, unseen).isfinite().all()


def test_a_known_hmm_is_found_from_vectors_that_hint_at_its_states(tmp_path, device):
    random, (count, length, states, eos) = np.random.default_rng(0), (20_000, 8, 5, 3)
    initial, transitions, emissions = random_hmm(40, states, eos=eos)
    paths = [(random.random((count, 1)) > initial.cumsum()).sum(1)]
    for _ in range(length - 1):
        paths.append((random.random((count, 1)) > transitions[paths[-1]].cumsum(1)).sum(1))
    path = np.stack(paths, 1)
    tokens = (random.random((count, length, 1)) > emissions.T[path].cumsum(2)).sum(2).astype(np.int32)
    truth = pc.tied_chain(*map(torch.from_numpy, (initial, transitions, emissions)), length)
    samples = pl.Samples(tmp_path, "known", "", "float32", "", 40, eos, length, 0, [""], count, count, 1)
    samples.write("tokens", 0, tokens=tokens, log_prob=pc.log_prob(truth, tokens).numpy())
    hints = np.eye(states)[path[tokens != eos]]
    samples.write("hidden", 0, hidden=(hints + random.normal(0, 0.3, hints.shape)).astype(np.float16))
    unigram, found = (
        pl.distill(samples, tmp_path / str(size), states=size, epochs=4, held_out=4000, device=device).held_out
        for size in (2, 9)
    )
    assert found.lm_log_likelihood - found.log_likelihood < 0.25 * (found.lm_log_likelihood - unigram.log_likelihood)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_fresh_samples_and_then_text_on_the_device(samples, tmp_path, device, dtype):
    placed = {"device": device, "dtype": dtype}
    made = pl.distill(samples, tmp_path / "run", fresh=100, **SMALL | placed | {"states": 512, "epochs": 2})
    on_the_cpu = np.mean([forward(made.hmm, row) for row in all_tokens(samples)[-50:]])
    assert made.held_out.log_likelihood == pytest.approx(on_the_cpu, rel=1e-5)
    generator = pl.Generator(tmp_path / "run", **placed)
    assert generator.guides.hmm.emissions.device.type == device
    assert "dog" in generator.text(pl.keywords("dog", False, case="exact"), beams=2, max_tokens=4)


class Stop(Exception):
    pass


@pytest.mark.parametrize(
    ("stage", "calls", "fresh"),
    [("Clustering", 1, None), ("Training", 1, None), ("Training", 10, None), ("Sampling", 3, 150)],
)
def test_a_stopped_run_goes_on_to_the_same_hmm(stage, calls, fresh, samples, made, tmp_path):
    seen = []

    def stop(name, done, total):
        seen.append(name)
        if seen.count(stage) == calls and name == stage:
            raise Stop

    whole = pl.distill(samples, tmp_path / "whole", fresh=fresh, **SMALL) if fresh else made
    with pytest.raises(Stop):
        pl.distill(samples, tmp_path / "run", fresh=fresh, progress=stop, **SMALL)
    with pytest.raises(pc.InputError, match="repeat that command"):
        pl.load_run(tmp_path / "run")
    resumed = pl.distill(samples, tmp_path / "run", fresh=fresh, progress=stop, **SMALL)
    assert torch.equal(resumed.hmm.circuit.parameters, whole.hmm.circuit.parameters)
    assert seen.count("Clustering") == 2 and (resumed.resumed_from_step > 0) == (stage != "Clustering")


def test_fresh_samples_are_new_in_each_epoch(samples, tmp_path, monkeypatch):
    fit, drawn = pc.fit, [all_tokens(samples)[:150]]

    def watched(*arguments, fresh, **options):
        return fit(*arguments, fresh=lambda epoch: drawn.append(fresh(epoch)) or drawn[-1], **options)

    monkeypatch.setattr(pc, "fit", watched)
    pl.distill(samples, tmp_path / "run", fresh=150, **SMALL)
    rows = np.concatenate(drawn)
    long = rows[rows[:, 3] != samples.eos]
    assert rows.shape == (450, 8) and len(np.unique(long, axis=0)) == len(long) > 100


def test_other_options_are_refused_unless_forced(samples, made, tmp_path):
    folder = shutil.copytree(samples.path.with_name("run"), tmp_path / "run")
    with pytest.raises(pc.InputError, match="states was 6, and is now 4"):
        pl.distill(samples, folder, **SMALL | {"states": 4})
    assert pl.distill(samples, folder, overwrite=True, **SMALL | {"states": 4}).hmm.states == 4
    assert not (folder / "epochs").exists()
    with pytest.raises(pc.InputError, match="not a run folder"):
        pl.distill(samples, samples.path, overwrite=True, **SMALL)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"states": 1}, "`states` must be"),
        ({"states": 10**7}, "GB of memory on this machine"),
        ({"held_out": 500}, "leaves none"),
        ({"step": 2}, "`step` must be"),
        ({"smoothing": 0}, "`smoothing` must be"),
        ({"smoothing": float("nan")}, "`smoothing` must be"),
        ({"dtype": "int8"}, "The dtype is"),
    ],
)
def test_bad_options_are_refused_before_any_work(options, message, samples, tmp_path):
    with pytest.raises(pc.InputError, match=message):
        pl.distill(samples, tmp_path / "run", **SMALL | options)
    assert not (tmp_path / "run").exists()


def test_unsuitable_samples_are_refused(make_tiny_model, made, tmp_path):
    other = make_tiny_model(tmp_path / "model", vocabulary=300)
    bare = pl.sample(other, 20, tmp_path / "bare", length=4, hidden=0, workers=1, device="cpu")
    with pytest.raises(pc.InputError, match="no hidden vectors"):
        pl.distill(bare, tmp_path / "run", **SMALL)
    with pytest.raises(pc.InputError, match="another tokenizer"):
        pl.score(made.hmm, bare)
    mended = pl.sample(other, 20, tmp_path / "bare", length=4, workers=1, device="cpu")
    make_tiny_model(other, vocabulary=300, seed=1)
    with pytest.raises(pc.InputError, match="has changed since"):
        pl.distill(mended, tmp_path / "run", fresh=10, **SMALL)


def test_the_memory_that_large_models_need():
    assert room.needs(4096, 50_257, 32 * 8_000_000, gpu=False, on_ray=False).driver < 24e9
    assert room.needs(4096, 50_257, 32 * 8_000_000, gpu=True, on_ray=False).worker < 24e9
    assert room.needs(32_768, 50_257, 32 * 8_000_000, gpu=True, on_ray=False).worker < 80e9


def command(*arguments):
    return [sys.executable, "-m", "pccore", "language", *map(str, arguments), "--json"]


@pytest.mark.full
def test_a_killed_command_goes_on(samples, tmp_path):
    options = ["distill", samples.path, "--states", 256, "--epochs", 12, "--batch-size", 8, "--device", "cpu", "--out"]
    whole = json.loads(subprocess.run(command(*options, tmp_path / "whole"), capture_output=True, check=True).stdout)
    eager = "import pccore.cli, pccore.learning.snapshots as s; s.INTERVAL = s.SPACING = 0; pccore.cli.main()"
    with subprocess.Popen([sys.executable, "-c", eager, *command(*options, tmp_path / "run")[3:]]) as process:
        while not (tmp_path / "run" / "checkpoints" / "latest.safetensors").exists():
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
    resumed = json.loads(subprocess.run(command(*options, tmp_path / "run"), capture_output=True, check=True).stdout)
    assert 0 < resumed["resumed_from_step"] < pc.RunFolder(tmp_path / "run").read_history()[-1]["step"]
    assert resumed["log_likelihood"] == whole["log_likelihood"]


@pytest.mark.full
def test_two_workers_give_the_same_hmm(make_tiny_model, tmp_path):
    """With enough tokens for actors to send only some rows."""
    words = ["".join(letters) for letters in itertools.product("abcdefgh", repeat=4)]
    model = make_tiny_model(tmp_path / "model", vocabulary=1200, texts=[" ".join(words)])
    samples = pl.sample(model, 500, tmp_path / "samples", length=8, shard_size=128, workers=1, device="cpu")
    assert samples.vocabulary == 1200
    one, two = (
        pl.distill(samples, tmp_path / str(workers), workers=workers, fresh=200, **SMALL | {"states": 256})
        for workers in (1, 2)
    )
    assert two.held_out.log_likelihood == pytest.approx(one.held_out.log_likelihood, rel=1e-5)
