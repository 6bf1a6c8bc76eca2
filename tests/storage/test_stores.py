import json
import pickle

import numpy as np
import pytest

from pccore.circuit.families import Gaussian
from pccore.circuit.leaf import Leaf
from pccore.errors import InputError
from pccore.storage import stored
from pccore.storage.atomic import MANIFEST
from pccore.storage.dataset import dataset
from pccore.storage.stores import import_data

ROWS = np.random.default_rng(0).integers(0, 3, (100, 8))


class Poisson(Leaf):
    names = ("rate",)


@pytest.fixture(params=["zarr", "arrow", "parquet"])
def path(request, tmp_path, monkeypatch):
    monkeypatch.setattr(stored, "SHARD_BYTES", 8 * 30)
    return tmp_path / f"a.{request.param}"


def shards(path):
    return sorted(file for file in path.iterdir() if file.suffix != ".json")


def test_rows_come_back(path):
    progress = []
    import_data(ROWS, path, progress=lambda *counts: progress.append(counts))
    data = dataset(path)
    assert data.dtype == np.uint8 and len(shards(path)) == 4 and progress[-1] == (100, 100)
    assert np.array_equal(np.concatenate(list(data.batches(7))), ROWS)
    assert np.array_equal(data.shard(20, 95).take([74, 0, 11]), ROWS[[94, 20, 31]])
    assert data.read(5, 5).shape == (0, 8)


def test_a_shard_of_missing_values_is_kept(path):
    rows = np.where(np.arange(100)[:, None] < 60, ROWS, -1)
    assert np.array_equal(import_data(rows, path).read(), rows)


def test_a_range_pickles_as_its_path_and_reads_only_its_shards(path):
    pickled = pickle.dumps(import_data(ROWS, path).shard(35, 50))
    shards(path)[0].unlink()
    assert len(pickled) < 500 and np.array_equal(pickle.loads(pickled).read(), ROWS[35:50])
    import_data(ROWS[::-1], path, overwrite=True)
    with pytest.raises(InputError, match="was replaced"):
        pickle.loads(pickled).read()


@pytest.mark.parametrize("problem", ["missing", "cut short", "damaged"])
def test_a_bad_shard_is_an_error(path, problem):
    import_data(ROWS, path)
    file = shards(path)[1]
    content = file.read_bytes()
    file.unlink()
    if problem != "missing":
        file.write_bytes(content[:-1] if problem == "cut short" else content[::-1])
    with pytest.raises(InputError, match=f"{file.name} is {problem}"):
        dataset(path).read()


@pytest.mark.parametrize(
    ("change", "message"),
    [({"version": 2}, "format version 2"), ({"rows": 10**9}, "add up"), ({"columns": 3}, "damaged")],
)
def test_a_bad_manifest_is_an_error(tmp_path, change, message):
    import_data(ROWS, tmp_path / "a.arrow")
    manifest = tmp_path / "a.arrow" / MANIFEST
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    with pytest.raises(InputError, match=message):
        dataset(manifest.parent)


def test_a_store_is_recoded_for_other_labels(path):
    columns = dataset({"city": ["Bern", "Lima", "Oslo"], "size": [0.5, 1, 2]}).columns
    import_data({"size": [1, None], "city": ["Oslo", "Lima"]}, path)
    data = pickle.loads(pickle.dumps(dataset(path, columns).shard(0, 2)))
    np.testing.assert_equal(data.read(), [[2, 1], [1, np.nan]])
    assert dataset(path, leaves={"size": "gaussian"}, drop=["city"]).columns[0].leaf == Gaussian()
    with pytest.raises(InputError, match="'Oslo' is not a known category"):
        dataset(path, dataset({"city": ["Bern", "Lima"]}).columns)


def test_a_users_leaf_must_be_passed_in(tmp_path):
    columns = import_data(ROWS, tmp_path / "a.arrow", leaves=Poisson()).columns
    assert np.array_equal(dataset(tmp_path / "a.arrow", columns).read(), ROWS)
    with pytest.raises(InputError, match="'Poisson', which is not built in"):
        dataset(tmp_path / "a.arrow")


def test_a_failed_import_leaves_nothing(path):
    with pytest.raises(InputError, match="0 to 1"):
        import_data(ROWS, path, leaves="bernoulli")
    assert not list(path.parent.iterdir())
