import json

import numpy as np
import pytest
import torch
from tables import clustered

import pccore as pc
from pccore.learning.batches import batches

TRAIN, VALID = clustered(150, 30), clustered(300, 30, seed=1)


@pytest.fixture(scope="module")
def start():
    return pc.hclt(TRAIN, 8)


def test_validation_stops_early_and_keeps_the_best(start):
    history = pc.History()
    circuit = pc.fit(start, TRAIN, VALID, callbacks=[history])
    scores = [epoch["valid_log_likelihood"] for epoch in history]
    assert len(scores) < 100
    assert scores[-1] < max(scores)
    assert float(pc.log_prob(circuit, VALID).mean()) == pytest.approx(max(scores), rel=1e-9)


def test_held_out_rows_are_trained_on_at_the_end(start):
    history, seen = pc.History(), []
    pc.fit(start, TRAIN, callbacks=[history], progress=lambda done, total: seen.append(total))
    assert (seen[0], seen[-1]) == (135, 150)
    assert history[0]["valid_log_likelihood"] is not None
    assert history[-1]["valid_log_likelihood"] is None


def test_a_callback_stops_training_and_the_start_is_unchanged(start):
    before, history = start.parameters.clone(), pc.History()
    pc.fit(start, TRAIN, epochs=9, callbacks=[lambda report: report.epoch == 2, history])
    assert [epoch["epoch"] for epoch in history] == [1, 2]
    assert torch.equal(start.parameters, before)


def test_batches_cover_each_row_once_and_load_workers_evenly():
    found = list(batches(np.arange(10_000), 256, 0, 3))
    assert np.array_equal(np.sort(np.concatenate(found)), np.arange(10_000))
    assert all(abs((batch < 5000).mean() - 0.5) < 0.05 for batch in found)
    assert not np.array_equal(found[0], next(batches(np.arange(10_000), 256, 0, 4)))


def test_rounds_improve_a_narrow_circuit():
    train, valid = clustered(2000, 20, 4), clustered(1000, 20, 4, seed=1)
    narrow, history = pc.hclt(train, 2), pc.History()
    plain = pc.fit(narrow, train, valid)
    grown = pc.fit(narrow, train, valid, rounds=2, fraction=0.25, callbacks=[history])
    assert {epoch["round"] for epoch in history} == {0, 1, 2}
    assert pc.log_prob(grown, valid).mean() > pc.log_prob(plain, valid).mean() + 1


def test_shrink_keeps_within_its_loss():
    train = clustered(1000, 20)
    circuit = pc.fit(pc.hclt(train, 16), train, epochs=10)
    small = pc.shrink(circuit, train, loss=0.02, epochs=2)
    assert small.edges < circuit.edges / 5
    assert pc.log_prob(small, train).mean() >= 1.02 * pc.log_prob(circuit, train).mean()


@pytest.mark.parametrize("options", [{"rounds": 1, "epochs": 4}, {"valid": VALID, "rounds": 1}, {}], ids=list)
@pytest.mark.parametrize("optimizer", [pc.StepwiseEM(), pc.Anemone()], ids=["stepwise", "anemone"])
def test_an_interrupted_run_goes_on_to_the_same_model(start, tmp_path, options, optimizer):
    def interrupt(report):
        if report.epoch % 3 == 0:
            raise KeyboardInterrupt

    whole, interruptions = pc.fit(start, TRAIN, optimizer=optimizer, **options), 0
    while True:
        try:
            run = pc.RunFolder(tmp_path / "run")
            pc.fit(start, TRAIN, optimizer=optimizer, run=run, callbacks=[interrupt], **options)
            break
        except KeyboardInterrupt:
            interruptions += 1
    assert interruptions >= 2
    assert run.resumed_from_step > 0
    assert torch.equal(pc.load(tmp_path / "run").parameters, whole.parameters)
    epochs = [epoch["epoch"] for epoch in json.loads((tmp_path / "run/history.json").read_text())["epochs"]]
    assert epochs == list(range(1, len(epochs) + 1))


def test_a_run_refuses_other_options_and_data(start, tmp_path):
    pc.fit(start, TRAIN, epochs=1, run=tmp_path)
    model = (tmp_path / "model.safetensors").read_bytes()
    with pytest.raises(pc.InputError, match="seed was 0, and is now 1"):
        pc.fit(start, TRAIN, epochs=1, seed=1, run=tmp_path)
    with pytest.raises(pc.InputError, match="training data was"):
        pc.fit(start, VALID, epochs=1, run=tmp_path)
    assert (tmp_path / "model.safetensors").read_bytes() == model
    pc.fit(start, VALID, epochs=1, run=pc.RunFolder(tmp_path, overwrite=True))
    assert (tmp_path / "model.safetensors").read_bytes() != model


def test_a_users_folder_and_a_busy_run_are_left_alone(start, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(pc.InputError, match="not a run folder"):
        pc.fit(start, TRAIN, epochs=1, run=pc.RunFolder(tmp_path, overwrite=True))
    with pc.RunFolder(tmp_path / "run").claim({}), pytest.raises(pc.InputError, match="Another process"):
        pc.fit(start, TRAIN, epochs=1, run=tmp_path / "run")


def test_impossible_rows_are_reported():
    circuit = pc.build(pc.sum(pc.inputs(0, pc.Indicator(3), value=[0, 1])))
    with pytest.warns(UserWarning, match="probability zero"):
        pc.fit(circuit, [[0], [1], [2]])
    with pytest.raises(pc.InputError, match="probability zero"):
        pc.fit(circuit, [[2]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epochs": 0}, "epochs"),
        ({"fraction": 75}, "fraction"),
        ({"importance": "size"}, "no importance"),
        ({"weights": np.ones(3)}, "150 finite"),
        ({"weights": np.zeros(150)}, "weight is zero"),
        ({"valid": np.zeros((0, 30))}, "no rows"),
    ],
)
def test_bad_settings_are_refused(start, options, message):
    with pytest.raises(pc.InputError, match=message):
        pc.fit(start, TRAIN, **options)


def test_weights_that_are_shares_train_as_ones_do():
    rows = np.random.default_rng(0).integers(2, size=(200, 5)).cumsum(1) % 2
    start = pc.hclt(rows, 2, seed=np.int64(3))
    shares, ones = (pc.fit(start, rows, epochs=2, weights=weights) for weights in (np.full(200, 1 / 256), None))
    np.testing.assert_allclose(shares.parameters, ones.parameters, rtol=1e-5)


def test_fresh_rows_replace_the_training_rows_after_the_first_epoch(start):
    tables = [TRAIN, clustered(70, 30, seed=2), clustered(90, 30, seed=3)]
    expected = start
    for rows in tables:
        expected = pc.fit(expected, rows, optimizer=pc.EM(), epochs=1)
    found = pc.fit(start, TRAIN, optimizer=pc.EM(), epochs=3, fresh=tables.__getitem__)
    assert torch.equal(found.parameters, expected.parameters)
    with pytest.raises(pc.InputError, match="needs `epochs` or `valid`"):
        pc.fit(start, TRAIN, fresh=tables.__getitem__)
