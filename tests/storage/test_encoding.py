import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

from pccore.circuit.columns import Column
from pccore.circuit.families import Categorical, Gaussian
from pccore.errors import InputError
from pccore.storage.dataset import dataset, from_codes

NAN = float("nan")
CODES = (Column(Categorical(2)), Column(Categorical(3)))
TABLE = (
    Column(Categorical(2), "colour", ("blue", "red")),
    Column(Gaussian(), "size"),
    Column(Categorical(2), "year", (1990, 2020)),
)


@pytest.mark.parametrize(
    "rows",
    [
        [[1, None], [0, 2]],
        [np.array([1, -1]), torch.tensor([0, 2])],
        [{0: 1}, {0: 0, 1: 2}],
        np.array([[1, -1], [0, 2]], np.int8),
        np.asfortranarray([[1, -1], [0, 2]]),
        np.array([[[1], [NAN]], [[0], [2]]], ">f4"),
        np.ma.masked_equal([[1, 9], [0, 2]], 9),
        torch.tensor([[1, NAN], [0, 2]], dtype=torch.bfloat16, requires_grad=True),
        pd.DataFrame({"a": [True, False], "b": pd.array([None, 2], "Int64")}),
        pa.record_batch({"a": [9, 1, 0], "b": [9, None, 2]}).slice(1),
    ],
)
def test_every_form_gives_the_same_codes(rows):
    encoded = dataset(rows, CODES).read()
    assert encoded.tolist() == [[1, -1], [0, 2]]
    assert encoded.dtype == np.int8 and encoded.flags.c_contiguous


@pytest.mark.parametrize(
    ("categories", "low", "dtype"),
    [(128, -1, "int8"), (129, -1, "int16"), (256, 0, "uint8"), (257, 0, "int16"), (50_000, 0, "int32")],
)
def test_the_narrowest_type_is_used(categories, low, dtype):
    rows = dataset(np.array([[low], [categories - 1]], float), [Column(Categorical(categories))]).read()
    assert rows.dtype == dtype and rows[:, 0].tolist() == [low, categories - 1]


def test_bytes_are_not_copied_and_the_input_is_not_changed():
    codes, floats = np.ones((5, 2), np.uint8), np.array([[-1.0, -1.0, -1.0]])
    data = dataset(codes, CODES)
    assert np.shares_memory(data.read(), codes) and dataset(data, list(CODES)) is data
    np.testing.assert_equal(dataset(floats, TABLE).read(), [[NAN, -1, NAN]])
    assert (floats == -1).all()


@pytest.mark.parametrize(
    ("value", "dtype"), [(2, "u1"), (255, "u1"), (-2, "i1"), (256, "i8"), (0.5, "f4"), (257, "f8"), (np.inf, "f8")]
)
def test_a_bad_code_is_placed(value, dtype):
    rows = np.zeros((40_000, 2), dtype)
    rows[:, 1] = 2
    rows[39_000, 0] = value
    with pytest.raises(InputError, match=f"row 39001, column 0: {value} is not"):
        dataset(rows, CODES)


def test_names_match_in_any_order_and_case():
    table = pa.table({"id": [7], "Year": [2020], "size": [-1.0], "colour": ["blue"]})
    assert dataset(table, TABLE).read().tolist() == [[0, -1, 1]]


def test_absent_columns_are_missing_only_when_allowed():
    table = pa.table({"colour": ["red"]})
    np.testing.assert_equal(dataset(table, TABLE, partial=True).read(), [[1, NAN, NAN]])
    np.testing.assert_equal(dataset({"colour": "red", 1: 2.5}, TABLE).read(), [[1, 2.5, NAN]])
    assert np.isnan(dataset({}, TABLE).read()).all()
    with pytest.raises(InputError, match=r"lacks 2 .* 'size', 'year'"):
        dataset(table, TABLE)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({"color": "red"}, "no column 'color'"),
        ({"colour": "green"}, r"row 1, column 'colour': 'green' is not a known category \('blue', 'red'\)"),
        ({"year": 1}, "1 is not a known category"),
        ({"size": "big"}, "'big' is not a number"),
        ([0, np.inf, 0], "inf is not finite"),
        ([0, 1], "has 2 columns, but the model has 3"),
        ([[0, 1, 0], [0, 1]], "row 2: 2 values, but row 1 has 3"),
        (np.array([[0, 0, 1990], [0, 0, 1]]), "row 2, column 'year'"),
        (object(), "not data"),
    ],
)
def test_bad_rows_are_explained(rows, message):
    with pytest.raises(InputError, match=message):
        dataset(rows, TABLE)


@pytest.mark.parametrize("labels", [[-1, 1], [-2, -1, 0, 1, 2], [1, 2, 3, 4, 5], [1990, 2005, 2020]])
def test_an_array_holds_numeric_labels(labels):
    table = pd.DataFrame({"label": labels * 6, "size": np.linspace(0, 1, 6 * len(labels))})
    data = dataset(table)
    codes = data.read()
    assert [data.columns[0].labels[int(code)] for code in codes[:, 0]] == labels * 6
    for row, encoded in zip(table.to_numpy(), codes, strict=True):
        assert dataset(row, data.columns).read().tolist() == [encoded.tolist()]


def test_numeric_labels_are_never_read_as_codes():
    columns = [Column(Categorical(3), "stars", (1, 2, 3))]
    assert dataset([[1], [3]], columns).read().tolist() == [[0], [2]]
    assert from_codes(np.array([[1]]), columns).read().tolist() == [[1]]
    with pytest.raises(InputError, match="stars"):
        dataset(np.array([[0]]), columns)


def test_a_shard_pickles_only_its_rows():
    rows = np.random.default_rng(0).integers(0, 2, (10_000, 20))
    data = dataset(rows)
    pickled = pickle.dumps(data.shard(100, 110))
    assert len(pickled) < 2000 and np.array_equal(pickle.loads(pickled).read(), rows[100:110])
    assert [len(batch) for batch in data.batches(4000)] == [4000, 4000, 2000]
    assert np.array_equal(data.take([3, 9999]), rows[[3, 9999]])


def test_libraries_load_only_when_needed(tmp_path):
    script = """
import sys
from pccore.storage.dataset import dataset
from pccore.storage.writers import write_rows
data = dataset([["a", 0.5], ["b", None]])
assert "pyarrow" not in sys.modules
for name in "a.csv", "a.parquet", "a.arrow":
    write_rows(name, data, data.columns)
    dataset(name, data.columns)
assert not {"pandas", "zarr"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)
