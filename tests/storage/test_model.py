import numpy as np
import pytest
import torch
from cases import case, every_case
from custom_leaf import Exponential
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import pccore as pc
from pccore.storage.model import pack, write_arrays


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def assert_same(loaded, circuit):
    assert loaded.columns == circuit.columns and loaded.structure.fingerprint == circuit.structure.fingerprint
    assert loaded.parameters.dtype == circuit.parameters.dtype and torch.equal(loaded.parameters, circuit.parameters)


@every_case
def test_round_trip(name, path):
    c = case(name)
    for circuit in c.circuit, c.circuit.to(torch.float64):
        pc.save(circuit, path)
        assert_same(loaded := pc.load(path), circuit)
        assert torch.equal(pc.log_prob(loaded, c.rows), pc.log_prob(circuit, c.rows))


def test_names_and_labels_keep_their_types(path):
    labelled = [("città", ("Oslo", "東京")), (None, (False, True)), (None, (0, 1)), ("dose", (0.5, 2.5))]
    columns = [pc.Column(pc.Bernoulli(), *pair) for pair in labelled] + [pc.Column(pc.Gaussian(0.1), "n", whole=True)]
    circuit = pc.build(pc.product(*(pc.inputs(v, column.leaf) for v, column in enumerate(columns))), columns)
    pc.save(circuit, path)
    assert repr(pc.load(path.parent).columns) == repr(circuit.columns)


def test_a_users_family_loads_only_when_it_is_passed(path):
    circuit = pc.build(pc.sum(pc.inputs(0, Exponential(max_rate=9), rate=[1, 2])))
    pc.save(circuit, path)
    for leaves in [Exponential], Exponential, [Exponential()]:
        assert_same(pc.load(path, leaves=leaves), circuit)
    with pytest.raises(pc.InputError, match=r"'Exponential'.*leaves="):
        pc.load(path)


def test_a_family_that_cannot_be_stored_is_explained(path):
    odd, extra = Exponential(max_rate=torch.tensor(9.0)), Exponential()
    with pytest.raises(pc.InputError, match="JSON"):
        pc.save(pc.build(pc.inputs(0, odd, rate=1)), path)
    assert not list(path.parent.iterdir())
    extra.note = "not an argument"
    pc.save(pc.build(pc.inputs(0, extra, rate=1)), path)
    with pytest.raises(pc.InputError, match="constructor"):
        pc.load(path, [Exponential])


def test_a_file_is_kept_on_request(path):
    path.write_text("mine")
    with pytest.raises(pc.InputError, match=path.name):
        pc.save(case("input").circuit, path, overwrite=False)
    assert path.read_text() == "mine"


def test_cut_and_damaged_files_are_refused(path):
    pc.save(case("product").circuit, path)
    whole = path.read_bytes()
    for length in 0, 5, 100, len(whole) - 1:
        path.write_bytes(whole[:length])
        with pytest.raises(pc.InputError, match="cut short"):
            pc.load(path)
    for place in range(0, len(whole), 13):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        with pytest.raises(pc.InputError, match=path.name):
            pc.load(path)


def test_foreign_missing_and_newer_files_are_refused(path):
    for absent, message in (path, "does not exist"), (path.parent, "holds no model"):
        with pytest.raises(pc.InputError, match=message):
            pc.load(absent)
    path.write_text("a,b\n1,2\n" * 9)
    with pytest.raises(pc.InputError, match="not a pccore model"):
        pc.load(path)
    save_file({"weight": np.ones(3)}, path)
    with pytest.raises(pc.InputError, match="but not a pccore model"):
        pc.load(path)
    pc.save(case("input").circuit, path)
    with safe_open(path, "np") as file:
        header = file.metadata()
    save_file(load_file(path), path, header | {"version": "2"})
    with pytest.raises(pc.InputError, match=r"version 2\. Upgrade"):
        pc.load(path)


@pytest.mark.parametrize("name", pack(pc.build(pc.inputs(0, pc.Bernoulli())))[0])
def test_wrong_arrays_with_a_right_checksum_are_refused(name, path):
    arrays, about = pack(case("mixed").circuit)
    wrong = [arrays[name][:-1], arrays[name][:0], arrays[name].astype(np.float16)]
    for value in () if arrays[name].dtype == bool else (-2, np.nan if name == "parameters" else 30_000):
        wrong.append(np.append(value, arrays[name][1:]).astype(np.float32 if name == "parameters" else np.int64))
    for array in wrong:
        write_arrays(path, "model", arrays | {name: array}, about, overwrite=True)
        with pytest.raises(pc.InputError, match=path.name):
            pc.load(path)


def test_a_pruned_file_is_under_half_the_size(path):
    rows = np.cumsum(np.random.default_rng(0).random((300, 100)) < 0.2, axis=1) % 2
    circuit, sizes = pc.hclt(rows, states=16), []
    for model in circuit, pc.prune(circuit, pc.flow_importance(circuit, rows), 0.8):
        pc.save(model, path)
        sizes.append(path.stat().st_size)
    assert sizes[1] < sizes[0] / 2
