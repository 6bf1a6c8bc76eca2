from contextlib import suppress

import numpy as np
import pytest
import torch
from tables import clustered

import pccore as pc
from pccore.storage.events import Checkpointed, listening

TRAIN, VALID = clustered(320, 30), clustered(100, 30, seed=1)


@pytest.fixture(scope="module")
def start():
    return pc.hclt(TRAIN, 4)


def figures(history):
    return [epoch | {"seconds": 0} for epoch in history]


@pytest.mark.parametrize("options", [{"epochs": 2}, {"valid": VALID, "epochs": 2, "rounds": 1}], ids=list)
@pytest.mark.parametrize("optimizer", [pc.StepwiseEM(), pc.Anemone()], ids=["stepwise", "anemone"])
def test_an_interrupt_within_an_epoch_loses_no_step(start, tmp_path, options, optimizer):
    history, steps, resumed = pc.History(), [], []
    whole = pc.fit(start, TRAIN, optimizer=optimizer, callbacks=[history], **options)

    def interrupt(done, total):
        steps.append(done)
        if len(steps) % 3 == 0:
            raise KeyboardInterrupt

    while not (tmp_path / "model.safetensors").exists():
        run = pc.RunFolder(tmp_path)
        try:
            pc.fit(start, TRAIN, optimizer=optimizer, run=run, progress=interrupt, **options)
        except KeyboardInterrupt:
            resumed.append(run.resumed_from_step)
    assert resumed == list(range(0, len(steps) - 2, 3)) and len(steps) == history[-1]["step"]
    assert torch.equal(pc.load(tmp_path).parameters, whole.parameters)
    assert figures(run.read_history()) == figures(history)


@pytest.mark.parametrize(("interval", "expected"), [(0, 6), (1000, 1)])
def test_checkpoints_follow_the_clock_and_replace_each_other(start, tmp_path, monkeypatch, interval, expected):
    monkeypatch.setattr("pccore.learning.snapshots.INTERVAL", interval)
    monkeypatch.setattr("pccore.learning.snapshots.SPACING", 0)
    events = []
    with listening(events.append):
        pc.fit(start, TRAIN, epochs=1, run=tmp_path)
    assert events.count(Checkpointed()) == expected
    assert [file.name for file in (tmp_path / "checkpoints").iterdir()] == ["latest.safetensors"]


@pytest.mark.parametrize(("first", "stop", "then"), [(2, None, 4), (9, 2, 4), (9, 4, 3)])
def test_the_number_of_epochs_may_change(start, tmp_path, first, stop, then):
    settings = {"optimizer": pc.EM(), "run": tmp_path}
    pc.fit(start, TRAIN, epochs=first, callbacks=[lambda report: report.epoch == stop], **settings)
    pc.fit(start, TRAIN, epochs=then, **settings)
    assert torch.equal(pc.load(tmp_path).parameters, pc.fit(start, TRAIN, optimizer=pc.EM(), epochs=4).parameters)
    assert pc.RunFolder(tmp_path).read_options()["epochs"] == then


def test_epochs_cannot_change_which_rows_are_held_out_or_a_run_without_its_checkpoint(start, tmp_path):
    pc.fit(start, TRAIN, epochs=1, run=tmp_path)
    with pytest.raises(pc.InputError, match="holding out a tenth"):
        pc.fit(start, TRAIN, run=tmp_path)
    pc.RunFolder(tmp_path).checkpoint.unlink()
    with pytest.raises(pc.InputError, match="epochs was 1, and is now 2"):
        pc.fit(start, TRAIN, epochs=2, run=tmp_path)


def test_what_a_kill_left_is_removed(start, tmp_path):
    (tmp_path / ".partial-0123abcd-options.json").write_text("{")
    pc.fit(start, TRAIN, epochs=1, run=tmp_path)
    np.save(tmp_path / "checkpoints" / ".partial-0123abcd-latest.npy", TRAIN)
    pc.fit(start, TRAIN, epochs=1, run=tmp_path)
    assert not list(tmp_path.rglob(".partial-*"))


def test_an_interrupted_shrinking_goes_on_to_the_same_model(start, tmp_path):
    trained, settings = pc.fit(start, TRAIN, epochs=5), {"loss": 0.02, "fraction": 0.5, "epochs": 2}
    whole, resumed = pc.shrink(trained, TRAIN, callbacks=[history := pc.History()], **settings), pc.History()
    edges = [epoch["edges"] for epoch in history]
    assert edges != sorted(edges, reverse=True), "No round was undone."

    def interrupt(report):
        if report.epoch % 3 == 0:
            raise KeyboardInterrupt

    while not (tmp_path / "model.safetensors").exists():
        with suppress(KeyboardInterrupt):
            pc.shrink(trained, TRAIN, callbacks=[resumed, interrupt], run=tmp_path, **settings)
    assert torch.equal(pc.load(tmp_path).parameters, whole.parameters) and figures(resumed) == figures(history)


def test_a_stopped_extension_does_not_pass_for_finished(start, tmp_path):
    def interrupt(done, total):
        raise KeyboardInterrupt

    first = pc.fit(start, TRAIN, epochs=1, run=tmp_path)
    with pytest.raises(KeyboardInterrupt):
        pc.fit(start, TRAIN, epochs=3, run=tmp_path, progress=interrupt)
    with pytest.raises(pc.InputError, match="unfinished"):
        pc.load(tmp_path)
    assert torch.equal(pc.load(earlier := pc.RunFolder(tmp_path).earlier).parameters, first.parameters)
    pc.fit(start, TRAIN, epochs=3, run=tmp_path)
    assert not earlier.exists()


def test_a_folder_in_use_is_refused_before_any_work(tmp_path):
    with pc.RunFolder(tmp_path).claim({}), pytest.raises(pc.InputError, match="Another process"):
        pc.RunFolder(tmp_path).require_idle()
    pc.RunFolder(tmp_path).require_idle()
