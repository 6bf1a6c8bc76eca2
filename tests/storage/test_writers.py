import numpy as np
import pytest
import torch

from pccore.circuit.columns import Column
from pccore.circuit.families import Categorical, Gaussian
from pccore.errors import InputError
from pccore.storage.dataset import dataset
from pccore.storage.writers import to_table, write_rows

FORMATS = ["csv", "tsv.gz", "parquet", "arrow", "npy", "zarr"]
TEXTS = ("'=quoted", "-", "007", "=1+1", "NA", 'a,"b"\nc', " padded")
COLUMNS = (
    Column(Categorical(len(TEXTS)), "=text; or not", TEXTS),
    Column(Categorical(2), "spin", (-1, 1)),
    Column(Categorical(2), "member", (False, True)),
    Column(Gaussian(), "size"),
    Column(Gaussian(), "balance", whole=True),
)


@pytest.mark.parametrize("form", FORMATS)
def test_a_table_comes_back(tmp_path, form):
    random = np.random.default_rng(0)
    rows = np.c_[np.arange(50) % len(TEXTS), random.integers(0, 2, (50, 2)), random.normal(0, 3, (50, 2))]
    rows[random.random(rows.shape) < 0.1] = rows[[0, 20, 21, 49]] = np.nan
    spins = np.c_[rows[:, 0], 2 * rows[:, 1] - 1, rows[:, 2:]]
    assert write_rows(tmp_path / f"a.{form}", np.split(spins, 2), COLUMNS) == 50
    rows[:, 4] = rows[:, 4].round()
    np.testing.assert_array_equal(dataset(tmp_path / f"a.{form}", COLUMNS).read(), rows)


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("rows", [[[0, 255], [-1, 7]], [[-1], [255]]])
def test_unnamed_codes_come_back(tmp_path, form, rows):
    write_rows(tmp_path / f"a.{form}", torch.tensor(rows), [Column(Categorical(256))] * len(rows[0]))
    data = dataset(tmp_path / f"a.{form}")
    assert data.read().tolist() == rows and set(data.columns) == {Column(Categorical(256))}


@pytest.mark.parametrize("form", ["csv.gz", "parquet", "arrow", "npy"])
def test_a_cut_file_is_an_error(tmp_path, form):
    path = tmp_path / f"a.{form}"
    data = dataset(np.random.default_rng(0).integers(0, 2, (500, 9)))
    write_rows(path, data, data.columns)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match=f"a.{form} is cut short"):
        dataset(path)


def test_text_is_never_a_formula(tmp_path):
    write_rows(tmp_path / "a.csv", np.array([[3, -1]]), COLUMNS[:2])
    assert (tmp_path / "a.csv").read_text() == '"\'=text; or not","spin"\n"\'=1+1",-1\n'


def test_a_bad_batch_leaves_no_file(tmp_path):
    with pytest.raises(InputError, match="not a known category"):
        write_rows(tmp_path / "a.csv", [np.array([[0]]), np.array([[9]])], COLUMNS[:1])
    with pytest.raises(InputError, match="does not name a format"):
        write_rows(tmp_path / "a.xlsx", [], COLUMNS)
    assert not list(tmp_path.iterdir())


def test_to_table_decodes():
    assert to_table(torch.tensor([[3, -1, -1, -1, 2.6]]), COLUMNS).to_pylist() == [
        {"=text; or not": "=1+1", "spin": -1, "member": None, "size": -1.0, "balance": 3}
    ]
