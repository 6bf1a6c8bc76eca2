import gzip

import numpy as np
import pandas as pd
import pytest

from pccore.circuit.families import Categorical
from pccore.errors import InputError
from pccore.storage import delimited, source
from pccore.storage.dataset import dataset

CLEAN = "city,size,member\nOslo,1.5,true\nLima,,false\nOslo,-2.25,true\n"
IDX = bytes([0, 0, 8, 3, 0, 0, 0, 2, 0, 0, 0, 1, 0, 0, 0, 2, 1, 2, 3, 4])


@pytest.fixture
def save(tmp_path):
    def write(content, name="a.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.rstrip(),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",,", ",NA,").replace(",", "   "),
        CLEAN.replace(",,", ",-,").replace("true", "TRUE"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n , ,\n"),
        "Members,,\n,,\n" + CLEAN,
        "Members, by city\n# exported today\n" + CLEAN,
        "# " + CLEAN,
    ],
)
def test_a_file_as_people_save_it(save, text):
    columns = dataset(save(CLEAN)).columns
    assert [column.name for column in columns] == ["city", "size", "member"]
    path = save(gzip.compress(text.encode()), "A.CSV.GZ")
    for data in dataset(path), dataset(path, columns):
        assert data.columns == columns
        np.testing.assert_equal(data.read(), [[1, 1.5, 1], [0, np.nan, 0], [1, -2.25, 1]])


@pytest.mark.parametrize(
    ("text", "header", "names", "rows"),
    [
        ("0,1\n1,0\n", None, [None, None], 2),
        ("0,1\n1,0\n", True, [None, None], 1),
        ("Sites,,\n0,1,1\n1,0,1\n", None, [None] * 3, 2),
        ("red,1\nblue,0\n", None, [None, None], 2),
        ("red,big\nblue,big\n", None, [None, None], 2),
        ("colour,size\nred,big\n", None, ["colour", "size"], 1),
        ("colour,size\nred,big\n", False, [None, None], 2),
        ("city\nNew York\nOslo\n", None, ["city"], 2),
        ("city,2019,2020\nOslo,1,0\n", None, ["city", "2019", "2020"], 1),
        ("0,1,2\n" + "0,1,1\n" * 12, None, [None] * 3, 12),
        (",a\n0,1\n1,1\n2,0\n", None, ["a"], 3),
    ],
)
def test_headers(save, text, header, names, rows):
    data = dataset(save(text), header=header)
    assert ([column.name for column in data.columns], len(data)) == (names, rows)


def test_blocks_do_not_change_the_result(save, monkeypatch):
    path = save("a,b\n" + '01,"x\n""y"""\n02,5" nail\n' * 9 + 'many,5" nail\n' * 3)
    whole = dataset(path)
    assert [column.labels for column in whole.columns] == [("01", "02", "many"), ('5" nail', 'x\n"y"')]
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 10)
    monkeypatch.setattr(source, "CACHE_BYTES", 300)
    assert dataset(path).columns == whole.columns
    assert dataset(path).read().tolist() == [[0, 1], [1, 0]] * 9 + [[2, 0]] * 3


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("0,1,1\n\n1,0\n1,1,1\n", "a.csv", "line 3: a row of length 2, but the first has 3"),
        ("0,1\n1,0,1\n1,1,1\n", "a.csv", "line 2: a row of length 3"),
        ('a,b\n"x,1\ny,2\n', "a.csv", "line 2: a quote"),
        ("a,b\n" + "0,1\n" * 20 + "0,l\n", "a.csv", r"row 21 \(line 22\), column 'b': 'l' is not a plain number"),
        ("a;b\n1,234;1\n5,678;2\n", "a.csv", "'1,234' is not a plain number"),
        ("a,b\nx,1\nx,2\nTotal,3\n", "a.csv", "line 4: the last row holds totals"),
        ("a,a\n0,1\n", "a.csv", "two columns named 'a'"),
        ("", "a.csv", "is empty"),
        ("a,b\n", "a.csv", "no rows"),
        (CLEAN.encode("utf-16"), "a.csv", "not UTF-8"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "a.csv.gz", "cut short"),
        (IDX[:-1], "a-idx3-ubyte", "promises 4 bytes, and 3 follow"),
        ("PK", "a.xlsx", "not read as data"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(save, content, name, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        dataset(save(content, name))


def test_limits(save, monkeypatch):
    monkeypatch.setattr(delimited, "MAX_ROW_CHARACTERS", 100)
    with pytest.raises(InputError, match="limit of 100 characters"):
        dataset(save("0," * 100))
    with pytest.raises(InputError, match="the limit is 1,000,000"):
        dataset(np.zeros(1_000_001, np.uint8))


def test_an_absent_file(tmp_path):
    with pytest.raises(InputError, match=r"a\.csv: No such file"):
        dataset(tmp_path / "a.csv")


def test_npy_is_never_unpickled(tmp_path):
    np.save(tmp_path / "a.npy", np.array([[{}]]))
    with pytest.raises(InputError, match="Python objects"):
        dataset(tmp_path / "a.npy")


def test_idx_images_are_rows_of_256_categories(save):
    data = dataset(save(gzip.compress(IDX), "images-idx3-ubyte.gz"))
    assert data.read().tolist() == [[1, 2], [3, 4]] and data.columns[0].leaf == Categorical(256)


def test_a_partitioned_parquet_folder(tmp_path):
    pd.DataFrame({"size": [0.5, 1.5], "city": ["Lima", "New York"]}).to_parquet(tmp_path, partition_cols=["city"])
    data = dataset(tmp_path)
    assert data.read().tolist() == [[0.5, 0], [1.5, 1]] and data.columns[1].labels == ("Lima", "New York")


@pytest.mark.parametrize(
    ("file", "rows", "width", "categories"),
    [
        ("genomes/805/train.csv.gz", 4047, 805, 2),
        ("twenty/nltcs.train.data.gz", 16181, 16, 2),
        ("mnist/t10k-images-idx3-ubyte.gz", 10_000, 784, 256),
    ],
)
def test_real_files(real_data, file, rows, width, categories):
    data = dataset(real_data / file)
    assert data.read().shape == (rows, width) and data.dtype == np.uint8 and not data.notes
    assert {column.leaf for column in data.columns} == {Categorical(categories)}
