"""Rows that do not fit in a worker's memory, or in its device's."""

import numpy as np
import pytest
import torch
from tables import clustered

import pccore as pc
from pccore.distributed.holding import Streamed, usable_memory
from pccore.distributed.local import LocalWorkers
from pccore.kernels import passes
from pccore.learning.batches import batches
from pccore.storage.shards import ArrowShards

ROWS, SHARD = clustered(4003, 10), 20
BYTES = 4 * 40 * SHARD * 10  # Room for 40 shards of 201.


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pccore.storage.stored.SHARD_BYTES", SHARD * 10)
        return pc.import_data(ROWS, tmp_path_factory.mktemp("stored") / "rows.arrow")


@pytest.fixture(scope="module")
def start():
    return pc.hclt(ROWS, 4)


@pytest.mark.parametrize("first", [0, 7, 40])
def test_streamed_rows_are_the_stored_ones(stored, first):
    part = stored.shard(first, 3990)
    rows, picked = Streamed(part, part.shard_bounds, 500), np.sort(np.random.default_rng(0).choice(len(part), 300))
    assert np.array_equal(rows[picked], ROWS[first:][picked]) and np.array_equal(rows[5:99], ROWS[first:][5:99])
    assert len(rows._kept) == 2 and not ((part.shard_bounds[1:-1] + first) % SHARD).any()


@pytest.mark.parametrize("optimizer", [pc.EM(), pc.StepwiseEM(batch_size=100)], ids=["full", "stepwise"])
def test_streaming_trains_the_same_model_and_reads_a_shard_about_once(stored, start, optimizer, monkeypatch):
    expected, reads, decode = pc.fit(start, stored, optimizer=optimizer, epochs=1), [], ArrowShards.decode
    monkeypatch.setattr(ArrowShards, "decode", lambda *arguments: reads.append(arguments[1]) or decode(*arguments))
    with LocalWorkers(device="cpu", memory=BYTES) as small:
        shards = small.load(stored)
        assert isinstance(small._held[shards.key].rows, Streamed) and not reads
        found = pc.fit(start, shards.data, optimizer=optimizer, epochs=1, workers=small)
    torch.testing.assert_close(found.parameters, expected.parameters, rtol=1e-5, atol=1e-7)
    assert len(set(reads)) == 201 and len(reads) < 2 * 201


def test_batches_of_many_shards_cover_each_row_once_and_load_workers_evenly():
    rows, bounds = np.delete(np.arange(100_000), slice(5, None, 10)), np.arange(0, 100_001, 500)
    found = list(batches(rows, 512, 0, 3, shards=bounds))
    assert np.array_equal(np.sort(np.concatenate(found)), rows)
    assert all(abs((batch < 50_000).mean() - 0.5) < 0.1 and len(set(batch // 500)) <= 64 for batch in found)
    assert set(found[0] // 500) != set(next(batches(rows, 512, 0, 4, shards=bounds)) // 500)


def test_a_batch_too_large_for_the_device_is_taken_in_parts(start, device, monkeypatch):
    settings = {"optimizer": pc.StepwiseEM(batch_size=1000), "epochs": 2, "weights": np.arange(4003) % 3}
    expected, flows, tried, most = pc.fit(start, ROWS, device=device, **settings), passes.flows, [], 300

    def cramped(circuit, rows, *others):
        tried.append(len(rows))
        if len(rows) > most:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return flows(circuit, rows, *others)

    monkeypatch.setattr(passes, "flows", cramped)
    found = pc.fit(start, ROWS, device=device, **settings)
    torch.testing.assert_close(found.parameters, expected.parameters, rtol=1e-4, atol=1e-6)
    assert tried[:3] == [1000, 500, 250] and max(tried[2:]) == 250
    most = 0
    with pytest.raises(MemoryError):
        pc.fit(start, ROWS, device=device, **settings)


def test_a_containers_limit_bounds_the_memory(tmp_path):
    (tmp_path / "limit").write_text("5000000\n")
    (tmp_path / "none").write_text("max\n")
    assert usable_memory(tmp_path / "limit") == 5_000_000 < usable_memory(tmp_path / "none")


@pytest.mark.parametrize(
    ("variable", "value"), [("PCCORE_WORKER_MEMORY", "8"), ("PCCORE_PATIENCE", "soon"), ("PCCORE_TRANSPORT", "mpi")]
)
def test_a_bad_setting_is_refused_by_name(monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    with pytest.raises(pc.InputError, match=f"{variable} is '{value}'"):
        pc.start_workers(1)


def test_memory_is_read_as_people_write_it(monkeypatch):
    monkeypatch.setenv("PCCORE_WORKER_MEMORY", "1.5 gb")
    assert (pc.start_workers(1)._memory, pc.start_workers(1, memory="800MB")._memory) == (1_500_000_000, 800_000_000)
