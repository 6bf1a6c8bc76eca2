"""Checkpoints are made here by hand, as the three programs lay them out."""

import json
import os

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from toy_language import toy_run

import pccore as pc
import pclanguage as pl

STATES = 5


@pytest.fixture
def logs(tiny_lm):
    noise = torch.Generator().manual_seed(0)
    shapes = {"alpha": (STATES, STATES), "beta": (STATES, tiny_lm.vocabulary), "gamma": (STATES,)}
    return {name: (3 * torch.randn(shape, generator=noise)).log_softmax(-1) for name, shape in shapes.items()}


def checkpoint(folder, tensors, **config):
    folder.mkdir()
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"eos_token_id": 2} | config))
    return folder


def as_ctrlg(logs):
    return {"alpha_exp": logs["alpha"].exp(), "beta": logs["beta"], "gamma": logs["gamma"]}


def their_log_prob(tensors, rows):
    """From the last token to the first, in log space."""
    y = tensors["beta"][:, rows[:, -1]]
    for tokens in rows.T[-2::-1]:
        top = y.amax(0)
        y = (tensors["alpha_exp"] @ (y - top).exp()).log() + top + tensors["beta"][:, tokens]
    return (tensors["gamma"][:, None] + y).logsumexp(0)


@pytest.mark.parametrize("kind", ["Ctrl-G", "its file", "TRACE", "GeLaTo"])
def test_import(kind, logs, tiny_lm, tmp_path):
    tensors, source = as_ctrlg(logs), tmp_path / "theirs"
    if kind == "GeLaTo":
        torch.save(logs | {"hidden_states": STATES, "vocab_size": 330}, source := tmp_path / "checkpoint-40.weight.th")
    elif kind == "TRACE":
        own = {"gamma_exp": logs["gamma"].exp()[None], "weights_tensor": torch.ones(3)}
        checkpoint(source, {"alpha_exp": tensors["alpha_exp"], "beta": logs["beta"]} | own, hidden_size=STATES)
    else:
        checkpoint(source, tensors, hidden_states=STATES)
    pl.import_ctrlg(source / "model.safetensors" if kind == "its file" else source, tiny_lm).save(tmp_path / "run")
    hmm, rows = pl.load_run(tmp_path / "run"), np.random.default_rng(0).integers(330, size=(9, 32))
    assert (hmm.eos, hmm.fingerprint) == (tiny_lm.eos, tiny_lm.fingerprint)
    np.testing.assert_allclose(pc.log_prob(hmm.circuit, rows), their_log_prob(tensors, rows), rtol=1e-5)


def test_export_has_no_zero_and_comes_back(logs, tiny_lm, tmp_path):
    initial, transitions, emissions = logs["gamma"].exp(), logs["alpha"].exp(), logs["beta"].exp().T
    emissions[2] = emissions[:, -1] = transitions[-1] = 0
    emissions[2, -1] = transitions[-1, -1] = 1
    about = {"eos": 2, "language_model": tiny_lm.name, "fingerprint": tiny_lm.fingerprint}
    hmm, out = pl.distilled_from(initial, transitions, emissions / emissions.sum(0), **about), tmp_path / "out"
    pl.export_ctrlg(hmm, out)
    assert json.loads((out / "config.json").read_text()) == {"hidden_states": 5, "vocab_size": 330, "eos_token_id": 2}
    tensors, rows = load_file(out / "model.safetensors"), np.random.default_rng(0).integers(3, 330, (9, 32))
    rows[:, 20:] = 2
    assert tensors["alpha_exp"].min() > 0 and tensors["beta"].isfinite().all() and len(tensors) == 3
    np.testing.assert_allclose(their_log_prob(tensors, rows), pc.log_prob(hmm.circuit, rows), rtol=1e-5)
    torch.testing.assert_close(pl.import_ctrlg(out).circuit.parameters, hmm.circuit.parameters, rtol=1e-5, atol=1e-12)
    for write in (
        lambda **options: pl.export_ctrlg(hmm, out, **options),
        lambda **options: hmm.save(tmp_path, **options),
    ):
        with pytest.raises(pc.InputError, match="Choose another name"):
            write()
    pl.export_ctrlg(hmm, out, overwrite=True)


@pytest.mark.parametrize(
    ("change", "config", "message"),
    [
        (lambda t: t | {"beta": t["beta"][:, :300].log_softmax(1)}, {}, "number of tokens is 300"),
        (lambda t: t, {"eos_token_id": 50256}, "EOS is 50256"),
        (lambda t: t | {"alpha_exp": t["alpha_exp"].T.contiguous()}, {}, "rows of alpha"),
        (lambda t: t | {"beta": t["beta"] * torch.nan}, {}, "rows of beta"),
        (lambda t: t | {"beta": t["beta"].T.contiguous()}, {}, r"emissions \[330, 5\]"),
        (lambda t: {"beta": t["beta"]}, {}, "no tensor alpha"),
    ],
)
def test_bad_checkpoints_are_refused(change, config, message, logs, tiny_lm, tmp_path):
    with pytest.raises(pc.InputError, match=message):
        pl.import_ctrlg(checkpoint(tmp_path / "theirs", change(as_ctrlg(logs)), **config), tiny_lm)


def test_a_checkpoint_needs_its_language_model_and_must_be_whole(logs, tiny_lm, tmp_path):
    folder = checkpoint(tmp_path / "theirs", as_ctrlg(logs))
    with pytest.raises(pc.InputError, match="Name it with --lm"):
        pl.import_ctrlg(folder)
    os.truncate(folder / "model.safetensors", 1000)
    with pytest.raises(pc.InputError, match="cut short"):
        pl.import_ctrlg(folder, tiny_lm)


def test_a_pickle_runs_no_code(tiny_lm, tmp_path):
    class Marker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"alpha": Marker()}, tmp_path / "model.weight.th")
    with pytest.raises(pc.InputError, match="other than named tensors"):
        pl.import_ctrlg(tmp_path / "model.weight.th", tiny_lm)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("change", [{"version": 2}, {"eos": 330}, {"eos": "2"}, {"fingerprint": None}])
def test_a_damaged_run_is_refused(change, logs, tiny_lm, tmp_path):
    pl.import_ctrlg(checkpoint(tmp_path / "theirs", as_ctrlg(logs)), tiny_lm).save(tmp_path / "run")
    about = tmp_path / "run" / "language.json"
    about.write_text(json.dumps(json.loads(about.read_text()) | change))
    with pytest.raises(pc.InputError, match="damaged"):
        pl.load_run(tmp_path / "run")


def test_force_does_not_replace_a_folder_of_another_kind(tiny_lm, tmp_path):
    (tmp_path / "_pccore.json").write_text('{"format": "pclanguage-model"}')
    run = toy_run(tiny_lm)
    for write in lambda: pl.export_ctrlg(run, tmp_path, overwrite=True), lambda: run.save(tmp_path, overwrite=True):
        with pytest.raises(pc.InputError, match="so it is kept"):
            write()
